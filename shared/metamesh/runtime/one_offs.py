"""Makes room near `limits.agents` by forgetting names that were heard only briefly, such as uuids."""

import time

from metamesh.runtime.settings import MINUTE
from metamesh.runtime.worker import Worker

# The share of `limits.agents` above which room is made.
CROWDED = 0.9
# An agent that was heard over a longer time than this is no one-off.
BRIEF = 10 * MINUTE
# Each sweep holds up the timers for as long as it takes.
LOOKED_AT_PER_SHARD, FORGOTTEN_PER_SWEEP = 200, 100


async def forget_one_offs(worker: Worker) -> None:
    store, settings = worker.store, worker.mesh.settings
    agents, newcomers = store.shared_keys("agents"), store.shared_keys("newcomers")
    excess = sum(await store.run([("ZCARD", key) for key in agents])) - int(CROWDED * settings.limits.agents)
    if excess <= 0:
        return
    quiet_since = time.time() - settings.retention.one_off_agents
    oldest = ("-inf", quiet_since, "BYSCORE", "LIMIT", 0, LOOKED_AT_PER_SHARD, "WITHSCORES")
    shards = await store.run([("ZRANGE", key, *oldest) for key in newcomers])
    pairs = (pair for shard in shards for pair in zip(shard[::2], shard[1::2], strict=True))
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
