"""What the readers hand on."""

from typing import Any, NamedTuple


class FileError(Exception):
    """The rest of the file cannot be read."""


class Refused(NamedTuple):
    line: int
    reason: str


class Record(NamedTuple):
    """One row's fields. In a table, `separator` is set and every value is text."""

    line: int
    fields: dict[str, Any]
    separator: str | None = None
