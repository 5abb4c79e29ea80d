"""What an agent and an operator wait for: the client, `--help`, and `up`."""

import asyncio
import os
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from statistics import median

import httpx

from benchmarks.speed.fleet import ANSWER
from benchmarks.speed.rig import Figure, command, servers
from metamesh import Client
from metamesh_services.cli.servers import free_port

EVENTS, BURST = 20_000, 100
# Events a second, and for how many seconds. The last is slow enough that each event is sent on its own.
PACES = ((1000, 2), (100, 3), (5, 8))


def _paced(agent: Client, gap: float, events: int) -> tuple[float, float]:
    """Microseconds for each event: in the call, and of CPU with sending. The waits are not counted."""
    in_calls = 0.0
    others_before = time.process_time() - time.thread_time()
    for _ in range(events):
        time.sleep(gap)
        started = time.perf_counter()
        agent.output({"answer": ANSWER, "self_confidence": 0.9})
        in_calls += time.perf_counter() - started
    while agent.stats.buffered:
        time.sleep(0.01)
    sending = time.process_time() - time.thread_time() - others_before
    return 1e6 * in_calls / events, 1e6 * (in_calls + sending) / events


async def client(rounds: int) -> AsyncIterator[Figure]:
    calls, totals = [], []
    async with servers() as mesh, Client("agent", nats_url=mesh.nats.url) as agent:
        for _ in range(rounds):
            in_calls, before = 0.0, time.process_time()
            for _ in range(EVENTS // BURST):
                started = time.perf_counter()
                for _ in range(BURST):
                    agent.output({"answer": ANSWER, "self_confidence": 0.9})
                in_calls += time.perf_counter() - started
                await agent.flush()
            calls.append(1e6 * in_calls / EVENTS)
            totals.append(1e6 * (time.process_time() - before) / EVENTS)
        yield Figure(
            f"the client, in bursts of {BURST}", _cost(calls, totals), "under 100 µs", median(totals) < 100
        )
        for rate, seconds in PACES:
            calls, totals = zip(
                *(_paced(agent, 1 / rate, rate * seconds) for _ in range(rounds)), strict=True
            )
            share = rate * median(totals) / 1e6
            target = ("under 1%", share < 0.01) if rate == PACES[-1][0] else ()
            yield Figure(
                f"the client, at {rate:,} events/s", f"{share:.1%} of a core; {_cost(calls, totals)}", *target
            )


def _cost(calls: Sequence[float], totals: Sequence[float]) -> str:
    return f"{median(totals):.0f} µs of CPU for each, {median(calls):.0f} µs of it in the call"


def _help_seconds() -> float:
    started = time.perf_counter()
    subprocess.run(command("--help"), check=True, capture_output=True)
    return time.perf_counter() - started


async def _up_seconds() -> float:
    """On private servers, with an empty data folder."""
    port = free_port()
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("METAMESH_")}
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}") as http:
        with tempfile.TemporaryDirectory(prefix="metamesh-bench-") as data:
            environment = inherited | {"METAMESH_DATA_DIR": data, "METAMESH_PORT": str(port)}
            started = time.perf_counter()
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            with subprocess.Popen(command("up"), env=environment, **quiet) as process:
                try:
                    while process.poll() is None:
                        await asyncio.sleep(0.02)
                        try:
                            if (await http.get("/readyz")).is_success:
                                return time.perf_counter() - started
                        except httpx.TransportError:
                            continue
                    raise RuntimeError("`metamesh up` ended before it was ready")
                finally:
                    process.terminate()


async def start(rounds: int) -> AsyncIterator[Figure]:
    seconds = median(_help_seconds() for _ in range(rounds))
    yield Figure("`metamesh --help`", f"{seconds:.2f} s", "under 0.5 s", seconds < 0.5)
    seconds = median([await _up_seconds() for _ in range(rounds)])
    yield Figure("`metamesh up` until ready", f"{seconds:.1f} s", "under 5 s", seconds < 5)
