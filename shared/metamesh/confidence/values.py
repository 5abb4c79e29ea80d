"""A stated confidence, flag or list of doubts, read as people mean it."""

import re
from decimal import Decimal
from numbers import Real
from typing import Any

# Bounded, so that a confidence event stays small whatever the output holds.
MAX_TARGETS = 20
MAX_TARGET_LENGTH = 300

NUMBER = r"(?:\d{1,20}(?:[.,]\d{1,20})?|\.\d{1,20})(?:[eE]-\d{1,2})?"
UNIT = r"[\]*]{0,2} ?(?:\\?%|％|percent\b|per cent\b)|\s{0,3}(?:/|out of)\s{0,3}\d{1,4}(?:\.0)?"
_QUANTITY = re.compile(rf"({NUMBER})({UNIT})?", re.IGNORECASE)
_DENOMINATOR = re.compile(r"\d+")
_NOTHING = frozenset({"", "none", "n/a", "na", "null", "nothing", "no", "false", "-", "[]"})


def read_confidence(value: Any, scale: float | None = None) -> float:
    """`value` from 0 to 1, or a ValueError that does not quote it. `scale` is the top for bare numbers."""
    if type(value) is float and scale is None and 0 <= value <= 1:
        return value
    if isinstance(value, str):
        if not (match := _QUANTITY.fullmatch(value.strip())):
            raise ValueError("the confidence is text that is not a number")
        if "".join(value.split()) == "50/50":
            raise ValueError("50/50 may be even odds or full marks")
        value = float(match[1].replace(",", "."))
        if match[2]:
            denominator = _DENOMINATOR.search(match[2])
            scale = float(denominator[0]) if denominator else 100
    elif isinstance(value, bool) or not isinstance(value, float | int | Real | Decimal):
        raise ValueError(f"the confidence is {type(value).__name__}, not a number")
    elif isinstance(value, Decimal):
        value = float(value)
    if scale is None:
        if 0 <= value <= 1:
            return float(value)
        if 1 < value <= 10:
            raise ValueError("a bare number above 1 and up to 10 may be out of 5, 10 or 100: set the scale")
        scale = 100
    if scale <= 0 or not 0 <= value <= scale:
        raise ValueError(f"the confidence is not a number from 0 to {scale:g}")
    return round(float(value) / scale, 12)


def read_flag(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().rstrip(".").lower() in ("true", "yes", "y", "1")
    return isinstance(value, (int, float)) and value == 1


def read_targets(value: Any) -> tuple[str, ...]:
    if not value:
        return ()
    items = list(value)[:MAX_TARGETS] if isinstance(value, list | tuple | set | frozenset) else [value]
    texts = (str(item).strip()[:MAX_TARGET_LENGTH] for item in items if item is not True)
    # A lone surrogate, which JSON text can spell, could not be published.
    return tuple(
        text.encode(errors="replace").decode() for text in texts if text.lower().rstrip(".") not in _NOTHING
    )
