"""The routes that count and export an incident's outputs."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query
from starlette.exceptions import HTTPException
from starlette.responses import StreamingResponse

from metamesh.events.base import Wire
from metamesh.runtime.mesh import Mesh
from metamesh_services.gateway.caller import Asking, Caller
from metamesh_services.gateway.guard import API
from metamesh_services.gateway.impact import export
from metamesh_services.gateway.impact.scan import Impact, Scan, scan

# Together they stay under the 40 seconds for which the console waits.
SCAN_SECONDS, QUEUE_SECONDS = 20, 15
JSON_LINES = "application/x-ndjson"


class AboutIncident(Wire):
    incident_id: str


class ExportRequest(AboutIncident):
    all: bool = False


def impact_routes(mesh: Mesh) -> APIRouter:
    router = APIRouter(prefix=API, tags=["Fleet"])
    # One scan at a time bounds the gateway's memory, and leaves it time for incoming events.
    turn = asyncio.Lock()

    async def scanned(caller: Caller, incident_id: str) -> Scan:
        try:
            await asyncio.wait_for(turn.acquire(), QUEUE_SECONDS)
        except TimeoutError:
            raise HTTPException(503, "the gateway is busy counting other incidents; try again") from None
        try:
            return await scan(mesh, caller, incident_id, SCAN_SECONDS)
        finally:
            turn.release()

    @router.get("/impact")
    async def impact(request: Annotated[AboutIncident, Query()], caller: Asking) -> Impact:
        """How many outputs, conversations and users an incident touched. It can take 20 seconds."""
        return (await scanned(caller, request.incident_id)).impact(mesh.settings.store_text)

    @router.get(
        "/export",
        response_class=StreamingResponse,
        responses={200: {"content": {JSON_LINES: {"schema": {"type": "string"}}}}},
    )
    async def export_outputs(request: Annotated[ExportRequest, Query()], caller: Asking) -> StreamingResponse:
        """An incident's bad outputs as JSON Lines. If some may be missing, `Metamesh-Gaps` says why."""
        if not mesh.settings.store_text:
            raise HTTPException(403, export.NO_TEXT)
        found = await scanned(caller, request.incident_id)
        # Only an existing incident's id gets this far, and those are hexadecimal.
        name = f"incident-{request.incident_id}{'-partial' if found.gaps else ''}.jsonl"
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        headers |= {"Metamesh-Gaps": " ".join(found.gaps)} if found.gaps else {}
        body = export.lines(mesh, found.outputs if request.all else found.bad)
        return StreamingResponse(body, headers=headers, media_type=JSON_LINES)

    return router
