"""Today's code beside release 0.2.0, in the same rounds. It needs the git history."""

import asyncio
import io
import subprocess
import tarfile
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from statistics import median, quantiles
from typing import NamedTuple

import psutil

from benchmarks.speed.answers import Pool
from benchmarks.speed.fleet import Fleet
from benchmarks.speed.live import RATE, latencies
from benchmarks.speed.rig import AGENT_COUNT, Figure, command, drain, ratio, running, servers, settle, warm_up
from metamesh.questions.watchdog import AGENTS
from metamesh.runtime.database import FORMAT_KEY
from tests.harness import TestMesh

RELEASE = "f6388fd"
OUTPUTS, SETTLING, IDLE = 24_000, 3, 15
REPLICA = ("scorer", "critic", "watchdog", "recovery")
# Steady traffic is measured over two intervals between checkpoints.
STEADY_RATE, STEADY_AGENTS, STEADY_SECONDS = 100, 50, 40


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
            await asyncio.gather(*(warm_up(side.mesh, side.fleet, side.command("up")) for side in sides))
            yield sides


async def _used(side: Side, process: subprocess.Popen[bytes]) -> tuple[float, int]:
    """Seconds of CPU, with both servers', and bytes sent to Redis."""
    parts = [psutil.Process(pid) for pid in (process.pid, side.mesh.nats.pid, side.mesh.redis.pid)]
    (stats,) = await side.mesh.database.run([("INFO", "stats")])
    return sum(sum(part.cpu_times()) for part in parts), int(stats["total_net_input_bytes"])


async def _trickle(side: Side, fleet: Fleet, seconds: int) -> None:
    started = time.perf_counter()
    for number, message in enumerate(fleet.outputs(STEADY_RATE * seconds)):
        await side.mesh.bus.client.publish(message.subject, message.body)
        await asyncio.sleep(started + (number + 1) / STEADY_RATE - time.perf_counter())


async def _steady(side: Side) -> tuple[float, float, float]:
    """An output's milliseconds of CPU and its bytes to Redis, and the idle mesh's percentage of a core."""
    fleet, outputs = side.fleet.first(STEADY_AGENTS), STEADY_RATE * STEADY_SECONDS
    with running(side.mesh, side.command("up")) as (process,):
        await side.mesh.wait_for(AGENTS)
        await asyncio.sleep(SETTLING)
        at_start, _ = await _used(side, process)
        await asyncio.sleep(IDLE)
        idle = 100 * ((await _used(side, process))[0] - at_start) / IDLE
        await _trickle(side, fleet, SETTLING)
        cpu, sent = await _used(side, process)
        await _trickle(side, fleet, STEADY_SECONDS)
        cpu_after, sent_after = await _used(side, process)
        await settle(side.mesh)
    return 1000 * (cpu_after - cpu) / outputs, (sent_after - sent) / outputs, idle


async def _round(side: Side) -> tuple[float, ...]:
    alone = await drain(side.mesh, side.fleet.outputs(OUTPUTS), side.command("up"))
    two = await drain(side.mesh, side.fleet.outputs(OUTPUTS), *[side.command("run", *REPLICA)] * 2)
    return *alone, two.rate, *await _steady(side)


def _p99(times: Sequence[float]) -> float:
    return quantiles(times, n=100, method="inclusive")[98]


def _spread(times: Sequence[float]) -> str:
    return f"median {median(times):,.0f} ms, p99 {_p99(times):,.0f} ms, of {len(times)}"


def _beside(ours: Sequence[float], theirs: Sequence[float]) -> str:
    return f"{median(ours):.3g}; the release {median(theirs):.3g}"


async def against_release(rounds: int, pools: list[Pool]) -> AsyncIterator[Figure]:
    async with both_sides(pools) as sides:
        rows = [await _round(side) for side in sides * rounds]
        delays = [await latencies(side.mesh, side.fleet, side.command("up"), rounds) for side in sides]
    ours, theirs = (zip(*rows[first::2], strict=True) for first in (0, 1))
    rate, memory, rate_of_two, cpu, sent, idle = zip(ours, theirs, strict=True)
    share = median(now / then for now, then in zip(*cpu, strict=True))
    yield Figure(
        "steady traffic: CPU for an output, ms", f"{_beside(*cpu)}: {share:.2f} ×", "0.35 ×", share <= 0.35
    )
    sent = [[each / 1000 for each in side] for side in sent]
    yield Figure("steady traffic: KB sent to Redis for an output", _beside(*sent), "3", median(sent[0]) <= 3)
    yield ratio("a backlog from 1,000 agents, outputs", *rate, "the release", 1.8)
    yield ratio("the same with two replicas of each worker", *rate_of_two, "the release with two", 1.8)
    yield Figure("memory of `up` under that backlog, MiB", _beside(*memory))
    yield Figure("the whole mesh and both servers, idle, % of a core", _beside(*idle))
    for cause, times in delays[0].items():
        result = f"{_spread(times)}; the release {_spread(delays[1][cause])}"
        yield Figure(f"output to the action on {cause}, at {RATE}/s", result, "p99 100 ms", _p99(times) < 100)
