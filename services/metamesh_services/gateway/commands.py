"""The routes that an operator posts to: the controls, a trial assessment, and the console's login."""

import time
from typing import Annotated

from fastapi import APIRouter
from pydantic import AliasChoices, BeforeValidator, Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from metamesh.events.base import Wire
from metamesh.events.mesh import Verdict
from metamesh.questions import assessor, controls, recovery, watchdog
from metamesh.questions.base import AboutAgent, Done, Nothing
from metamesh.runtime.bus import ASK_TIMEOUT
from metamesh.runtime.settings import DAY, MINUTE, parse_duration
from metamesh.runtime.worker import Mesh
from metamesh_services.gateway import access
from metamesh_services.gateway.guard import API


class Trial(Wire):
    message: Annotated[str, Field(min_length=1)]


def _seconds(value: object) -> float:
    # The parser is meant for settings, and is slow on a very long run of digits.
    if len(str(value)) > 100:
        raise ValueError("expected seconds, or a duration such as 30m")
    return parse_duration(value)


class Silence(AboutAgent):
    """`seconds` may be text such as `2h`, and may be named `for` or `duration`. Zero lifts a silence."""

    seconds: Annotated[
        float,
        Field(ge=0, le=90 * DAY, validation_alias=AliasChoices("seconds", "for", "duration")),
        BeforeValidator(_seconds, json_schema_input_type=float | str),
    ] = 30 * MINUTE


class Login(Wire):
    token: str


class LoggedIn(Wire):
    logged_in: bool


def command_routes(mesh: Mesh, token: str | None, login_life: float) -> APIRouter:
    router, bus = APIRouter(prefix=API, tags=["Controls"]), mesh.bus

    @router.post("/test")
    async def test(trial: Trial) -> Verdict:
        """Assess a task. Nothing is stored."""
        patience = ASK_TIMEOUT + mesh.settings.model_calls.timeout
        return await bus.ask(assessor.ASSESS, assessor.AssessRequest(text=trial.message), patience)

    @router.post("/accept")
    async def accept(request: watchdog.AcceptRequest) -> Done:
        """Take an agent's present behaviour as its baseline, resolve its incidents, and end its switch."""
        return await controls.accept(bus, request)

    @router.post("/silence")
    async def silence(request: Silence) -> Done:
        """Hold back an agent's actions and pages."""
        return await controls.silence(bus, recovery.SilenceRequest(**dict(request)))

    @router.post("/resolve")
    async def resolve(request: recovery.ResolveRequest) -> Done:
        """Close an incident, and end its switch of model unless `keep_switch` is set."""
        return await bus.ask(recovery.RESOLVE, request)

    @router.post("/end-switch")
    async def end_switch(request: AboutAgent) -> Done:
        """Send an agent back to its primary model now, even while actions are paused."""
        return await bus.ask(recovery.END_SWITCH, request)

    @router.post("/pause")
    async def pause() -> Done:
        """The kill switch: stop all actions."""
        return await bus.ask(recovery.PAUSE, Nothing())

    @router.post("/resume")
    async def resume() -> Done:
        """Let actions go out again."""
        return await bus.ask(recovery.RESUME, Nothing())

    @router.post("/forget")
    async def forget(request: AboutAgent) -> Done:
        """Erase what every worker keeps of an agent."""
        return await controls.forget(bus, request)

    @router.post("/login", openapi_extra={"security": []})
    async def login(offered: Login, request: Request, response: Response) -> Done:
        """Trade the token for the console's cookie."""
        if not token:
            return Done(message="This mesh has no token.")
        if not access.is_token(offered.token, token):
            raise HTTPException(401, "the token is wrong")
        # Behind a proxy that ends TLS, only the browser's Origin tells the scheme.
        secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
        cookie = access.login_cookie(token, int(time.time() + login_life))
        response.set_cookie(
            access.COOKIE, cookie, int(login_life), httponly=True, samesite="strict", secure=secure
        )
        return Done(message="Logged in.")

    @router.get("/login", openapi_extra={"security": []})
    async def logged_in(request: Request) -> LoggedIn:
        """Whether this browser has a login to end."""
        return LoggedIn(logged_in=access.COOKIE in request.cookies)

    @router.delete("/login", openapi_extra={"security": []})
    async def logout(response: Response) -> Done:
        """Remove the console's cookie from this browser."""
        response.delete_cookie(access.COOKIE, httponly=True, samesite="strict")
        return Done(message="Logged out.")

    return router
