"""A row's fields, from how people write them to what the contract says."""

import json
import re
import unicodedata
from contextlib import suppress
from typing import Any

from metamesh.events.codec import BadEventError
from metamesh_services.cli.files.dates import Dates
from metamesh_services.cli.files.record import Record

_NUMBERS = ("confidence", "worth", "summary_quality", "latency_ms", "score")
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
_KEYWORDS = ("type", "status")
_NOTHING = ("", "null", "none", "n/a", "na", "-")
_FLAGS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


def _number(name: str, text: str, separator: str | None) -> float | None:
    typed = "".join(unicodedata.normalize("NFKC", text[:100]).split()).lower()
    if typed in _NOTHING:
        return None
    if name == "latency_ms" and separator != ";" and _THOUSANDS.fullmatch(typed):
        raise BadEventError(f"{name}: {text!r} could be two numbers; write it without the comma")
    try:
        value = float(typed.removesuffix("%").replace(",", "."))
    except ValueError:
        raise BadEventError(f"{name}: {text[:40]!r} is not a number") from None
    return round(value / 100, 12) if typed.endswith("%") else value


def _from_cells(cells: dict[str, str], separator: str) -> dict[str, Any]:
    # An empty cell is a missing field, except that an empty confidence is a null one.
    fields: dict[str, Any] = {name: text for name, text in cells.items() if text or name == "confidence"}
    for name in _NESTED:
        if fields.get(name, "").startswith(("[", "{")):
            with suppress(ValueError, RecursionError):
                fields[name] = json.loads(fields[name])
    for column, text in cells.items():
        group, _, name = column.partition(".")
        if name and text and isinstance(held := fields.setdefault(group, {}), dict):
            held[name] = _number(column, fields.pop(column), separator) if group == "measures" else text
    if isinstance(fields.get("uncertainty_targets"), str):
        fields["uncertainty_targets"] = [fields["uncertainty_targets"]]
    if "error" in fields:
        fields["error"] = _FLAGS.get(fields["error"].lower(), fields["error"])
    return fields


def event_fields(record: Record, dates: Dates, default_type: str | None) -> dict[str, Any]:
    fields = _from_cells(record.fields, record.separator) if record.separator else record.fields
    if default_type:
        fields.setdefault("type", default_type)
    for name in _KEYWORDS:
        if isinstance(word := fields.get(name), str):
            fields[name] = unicodedata.normalize("NFKC", word).strip().lower()
    if isinstance(agent_name := fields.get("agent_name"), str):
        # macOS stores accents apart from their letters; it is still one agent.
        fields["agent_name"] = unicodedata.normalize("NFC", agent_name)
    if fields.get("type") == "confidence" and "protocol" in fields:
        fields.setdefault("protocol_name", fields["protocol"])
    for name in _NUMBERS:
        if isinstance(text := fields.get(name), str):
            fields[name] = _number(name, text, record.separator)
    for name in _DATES:
        if isinstance(text := fields.get(name), str):
            try:
                fields[name] = None if text.strip().lower() in _NOTHING else dates.read(text)
            except BadEventError as error:
                raise BadEventError(f"{name}: {error}") from None
    return fields
