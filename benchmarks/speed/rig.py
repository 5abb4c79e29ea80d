"""Real servers, real processes, and the time that a backlog takes to drain."""

import asyncio
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from itertools import islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.speed.fleet import Fleet
from metamesh.events.codec import Outgoing
from metamesh.questions.watchdog import AGENTS
from metamesh.runtime.database import FORMAT, FORMAT_KEY
from metamesh.runtime.reading import consumers_of
from metamesh_services.cli.servers import free_port, nats_server, redis_server
from tests.harness import METAMESH, TestMesh

AGENT_COUNT = 1000
WARM_UP_CONFIDENCES, WARM_UP_OUTPUTS = 100, 50
MIB = 2**20


class Figure(NamedTuple):
    measure: str
    result: str
    target: str = ""
    met: bool = True


class Drained(NamedTuple):
    """`memory` is the greatest of any one process, in MiB."""

    rate: float
    memory: float


def ratio(measure: str, rates: Sequence[float], against: Sequence[float], name: str, least: float) -> Figure:
    found = median(rate / other for rate, other in zip(rates, against, strict=True))
    return Figure(measure, f"{median(rates):,.0f}/s, {found:.2f} × {name}", f"{least:.2f} ×", found >= least)


@asynccontextmanager
async def servers() -> AsyncIterator[TestMesh]:
    with (
        tempfile.TemporaryDirectory(prefix="metamesh-bench-") as scratch,
        nats_server(Path(scratch, "nats")) as nats,
        redis_server(Path(scratch, "redis")) as redis,
    ):
        async with TestMesh(nats, redis, Path(scratch)) as mesh:
            yield mesh


@contextmanager
def running(
    mesh: TestMesh, *commands: list[str], **variables: str
) -> Iterator[list[subprocess.Popen[bytes]]]:
    with (mesh.directory / "processes.log").open("ab") as log:
        processes = [
            subprocess.Popen(
                command,
                env=mesh.environment(METAMESH_PORT=str(free_port()), **variables),
                stdout=log,
                stderr=log,
            )
            for command in commands
        ]
    try:
        yield processes
    finally:
        for process in processes:
            process.terminate()
        for process in processes:
            process.wait()


def command(*words: str) -> list[str]:
    return [*METAMESH, *words]


async def send(mesh: TestMesh, messages: Iterable[Outgoing]) -> None:
    remaining = iter(messages)
    while chunk := list(islice(remaining, 2000)):
        await mesh.bus.send(chunk)


async def _progress(mesh: TestMesh) -> tuple[int, int]:
    """Messages delivered so far and those still waiting, as NATS sees them, whichever release is reading."""
    jetstream = mesh.bus.jetstream
    streams = [stream.config.name for stream in await jetstream.streams_info()]
    consumers = [info for stream in streams for info in await consumers_of(mesh.bus, stream)]
    waiting = sum(info.num_pending + info.num_ack_pending for info in consumers)
    return sum(info.delivered.consumer_seq for info in consumers), waiting


async def settle(mesh: TestMesh) -> None:
    """Until everything is delivered, handled and stored."""
    while (await _progress(mesh))[1]:
        await asyncio.sleep(0.1)
    # An earlier release has stored whatever it has acknowledged.
    if int((await mesh.database.run([("GET", FORMAT_KEY)]))[0]) == FORMAT:
        await mesh.settle(timeout=900)


async def drain(mesh: TestMesh, messages: Iterable[Outgoing], *commands: list[str]) -> Drained:
    """Workers start cold on a backlog. The time is from the first delivery until all is stored."""
    await send(mesh, backlog := list(messages))
    (delivered, _), resident = await _progress(mesh), 0
    with running(mesh, *commands) as processes:
        started = time.perf_counter()
        while (progress := await _progress(mesh))[1] or progress[0] == delivered:
            if any(process.poll() is not None for process in processes):
                raise RuntimeError((mesh.directory / "processes.log").read_text())
            if progress[0] == delivered:
                started = time.perf_counter()
            resident = max(resident, *(psutil.Process(each.pid).memory_info().rss for each in processes))
            # Asking costs CPU too, so ask only often enough to be within 2%.
            await asyncio.sleep(min(max(0.02, (time.perf_counter() - started) / 50), 0.5))
        await settle(mesh)
        return Drained(len(backlog) / (time.perf_counter() - started), resident / MIB)


async def warm_up(mesh: TestMesh, fleet: Fleet, up: list[str]) -> None:
    """Until each agent's answers are judged as well as its confidence."""
    with running(mesh, up):
        await mesh.wait_for(AGENTS)
        await send(mesh, fleet.confidences(WARM_UP_CONFIDENCES * len(fleet.names)))
        await send(mesh, fleet.outputs(WARM_UP_OUTPUTS * len(fleet.names)))
        await settle(mesh)
        (first,) = (await mesh.ask(AGENTS, agent_name=fleet.names[0])).agents
        assert first.state != "warming_up", first
