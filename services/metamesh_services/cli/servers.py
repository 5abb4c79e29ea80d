"""Private NATS and Redis servers on loopback, which never outlive the command."""

import re
import secrets
import shlex
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from metamesh.runtime.errors import StartError
from metamesh_services.cli.programs import require

LOOPBACK = "127.0.0.1"
# Long enough to load a large AOF or stream.
START_TIMEOUT = 120.0
# Below the ports that the kernel gives to outgoing connections, one of which could take it first.
_PORTS = range(12_000, 32_000)

# Stops the server when its input closes, as it does even if this process is killed outright.
_GUARD = 'read _; kill "$1"; if [ -n "$2" ]; then sleep 1; rm -rf -- "$2"; fi'
_DAMAGED_AOF = re.compile(r" # .*(append[ -]only file|AOF|RDB)", re.IGNORECASE)


def free_port(*preferred: int) -> int:
    for port in (*preferred, *(secrets.choice(_PORTS) for _ in range(100))):
        if port:
            with suppress(OSError), socket.create_server((LOOPBACK, port)):
                return port
    raise StartError(f"No port is free on {LOOPBACK}.")


class Server:
    """The server logs `ready` once it takes connections. `scratch` is removed if this process dies."""

    def __init__(
        self,
        command: Sequence[str],
        scheme: str,
        port: int,
        log: Path,
        ready: bytes,
        scratch: Path | None = None,
    ) -> None:
        self.command, self.port, self.log = command, port, log
        self.url = f"{scheme}://{LOOPBACK}:{port}"
        self._ready, self._scratch = ready, scratch
        self._running: tuple[subprocess.Popen[bytes], subprocess.Popen[bytes]] | None = None

    @property
    def pid(self) -> int | None:
        return self._running[0].pid if self._running and self._running[0].poll() is None else None

    def start(self) -> Self:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        # In sessions of their own, so that Ctrl-C lets the workers drain first.
        with self.log.open("wb") as log:
            server = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
            guard = subprocess.Popen(
                ["/bin/sh", "-c", _GUARD, "guard", str(server.pid), str(self._scratch or "")],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._running = server, guard
        deadline = time.monotonic() + START_TIMEOUT
        while self._ready not in self.log.read_bytes():
            if server.poll() is not None or time.monotonic() > deadline:
                self.stop(kill=True)
                said = self.last_words()
                raise StartError(f"{Path(self.command[0]).name} did not start:\n{said}{self._advice(said)}")
            time.sleep(0.005)
        return self

    def last_words(self) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-5:])

    def _advice(self, said: str) -> str:
        if not _DAMAGED_AOF.search(said):
            return ""
        folder = self.log.parent / "appendonlydir"
        manifest = shlex.quote(str(folder / "appendonly.aof.manifest"))
        return (
            f"\nRedis cannot read its AOF. Copy {folder} somewhere safe, and then run "
            f"`redis-check-aof --fix {manifest}`, which drops all that follows the damage. "
            "Or restore that folder from a backup, or remove it to start with no state."
        )

    def stop(self, kill: bool = False) -> None:
        if self._running is None:
            return
        (server, guard), self._running = self._running, None
        if not kill:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(30)
        guard.kill()
        guard.communicate()
        server.kill()
        server.wait()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()


def nats_server(directory: Path, *options: str, port: int = 0, scratch: Path | None = None) -> Server:
    port = port or free_port()
    command = [
        require("nats-server"),
        "-js",
        "-a",
        LOOPBACK,
        "-p",
        str(port),
        "-sd",
        str(directory),
        *options,
    ]
    return Server(command, "nats", port, directory / "server.log", b"Server is ready", scratch)


def redis_server(directory: Path, *options: str, port: int = 0, scratch: Path | None = None) -> Server:
    port = port or free_port()
    command = [
        *(require("redis-server"), "--bind", LOOPBACK, "--port", str(port), "--dir", str(directory)),
        # With `everysec`, Redis may answer before it has written, so a crash could lose the answer.
        *("--save", "", "--appendonly", "yes", "--appendfsync", "no", "--maxmemory-policy", "noeviction"),
        *options,
    ]
    return Server(command, "redis", port, directory / "server.log", b"eady to accept connections", scratch)
