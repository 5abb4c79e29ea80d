"""CSV, with any usual separator and whatever an export put above the header."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from metamesh_services.cli.files import span_tables
from metamesh_services.cli.files.columns import Columns, column_name
from metamesh_services.cli.files.text import FileError, lines
from metamesh_services.gateway.rows.record import NOT_UTF8, UNDECODED, LeftOut, Record, Refused, too_long
from metamesh_services.gateway.rows.values import is_nothing

_TIME_COLUMNS = ("date", "time")
# The start of a number or a date, but not a scale such as 0-1.
_QUANTITY = re.compile(r"(?![01] ?(?:[-–/]|\.\.|to) ?\d+ ?%?$)[-+.$]?\d")
# So many rows show which columns hold numbers, and a unit is no longer than so many characters.
ROWS_COMPARED, LONGEST_UNIT = 5, 24
_TOTAL = re.compile(r"(?:grand |sub)?(?:totals?|sum|average|mean):?", re.IGNORECASE)

TableRow = Record | Refused | LeftOut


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
    for separator, cells in _splits(line):
        if wanted.reads_traces and span_tables.has_spans(cells):
            # The dots in their titles are part of the attributes' names.
            return Header(separator, cells)
        if wanted.is_header(columns := [column_name(cell) for cell in cells]):
            return Header(separator, columns)
    return None


def titles_in(head: Iterable[str]) -> list[str]:
    """The first line that could be a header, to show in a message."""
    rows = (
        [cell.strip() for cell in cells if cell.strip()] for line in head for _, cells in _splits(line)[:1]
    )
    return next((titles for titles in rows if len(titles) > 1), [])


def _is_filler(cells: list[str], header: Header) -> bool:
    """An empty row, a code fence, or the header again where two files were joined."""
    if re.fullmatch(r"(?:```\w*)?", "".join(cells).strip()):
        return True
    pairs = zip(cells, header.columns, strict=False)
    return all(column_name(cell[:100]) == column_name(column[:100]) for cell, column in pairs)


def _is_total(cells: list[str]) -> bool:
    sums = [cell.strip() for cell in cells[1:]]
    is_named = _TOTAL.fullmatch(cells[0].strip())
    return bool(is_named) and "" in sums and all(_QUANTITY.match(cell) for cell in sums if cell)


def _record(line: int, cells: list[str], header: Header) -> TableRow:
    named = max(index for index, column in enumerate(header.columns, 1) if column)
    if any(cell.strip() for cell in cells[named:]):
        return Refused(
            line, f"{len(cells)} cells under {named} columns; quote a value that holds {header.separator!r}"
        )
    if _is_total(cells):
        return LeftOut(line, "it holds totals")
    fields: dict[str, str] = {}
    for column, cell in zip(header.columns, map(str.strip, cells), strict=False):
        # pandas writes a column twice if it is also the index.
        if column and fields.setdefault(column, cell) != cell:
            raise FileError(f"two columns are named {column}, and on line {line} they differ")
    if "timestamp" not in fields and (parts := [fields[name] for name in _TIME_COLUMNS if fields.get(name)]):
        fields["timestamp"] = " ".join(parts)
    return Record(line, fields, header.separator)


def _holds_units(first: Record, later: Sequence[Record]) -> bool:
    """Whether it has words, such as `ms`, above columns of numbers. Only dashes above them count too."""
    words = {column for column, cell in first.fields.items() if not is_nothing(cell)}
    for column in words or filter(first.fields.get, first.fields):
        cells = [cell for row in later if (cell := row.fields.get(column))]
        if cells and all(map(_QUANTITY.match, cells)):
            return True
    return False


def table_rows(text: Iterable[str], header: Header, header_line: int, limit: int) -> Iterator[TableRow]:
    rows = _rows(text, header, header_line, limit)
    head = list(islice(rows, 1))
    match head:
        # Only such a row is worth waiting for the next ones, which a pipe may be slow to give.
        case [Record() as first] if not any(
            _QUANTITY.match(cell) or len(cell) > LONGEST_UNIT for cell in first.fields.values()
        ):
            head += islice(rows, ROWS_COMPARED)
            if _holds_units(first, [row for row in head[1:] if isinstance(row, Record)]):
                head[0] = LeftOut(first.line, "it holds the columns' units")
    yield from chain(head, rows)


def _rows(text: Iterable[str], header: Header, header_line: int, limit: int) -> Iterator[TableRow]:
    csv.field_size_limit(max(csv.field_size_limit(), limit))
    problems: list[str] = []

    def decoded() -> Iterator[str]:
        for line in islice(lines(text, limit), header_line, None):
            if line is None or UNDECODED.search(line):
                problems.append(NOT_UTF8 if line else too_long(limit))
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
