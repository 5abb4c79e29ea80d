"""A row's fields, from how people write them to what the contract says."""

import json
import re
import unicodedata
from contextlib import suppress
from typing import Any

from metamesh.events.base import DROPPED
from metamesh.events.codec import EVENT_TYPES, BadEventError
from metamesh_services.gateway.rows.dates import Dates
from metamesh_services.gateway.rows.record import Record

_NUMBERS = (
    *("confidence", "worth", "summary_quality", "latency_ms", "score"),
    *("input_tokens", "output_tokens", "cached_input_tokens", "cost"),
)
_DATES = ("timestamp", "valid_to")
_NESTED = (
    "output",
    "args",
    "observation",
    "samples",
    "logprobs",
    "workspace",
    "metadata",
    "labels",
    "measures",
    "uncertainty_targets",
)
_FIELDS = {name: frozenset(model.model_fields) for name, model in EVENT_TYPES.items()}
_FLAGS = ("correct", "success", "hit", "capability_boundary", "continues")
NOTHING = ("", "null", "none", "n/a", "na", "-", "nan", "nat", "<na>", "#n/a", "\\n")
_FLAG_WORDS = {"true": True, "false": False, "yes": True, "no": False}
# pandas writes a column of flags that has a gap as 1.0 and 0.0.
_FLAG_NUMBER = re.compile(r"([01])(?:[.,]0+)?")
_UNITS = {"latency_ms": "ms", "latency_s": "s", "cost": "usd"}
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}(?:[.,]\d{3})+")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_GROUPED_WITH_DECIMALS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+")


def is_nothing(value: Any) -> bool:
    """Whether it is one of the ways in which tools write a missing value."""
    return isinstance(value, str | float | None) and str(value)[:100].strip().lower() in NOTHING


def flag(value: Any) -> Any:
    """True or false however it is spelled, None for a missing value, and anything else as it is."""
    if is_nothing(value):
        return None
    word = _keyword(str(value)) if isinstance(value, str | int | float) else ""
    return found[1] == "1" if (found := _FLAG_NUMBER.fullmatch(word)) else _FLAG_WORDS.get(word, value)


def number(name: str, text: str, separator: str | None) -> float | None:
    typed = "".join(unicodedata.normalize("NFKC", text[:100]).split()).lower()
    if typed in NOTHING:
        return None
    typed = (typed.strip("$") if name == "cost" else typed).removesuffix(_UNITS.get(name, ""))
    if name.endswith("_tokens") and _GROUPED_DIGITS.fullmatch(typed):
        return int(re.sub("[.,]", "", typed))
    if both := _GROUPED_WITH_DECIMALS.fullmatch(typed):
        typed = typed.replace(both[1], "")
    # Where cells are separated by semicolons, it is the point that may group thousands.
    may_group = "," if separator != ";" else "." if name == "latency_ms" else None
    if (
        name.startswith(("latency", "measures."))
        and (one := _THOUSANDS.fullmatch(typed))
        and one[1] == may_group
    ):
        raise BadEventError(f"{name}: {text!r} could be two numbers; write it without grouping its digits")
    try:
        value = float(typed.removesuffix("%").replace(",", "."))
    except ValueError:
        raise BadEventError(f"{name}: {text[:40]!r} is not a number") from None
    return round(value / 100, 12) if typed.endswith("%") else value


def _from_cells(cells: dict[str, Any]) -> dict[str, Any]:
    # An empty cell is a missing field, except that an empty confidence is a null one.
    kept = ("confidence", "output") if cells.get("type") == "output" else ("confidence",)
    fields = {name: text for name, text in cells.items() if text != "" or name in kept}
    for name in _NESTED:
        if isinstance(text := fields.get(name), str) and text.startswith(("[", "{")):
            with suppress(ValueError, RecursionError):
                fields[name] = json.loads(text)
    if isinstance(fields.get("uncertainty_targets"), str):
        fields["uncertainty_targets"] = [fields["uncertainty_targets"]]
    for name in fields.keys() & {"error", *_FLAGS}:
        fields[name] = flag(fields[name])
    if fields.get("type") == "run_end" and isinstance(fields.get("error"), bool):
        del fields["error"]
    # Placeholders would make all the rows without a session or a user one session or one user.
    for name in ("session_id", "user_id"):
        if is_nothing(fields.get(name)):
            fields.pop(name, None)
    return fields


def _if_number(name: str, value: Any, separator: str | None) -> Any:
    """For a field whose bad values the contract drops, so that they never cost their event."""
    with suppress(BadEventError):
        return number(name, value, separator) if isinstance(value, str) else value
    # The contract would read an ambiguous cell such as 2.400 as a number.
    return f"{value}?" if separator else value


def _gather_groups(fields: dict[str, Any], separator: str | None) -> None:
    """A column such as `labels.topic` holds one entry of its field."""
    for column in [name for name in fields if name.startswith(("labels.", "measures."))]:
        group, _, name = column.partition(".")
        value = fields.pop(column)
        value = _if_number(column, value, separator) if group == "measures" else value
        if value is not None and isinstance(held := fields.get(group) or {}, dict):
            fields[group] = held | {name: value}


def _keyword(word: Any) -> Any:
    return unicodedata.normalize("NFKC", word[:100]).strip().lower() if isinstance(word, str) else word


def event_fields(record: Record, dates: Dates) -> dict[str, Any]:
    fields = record.fields
    if "type" in fields:
        fields["type"] = _keyword(fields["type"])
    if record.separator:
        fields = _from_cells(fields)
    # A field that this type does not have is passed on as it is.
    own = _FIELDS.get(str(fields.get("type")), frozenset()).intersection(fields)
    if "status" in own:
        fields["status"] = _keyword(fields["status"])
    if isinstance(agent_name := fields.get("agent_name"), str):
        # macOS stores accents apart from their letters; it is still one agent.
        fields["agent_name"] = unicodedata.normalize("NFC", agent_name)
    if fields.get("type") == "confidence" and isinstance(fields.get("protocol"), str):
        fields.setdefault("protocol_name", fields["protocol"])
    _gather_groups(fields, record.separator)
    for name in own.intersection(_NUMBERS):
        if name in DROPPED and fields["type"] != "recall":
            fields[name] = _if_number(name, fields[name], record.separator)
        elif isinstance(fields[name], str):
            fields[name] = number(name, fields[name], record.separator)
    for name in own.intersection(_DATES):
        try:
            if isinstance(when := fields[name], str):
                fields[name] = None if is_nothing(when) else dates.read(when)
            elif isinstance(when, float | int) and not isinstance(when, bool):
                fields[name] = dates.number(when)
        except BadEventError as error:
            raise BadEventError(f"{name}: {error}") from None
    return fields
