"""Settings pointed at private servers, for each server that the operator did not name."""

import asyncio
import fcntl
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import structlog
from pydantic import SecretStr

from metamesh.address import DEFAULT_NATS_PORT, address_file
from metamesh.runtime.errors import StartError
from metamesh_services.cli.config import MeshSettings
from metamesh_services.cli.servers import Server, free_port, nats_server, redis_server

log = structlog.get_logger()

WATCH_EVERY = 0.5


def _claim(directory: Path, stack: ExitStack) -> None:
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        fcntl.flock(stack.enter_context((directory / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise StartError(f"Another mesh is using {directory}. Stop it, or set METAMESH_DATA_DIR.") from None
    except OSError as error:
        raise StartError(f"Cannot keep data in {directory}: {error.strerror}.") from None


def _last_port(path: Path) -> int:
    try:
        return int(path.read_text())
    except (OSError, ValueError):
        return 0


@contextmanager
def started_servers(
    settings: MeshSettings, directory: Path, *, throwaway: bool = False, announce: bool = False
) -> Iterator[dict[str, Server]]:
    """With `announce`, other commands and agents on this machine find the servers unaided."""
    scratch = directory if throwaway else None
    # The same ports as last time, as workers and agents that outlast a restart go on trying those.
    ports = {name: directory / f"{name}.port" for name in ("nats", "redis")}
    with ExitStack() as stack:
        servers = {}
        if settings.nats_url is None:
            port = free_port(DEFAULT_NATS_PORT if announce else 0, _last_port(ports["nats"]))
            servers["nats"] = nats_server(directory / "nats", port=port, scratch=scratch)
        if settings.redis_url is None:
            port = free_port(_last_port(ports["redis"]))
            servers["redis"] = redis_server(directory / "redis", port=port, scratch=scratch)
        if announce and servers:
            _claim(settings.data_dir, stack)
        for name, server in servers.items():
            stack.enter_context(server)
            if announce:
                ports[name].write_text(str(server.port))
                address_file(settings.data_dir, name).write_text(server.url)
                stack.callback(address_file(settings.data_dir, name).unlink, missing_ok=True)
        yield servers


def pointed_at(servers: Mapping[str, Server], settings: MeshSettings) -> MeshSettings:
    return settings.model_copy(update={f"{name}_url": SecretStr(each.url) for name, each in servers.items()})


@contextmanager
def private_servers(
    settings: MeshSettings, directory: Path, *, throwaway: bool = False, announce: bool = False
) -> Iterator[MeshSettings]:
    with started_servers(settings, directory, throwaway=throwaway, announce=announce) as servers:
        yield pointed_at(servers, settings)


async def keep_running(servers: Mapping[str, Server]) -> None:
    """Start again any that dies. One that then does not start ends this with its reason."""
    while True:
        await asyncio.sleep(WATCH_EVERY)
        for name, server in servers.items():
            if server.pid is None:
                log.error("a private server died; starting it again", server=name, said=server.last_words())
                server.stop(kill=True)
                await asyncio.to_thread(server.start)
