"""What every request passes before a route sees it."""

import asyncio
import time
from contextlib import AsyncExitStack, suppress

from prometheus_client import Counter
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from metamesh.runtime.errors import UnavailableError
from metamesh_services.gateway import access
from metamesh_services.gateway.body import read_body
from metamesh_services.gateway.errors import OTLP_PATHS, refuse
from metamesh_services.gateway.grants import Grant
from metamesh_services.gateway.keyring import COOKIE, Keyring
from metamesh_services.gateway.logins import Logins
from metamesh_services.gateway.settings import Role
from metamesh_services.gateway.throttle import Throttle
from metamesh_services.gateway.traces.causes import Skip
from metamesh_services.gateway.traces.tally import Tally

API = "/api/metacognition"
# Anyone may send a login, so it gets little memory.
LOGIN_BYTES = 16_384
_POSTS: dict[str, Role] = {
    f"{API}/events": "publish",
    "/v1/traces": "publish",
    "/v1/logs": "publish",
    f"{API}/test": "read",
}
_FOR_ANY_TOKEN = ("/openapi.json", "/asyncapi.json", f"{API}/standing")

RESPONSES = Counter("metamesh_http_responses_total", "The gateway's answers, by class of status.", ["code"])
for _code in ("2xx", "3xx", "4xx", "5xx"):
    RESPONSES.labels(_code)

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; font-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def role_for(method: str, path: str) -> Role | None:
    """None if any token will do. A new route that is posted to needs `operate` until it is listed."""
    if method not in ("GET", "HEAD"):
        return _POSTS.get(path, "operate")
    return None if path.startswith("/docs") or path in _FOR_ANY_TOKEN else "read"


class Guard:
    def __init__(
        self,
        app: ASGIApp,
        keyring: Keyring,
        logins: Logins,
        throttle: Throttle,
        tally: Tally,
        allowed_hosts: tuple[str, ...],
        limit: int,
    ) -> None:
        self._app, self._allowed_hosts, self._limit = app, allowed_hosts, limit
        self._keyring, self._logins, self._throttle, self._tally = keyring, logins, throttle, tally
        self._turn = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        async with AsyncExitStack() as held:
            return await self._serve(scope, receive, send, held)

    async def _serve(self, scope: Scope, receive: Receive, send: Send, held: AsyncExitStack) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                RESPONSES.labels(f"{message['status'] // 100}xx").inc()
                if message["status"] == 413 and scope["path"].startswith(OTLP_PATHS):
                    self._tally.count([Skip("too_large", "", scope["path"])], Grant(None))
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            request = Request(scope, receive)
            limit = await self._admit(request)
            unread = [await held.enter_async_context(read_body(request, limit, self._turn))]
        except HTTPException as error:
            return await refuse(Request(scope), error.status_code, error.detail, error.headers)(
                scope, receive, send_with_headers
            )
        except ClientDisconnect:
            return None

        async def receive_body() -> Message:
            return {"type": "http.request", "body": unread.pop()} if unread else await receive()

        if scope["path"].startswith(API):
            # So that a plain `curl -d` works. It is the origin check that keeps out other pages' forms.
            MutableHeaders(scope=scope)["content-type"] = "application/json"
        return await self._app(scope, receive_body, send_with_headers)

    async def _admit(self, request: Request) -> int:
        """Return how large a body the request may have."""
        headers, path = request.headers, request.scope["path"]
        # With a token, a page under another name has neither the token nor the cookie.
        if not self._keyring.is_locked and not access.is_known_host(
            headers.get("host", "localhost"), self._allowed_hosts
        ):
            raise HTTPException(
                403, "this Host is not loopback; set METAMESH_TOKEN, or list it in gateway.allowed_hosts"
            )
        if access.is_from_another_page(request.method, headers):
            raise HTTPException(403, "requests from another web page are refused")
        # The console's own files hold no data, and its login form needs them.
        if path.startswith("/console/"):
            return LOGIN_BYTES
        if path in ("/", f"{API}/login"):
            request.state.grant = None
            with suppress(HTTPException):
                request.state.grant = await self.identify(request)
            return LOGIN_BYTES
        request.state.grant = grant = await self.identify(request)
        if role := role_for(request.method, path):
            grant.require(role)
        return self._limit

    async def identify(self, request: Request) -> Grant:
        if not self._keyring.is_locked:
            return Grant(None)
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            grant = self._keyring.for_token(offered.strip().encode("latin-1"))
        elif cookie := request.cookies.get(COOKIE):
            grant = self._keyring.for_cookie(cookie, time.time())
            try:
                if grant and not await self._logins.holds(cookie):
                    raise HTTPException(401, "this login has ended; sign in again")
            except UnavailableError as error:
                raise HTTPException(503, str(error)) from None
        else:
            raise HTTPException(401, "the token is missing; send `Authorization: Bearer <token>`")
        return await self._throttle.admit(request, grant)
