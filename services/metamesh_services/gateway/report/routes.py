"""The report's route."""

from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import AfterValidator, Field
from starlette.concurrency import run_in_threadpool
from starlette.responses import HTMLResponse, Response

from metamesh.questions.base import AnyAgent
from metamesh.runtime.clock import Clock
from metamesh_services.gateway.caller import Asking
from metamesh_services.gateway.guard import API
from metamesh_services.gateway.report.assembly import build_report
from metamesh_services.gateway.report.contents import Report
from metamesh_services.gateway.report.figures import days_in, period_until
from metamesh_services.gateway.report.rendering import as_html, as_markdown

# The file carries its styles within it, which the gateway's usual policy forbids.
_FILE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'; sandbox"


class ReportRequest(AnyAgent):
    since: Annotated[str, AfterValidator(lambda text: f"{days_in(text)}d")] = Field(
        default="7d", description="How many whole UTC days the report covers, from `1d` to `90d`."
    )
    until: date | None = Field(default=None, description="The report's last day. By default, today.")
    format: Literal["json", "markdown", "html", "fragment"] = Field(
        default="json", description="`html` is one self-contained file. `fragment` is for the console."
    )


def report_routes(clock: Clock) -> APIRouter:
    router = APIRouter(prefix=API, tags=["Fleet"])

    @router.get(
        "/report", response_model=Report, responses={200: {"content": {"text/markdown": {}, "text/html": {}}}}
    )
    async def report(request: Annotated[ReportRequest, Query()], caller: Asking) -> Report | Response:
        """Volume, quality, cost, releases, incidents, actions and recurring issues, for a period of days."""
        period = period_until(request.until, days_in(request.since), clock.now())
        found = await build_report(caller.ask, period, request.agent_name)
        if request.format == "json":
            return found
        if request.format == "markdown":
            return Response(as_markdown(found), media_type="text/markdown")
        page = await run_in_threadpool(as_html, found, for_console=request.format == "fragment")
        return HTMLResponse(page, headers={"Content-Security-Policy": _FILE_POLICY})

    return router
