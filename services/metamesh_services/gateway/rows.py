"""A posted body as checked fleet events: one object, an array, or JSON Lines."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json
from starlette.exceptions import HTTPException

from metamesh.events.base import Wire
from metamesh.events.codec import FLEET_TYPES, BadEventError, Outgoing, decode, digest, model_for
from metamesh.events.subjects import event_subject
from metamesh.runtime.settings import Limits

_SPACE = re.compile(r"[ \t\r\n]*")


class RefusedRow(Wire):
    """`row` counts from 1: the line, or the place in the array."""

    row: int
    reason: str


@dataclass
class Batch:
    messages: list[Outgoing] = field(default_factory=list)
    refused: list[RefusedRow] = field(default_factory=list)
    oversized: int = 0


class OversizedError(BadEventError):
    pass


def checked(fields: dict[str, Any], limits: Limits) -> Outgoing:
    """Only the fleet's own types pass, so that nobody forges a detection or an action."""
    model, body = model_for(fields, FLEET_TYPES), to_json(fields)
    if len(body) > limits.event_bytes:
        raise OversizedError(
            f"the event has {len(body):,} bytes; the limit is {limits.event_bytes:,} (limits.event_bytes)"
        )
    event = decode(model, body, limits.event_bytes, limits.depth)
    message_id = digest(event.type, event.agent_name, event.id).hex() if event.id else None
    return Outgoing(event_subject(event.type), body, message_id)


def _parse(text: bytes, limits: Limits) -> Any:
    try:
        return from_json(text)
    except ValueError as error:
        try:
            text.decode()
        except UnicodeDecodeError as undecodable:
            raise BadEventError(f"not UTF-8 at byte {undecodable.start}") from None
        if "recursion limit" in str(error):
            raise BadEventError(
                f"the event is nested deeper than the limit of {limits.depth} levels"
            ) from None
        raise BadEventError(f"not JSON: {error}") from None


def _run_together(body: bytes, most: int) -> list[bytes]:
    """Objects one after another, as `jq` prints them or `curl -d @file` sends JSON Lines. Empty if not."""
    found: list[bytes] = []
    try:
        text, decoder, start = body.strip().decode(), json.JSONDecoder(), 0
        while start < len(text) and len(found) <= most:
            _, end = decoder.raw_decode(text, start)
            found.append(text[start:end].encode())
            start = space.end() if (space := _SPACE.match(text, end)) else end
    except (ValueError, RecursionError):
        return []
    return found


def _rows(body: bytes, limits: Limits, most: int) -> Iterator[tuple[int, Any]]:
    """Each row is a parsed value, or the bytes of a line."""
    try:
        whole = _parse(body, limits)
    except BadEventError as error:
        lines = body.rstrip().split(b"\n", 2 * most)
        is_array = body.lstrip().startswith(b"[")
        is_spread = body.lstrip().partition(b"\n")[0].strip() == b"{"
        if not is_array and (is_spread or len(lines) == 1) and (objects := _run_together(body, most)):
            lines = objects
        elif is_array or is_spread:
            # One document spread over lines is not JSON Lines, and would be refused once for each.
            raise HTTPException(400, str(error)) from None
        rows = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
        count = len(rows) if len(lines) <= 2 * most else len(lines)
        numbered: Iterator[tuple[int, Any]] = iter(rows)
    else:
        values = whole if isinstance(whole, list) else [whole]
        count, numbered = len(values), enumerate(values, 1)
    if count > most:
        raise HTTPException(413, f"the request has more than {most:,} rows (gateway.events_per_request)")
    return numbered


def read_events(body: bytes, limits: Limits, most: int) -> Batch:
    body = body.removeprefix(b"\xef\xbb\xbf")
    if not body.strip():
        raise HTTPException(400, "the body is empty; send one event, a JSON array or JSON Lines")
    batch = Batch()
    for number, row in _rows(body, limits, most):
        try:
            fields = _parse(row, limits) if isinstance(row, bytes) else row
            if not isinstance(fields, dict):
                raise BadEventError("expected a JSON object")
            batch.messages.append(checked(fields, limits))
        except BadEventError as error:
            batch.refused.append(RefusedRow(row=number, reason=str(error)))
            batch.oversized += isinstance(error, OversizedError)
    return batch
