"""A file's rows as checked events, each with its line."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import IO, Any, NamedTuple

from metamesh.events.base import Event
from metamesh.events.codec import BadEventError, decode, model_for
from metamesh.runtime.settings import Limits
from metamesh_services.cli.files.dates import Dates
from metamesh_services.cli.files.json_rows import json_elements, json_lines
from metamesh_services.cli.files.record import FileError, Record, Refused
from metamesh_services.cli.files.table_rows import header_in, table_rows
from metamesh_services.cli.files.text import pieces
from metamesh_services.cli.files.values import event_fields

# Titles, export details and comments may come before the data.
PREAMBLE_PIECES = 200


@dataclass(frozen=True)
class Format:
    """What a file cannot say of itself."""

    encoding: str | None = None
    day_first: bool | None = None
    limits: Limits = field(default_factory=Limits)


class Row(NamedTuple):
    line: int
    event: Event
    fields: dict[str, Any]

    def body(self, **changes: Any) -> bytes:
        return _compact(self.fields | changes)


def _compact(fields: dict[str, Any]) -> bytes:
    try:
        return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()
    except UnicodeEncodeError:
        raise BadEventError("a text holds half of a surrogate pair") from None
    except RecursionError:
        raise BadEventError("the event is nested too deeply") from None


def _records(text: Iterator[str], limit: int, note: Callable[[str], None]) -> Iterator[Record | Refused]:
    """The first line that looks like data decides the format, whatever the file is called."""
    head: list[str] = []
    unread = 0
    for piece in text:
        head.append(piece)
        start = piece.strip()
        if start in ("{", "[") or (start.startswith("[") and start[1:].lstrip().startswith(("{", "]"))):
            return json_elements(chain(head, text), limit)
        if start.startswith("{"):
            return json_lines(chain(head, text), limit)
        if header := header_in(start):
            line = 1 + sum(earlier.endswith("\n") for earlier in head[:-1])
            return table_rows(chain(head, text), header, line, limit, note)
        unread += bool(start)
        if unread > PREAMBLE_PIECES:
            break
    if unread:
        raise FileError("it is not JSON Lines or a JSON array, and no row names a column agent_name")
    return iter(())


def read_events(source: IO[bytes], form: Format, note: Callable[[str], None]) -> Iterator[Row | Refused]:
    limits, dates = form.limits, Dates(form.day_first)
    typed: bool | None = None
    # Escapes and indentation make a row longer in a file than its event is on the bus.
    for record in _records(pieces(source, form.encoding), 6 * limits.event_bytes, note):
        if isinstance(record, Refused):
            yield record
            continue
        if typed is None:
            # A plain table of agents and confidences needs no type.
            typed = "type" in record.fields or "confidence" not in record.fields
        try:
            fields = event_fields(record, dates, None if typed else "confidence")
            yield Row(
                record.line,
                decode(model_for(fields), _compact(fields), limits.event_bytes, limits.depth),
                fields,
            )
        except BadEventError as error:
            yield Refused(record.line, str(error))
