"""Rates as the fleet or the replicas grow, each beside its reference in the same round."""

import asyncio
import time
from collections.abc import AsyncIterator

from benchmarks.speed.answers import Pool
from benchmarks.speed.fleet import Fleet
from benchmarks.speed.rig import AGENT_COUNT, Figure, command, drain, ratio, send, servers, warm_up
from metamesh.events.subjects import EVENT_STREAM, event_subject
from metamesh.runtime.store import Store
from tests.harness import TestMesh
from tests.scripted_model import Reply, ScriptedModel

UP = command("up")
OUTPUTS, MANY_AGENTS = 40_000, 20_000


async def _copy_agents(mesh: TestMesh, copies: dict[str, str]) -> None:
    """Give each of these agents another's state, as warming each up would take half an hour."""
    (keys,) = await mesh.database.run([("KEYS", "*:agent-00000")])
    for worker, part in (key.decode().split(":")[2:4] for key in keys):
        store = Store(worker, mesh.database, 0)
        await store.run([("COPY", store.key(old, part), store.key(new, part)) for new, old in copies.items()])
        await store.run([("ZADD", store.shared_key(new, "agents"), int(time.time()), new) for new in copies])


async def more_agents(rounds: int, pools: list[Pool]) -> AsyncIterator[Figure]:
    large = Fleet(MANY_AGENTS, pools)
    usual, period = large.first(AGENT_COUNT), AGENT_COUNT - AGENT_COUNT % len(pools)
    async with servers() as mesh:
        await warm_up(mesh, usual, UP)
        names = large.names
        await _copy_agents(mesh, {names[n]: names[n % period] for n in range(AGENT_COUNT, MANY_AGENTS)})
        runs = [await drain(mesh, fleet.outputs(OUTPUTS), UP) for fleet in (usual, large) * rounds]
    rates, peak = [run.rate for run in runs], max(run.memory for run in runs)
    yield ratio("a backlog from 20,000 agents, outputs", rates[1::2], rates[::2], "1,000 agents", 0.7)
    yield Figure("memory of all the workers in one process for that", f"{peak:.0f} MiB", "400", peak < 400)


async def model_bound(rounds: int) -> AsyncIterator[Figure]:
    fleet, rates = Fleet(AGENT_COUNT), {}

    async def rate(outputs: int) -> float:
        async def stored() -> int:
            stream = await mesh.bus.jetstream.stream_info(EVENT_STREAM, event_subject("confidence"))
            return sum((stream.state.subjects or {}).values())

        goal, calls, started = await stored() + outputs, len(model.requests), time.perf_counter()
        await send(mesh, fleet.unrated_outputs(outputs))
        while await stored() < goal:
            await asyncio.sleep(0.05)
        seconds = time.perf_counter() - started
        assert len(model.requests) - calls == outputs, (
            f"{len(model.requests) - calls} calls for {outputs} outputs"
        )
        return outputs / seconds

    with ScriptedModel(lambda _: Reply('{"confidence": 0.9}', delay=0.2)) as model:
        async with servers() as mesh:
            for replicas in (1, 4):
                while len(mesh.processes) < replicas:
                    await mesh.spawn("scorer", METAMESH_MODEL="scripted", METAMESH_MODEL_URL=model.url)
                await rate(40 * replicas)
                rates[replicas] = [await rate(320 * replicas) for _ in range(rounds)]
    yield ratio("4 scorers bound by a 200 ms model", rates[4], rates[1], "one replica", 3.5)
