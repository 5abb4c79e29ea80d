"""Every process's HTTP port: `/metrics`, `/healthz`, `/readyz`, and the gateway where it runs."""

import asyncio
import ipaddress
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from urllib.parse import urlsplit

import uvicorn
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route

from metamesh.runtime.errors import StartError
from metamesh.runtime.host import Host
from metamesh.runtime.scrape import scrape
from metamesh.runtime.settings import DEFAULT_PORT, Settings

# Nobody can register a name under these. `host.docker.internal` is how a container reaches loopback.
_PRIVATE_DOMAINS = (".localhost", ".localdomain", ".internal")


def _is_private_name(header: str) -> bool:
    """A web page can point a name of its own at 127.0.0.1, but only a name in the public DNS."""
    try:
        name = urlsplit(f"//{header}").hostname or ""
        if "." in name and not name.endswith(_PRIVATE_DOMAINS):
            ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _application(host: Host, on_loopback: bool) -> Starlette:
    async def metrics(request: Request) -> Response:
        # Elsewhere the operator has opened the port, and scrapers use names that cannot be known here.
        if on_loopback and not _is_private_name(request.headers.get("host", "")):
            message = "on loopback, /metrics answers only to an address or a private Host name"
            return JSONResponse({"error": {"code": "forbidden", "message": message}}, 403)
        for worker in host.workers:
            if refusal := await worker.refuse_scrape(request):
                return refusal
        return Response(await scrape(host), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def healthz(_: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def readyz(_: Request) -> Response:
        if problems := await host.problems():
            return JSONResponse({"status": "not ready", "problems": problems}, 503)
        return JSONResponse({"status": "ready"})

    routes: list[BaseRoute] = [
        Route("/metrics", metrics),
        Route("/healthz", healthz),
        Route("/readyz", readyz),
    ]
    return Starlette(routes=routes + [Mount("", worker.app) for worker in host.workers if worker.app])


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    if settings.port is None:
        # Replicas on one machine all start without a port; the first gets the usual one.
        with suppress(OSError):
            return socket.create_server((settings.host, DEFAULT_PORT), family=family)
    try:
        return socket.create_server((settings.host, settings.port or 0), family=family)
    except OSError as error:
        raise StartError(
            f"Cannot listen on {settings.host}:{settings.port} ({error.strerror}). "
            "Check METAMESH_HOST and METAMESH_PORT."
        ) from None


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to the process, which drains its workers first."""
        yield


@asynccontextmanager
async def serve_http(host: Host) -> AsyncIterator[str]:
    """Yields the URL that it listens on."""
    listener = _listen(host.mesh.settings)
    # asyncio's own loop leaves this off for such a socket, which costs 40 ms for each answer.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address, port = listener.getsockname()[:2]
    application = _application(host, ipaddress.ip_address(address).is_loopback)
    config = uvicorn.Config(
        application, log_config=None, access_log=False, lifespan="off", timeout_graceful_shutdown=1
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
    finally:
        server.should_exit = True
        await serving
