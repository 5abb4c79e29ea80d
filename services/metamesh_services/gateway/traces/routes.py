"""OTLP over HTTP. A 200 means that every span is stored, as an event or to wait for the rest of its run."""

import structlog
from fastapi import APIRouter
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from metamesh.events.codec import BadEventError
from metamesh.questions.gateway import SkippedSpans
from metamesh_services.gateway.body import most_parts, reading, too_many_parts
from metamesh_services.gateway.errors import JSON, PROTOBUF, media_type
from metamesh_services.gateway.guard import API
from metamesh_services.gateway.publisher import REFUSED, Publisher
from metamesh_services.gateway.settings import GatewaySettings
from metamesh_services.gateway.traces.assembler import Assembler
from metamesh_services.gateway.traces.causes import EXPLANATIONS, Skip
from metamesh_services.gateway.traces.reading import read_span
from metamesh_services.gateway.traces.span import Span

log = structlog.get_logger()

_NO_IDS = "a span or a log record needs a trace id of 16 bytes and a span id of 8"
_NO_ROOM = (
    "there is no room for more traces that wait for their spans; send it again later, "
    "or raise max_bytes of the stream METAMESH_TRACES"
)


def trace_routes(assembler: Assembler, publisher: Publisher, settings: GatewaySettings) -> APIRouter:
    router = APIRouter(tags=["Events"])

    async def export(request: Request, is_logs: bool) -> Response:
        # Protobuf takes a while to load, and many meshes never get a trace.
        from metamesh_services.gateway.traces import otlp

        signal: otlp.Signal = "logs" if is_logs else "traces"
        if (media := media_type(request.headers)) not in (JSON, PROTOBUF):
            raise HTTPException(415, f"Content-Type must be {PROTOBUF} or {JSON}")
        body, most = await request.body(), settings.events_per_request
        limit = publisher.mesh.settings.limits.request_bytes
        spans: list[Span] = []
        nameless: list[Skip] = []

        def read() -> None:
            try:
                exported = otlp.parse(signal, body, media == JSON, otlp.Bounds(most, most_parts(limit)))
            except BadEventError as error:
                raise HTTPException(400, str(error)) from None
            except otlp.TooManyPartsError:
                raise too_many_parts(limit) from None
            except otlp.TooManyRecordsError:
                what = "log records" if is_logs else "spans"
                raise HTTPException(
                    413, f"the request has more than {most:,} {what} (gateway.events_per_request)"
                ) from None
            for raw in otlp.spans_of(exported):
                span = read_span(raw, settings.labels)
                if otlp.has_ids(raw):
                    spans.append(span)
                elif span.kind != "other" or span.scores:
                    nameless.append(Skip("invalid", span.service, _NO_IDS))

        await reading(body, read)
        async with publisher.mending_streams():
            receipt = await assembler.take(spans, request.state.grant.agents, len(body))
        reasons = [*receipt.refused.values(), *(skip.example for skip in nameless)]
        REFUSED.labels(signal).inc(len(reasons))
        if receipt.forbidden and not receipt.events:
            raise HTTPException(403, receipt.forbidden)
        if receipt.without_room:
            log.warning("no room for waiting traces", traces=receipt.without_room)
            raise HTTPException(503, _NO_ROOM, {"Retry-After": "2"})
        assembler.tally.count([*receipt.skips, *nameless], request.state.grant)
        message = reasons[0] if reasons else ""
        causes = [skip.cause for skip in receipt.skips if skip.cause not in ("supporting", "tool_call")]
        if causes and not (message or receipt.events or receipt.waiting):
            message = f"No span gave an event. {EXPLANATIONS[causes[0]]}"
        return Response(otlp.reply(signal, len(reasons), message, media == JSON), media_type=media)

    @router.post("/v1/traces", responses={200: {"content": {PROTOBUF: {}}}})
    async def traces(request: Request) -> Response:
        """OTLP over HTTP, in protobuf or JSON. Spans that are refused are counted in `partialSuccess`."""
        return await export(request, is_logs=False)

    @router.post("/v1/logs", responses={200: {"content": {PROTOBUF: {}}}})
    async def logs(request: Request) -> Response:
        """OTLP's logs. GenAI events give their spans content or evaluations; other records are ignored."""
        return await export(request, is_logs=True)

    @router.get(f"{API}/skipped-spans", tags=["Fleet"])
    async def skipped_spans(request: Request) -> SkippedSpans:
        """The spans that gave no event, by service and cause. A token with `agents` sees only theirs."""
        return await assembler.tally.report(request.state.grant)

    return router
