"""Rates while a backlog drains, each beside its reference in the same round, as machines drift."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from statistics import median

import psutil

from benchmarks.speed.fleet import Fleet
from benchmarks.speed.rig import (
    AGENT_COUNT,
    Figure,
    command,
    drain_seconds,
    reference_rate,
    send,
    servers,
    warm_up,
)
from metamesh.events.subjects import EVENT_STREAM
from tests.harness import TestMesh, eventually
from tests.scripted_model import Reply, ScriptedModel

WATCHDOG = command("run", "watchdog")
EVENTS = 40_000
MIB = 2**20


async def _watchdog_rate(mesh: TestMesh, fleet: Fleet, replicas: int = 1, events: int = EVENTS) -> float:
    await send(mesh, fleet.confidences(events))
    return events / await drain_seconds(mesh, *[WATCHDOG] * replicas)


def ratio(measure: str, rates: Sequence[float], against: Sequence[float], name: str, least: float) -> Figure:
    found = median(rate / other for rate, other in zip(rates, against, strict=True))
    return Figure(measure, f"{median(rates):,.0f}/s, {found:.2f} × {name}", f"{least:.2f} ×", found >= least)


async def against_references(rounds: int) -> AsyncIterator[Figure]:
    bare, textbook, watchdog, fleet = [], [], [], Fleet(AGENT_COUNT)
    async with servers() as mesh:
        await warm_up(mesh, fleet, WATCHDOG)
        for _ in range(rounds):
            bare.append(await reference_rate("bare", 2 * EVENTS))
            watchdog.append(await _watchdog_rate(mesh, fleet))
            textbook.append(await reference_rate("textbook", EVENTS // 8))
    yield Figure("bare consumer", f"{median(bare):,.0f}/s")
    yield Figure("textbook consumer", f"{median(textbook):,.0f}/s")
    yield ratio("one watchdog, confidence events", watchdog, textbook, "textbook", 5)
    yield ratio("one watchdog, confidence events", watchdog, bare, "bare", 0.6)


async def busy_agent(rounds: int) -> AsyncIterator[Figure]:
    single, triple, fleet = [], [], Fleet(1)
    async with servers() as mesh:
        await warm_up(mesh, fleet, WATCHDOG)
        for _ in range(rounds):
            single.append(await _watchdog_rate(mesh, fleet, events=2 * EVENTS))
            triple.append(await _watchdog_rate(mesh, fleet, replicas=3, events=2 * EVENTS))
    yield ratio("one busy agent on 3 watchdogs", triple, single, "one replica", 0.8)


async def more_agents(rounds: int) -> AsyncIterator[Figure]:
    usual, large = Fleet(AGENT_COUNT), Fleet(10 * AGENT_COUNT)
    usual_rates, large_rates = [], []
    async with servers() as usual_mesh, servers() as large_mesh:
        await warm_up(usual_mesh, usual, WATCHDOG)
        await warm_up(large_mesh, large, WATCHDOG)
        for _ in range(rounds):
            usual_rates.append(await _watchdog_rate(usual_mesh, usual))
            large_rates.append(await _watchdog_rate(large_mesh, large))
    yield ratio("ten times the agents", large_rates, usual_rates, "1,000 agents", 0.8)


async def more_history(rounds: int) -> AsyncIterator[Figure]:
    """The long history is built by draining it as one backlog, which also shows the worker's memory."""
    young, old = Fleet(AGENT_COUNT), Fleet(AGENT_COUNT)
    young_rates, old_rates, resident = [], [], []
    async with servers() as young_mesh, servers() as old_mesh:
        await warm_up(young_mesh, young, WATCHDOG)
        await warm_up(old_mesh, old, WATCHDOG)
        backlog = max(1_000_000, 9 * (young.sent + rounds * EVENTS // 2))
        await send(old_mesh, old.confidences(backlog))
        await drain_seconds(
            old_mesh, WATCHDOG, watch=lambda ps: resident.append(psutil.Process(ps[0].pid).memory_info().rss)
        )
        for _ in range(rounds):
            young_rates.append(await _watchdog_rate(young_mesh, young))
            old_rates.append(await _watchdog_rate(old_mesh, old))
        sizes = await _agent_bytes(old_mesh, old.names[:20])
    yield ratio("ten times the history", old_rates, young_rates, "the short history", 0.8)
    half, peak = max(resident[: len(resident) // 2]) / MIB, max(resident) / MIB
    yield Figure(
        f"a watchdog's memory, backlog of {backlog:,}",
        f"{peak:.0f} MiB at most; {half:.0f} MiB half way",
        "under 200 MiB, flat",
        peak < min(200, 1.1 * half),
    )
    yield Figure(
        "Redis, an agent's windows and baseline", f"{sizes / 1024:.1f} KiB", "under 16", sizes < 16_384
    )


async def _agent_bytes(mesh: TestMesh, names: list[str]) -> float:
    found = await mesh.database.run([("KEYS", f"mm:*:watchdog:*:{name}") for name in names])
    sizes = await mesh.database.run(
        [("MEMORY", "USAGE", key, "SAMPLES", 0) for keys in found for key in keys]
    )
    return sum(sizes) / len(names)


async def model_bound(rounds: int) -> AsyncIterator[Figure]:
    fleet, rates = Fleet(AGENT_COUNT), {}

    async def rate(outputs: int) -> float:
        async def stored() -> int:
            return (await mesh.bus.jetstream.stream_info(EVENT_STREAM)).state.last_seq

        # Each output, its measurement and its confidence.
        goal, calls, started = await stored() + 3 * outputs, len(model.requests), time.perf_counter()
        await send(mesh, fleet.unrated_outputs(outputs))
        while await stored() < goal:
            await asyncio.sleep(0.05)
        seconds = time.perf_counter() - started
        await eventually(lambda: len(model.requests) - calls == outputs, timeout=1)
        return outputs / seconds

    with ScriptedModel(lambda _: Reply('{"confidence": 0.9}', delay=0.2)) as model:
        async with servers() as mesh:
            for replicas in (1, 4):
                while len(mesh.processes) < replicas:
                    await mesh.spawn("scorer", METAMESH_MODEL="scripted", METAMESH_MODEL_URL=model.url)
                await rate(40 * replicas)
                rates[replicas] = [await rate(320 * replicas) for _ in range(rounds)]
    yield ratio("4 scorers bound by a 200 ms model", rates[4], rates[1], "one replica", 3.5)
