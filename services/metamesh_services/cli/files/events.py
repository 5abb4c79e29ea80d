"""A file's rows as checked events, each with its line."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import IO, Any, NamedTuple

from pydantic_core import PydanticSerializationError

from metamesh.events.base import DROPPED, Event
from metamesh.events.codec import EVENT_TYPES, BadEventError, digest
from metamesh.events.fleet import Confidence, Outcome
from metamesh.runtime.settings import Limits
from metamesh_services.cli.files.columns import SUBJECTS, TIMES, Columns, advice, expanded, listed
from metamesh_services.cli.files.repeats import Repeats
from metamesh_services.cli.files.span_tables import has_spans
from metamesh_services.cli.files.table_rows import TableRow, header_in, table_rows, titles_in
from metamesh_services.cli.files.text import FileError, opened, pieces
from metamesh_services.cli.files.traces import MAX_DOCUMENT, Traces, is_protobuf, may_hold_traces
from metamesh_services.gateway.rows.dates import Dates
from metamesh_services.gateway.rows.events import validated
from metamesh_services.gateway.rows.json_rows import json_rows
from metamesh_services.gateway.rows.record import NOT_UTF8, UNDECODED, LeftOut, Record, Refused
from metamesh_services.gateway.rows.values import event_fields
from metamesh_services.gateway.settings import GatewaySettings

# Titles, export details and comments may come before the data.
PREAMBLE_ROWS = 200

_UNWANTED = "--where does not select it"
_JUDGED = "its output already has such an outcome"
_ID_IS_TAKEN = "an earlier event of this type and agent has the same id, and an id counts only once"

Note = Callable[[str], None]


@dataclass(frozen=True)
class Format:
    """What a file cannot say of itself."""

    encoding: str | None = None
    day_first: bool | None = None
    limits: Limits = field(default_factory=Limits)
    columns: Columns = field(default_factory=Columns)
    gateway: GatewaySettings = field(default_factory=GatewaySettings)


class Row(NamedTuple):
    """`line` is 0 for an event that was made from spans."""

    line: int
    event: Event
    body: bytes


Item = Row | Refused | LeftOut


def _undecodable(form: Format) -> str:
    return (
        f"not {form.encoding or 'UTF-8'}; name the file's encoding with --encoding, "
        "such as cp1252 for Excel in Western languages or cp932 for Shift-JIS"
    )


def _records(text: Iterator[str], form: Format, holds_traces: bool) -> Iterator[TableRow]:
    """The first line that looks like data decides the format, whatever the file is called."""
    # Escapes and indentation make a row longer in a file than its event is on the bus.
    limit = MAX_DOCUMENT if holds_traces else 6 * form.limits.event_bytes
    head: list[str] = []
    unread = 0
    for piece in text:
        head.append(piece)
        start = piece.strip()
        if start.startswith("{") or (start.startswith("[") and start[1:].lstrip()[:1] in ("", "{", "]")):
            return json_rows(chain(head, text), limit)
        if header := header_in(start, form.columns):
            if UNDECODED.search(start):
                raise FileError(_undecodable(form))
            line = 1 + sum(earlier.endswith("\n") for earlier in head[:-1])
            return table_rows(chain(head, text), header, line, limit)
        unread += bool(start)
        if unread > PREAMBLE_ROWS:
            break
    if any(map(UNDECODED.search, head)):
        raise FileError(_undecodable(form))
    if len(titles := titles_in(head)) > 1:
        missing = "a column that the options name" if form.columns.named else "a column agent_name"
        raise FileError(f"no row names {missing}. {advice(titles, bool(form.columns.agent))}")
    if unread:
        raise FileError("it is not JSON, OTLP's protobuf, or a table with a column agent_name")
    return iter(())


class _Rows:
    """One file's records as events."""

    def __init__(self, form: Format, name: str, note: Note, ids: Repeats) -> None:
        self._form, self._name, self._note, self._ids = form, name, note, ids
        self._dates = Dates(form.day_first)
        # A plain table of agents and their confidences or outputs needs no type.
        self._plain: str | None = None
        self._first_dropped: dict[str, int] = {}
        self.columns: dict[str, None] = {}
        self.seen: set[str] = set()

    def _with_own_id(self, record: Record) -> Record:
        """A column that is merely called `id` may number the questions or the users, and not the rows."""
        fields = record.fields
        if fields.get("id") in (None, "") or "id" in self._form.columns.mapped:
            return record
        # Rows that are alike down to their time are one row that was exported twice.
        content = digest(fields) if any(map(fields.get, TIMES)) else digest(self._name, record.line)
        # An outcome in one file may share its id with the output in another.
        subject = next((name for name in SUBJECTS if fields.get(name) is not None), None)
        if self._ids.is_same((str(fields["agent_name"]), str(fields["id"]), subject), content) is False:
            self._note(
                "The column id repeats, so rows after the first with an id were given one of their own."
            )
            return record._replace(fields=fields | {"id": f"{fields['id']}-{content.hex()}"})
        return record

    def _parts(self, record: Record) -> list[Record]:
        """Empty if nothing in the row is understood."""
        fields, columns = record.fields, self._form.columns
        is_event = str(fields.get("type")).strip().lower() in EVENT_TYPES
        if is_event or ("type" in fields and not columns.mapped and "agent_name" in fields):
            return [record]
        if "agent_name" not in fields:
            return []
        record = self._with_own_id(record)
        if columns.mapped or columns.agent or self._plain == "output":
            return expanded(record, self._dates, self._form.gateway.evaluations, self._name)
        if self._plain:
            return [record._replace(fields={"type": self._plain} | record.fields)]
        return []

    def read_spans(self, record: Record, traces: Traces) -> list[Item]:
        columns = self._form.columns
        if columns.mapped:
            self._note("These rows are spans, so whole traces were read. They need no --map or --where.")
        elif not columns.renamed(record, self.seen):
            return [LeftOut(record.line, _UNWANTED)]
        traces.take_row(record.fields, self._dates)
        return []

    def read(self, original: Record) -> list[Item] | None:
        """None if the row is not understood."""
        if not self.columns and "type" not in original.fields:
            self._plain = next((name for name in ("confidence", "output") if name in original.fields), None)
        if not self.columns and has_spans(original.fields):
            self._note("These rows are spans, and --map takes each for a run. Without it, traces are read.")
        if len(self.columns) < 1000:
            self.columns |= dict.fromkeys(original.fields)
        if not (record := self._form.columns.renamed(original, self.seen)):
            return [LeftOut(original.line, _UNWANTED)]
        try:
            parts = self._parts(record)
        except BadEventError as error:
            return [Refused(record.line, str(error))]
        rows: list[Item] = []
        kinds = {str(part.fields.get("type")) for part in parts}
        is_settled = (
            "output" in kinds or "step" in kinds or any(p.fields.get("success") is False for p in parts)
        )
        if parts and "output" in self._form.columns.mapped and "type" not in record.fields and not is_settled:
            rows.append(LeftOut(record.line, "its output is null or only calls a tool, so it is no answer"))
        for part in parts:
            try:
                rows.append(self._row(part))
            except BadEventError as error:
                if (refused := Refused(record.line, str(error))) not in rows:
                    rows.append(refused)
        return rows or None

    def _row(self, record: Record) -> Row:
        fields, before = event_fields(record, self._dates), DROPPED.copy()
        row = Row(record.line, *validated(fields, self._form.limits, EVENT_TYPES))
        for name in DROPPED - before if before != DROPPED else ():
            line = self._first_dropped.setdefault(name, record.line)
            self._note(f"Values of {name} that are invalid or ambiguous were left out, first on line {line}.")
        return row


def _why_not(fields: dict[str, Any], columns: Columns) -> str:
    if "agent_name" not in fields and not columns.agent and not columns.mapped.get("agent_name"):
        return "agent_name is missing"
    return "the row has no task, output or score" if columns.mapped else "type is missing"


def _events(records: Iterator[TableRow], rows: _Rows, form: Format, traces: Traces) -> Iterator[Item]:
    # Held until a row is understood: if none is, one message says more than many.
    strangers: list[Refused] | None = []
    for record in records:
        if not isinstance(record, Record):
            yield Refused(record.line, _undecodable(form)) if record.reason == NOT_UTF8 else record
            continue
        found: list[Item] | None
        try:
            if is_known := form.columns.reads_traces and has_spans(record.fields):
                found = rows.read_spans(record, traces)
            else:
                is_known = not record.separator and not form.columns.mapped and traces.take(record.fields)
                found = [] if is_known else rows.read(record)
        except BadEventError as error:
            is_known, found = True, [Refused(record.line, str(error))]
        except (RecursionError, PydanticSerializationError):
            reason = "a value is nested too deeply, or holds half of a surrogate pair"
            is_known, found = True, [Refused(record.line, reason)]
        if found is None:
            stranger = Refused(record.line, _why_not(record.fields, form.columns))
            found = [stranger]
            if strangers is not None:
                strangers.append(stranger)
                if len(strangers) > PREAMBLE_ROWS:
                    break
                continue
        if is_known or not all(isinstance(item, LeftOut) for item in found):
            yield from strangers or ()
            strangers = None
        yield from found
    columns = list(rows.columns)
    if columns and (missing := [column for column in form.columns.named if column not in rows.seen]):
        raise FileError(f"no row has the column {missing[0]}. Its columns are {listed(columns)}")
    if strangers:
        has_agent = bool(form.columns.agent) or "agent_name" in (*columns, *form.columns.mapped)
        raise FileError(f"{strangers[0].reason}. {advice(columns, has_agent)}")


def read_events(
    source: IO[bytes], form: Format, traces: Traces, note: Note, name: str = "", ids: Repeats | None = None
) -> Iterator[Item]:
    """Spans go to `traces`, which has their events once every file is read."""
    with opened(source) as stream:
        if is_protobuf(head := stream.peek()):
            traces.take_protobuf(stream, is_framed=not head.startswith(b"\n"))
            return
        holds_traces = may_hold_traces(head.replace(b"\0", b"").decode("latin-1"))
        records = _records(pieces(stream, form.encoding), form, holds_traces)
        yield from _events(records, _Rows(form, name, note, ids or Repeats()), form, traces)


def _row_of(item: Item) -> Hashable:
    """One row of a table may give several events, and one line of JSON may hold several rows."""
    return (item.line, vars(item.event).get("output_id") or item.event.id) if isinstance(item, Row) else item


def _identity(event: Event) -> Hashable | None:
    """What the workers count only once."""
    if isinstance(event, Outcome):
        about = event.output_id or event.trace_id
        return event.type, event.agent_name, about, event.name or event.correct is None
    protocol = event.protocol if isinstance(event, Confidence) else None
    return (event.type, event.agent_name, event.id, protocol) if event.id else None


def without_repeats(items: Iterable[Item], seen: Repeats) -> Iterator[Item]:
    """A worker would drop an event that repeats an id without a word, so its row is reported here."""
    for _, parts in groupby(items, _row_of):
        repeats: list[tuple[Row, bool]] = []
        for item in parts:
            identity = _identity(item.event) if isinstance(item, Row) else None
            if (
                isinstance(item, Row)
                and identity
                and (is_same := seen.is_same(identity, item.body)) is not None
            ):
                repeats.append((item, is_same))
            else:
                yield item
        if differing := [row for row, is_same in repeats if not is_same]:
            line, event, _ = differing[0]
            yield LeftOut(line, _JUDGED) if isinstance(event, Outcome) else Refused(line, _ID_IS_TAKEN)
        elif repeats:
            yield LeftOut(repeats[0][0].line, "it is a copy of an earlier row, id and all")
