"""What the readers hand on."""

import re
from typing import Any, NamedTuple

# How a byte that the encoding does not allow appears in the text.
UNDECODED = re.compile("[\udc80-\udcff]")
NOT_UTF8 = "not UTF-8"


class Refused(NamedTuple):
    """`is_broken` says that the text itself cannot be parsed."""

    line: int
    reason: str
    is_broken: bool = False


class LeftOut(NamedTuple):
    """A row that is not counted, though nothing is wrong with it."""

    line: int
    reason: str


class Record(NamedTuple):
    """One row's fields. In a table, `separator` is set and every value is text."""

    line: int
    fields: dict[str, Any]
    separator: str | None = None


def too_long(limit: int) -> str:
    return f"the row is longer than the limit of {limit:,} bytes"
