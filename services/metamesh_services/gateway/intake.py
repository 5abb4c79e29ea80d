"""The route that takes events in. It answers 2xx only once JetStream has stored them."""

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from metamesh.events.base import Wire
from metamesh_services.gateway.body import reading
from metamesh_services.gateway.errors import Failure, error_body
from metamesh_services.gateway.guard import API
from metamesh_services.gateway.publisher import REFUSED, Publisher
from metamesh_services.gateway.rows.events import RefusedRow, read_events
from metamesh_services.gateway.settings import GatewaySettings

LISTED_REFUSALS = 100


class Accepted(Wire):
    accepted: int


class PartlyAccepted(Failure):
    """`accepted` rows were stored: send only the others again. `refused` lists the first 100."""

    accepted: int
    refused: list[RefusedRow]


def intake_routes(publisher: Publisher, settings: GatewaySettings) -> APIRouter:
    router = APIRouter(tags=["Events"])

    @router.post(
        f"{API}/events",
        status_code=202,
        response_model=Accepted,
        responses={
            403: {
                "model": PartlyAccepted | Failure,
                "description": "The token may not publish, or not for the agents of some rows.",
            },
            422: {"model": PartlyAccepted, "description": "Some rows are not fleet events."},
        },
    )
    async def events(request: Request) -> Response:
        """Publish one event, a JSON array or JSON Lines. A bad row costs only itself."""
        body, agents = await request.body(), request.state.grant.agents
        batch = await reading(
            body, lambda: read_events(body, publisher.limits(), settings.events_per_request, agents)
        )
        async with publisher.mending_streams():
            await publisher.publish(batch.messages)
        accepted, refused = len(batch.messages), batch.refused
        REFUSED.labels("events").inc(len(refused))
        if not refused:
            return JSONResponse({"accepted": accepted}, 202)
        message = refused[0].reason
        if accepted or len(refused) > 1:
            message = f"row {refused[0].row}: {message} ({len(refused):,} refused, {accepted:,} stored)"
        status = 413 if batch.oversized == len(refused) and not accepted else 422
        listed = [row.model_dump() for row in refused[:LISTED_REFUSALS]]
        status = 403 if batch.forbidden else status
        refusal = error_body(request.scope["path"], status, message)
        return JSONResponse(refusal | {"accepted": accepted, "refused": listed}, status)

    return router
