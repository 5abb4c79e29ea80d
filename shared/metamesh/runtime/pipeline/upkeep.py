"""A worker's work that no message prompts: firing its timers, and forgetting agents that are gone."""

import asyncio
import itertools
import time
from typing import Any

from metamesh.events.subjects import FEED_STREAM
from metamesh.questions.base import AskError
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.pipeline.loop import OUTAGE_PAUSE, Pipeline
from metamesh.runtime.pipeline.routing import sync
from metamesh.runtime.settings import MINUTE
from metamesh.runtime.worker import Worker

TICK, TICKS_PER_SWEEP = 0.1, 100
# After NATS returns, agents need a moment to reconnect and send what they buffered.
RECONNECT_GRACE = 8.0
# The share of `limits.agents` above which room is made.
CROWDED = 0.9
# An agent that was heard over a longer time than this is no one-off.
BRIEF = 10 * MINUTE
# Each sweep holds up the timers for as long as it takes.
LOOKED_AT_PER_PARTITION, FORGOTTEN_PER_SWEEP = 200, 300


async def keep_up(pipeline: Pipeline) -> None:
    workers = [owner.worker for owner in pipeline.owners]
    for tick in itertools.count(1):
        await asyncio.sleep(TICK)
        try:
            await _fire_timers(pipeline, workers[0])
            for worker in workers if tick % TICKS_PER_SWEEP == 0 else ():
                await sweep(worker)
        except (UnavailableError, AskError):
            await asyncio.sleep(OUTAGE_PAUSE)
        except Exception as error:
            workers[0].attempts.report("upkeep failed", error)
            await asyncio.sleep(OUTAGE_PAUSE)


async def _fire_timers(pipeline: Pipeline, worker: Worker[Any]) -> None:
    """A timer waits for the events stored before it: one of them may be what cancels it."""
    bus, now = worker.mesh.bus, worker.mesh.clock.now()
    if pipeline.next_timer() > now:
        return
    if bus.client.stats["reconnects"] and time.monotonic() - bus.connected_at < RECONNECT_GRACE:
        return
    if worker.stream == FEED_STREAM:
        await sync(bus, "scorer", timeout=MINUTE)
    await pipeline.fire(now)


async def sweep(worker: Worker[Any]) -> None:
    """Drop long-idle agents, and near `limits.agents` those that were heard only briefly, such as uuids."""
    store, settings = worker.store, worker.mesh.settings
    if not (own := [partition.prefix for partition in worker.cache.partitions.values()]):
        return
    expired = time.time() - store.agent_life
    drops = [
        ("ZREMRANGEBYSCORE", prefix + name, 0, expired) for prefix in own for name in ("agents", "newcomers")
    ]
    counts = (await store.run([*drops, *(("ZCARD", key) for key in store.shared_keys("agents"))]))[
        len(drops) :
    ]
    if (excess := sum(counts) - int(CROWDED * settings.limits.agents)) <= 0:
        return
    quiet_since = time.time() - settings.retention.one_off_agents
    oldest = ("-inf", quiet_since, "BYSCORE", "LIMIT", 0, LOOKED_AT_PER_PARTITION, "WITHSCORES")
    found = await store.run([("ZRANGE", prefix + "newcomers", *oldest) for prefix in own])
    pairs = (pair for each in found for pair in zip(each[::2], each[1::2], strict=True))
    firsts = sorted((float(first), name.decode()) for name, first in pairs)
    lasts = await store.run([("ZSCORE", store.shared_key(name, "agents"), name) for _, name in firsts])
    one_offs, established, needed = [], [], await worker.needed_agents()
    for (first, name), last in zip(firsts, lasts, strict=True):
        if last is None or last - first > BRIEF or name in needed:
            established.append(name)
        elif last <= quiet_since:
            one_offs.append(name)
    await store.run([("ZREM", store.shared_key(name, "newcomers"), name) for name in established])
    for name in one_offs[: min(excess, FORGOTTEN_PER_SWEEP)]:
        await worker.forget(name)
