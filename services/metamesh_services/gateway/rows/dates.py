"""The usual spellings of a date. One that could be either of two days is refused, not guessed."""

import re
import unicodedata
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_tz
from functools import cache
from itertools import product
from zoneinfo import ZoneInfo, available_timezones

from dateutil import parser
from pydantic import TypeAdapter, ValidationError

from metamesh.events.codec import BadEventError

# Spreadsheets count days from here. As seconds, their numbers would all fall on the first day of 1970.
_SERIAL_ZERO = datetime(1899, 12, 30, tzinfo=UTC)
_SERIALS_FROM, _SERIALS_TO = 36_526, 73_051  # The years 2000 to 2099.
_MOMENT = TypeAdapter(datetime)

_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)")
_EPOCH = re.compile(r"-?\d+(?:[.,]\d+)?(?:[eE]\+?\d+)?")
_COMPACT = re.compile(r"20\d\d[01]\d[0-3]\d(?:\d{6})?")
_DAY_AND_MONTH = re.compile(r"(?<![\d:/.-])(\d{1,2})([/.-])(\d{1,2})\2\d{2,4}")
# As JavaScript writes it. dateutil would read the sign the POSIX way, backwards.
_GMT_OFFSET = re.compile(r"(?:GMT|UTC)\s*(?=[+-]\d)|\s*\([^()]*\)$")
_DEFAULTS = (datetime(2001, 1, 1), datetime(2002, 2, 2))  # noqa: DTZ001 - a date without a zone is UTC later


@cache
def _offsets() -> dict[str, set[int]]:
    """What each abbreviation stands for in the time zone database, in seconds from UTC."""
    offsets: dict[str, set[int]] = defaultdict(set)
    for zone, month in product(map(ZoneInfo, available_timezones()), (1, 7)):
        local = datetime(2025, month, 15, tzinfo=zone)
        offsets[local.tzname() or ""].add(int((local.utcoffset() or timedelta()).total_seconds()))
    return offsets


def _zone(name: str | None, offset: int | None) -> int | None:
    if not name or offset is not None:
        return offset
    if len(meanings := _offsets().get(name, ())) == 1:
        return min(meanings)
    # Mail's standard settles North America's names, but CST is as often China's.
    if name != "CST" and (mailed := parsedate_tz(f"1 Jan 2000 00:00 {name}")) and mailed[9]:
        return mailed[9]
    raise BadEventError(f"the time zone {name} is unclear; write an offset such as +01:00")


class Dates:
    """Reads one source's dates, and learns its order of day and month from the first that shows it."""

    def __init__(self, day_first: bool | None = None) -> None:
        self._day_first = day_first
        self._counts_seconds = False

    def number(self, value: float) -> str | float:
        """Epoch seconds or milliseconds, or a serial date unless the file's clock started near zero."""
        self._counts_seconds |= 0 <= value < _SERIALS_FROM
        if self._counts_seconds or not _SERIALS_FROM <= value < _SERIALS_TO:
            return value
        return (_SERIAL_ZERO + timedelta(seconds=round(value * 86_400, 1))).isoformat()

    def moment(self, value: object) -> datetime:
        try:
            return _MOMENT.validate_python(self.read(str(value)))
        except ValidationError:
            raise BadEventError(f"{str(value)[:40]!r} is not a date") from None

    def read(self, text: str) -> str | float:
        if _RFC_3339.fullmatch(text):
            return text
        text = unicodedata.normalize("NFKC", text[:100]).strip()
        if _EPOCH.fullmatch(text) and not _COMPACT.fullmatch(text):
            return self.number(float(text.replace(",", ".")))
        moment = None
        with suppress(ValueError):
            moment = None if text.isdigit() else datetime.fromisoformat(text)
        moment = moment or self._spelled(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).isoformat()

    def _spelled(self, text: str) -> datetime:
        day_first = self._order(text)
        try:
            first, second = (
                parser.parse(_GMT_OFFSET.sub("", text), default=default, dayfirst=day_first, tzinfos=_zone)
                for default in _DEFAULTS
            )
            whole = first == second
        except BadEventError:
            raise
        except (ValueError, ArithmeticError):
            whole = False
        if not whole:
            raise BadEventError(f"{text!r} is not a date; write it as 2026-01-05T09:00:00Z")
        return first

    def _order(self, text: str) -> bool:
        if not (found := _DAY_AND_MONTH.search(text)):
            return False
        first, second = int(found[1]), int(found[3])
        if (first > 12) != (second > 12):
            if self._day_first not in (None, first > 12):
                raise BadEventError(f"{text!r} has day and month the other way round from the rest")
            self._day_first = first > 12
        if self._day_first is None and first != second and found[2] != ".":
            raise BadEventError(
                f"{text!r} could be two dates; write the year first, or say --day-first or --month-first"
            )
        return self._day_first is not False
