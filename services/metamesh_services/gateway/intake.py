"""The routes that take events in. They answer 2xx only once JetStream has stored them."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from metamesh.events.base import Wire
from metamesh.events.codec import FLEET_TYPES, Outgoing
from metamesh.runtime import metrics
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.settings import Limits
from metamesh.runtime.streams import ensure_streams
from metamesh.runtime.worker import Mesh
from metamesh_services.gateway.errors import Failure, refusal
from metamesh_services.gateway.guard import API
from metamesh_services.gateway.rows import RefusedRow, read_events
from metamesh_services.gateway.settings import GatewaySettings

T = TypeVar("T")

LISTED_REFUSALS = 100
# Each send has its own deadline, which a very large request would overrun.
MESSAGES_PER_SEND = 2000
# Larger bodies are read in a thread, so that probes and the other workers keep their turn.
INLINE_BYTES = 100_000

_EVENT = {
    "oneOf": [{"$ref": f"#/components/schemas/{model.__name__}Event"} for model in FLEET_TYPES.values()]
}
_EVENTS_BODY = {
    "required": True,
    "content": {
        "application/json": {"schema": {"anyOf": [_EVENT, {"type": "array", "items": _EVENT}]}},
        "application/x-ndjson": {"schema": {"type": "string", "description": "One event a line."}},
    },
}


class Accepted(Wire):
    accepted: int


class PartlyAccepted(Failure):
    """`accepted` rows were stored: send only the others again. `refused` lists the first 100."""

    accepted: int
    refused: list[RefusedRow]


async def _reading(body: bytes, read: Callable[[], T]) -> T:
    return read() if len(body) <= INLINE_BYTES else await asyncio.to_thread(read)


def intake_routes(mesh: Mesh, settings: GatewaySettings) -> APIRouter:
    router = APIRouter(tags=["Events"])
    for name in FLEET_TYPES:
        metrics.EVENTS.labels("gateway", name)

    def limits() -> Limits:
        stated = mesh.settings.limits
        return stated.model_copy(update={"event_bytes": min(stated.event_bytes, mesh.bus.max_body)})

    async def store(messages: Sequence[Outgoing]) -> None:
        try:
            for first in range(0, len(messages), MESSAGES_PER_SEND):
                await mesh.bus.send(messages[first : first + MESSAGES_PER_SEND])
        except UnavailableError as error:
            # NATS may have come back without its streams, and no other worker need be running.
            if "no stream" in str(error):
                await ensure_streams(mesh.bus, mesh.settings)
            raise
        for subject, count in Counter(message.subject for message in messages).items():
            metrics.EVENTS.labels("gateway", subject.rpartition(".")[2]).inc(count)

    @router.post(
        f"{API}/events",
        status_code=202,
        response_model=Accepted,
        responses={422: {"model": PartlyAccepted, "description": "Some rows are not fleet events."}},
        openapi_extra={"requestBody": _EVENTS_BODY},
    )
    async def events(request: Request) -> Response:
        """Publish one event, a JSON array or JSON Lines. A bad row costs only itself."""
        body = await request.body()
        batch = await _reading(body, lambda: read_events(body, limits(), settings.events_per_request))
        await store(batch.messages)
        accepted, refused = len(batch.messages), batch.refused
        if not refused:
            return JSONResponse({"accepted": accepted}, 202)
        message = refused[0].reason
        if accepted or len(refused) > 1:
            message = f"row {refused[0].row}: {message} ({len(refused):,} refused, {accepted:,} stored)"
        status = 413 if batch.oversized == len(refused) and not accepted else 422
        listed = [row.model_dump() for row in refused[:LISTED_REFUSALS]]
        return refusal(status, message, accepted=accepted, refused=listed)

    return router
