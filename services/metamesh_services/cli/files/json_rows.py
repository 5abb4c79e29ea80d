"""JSON Lines, and JSON arrays one element at a time, so that a bad row costs only itself."""

import json
import re
from collections.abc import Iterable, Iterator

from metamesh_services.cli.files.record import Record, Refused
from metamesh_services.cli.files.text import UNDECODED, lines

COMMENT = ("//", "#", "```")

_STRUCTURE = re.compile(r'["\[\]{},]')
_STRING_END = re.compile(r'\\.|\\$|"|\n', re.DOTALL)


def _too_long(line: int, limit: int) -> Refused:
    return Refused(line, f"the row is longer than the limit of {limit:,} bytes")


def _record(line: int, text: str) -> Record | Refused:
    if UNDECODED.search(text):
        return Refused(line, "not UTF-8; name the file's encoding with --encoding")
    try:
        value = json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        return Refused(line + error.lineno - 1, f"not JSON: {error.msg} at column {error.colno}")
    except RecursionError:
        return Refused(line, "the event is nested too deeply")
    except ValueError:
        return Refused(line, "not JSON: a number has too many digits")
    return Record(line, value) if isinstance(value, dict) else Refused(line, "expected a JSON object")


def json_lines(text: Iterable[str], limit: int) -> Iterator[Record | Refused]:
    for number, line in enumerate(lines(text, limit), 1):
        if line is None:
            yield _too_long(number, limit)
        elif (row := line.strip().removesuffix(",")) and not row.startswith(COMMENT):
            yield _record(number, row)


class _Splitter:
    """Cuts text into the elements of a top-level array, or into objects that follow one another."""

    def __init__(self, limit: int) -> None:
        self.line = 1
        self._limit = limit
        self._in_array = self._in_string = self._escaped = False
        self._depth = self._size = self._first_line = 0
        self._held: list[str] = []

    def _hold(self, text: str) -> None:
        if not self._size:
            text, self._first_line = text.lstrip(), self.line
        self._size += len(text)
        if text and self._size <= self._limit:
            self._held.append(text)

    def _cut(self) -> Iterator[Record | Refused]:
        if self._size > self._limit:
            yield _too_long(self._first_line, self._limit)
        elif self._size:
            yield _record(self._first_line, "".join(self._held))
        self._held, self._size = [], 0

    def _skip_string(self, piece: str, at: int) -> int:
        at, self._escaped = at + self._escaped, False
        for found in _STRING_END.finditer(piece, at):
            self._escaped = found[0] == "\\"
            # A line end closes a string too, so that one lost quote does not swallow the file.
            if found[0] in ('"', "\n"):
                self._in_string = False
                return found.end()
        return len(piece)

    def feed(self, piece: str) -> Iterator[Record | Refused]:
        start = at = 0
        if not self._size and piece.lstrip().startswith(COMMENT):
            start = at = len(piece)
        while at < len(piece):
            if self._in_string:
                at = self._skip_string(piece, at)
                continue
            if not (found := _STRUCTURE.search(piece, at)):
                break
            mark, at = found[0], found.end()
            if mark == '"':
                self._in_string = True
            elif mark == "{" or (mark == "[" and (self._depth or self._in_array)):
                self._depth += 1
            elif not self._depth:
                self._in_array = {"[": True, "]": False}.get(mark, self._in_array)
                self._hold(piece[start : at - 1])
                yield from self._cut()
                start = at
            elif mark != ",":
                self._depth -= 1
                if not self._depth:
                    self._hold(piece[start:at])
                    yield from self._cut()
                    start = at
        self._hold(piece[start:])
        self.line += piece.endswith("\n")

    def finish(self) -> Iterator[Record | Refused]:
        if self._depth:
            yield Refused(self._first_line, "the file ends before this row's brackets close")
            return
        yield from self._cut()
        if self._in_array:
            yield Refused(self.line, "the file ends before the array closes, so it may be cut short")


def json_elements(text: Iterable[str], limit: int) -> Iterator[Record | Refused]:
    splitter = _Splitter(limit)
    for piece in text:
        yield from splitter.feed(piece)
    yield from splitter.finish()
