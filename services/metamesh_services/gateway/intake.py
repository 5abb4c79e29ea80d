"""The routes that take events in. They answer 2xx only once JetStream has stored them."""

import asyncio
import collections
from collections.abc import Callable, Sequence
from typing import TypeVar

from fastapi import APIRouter
from prometheus_client import Counter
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

JSON, PROTOBUF = "application/json", "application/x-protobuf"

# Exporters seldom log a partial success, so this may be the only sign of one.
REFUSED = Counter("metamesh_gateway_refused_total", "Rows and spans that were not valid events.", ["route"])
for _route in ("events", "traces"):
    REFUSED.labels(_route)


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
        for subject, count in collections.Counter(message.subject for message in messages).items():
            metrics.EVENTS.labels("gateway", subject.rpartition(".")[2]).inc(count)

    @router.post(
        f"{API}/events",
        status_code=202,
        response_model=Accepted,
        responses={422: {"model": PartlyAccepted, "description": "Some rows are not fleet events."}},
    )
    async def events(request: Request) -> Response:
        """Publish one event, a JSON array or JSON Lines. A bad row costs only itself."""
        body = await request.body()
        batch = await _reading(body, lambda: read_events(body, limits(), settings.events_per_request))
        await store(batch.messages)
        accepted, refused = len(batch.messages), batch.refused
        REFUSED.labels("events").inc(len(refused))
        if not refused:
            return JSONResponse({"accepted": accepted}, 202)
        message = refused[0].reason
        if accepted or len(refused) > 1:
            message = f"row {refused[0].row}: {message} ({len(refused):,} refused, {accepted:,} stored)"
        status = 413 if batch.oversized == len(refused) and not accepted else 422
        listed = [row.model_dump() for row in refused[:LISTED_REFUSALS]]
        return refusal(status, message, accepted=accepted, refused=listed)

    @router.post("/v1/traces", responses={200: {"content": {PROTOBUF: {}}}})
    async def traces(request: Request) -> Response:
        """OTLP over HTTP, in protobuf or JSON. Spans that are refused are counted in `partialSuccess`."""
        # Protobuf takes a while to load, and many meshes never get a trace.
        from metamesh_services.gateway.otlp.mapping import to_messages
        from metamesh_services.gateway.otlp.wire import read_spans, reply

        media = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if media not in (JSON, PROTOBUF):
            return refusal(415, f"Content-Type must be {PROTOBUF} or {JSON}")
        body = await request.body()

        def read() -> tuple[list[Outgoing], list[str]]:
            spans = read_spans(body, media == JSON, settings.events_per_request)
            return to_messages(spans, settings, limits())

        messages, rejections = await _reading(body, read)
        await store(messages)
        REFUSED.labels("traces").inc(len(rejections))
        return Response(reply(rejections, media == JSON), media_type=media)

    return router
