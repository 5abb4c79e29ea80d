"""Settings pointed at private servers, for each server that the operator did not name."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pydantic import SecretStr

from metamesh.address import DEFAULT_NATS_PORT, address_file
from metamesh.runtime.errors import StartError
from metamesh_services.cli.config import MeshSettings
from metamesh_services.cli.servers import free_port, nats_server, redis_server


def _claim(directory: Path, stack: ExitStack) -> None:
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        fcntl.flock(stack.enter_context((directory / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise StartError(f"Another mesh is using {directory}. Stop it, or set METAMESH_DATA_DIR.") from None
    except OSError as error:
        raise StartError(f"Cannot keep data in {directory}: {error.strerror}.") from None


@contextmanager
def private_servers(
    settings: MeshSettings, directory: Path, *, throwaway: bool = False, announce: bool = False
) -> Iterator[MeshSettings]:
    """With `announce`, other commands and agents on this machine find the servers unaided."""
    scratch = directory if throwaway else None
    with ExitStack() as stack:
        servers = {}
        if settings.nats_url is None:
            port = free_port(DEFAULT_NATS_PORT if announce else 0)
            servers["nats"] = nats_server(directory / "nats", port=port, scratch=scratch)
        if settings.redis_url is None:
            servers["redis"] = redis_server(directory / "redis", scratch=scratch)
        if announce and servers:
            _claim(settings.data_dir, stack)
        for name, server in servers.items():
            stack.enter_context(server)
            if announce:
                address_file(settings.data_dir, name).write_text(server.url)
                stack.callback(address_file(settings.data_dir, name).unlink, missing_ok=True)
        yield settings.model_copy(
            update={f"{name}_url": SecretStr(server.url) for name, server in servers.items()}
        )
