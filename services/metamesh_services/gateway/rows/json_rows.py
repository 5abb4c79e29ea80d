"""JSON Lines, arrays and objects in a row, one object at a time, so that a bad one costs only itself."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from metamesh_services.gateway.rows.record import NOT_UTF8, UNDECODED, Record, Refused, too_long

_DECODER = json.JSONDecoder(strict=False)
_GAP = re.compile(r"[\s,\ufeff]*")
_LINE_END = re.compile("\n")
_ARRAY = re.compile(r"\[\s*(?:[{\]]|\Z)")
_FIRST_KEY = re.compile(r'\{\s*"(\w{1,40})"')
# Longer than any word, escape or row's opening that the end of a piece can cut in two.
_MARGIN = 100


class _Window:
    """The text from the row in hand onwards, read no further ahead than that row needs."""

    def __init__(self, pieces: Iterable[str]) -> None:
        self._pieces = iter(pieces)
        self.text, self.at, self.line = "", 0, 1
        # The line's indentation, or None once something else has been passed on it.
        self.indent: int | None = 0

    def move(self, to: int) -> None:
        passed, self.at = self.text[self.at : to], to
        self.line += passed.count("\n")
        _, newline, last = passed.rpartition("\n")
        before = 0 if newline else self.indent
        self.indent = None if before is None or last.strip() else before + len(last)

    def grow(self) -> bool:
        """Doubling keeps parsing again linear. It stops where a row may end, as a pipe may wait there."""
        held, size = [self.text[self.at :]], 0
        is_one_line = "\n" not in held[0]
        for piece in self._pieces:
            held.append(piece)
            size += len(piece)
            if size > len(held[0]) or (is_one_line and piece.endswith("\n")) or piece == "}\n":
                break
        self.text, self.at = "".join(held), 0
        return size > 0

    def skip_to(self, mark: re.Pattern[str]) -> None:
        while not (found := mark.search(self.text, self.at)):
            self.move(max(self.at, len(self.text) - _MARGIN))
            if not self.grow():
                return self.move(len(self.text))
        return self.move(found.end())

    def value(self, limit: int) -> tuple[Any, int]:
        """The next value and its end. A `ValueError` says why there is none."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.at)
            except json.JSONDecodeError as error:
                rest = self.text[error.pos : error.pos + _MARGIN]
                is_cut = "Unterminated" in error.msg or not rest or (len(rest) < _MARGIN and "\n" not in rest)
                lines = self.text.count("\n", self.at, error.pos)
                where = f"line {self.line + lines}" if lines else f"character {error.pos - self.at + 1}"
                if is_cut and len(self.text) - self.at > limit:
                    raise ValueError(too_long(limit)) from None
                if not is_cut or not self.grow():
                    raise ValueError(f"not JSON: {error.msg.removesuffix(' at')} at {where}") from None
            except RecursionError:
                raise ValueError("the event is nested deeper than the limit") from None
            except ValueError:
                raise ValueError("not JSON: a number has too many digits") from None
            else:
                if end - self.at > limit:
                    raise ValueError(too_long(limit))
                return value, end

    def next_row(self, in_array: bool) -> re.Pattern[str]:
        """Where reading can go on after a row that does not parse."""
        if not in_array and not self.text.startswith(("{\n", "{\r"), self.at):
            return _LINE_END
        if self.indent is not None:
            return re.compile(rf"\n[ \t]{{0,{min(self.indent, _MARGIN // 2)}}}(?=[^\s}},])")
        key = found[1] if (found := _FIRST_KEY.match(self.text, self.at)) else "type"
        return re.compile(rf',\s{{0,40}}(?=\{{\s{{0,40}}"(?:{key}|type|agent_name)")')


def json_rows(pieces: Iterable[str], limit: int) -> Iterator[Record | Refused]:
    window, in_array, is_first = _Window(pieces), False, True
    while True:
        window.move(gap.end() if (gap := _GAP.match(window.text, window.at)) else window.at)
        if window.at == len(window.text):
            if window.grow():
                continue
            break
        mark, line = window.text[window.at], window.line
        if mark in "#/`":
            window.skip_to(_LINE_END)
            continue
        if mark == "]" if in_array else mark == "[" and (is_first or _ARRAY.match(window.text, window.at)):
            in_array = not in_array
            window.move(window.at + 1)
            continue
        is_first = False
        try:
            value, end = window.value(limit)
        except ValueError as error:
            yield Refused(line, str(error), is_broken=True)
            window.skip_to(window.next_row(in_array))
            continue
        is_undecoded = not window.text.isascii() and UNDECODED.search(window.text, window.at, end)
        window.move(end)
        if not isinstance(value, dict):
            yield Refused(line, "expected a JSON object")
            if not in_array:
                window.skip_to(_LINE_END)
        else:
            yield Refused(line, NOT_UTF8) if is_undecoded else Record(line, value)
    if in_array:
        yield Refused(window.line, "the text ends before the array closes, so it may be cut short", True)
