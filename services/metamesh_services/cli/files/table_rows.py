"""CSV, with any usual separator and whatever an export put above the header."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from metamesh_services.cli.files.columns import Columns, column_name
from metamesh_services.cli.files.text import FileError, lines
from metamesh_services.gateway.rows.record import NOT_UTF8, UNDECODED, Record, Refused, too_long

_TIME_COLUMNS = ("date", "time")
# Western text has its accents in ones and twos. Other scripts give long runs of such bytes.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{3}|[\x81\x8d\x8f\x90\x9d]")
# Bytes that start a Shift-JIS character, but for the apostrophe within a word.
_JAPANESE = re.compile(rb"(?!(?<=[A-Za-z])\x92[A-Za-z])[\x81-\x9f][@-\xfc]")


class Header(NamedTuple):
    separator: str
    columns: list[str]


def _splits(line: str) -> list[tuple[str, list[str]]]:
    """The line's cells under each separator, that which gives most first."""
    found = []
    for separator in ",;\t|":
        with suppress(csv.Error, StopIteration):
            found.append((separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True))))
    return sorted(found, key=lambda split: -len(split[1]))


def header_in(line: str, wanted: Columns) -> Header | None:
    headers = (Header(separator, [column_name(cell) for cell in cells]) for separator, cells in _splits(line))
    return next((header for header in headers if wanted.is_header(header.columns)), None)


def titles_in(head: Iterable[str]) -> list[str]:
    """The first line that could be a header, to show in a message."""
    rows = (
        [cell.strip() for cell in cells if cell.strip()] for line in head for _, cells in _splits(line)[:1]
    )
    return next((titles for titles in rows if len(titles) > 1), [])


def _as_windows_1252(line: str) -> str | None:
    """What Excel saves in the West. None for a row that could as well be in another encoding."""
    raw = line.encode(errors="surrogateescape")
    may_be_japanese = _JAPANESE.search(raw) and "\ufffd" not in raw.decode("cp932", errors="replace")
    return None if may_be_japanese or _NOT_WESTERN.search(raw) else raw.decode("cp1252")


def _is_filler(cells: list[str], header: Header) -> bool:
    """An empty row, a code fence, or the header again where two files were joined."""
    if not "".join(cells).strip() or cells[0].startswith("```"):
        return True
    return all(column_name(cell[:100]) == column for cell, column in zip(cells, header.columns, strict=False))


def _record(line: int, cells: list[str], header: Header) -> Record | Refused:
    named = max(index for index, column in enumerate(header.columns, 1) if column)
    if any(cell.strip() for cell in cells[named:]):
        return Refused(
            line, f"{len(cells)} cells under {named} columns; quote a value that holds {header.separator!r}"
        )
    fields = {column: cell.strip() for column, cell in zip(header.columns, cells, strict=False) if column}
    if "timestamp" not in fields and (parts := [fields[name] for name in _TIME_COLUMNS if fields.get(name)]):
        fields["timestamp"] = " ".join(parts)
    return Record(line, fields, header.separator)


def table_rows(
    text: Iterable[str], header: Header, header_line: int, limit: int, note: Callable[[str], None] | None
) -> Iterator[Record | Refused]:
    """With no `note`, the encoding was named and no other is tried."""
    if repeated := [column for column in header.columns if column and header.columns.count(column) > 1]:
        raise FileError(f"line {header_line} has two columns named {repeated[0]}")
    csv.field_size_limit(max(csv.field_size_limit(), limit))
    problems: list[str] = []

    def decoded() -> Iterator[str]:
        tell = note
        for line in islice(lines(text, limit), header_line, None):
            if line is None:
                problems.append(too_long(limit))
            elif not UNDECODED.search(line):
                pass
            elif tell and (western := _as_windows_1252(line)):
                tell("Rows that are not UTF-8 were read as Windows-1252; --encoding names another.")
                line = western
            else:
                tell = None
                problems.append(NOT_UTF8)
            yield line or "\n"

    reader = csv.reader(
        decoded(), delimiter=header.separator, skipinitialspace=header.separator != "\t", strict=False
    )
    while True:
        before = reader.line_num
        line = header_line + before + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            cells = []
            problems.append(f"not CSV: {error}")
        if reader.line_num > before + 1 and len(cells) < sum(map(bool, header.columns)):
            problems.append(
                f"a quote opens here and takes in the lines up to {header_line + reader.line_num}"
            )
        if problems:
            yield Refused(line, problems[0])
            problems.clear()
        elif not _is_filler(cells, header):
            yield _record(line, cells, header)
