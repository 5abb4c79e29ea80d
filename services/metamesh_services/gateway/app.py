"""The gateway's routes, put together."""

import warnings
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.staticfiles import StaticFiles

from metamesh_services.gateway import views
from metamesh_services.gateway.commands import command_routes
from metamesh_services.gateway.errors import answer_errors_in_json, documented
from metamesh_services.gateway.impact.routes import impact_routes
from metamesh_services.gateway.intake import intake_routes
from metamesh_services.gateway.keyring import Keyring
from metamesh_services.gateway.login import login_routes
from metamesh_services.gateway.logins import Logins
from metamesh_services.gateway.publisher import Publisher
from metamesh_services.gateway.reference.routes import add_reference
from metamesh_services.gateway.report.routes import report_routes
from metamesh_services.gateway.settings import GatewaySettings
from metamesh_services.gateway.throttle import Throttle
from metamesh_services.gateway.traces.assembler import Assembler
from metamesh_services.gateway.traces.routes import trace_routes

CONSOLE = Path(__file__).with_name("console")

_REFUSALS = documented(
    bad_request="The request cannot be read, or its worker refuses it.",
    unauthorized="The token is missing or wrong.",
    forbidden="The token lacks the role or the agent, or the request comes from another web page.",
    not_found="There is no such agent or incident.",
    too_large="The request passes a limit.",
    unsupported_media_type="The encoding or media type is not supported.",
    invalid="A parameter or field is wrong.",
    too_many_requests="The token is wrong, as were too many from this address.",
    unavailable="A worker or NATS is down; the message says which.",
)


async def _console(request: Request) -> Response:
    page = (CONSOLE / "index.html").read_bytes()
    # The page holds no data. Its first question is refused too, and it then shows the login form.
    return (
        HTMLResponse(page) if request.state.grant else HTMLResponse(page, 401, {"WWW-Authenticate": "Bearer"})
    )


def build_app(
    publisher: Publisher,
    assembler: Assembler,
    settings: GatewaySettings,
    keyring: Keyring,
    logins: Logins,
    throttle: Throttle,
) -> FastAPI:
    mesh = publisher.mesh
    # FastAPI silences this warning about its own aliases, but not for models that are built at first use.
    warnings.filterwarnings("ignore", "The 'alias' attribute", module="pydantic")
    app = FastAPI(
        title="metamesh",
        summary="What a fleet of agents is doing, how sure it is, and what was done about it.",
        version=version("metamesh"),
        # The stock pages load their scripts from the internet.
        openapi_url=None,
        responses=_REFUSALS,
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
    )
    app.state.bus = mesh.bus
    answer_errors_in_json(app)
    app.include_router(intake_routes(publisher, settings))
    app.include_router(trace_routes(assembler, publisher, settings))
    app.include_router(views.fleet_routes())
    app.include_router(report_routes(mesh.clock))
    app.include_router(impact_routes(mesh))
    app.include_router(views.metacognition_routes())
    app.include_router(views.knowledge_routes())
    app.include_router(command_routes(mesh.settings))
    app.include_router(login_routes(keyring, logins, throttle, settings.login_life))
    add_reference(app)
    app.add_route("/", _console)
    app.mount("/console", StaticFiles(directory=CONSOLE, check_dir=False))
    return app
