"""Today's code beside the first release's, in the same rounds. It needs the git history."""

import asyncio
import io
import subprocess
import tarfile
import tempfile
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.speed.answers import Pool
from benchmarks.speed.fleet import Fleet
from benchmarks.speed.rig import (
    AGENT_COUNT,
    Figure,
    command,
    drain_seconds,
    running,
    send,
    servers,
    warm_up_with_outputs,
)
from benchmarks.speed.throughput import MIB, ratio
from metamesh.events.codec import Outgoing
from metamesh.questions.watchdog import AGENTS
from metamesh.runtime.database import FORMAT_KEY
from tests.harness import TestMesh

RELEASE = "8e66406"
OUTPUTS, SETTLING, IDLE = 12_000, 3, 15
APART = (("run", "watchdog", "recovery"), ("run", "scorer", "critic"))


async def make_blank(mesh: TestMesh) -> None:
    """The release refuses what today's code has made."""
    for stream in await mesh.bus.jetstream.streams_info():
        await mesh.bus.jetstream.delete_stream(stream.config.name)
    await mesh.database.run([("DEL", FORMAT_KEY)])


@contextmanager
def released_code() -> Iterator[str]:
    """The PYTHONPATH under which a process runs the release."""
    archive = subprocess.run(
        ["git", "archive", RELEASE, "shared", "services"], capture_output=True, check=True
    )
    with tempfile.TemporaryDirectory() as tree, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tree, filter="data")
        yield f"{tree}/shared:{tree}/services"


class Side(NamedTuple):
    """Servers and a warmed fleet for one version of the code."""

    mesh: TestMesh
    fleet: Fleet
    prefix: list[str]

    def command(self, *words: str) -> list[str]:
        return [*self.prefix, *command(*words)]


@asynccontextmanager
async def both_sides(pools: list[Pool]) -> AsyncIterator[tuple[Side, Side]]:
    """Today's, and the release's."""
    with released_code() as path:
        async with servers() as new, servers() as old:
            await make_blank(old)
            sides = (
                Side(new, Fleet(AGENT_COUNT, pools), []),
                Side(old, Fleet(AGENT_COUNT, pools), ["env", f"PYTHONPATH={path}"]),
            )
            for side in sides:
                await warm_up_with_outputs(side.mesh, side.fleet, side.command("up"))
            yield sides


async def _drain(side: Side, messages: Iterable[Outgoing], *commands: Sequence[str]) -> tuple[float, float]:
    """The rate, and the first process's greatest memory in MiB."""
    resident = []
    await send(side.mesh, backlog := list(messages))
    seconds = await drain_seconds(
        side.mesh,
        *(side.command(*words) for words in commands),
        watch=lambda processes: resident.append(psutil.Process(processes[0].pid).memory_info().rss),
    )
    return len(backlog) / seconds, max(resident) / MIB


async def _idle(side: Side) -> float:
    with running(side.mesh, side.command("up")) as (process,):
        await side.mesh.wait_for(AGENTS)
        await asyncio.sleep(SETTLING)
        parts = [psutil.Process(pid) for pid in (process.pid, side.mesh.nats.pid, side.mesh.redis.pid)]
        before = sum(sum(part.cpu_times()[:2]) for part in parts)
        await asyncio.sleep(IDLE)
        return 100 * (sum(sum(part.cpu_times()[:2]) for part in parts) - before) / IDLE


def _as_before(measure: str, ours: Sequence[float], theirs: Sequence[float], limit: float) -> Figure:
    now, then = median(ours), median(theirs)
    is_met = now < limit and now <= then
    return Figure(measure, f"{now:.3g}; the release {then:.3g}", f"no more, and under {limit}", is_met)


async def against_release(rounds: int, pools: list[Pool]) -> AsyncIterator[Figure]:
    rows = []
    async with both_sides(pools) as sides:
        for side in sides * rounds:
            rate, memory = await _drain(side, side.fleet.outputs(OUTPUTS), ["up"])
            apart, _ = await _drain(side, side.fleet.outputs(OUTPUTS), *APART)
            rows.append((rate, apart, memory, await _idle(side)))
    ours, theirs = (list(zip(*rows[first::2], strict=True)) for first in (0, 1))
    yield ratio("the whole mesh under `up`, outputs", ours[0], theirs[0], "the release", 1.5)
    yield ratio("the same in two processes", ours[1], theirs[1], "the release in two", 1.5)
    yield _as_before("memory of `up` under a backlog, MiB", ours[2], theirs[2], 200)
    yield _as_before("the whole mesh and both servers, idle, % of a core", ours[3], theirs[3], 10)
