"""`metamesh up` and `metamesh run`: workers, live."""

from collections.abc import Sequence

from pydantic import SecretStr

from metamesh.address import private_url
from metamesh.runtime.process import serve
from metamesh_services.cli.config import MeshSettings
from metamesh_services.cli.private import keep_running, pointed_at, started_servers
from metamesh_services.cli.reload import Reloader
from metamesh_services.cli.terminal import say, text
from metamesh_services.cli.wiring import WORKERS, build_host


async def run(names: Sequence[str], settings: MeshSettings) -> None:
    pointed = settings
    # With no URLs set, this is one more replica beside `metamesh up`.
    if not (settings.nats_url or settings.redis_url) and (url := private_url("redis", settings.data_dir)):
        pointed = settings.model_copy(update={"redis_url": SecretStr(url)})
    host = build_host(names, pointed)
    await serve(host, reload=Reloader(host.workers, settings).run)


async def up(settings: MeshSettings) -> None:
    with started_servers(settings, settings.data_dir, announce=True) as servers:
        host = build_host(WORKERS, pointed_at(servers, settings))

        async def greet(url: str) -> bool:
            say(text("metamesh is up.", "bold green"), "Ctrl-C stops it.")
            say("  console:", url)
            say("  NATS:   ", host.mesh.bus.address)
            if not (settings.nats_url and settings.redis_url):
                say("  data:   ", settings.data_dir)
            return False

        await serve(host, greet, lambda: keep_running(servers), Reloader(host.workers, settings).run)
