"""A file's rows as checked events, each with its line."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import IO, Any, NamedTuple

from pydantic_core import PydanticSerializationError

from metamesh.events.base import DROPPED, Event
from metamesh.events.codec import EVENT_TYPES, BadEventError
from metamesh.runtime.settings import Limits
from metamesh_services.cli.files.columns import Columns, advice, expanded, listed
from metamesh_services.cli.files.table_rows import header_in, table_rows, titles_in
from metamesh_services.cli.files.text import FileError, opened, pieces
from metamesh_services.cli.files.traces import MAX_DOCUMENT, Traces, is_protobuf, may_hold_traces
from metamesh_services.gateway.rows.dates import Dates
from metamesh_services.gateway.rows.events import validated
from metamesh_services.gateway.rows.json_rows import json_rows
from metamesh_services.gateway.rows.record import NOT_UTF8, Record, Refused
from metamesh_services.gateway.rows.values import event_fields
from metamesh_services.gateway.settings import GatewaySettings

# Titles, export details and comments may come before the data.
PREAMBLE_ROWS = 200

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


def _records(text: Iterator[str], form: Format, holds_traces: bool, note: Note) -> Iterator[Record | Refused]:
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
            line = 1 + sum(earlier.endswith("\n") for earlier in head[:-1])
            return table_rows(chain(head, text), header, line, limit, None if form.encoding else note)
        unread += bool(start)
        if unread > PREAMBLE_ROWS:
            break
    if len(titles := titles_in(head)) > 1:
        missing = "a column that the options name" if form.columns.named else "a column agent_name"
        raise FileError(f"no row names {missing}. {advice(titles, bool(form.columns.agent))}")
    if unread:
        raise FileError("it is not JSON, OTLP's protobuf, or a table with a column agent_name")
    return iter(())


class _Rows:
    """One file's records as events."""

    def __init__(self, form: Format, name: str, note: Note) -> None:
        self._form, self._name, self._note = form, name, note
        self._dates = Dates(form.day_first)
        # A plain table of agents and their confidences or outputs needs no type.
        self._plain: str | None = None
        self.columns: dict[str, None] = {}
        self.seen: set[str] = set()

    def _parts(self, record: Record) -> list[Record]:
        """Empty if nothing in the row is understood."""
        fields, columns = record.fields, self._form.columns
        is_event = str(fields.get("type")).strip().lower() in EVENT_TYPES
        if is_event or ("type" in fields and not columns.mapped and "agent_name" in fields):
            return [record]
        if "agent_name" not in fields:
            return []
        if columns.mapped or columns.agent or self._plain == "output":
            return expanded(record, self._dates, self._form.gateway.evaluations, self._name)
        if self._plain:
            return [record._replace(fields={"type": self._plain} | fields)]
        return []

    def read(self, original: Record) -> list[Row | Refused] | None:
        """None if the row is not understood."""
        if not self.columns and "type" not in original.fields:
            self._plain = next((name for name in ("confidence", "output") if name in original.fields), None)
        if len(self.columns) < 1000:
            self.columns |= dict.fromkeys(original.fields)
        if not (record := self._form.columns.renamed(original, self.seen)):
            return []
        try:
            parts = self._parts(record)
        except BadEventError as error:
            return [Refused(record.line, str(error))]
        rows: list[Row | Refused] = []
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
            self._note(f"Values of {name} that are not valid were left out of their events.")
        return row


def _why_not(fields: dict[str, Any], columns: Columns) -> str:
    if "agent_name" not in fields and not columns.agent and not columns.mapped.get("agent_name"):
        return "agent_name is missing"
    return "the row has no task, output or score" if columns.mapped else "type is missing"


def _events(
    records: Iterator[Record | Refused], rows: _Rows, form: Format, traces: Traces
) -> Iterator[Row | Refused]:
    # Held until a row is understood: if none is, one message says more than many.
    strangers: list[Refused] | None = []
    for record in records:
        if isinstance(record, Refused):
            hint = (
                "; name the file's encoding, as in --encoding cp932 for Shift-JIS"
                if record.reason == NOT_UTF8
                else ""
            )
            yield Refused(record.line, record.reason + hint)
            continue
        try:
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
        if found or is_known:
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
    source: IO[bytes], form: Format, traces: Traces, note: Note, name: str = ""
) -> Iterator[Row | Refused]:
    """Spans go to `traces`, which has their events once every file is read."""
    with opened(source) as stream:
        if is_protobuf(head := stream.peek()):
            traces.take_protobuf(stream, is_framed=not head.startswith(b"\n"))
            return
        holds_traces = may_hold_traces(head.replace(b"\0", b"").decode("latin-1"))
        records = _records(pieces(stream, form.encoding), form, holds_traces, note)
        yield from _events(records, _Rows(form, name, note), form, traces)
