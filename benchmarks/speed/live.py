"""The whole mesh under `up`: its latency under load, and what it stores."""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import AsyncIterator

from nats.aio.msg import Msg

from benchmarks.speed.answers import Pool
from benchmarks.speed.fleet import Fleet
from benchmarks.speed.rig import AGENT_COUNT, Figure, command, running, send, servers, settle
from metamesh.events.subjects import EVENT_STREAM, FEED_STREAM
from metamesh.questions.watchdog import AGENTS
from tests.harness import TestMesh

RATE, BURST = 500, 5
ROUND_OUTPUTS = 30_000
# Few enough that the default cap on actions holds none back.
DEGRADED_PER_ROUND = 50


async def _round(mesh: TestMesh, fleet: Fleet, victims: list[str]) -> list[tuple[bool, float]]:
    """Each victim's confidence collapses at its own moment. For each action: whether it is about
    one output, and the time from publishing that output to hearing the action on the agent's subject."""
    sent_at: dict[str, float] = {}
    delays: dict[str, tuple[bool, float]] = {}

    async def hear(message: Msg) -> None:
        action = json.loads(message.data)
        if action["cause_id"] in sent_at:
            delay = time.perf_counter() - sent_at[action["cause_id"]]
            delays.setdefault(action["detection_id"], (bool(action["output_id"]), delay))

    listening = await mesh.bus.client.subscribe("metacognition.agent.*", cb=hear)
    started = time.perf_counter()
    turns = {name: started + 0.7 * ROUND_OUTPUTS / RATE * n / len(victims) for n, name in enumerate(victims)}
    for tick in range(ROUND_OUTPUTS // BURST):
        await asyncio.sleep(started + tick * BURST / RATE - time.perf_counter())
        now = time.perf_counter()
        for message in fleet.outputs(BURST, lambda name, now=now: turns.get(name, now) < now):
            sent_at[json.loads(message.body)["id"]] = now
            await mesh.bus.client.publish(message.subject, message.body)
    await settle(mesh)
    await listening.unsubscribe()
    return list(delays.values())


async def latencies(mesh: TestMesh, fleet: Fleet, up: list[str], rounds: int) -> dict[str, list[float]]:
    """In milliseconds, by what the action is on."""
    stride, delays = AGENT_COUNT // DEGRADED_PER_ROUND, defaultdict(list)
    with running(mesh, up):
        await mesh.wait_for(AGENTS)
        # So that the first actions do not wait behind the process's start.
        await send(mesh, fleet.outputs(len(fleet.names)))
        await settle(mesh)
        for number in range(rounds):
            for about_one, delay in await _round(mesh, fleet, fleet.names[number::stride]):
                delays["a critique" if about_one else "a regression"].append(1000 * delay)
    assert "a regression" in delays, "no regression led to an action"
    return delays


async def _redis_bytes(mesh: TestMesh, pattern: str) -> int:
    (keys,) = await mesh.database.run([("KEYS", pattern)])
    return sum(await mesh.database.run([("MEMORY", "USAGE", key, "SAMPLES", 0) for key in keys]))


async def _stored(mesh: TestMesh) -> list[int]:
    ids = await _redis_bytes(mesh, "mm:*:seen*")
    awaiting = await _redis_bytes(mesh, "mm:*:scorer:*") - await _redis_bytes(mesh, "mm:*:scorer:seen*")
    streams = [await mesh.bus.jetstream.stream_info(name) for name in (EVENT_STREAM, FEED_STREAM)]
    return [ids, awaiting, *(stream.state.bytes for stream in streams)]


async def footprint(rounds: int, pools: list[Pool]) -> AsyncIterator[Figure]:
    # Few agents, so that each has filled its windows before the second half.
    fleet, outputs = Fleet(AGENT_COUNT // 10, pools), 30 * AGENT_COUNT
    async with servers() as mesh:
        with running(mesh, command("up")):
            await mesh.wait_for(AGENTS)
            sizes = []
            for _ in range(2):
                await send(mesh, fleet.outputs(outputs))
                await mesh.settle(timeout=600)
                sizes.append(await _stored(mesh))
            state = await _redis_bytes(mesh, "mm:*:watchdog:*:agent-*") / len(fleet.names)
    ids, awaiting, stream, feed = ((after - before) / outputs for before, after in zip(*sizes, strict=True))
    yield Figure("Redis per agent: the watchdog's state", f"{state / 1024:.0f} KiB")
    yield Figure("Redis per output: ids, over all workers", f"{ids:.0f} bytes")
    yield Figure("Redis per output: awaiting its outcome", f"{awaiting:.0f} bytes")
    yield Figure("JetStream per output, with its confidence", f"{stream:.0f} bytes")
    yield Figure("JetStream per output, in the watchdog's feed", f"{feed:.0f} bytes")
