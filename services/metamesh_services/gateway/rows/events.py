"""Fields as a checked event, and a posted body as a batch of them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import PydanticSerializationError, to_json
from starlette.exceptions import HTTPException

from metamesh.events.base import Event, Wire
from metamesh.events.codec import FLEET_TYPES, BadEventError, Outgoing, decode, digest, model_for
from metamesh.events.subjects import event_subject
from metamesh.questions.base import is_among
from metamesh.runtime.settings import Limits
from metamesh_services.gateway.grants import not_covered
from metamesh_services.gateway.rows.dates import Dates
from metamesh_services.gateway.rows.json_rows import json_rows
from metamesh_services.gateway.rows.record import Record, Refused
from metamesh_services.gateway.rows.values import event_fields

# The JSON parser's cost of reporting an error grows with the text that it was given.
PIECE = 8192


class RefusedRow(Wire):
    """`row` counts from 1: the line, or the place in the array."""

    row: int
    reason: str


@dataclass
class Batch:
    messages: list[Outgoing] = field(default_factory=list)
    refused: list[RefusedRow] = field(default_factory=list)
    oversized: int = 0
    forbidden: int = 0


class OversizedError(BadEventError):
    pass


class ForbiddenError(BadEventError):
    pass


def validated(
    fields: dict[str, Any], limits: Limits, types: Mapping[str, type[Event]]
) -> tuple[Event, bytes]:
    model = model_for(fields, types)
    try:
        body = to_json(fields)
    except (PydanticSerializationError, UnicodeEncodeError) as error:
        if "surrogate" in str(error):
            raise BadEventError("not JSON: a text holds half of a surrogate pair") from None
        raise BadEventError(f"the event is nested deeper than the limit of {limits.depth} levels") from None
    if len(body) > limits.event_bytes:
        raise OversizedError(
            f"the event has {len(body):,} bytes; the limit is {limits.event_bytes:,} (limits.event_bytes)"
        )
    return decode(model, body, limits.event_bytes, limits.depth), body


def checked(fields: dict[str, Any], limits: Limits, agents: Collection[str] | None = None) -> Outgoing:
    """Only the fleet's own types pass, so that nobody forges a detection. `agents` are a token's patterns."""
    event, body = validated(fields, limits, FLEET_TYPES)
    if agents is not None and not is_among(event.agent_name, agents):
        raise ForbiddenError(not_covered(event.agent_name))
    message_id = digest(event.type, event.agent_name, event.id).hex() if event.id else None
    return Outgoing(event_subject(event.type), body, message_id)


def read_events(body: bytes, limits: Limits, most: int, agents: Collection[str] | None = None) -> Batch:
    text = body.decode("utf-8-sig", errors="surrogateescape")
    if not (stripped := text.strip()):
        raise HTTPException(400, "the body is empty; send one event, a JSON array or JSON Lines")
    is_document = stripped.startswith("[") or stripped.partition("\n")[0].rstrip() == "{"
    is_lines = not is_document and "\n" in stripped
    rows: list[Record | Refused] = []
    for row in json_rows((text[at : at + PIECE] for at in range(0, len(text), PIECE)), len(text)):
        if is_document and isinstance(row, Refused) and row.is_broken:
            raise HTTPException(400, row.reason)
        if len(rows) == most:
            raise HTTPException(413, f"the request has more than {most:,} rows (gateway.events_per_request)")
        rows.append(row)
    batch, dates = Batch(), Dates()
    for place, row in enumerate(rows, 1):
        try:
            if isinstance(row, Refused):
                raise BadEventError(row.reason)
            batch.messages.append(checked(event_fields(row, dates), limits, agents))
        except BadEventError as error:
            batch.refused.append(RefusedRow(row=row.line if is_lines else place, reason=str(error)))
            batch.oversized += isinstance(error, OversizedError)
            batch.forbidden += isinstance(error, ForbiddenError)
    return batch
