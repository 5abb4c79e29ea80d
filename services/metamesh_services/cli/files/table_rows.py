"""CSV, with any usual separator and whatever an export put above the header."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from metamesh_services.cli.files.record import FileError, Record, Refused
from metamesh_services.cli.files.text import UNDECODED, lines

_ALIASES = {"agent": "agent_name", "event_type": "type", "date_time": "timestamp", "datetime": "timestamp"}
_TIME_COLUMNS = ("date", "time")


class Header(NamedTuple):
    separator: str
    columns: list[str]


def _column(title: str) -> str:
    if grouped := re.fullmatch(r"(label|measure)s?[.:]\s*(.+)", title.strip(), re.IGNORECASE):
        return f"{grouped[1].lower()}s.{grouped[2]}"
    title = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", unicodedata.normalize("NFKC", title))
    name = re.sub(r"[\W_]+", "_", title.lower()).strip("_")
    return _ALIASES.get(name, name)


def header_in(line: str) -> Header | None:
    for separator in ",;\t|":
        try:
            columns = [
                _column(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            ]
        except (csv.Error, StopIteration):
            continue
        if "agent_name" in columns and sum(map(bool, columns)) > 1:
            return Header(separator, columns)
    return None


def _is_filler(cells: list[str], header: Header) -> bool:
    """An empty row, a code fence, or the header again where two files were joined."""
    if not "".join(cells).strip() or cells[0].startswith("```"):
        return True
    return all(_column(cell[:100]) == column for cell, column in zip(cells, header.columns, strict=False))


def _record(line: int, cells: list[str], header: Header) -> Record | Refused:
    named = max(index for index, column in enumerate(header.columns, 1) if column)
    if any(cell.strip() for cell in cells[named:]):
        return Refused(
            line, f"{len(cells)} cells under {named} columns; quote a value that holds {header.separator!r}"
        )
    fields = {column: cell.strip() for column, cell in zip(header.columns, cells, strict=False) if column}
    if "timestamp" not in fields:
        fields["timestamp"] = " ".join(fields[column] for column in _TIME_COLUMNS if fields.get(column))
    return Record(line, fields, header.separator)


def table_rows(
    text: Iterable[str], header: Header, header_line: int, limit: int, note: Callable[[str], None]
) -> Iterator[Record | Refused]:
    if repeated := [column for column in header.columns if column and header.columns.count(column) > 1]:
        raise FileError(f"line {header_line} has two columns named {repeated[0]}")
    csv.field_size_limit(max(csv.field_size_limit(), limit))
    problems: list[str] = []

    def decoded() -> Iterator[str]:
        for line in islice(lines(text, limit), header_line, None):
            if line is None:
                problems.append(f"the row is longer than the limit of {limit:,} bytes")
            elif UNDECODED.search(line):
                note("Rows that are not UTF-8 were read as Windows-1252; --encoding names another.")
                line = line.encode(errors="surrogateescape").decode("cp1252", errors="replace")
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
