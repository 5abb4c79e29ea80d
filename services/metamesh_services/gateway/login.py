"""The console's login."""

import time
from secrets import token_hex

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from metamesh.events.base import Wire
from metamesh.questions.base import Done
from metamesh_services.gateway.grants import Grant
from metamesh_services.gateway.guard import API
from metamesh_services.gateway.keyring import COOKIE, Keyring, login_cookie
from metamesh_services.gateway.logins import Logins
from metamesh_services.gateway.settings import Role
from metamesh_services.gateway.throttle import Throttle


class Login(Wire):
    token: str


class LoggedIn(Wire):
    """The last three are of the token that the request shows, if that is a right one."""

    logged_in: bool
    token_name: str | None = None
    role: Role | None = None
    agents: tuple[str, ...] | None = None


def login_routes(keyring: Keyring, logins: Logins, throttle: Throttle, login_life: float) -> APIRouter:
    router = APIRouter(prefix=API, tags=["Login"])

    @router.post("/login", openapi_extra={"security": []})
    async def login(offered: Login, request: Request, response: Response) -> Done:
        """Trade a token that can read for the console's cookie."""
        if not keyring.is_locked:
            return Done(message="This mesh has no token.")
        token = offered.token.encode(errors="surrogatepass")
        (await throttle.admit(request, keyring.for_token(token))).require("read")
        # Behind a proxy that ends TLS, only the browser's Origin tells the scheme.
        secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
        cookie = login_cookie(token, int(time.time() + login_life), token_hex(12))
        await logins.start(cookie)
        response.set_cookie(COOKIE, cookie, int(login_life), httponly=True, samesite="strict", secure=secure)
        return Done(message="Logged in.")

    @router.get("/login", openapi_extra={"security": []})
    async def logged_in(request: Request) -> LoggedIn:
        """Whether this browser has a login to end, and what the caller may do."""
        grant: Grant | None = request.state.grant
        about = {"token_name": grant.name, "role": grant.role, "agents": grant.agents} if grant else {}
        return LoggedIn.model_validate({"logged_in": COOKIE in request.cookies} | about)

    @router.delete("/login", openapi_extra={"security": []})
    async def logout(request: Request, response: Response) -> Done:
        """End this login at every replica, also for any copy of its cookie."""
        if keyring.for_cookie(cookie := request.cookies.get(COOKIE, ""), time.time()):
            await logins.end(cookie)
        response.delete_cookie(COOKIE, httponly=True, samesite="strict")
        return Done(message="Logged out.")

    return router
