"""The usual spellings of a date. One that could be either of two days is refused, not guessed."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime

from dateutil import parser

from metamesh.events.codec import BadEventError

# Abbreviations with one common meaning, in hours from UTC.
_ZONES = {
    "UTC": 0,
    "GMT": 0,
    "Z": 0,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "JST": 9,
    "EST": -5,
    "EDT": -4,
}
_ZONES |= {"CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}

_EPOCH = re.compile(r"-?\d+(?:[.,]\d+)?(?:[eE]\+?\d+)?")
_COMPACT = re.compile(r"20\d\d[01]\d[0-3]\d(?:\d{6})?")
_DAY_AND_MONTH = re.compile(r"(?<![\d:/.-])(\d{1,2})([/.-])(\d{1,2})\2\d{2,4}")
# As JavaScript writes it. dateutil would read the sign the POSIX way, backwards.
_GMT_OFFSET = re.compile(r"(?:GMT|UTC)\s*(?=[+-]\d)|\s*\([^()]*\)$")
_DEFAULTS = (datetime(2001, 1, 1), datetime(2002, 2, 2))  # noqa: DTZ001 - a date without a zone is UTC later


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None and name not in _ZONES:
        raise BadEventError(f"the time zone {name} is unclear; write an offset such as +01:00")
    return _ZONES[name] * 3600 if name and offset is None else offset


class Dates:
    """Reads one file's dates, and learns its order of day and month from the first that shows it."""

    def __init__(self, day_first: bool | None = None) -> None:
        self._day_first = day_first

    def read(self, text: str) -> str | float:
        text = unicodedata.normalize("NFKC", text[:100]).strip()
        if _EPOCH.fullmatch(text) and not _COMPACT.fullmatch(text):
            return float(text.replace(",", "."))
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
            raise BadEventError(f"{text!r} could be two dates; say --day-first or --month-first")
        return self._day_first is not False
