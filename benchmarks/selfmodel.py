"""How long the self-model takes to answer, over NATS, with 100,000 simulated facts stored."""

import asyncio
import random
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from metamesh.questions.selfmodel import COVERAGE, SELF_MODEL
from metamesh.runtime.settings import DAY
from metamesh_services.cli.servers import nats_server, redis_server
from tests.harness import TestMesh

FACTS, RECALLS, TOPICS = 100_000, 20_000, 2000
# The two extremes, and one between.
ENTITY_COUNTS = (1, 1000, 100_000)


async def timed(mesh: TestMesh, label: str, question: Any, requests: list[dict[str, str]]) -> None:
    times = []
    for request in requests:
        started = time.perf_counter()
        await mesh.ask(question, **request)
        times.append(1000 * (time.perf_counter() - started))
    p99 = statistics.quantiles(times, n=100, method="inclusive")[-1]
    print(f"{label}: median {statistics.median(times):.2f} ms, 99th percentile {p99:.2f} ms", flush=True)


async def load(mesh: TestMesh, events: list[dict[str, Any]]) -> None:
    for first in range(0, len(events), 2000):
        await mesh.publish(*events[first : first + 2000])
    await mesh.settle(timeout=600)


async def measure(mesh: TestMesh) -> None:
    draw, now = random.Random(1), time.time()
    await mesh.spawn("selfmodel")

    def event(kind: str, agent: str, days: int, **fields: Any) -> dict[str, Any]:
        return {"type": kind, "agent_name": agent, "timestamp": now - draw.uniform(0, days * DAY), **fields}

    for count in ENTITY_COUNTS:
        agent = f"agent-{count}"
        facts = [
            event("fact", agent, 120, entity=f"e{n % count}", fact_id=f"f{n}", worth=draw.random())
            for n in range(FACTS)
        ]
        await load(mesh, facts)
        assert (await mesh.ask(COVERAGE, agent_name=agent, entity="e0")).fact_count == FACTS // count
        requests = [{"agent_name": agent, "entity": f"e{draw.randrange(count)}"} for _ in range(1000)]
        await timed(mesh, f"one entity of {count:,}", COVERAGE, requests)
    recalls = [
        event("recall", agent, 30, topic=f"e{n % TOPICS}", hit=draw.random() < 0.6) for n in range(RECALLS)
    ]
    await load(mesh, recalls)
    await timed(mesh, "all aspects of one entity", SELF_MODEL, [{"agent_name": agent, "entity": "e1"}] * 200)
    await timed(mesh, f"all aspects, {TOPICS:,} topics", SELF_MODEL, [{"agent_name": agent}] * 50)
    for count in ENTITY_COUNTS:
        (keys,) = await mesh.database.run([("KEYS", f"*:agent-{count}")])
        sizes = await mesh.database.run([("MEMORY USAGE", key, "SAMPLES", 0) for key in keys])
        print(f"Redis, {count:,} entities: {sum(sizes) / 1e6:.0f} MB")


async def main(directory: Path) -> None:
    with nats_server(directory / "nats") as nats, redis_server(directory / "redis") as redis:
        async with TestMesh(nats, redis, directory) as mesh:
            await measure(mesh)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
