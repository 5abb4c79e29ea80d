"""Real servers, real processes, and the time that a backlog takes to drain."""

import asyncio
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from nats.js.api import AckPolicy, ConsumerConfig

from benchmarks.speed.fleet import Fleet
from benchmarks.speed.references import SUBJECT
from metamesh.events.codec import Outgoing
from metamesh.events.subjects import EVENT_STREAM, WORK_STREAM
from metamesh.questions.watchdog import AGENTS
from metamesh.runtime.backlog import unacknowledged
from metamesh_services.cli.servers import free_port, nats_server, redis_server
from tests.harness import METAMESH, TestMesh

AGENT_COUNT = 1000
WARM_UP_STEP = 50


class Figure(NamedTuple):
    measure: str
    result: str
    target: str = ""
    met: bool = True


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
    """Messages delivered so far, and those not yet acknowledged, over all consumers."""
    consumers = [
        *await mesh.bus.jetstream.consumers_info(EVENT_STREAM),
        *await mesh.bus.jetstream.consumers_info(WORK_STREAM),
    ]
    return sum(info.delivered.consumer_seq for info in consumers), sum(map(unacknowledged, consumers))


async def drain_seconds(
    mesh: TestMesh,
    *commands: list[str],
    watch: Callable[[list[subprocess.Popen[bytes]]], None] = lambda _: None,
) -> float:
    """From the first delivery to the last acknowledgement. The consumers must exist already."""
    delivered, _ = await _progress(mesh)
    with running(mesh, *commands) as processes:
        started, pause = time.perf_counter(), 0.02
        while (progress := await _progress(mesh))[1]:
            if any(process.poll() is not None for process in processes):
                raise RuntimeError((mesh.directory / "processes.log").read_text())
            if progress[0] == delivered:
                started = time.perf_counter()
            else:
                # Asking costs CPU too, so ask only often enough to be within 1%.
                pause = min(max(0.02, (time.perf_counter() - started) / 100), 0.5)
                watch(processes)
            await asyncio.sleep(pause)
        return time.perf_counter() - started


async def warm_up(mesh: TestMesh, fleet: Fleet, *commands: list[str], history: int = 100) -> None:
    """Give every agent `history` confidences, and more for as long as any is warming up."""
    with running(mesh, *commands):
        await mesh.wait_for(AGENTS)
        while True:
            await send(mesh, fleet.confidences(WARM_UP_STEP * len(fleet.names)))
            await mesh.settle(timeout=900)
            (first,) = (await mesh.ask(AGENTS, agent_name=fleet.names[0])).agents
            if first.events >= history and first.state != "warming_up":
                return


async def warm_up_with_outputs(mesh: TestMesh, fleet: Fleet, *commands: list[str]) -> None:
    """Until each agent's answers are judged as well as its confidence."""
    await warm_up(mesh, fleet, *commands)
    with running(mesh, *commands):
        await send(mesh, fleet.outputs(WARM_UP_STEP * len(fleet.names)))
        await mesh.settle(timeout=900)


async def reference_rate(name: str, events: int) -> float:
    async with servers() as mesh:
        config = ConsumerConfig(durable_name=name, filter_subject=SUBJECT, ack_policy=AckPolicy.EXPLICIT)
        await mesh.bus.jetstream.add_consumer(EVENT_STREAM, config)
        await send(mesh, Fleet(AGENT_COUNT).confidences(events))
        return events / await drain_seconds(mesh, [sys.executable, "-m", "benchmarks.speed.references", name])
