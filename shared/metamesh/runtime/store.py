"""The names of a worker's keys in Redis. Only an agent's owner writes them; any replica may read them."""

from functools import lru_cache
from zlib import crc32

from metamesh.events.subjects import agent_token
from metamesh.runtime.database import Database

# Part of the stored format. Each is one slot of a Redis Cluster, and the most that one replica must take on.
PARTITIONS = 16


@lru_cache(maxsize=32_768)
def partition_of(agent_name: str) -> int:
    return crc32(agent_name.encode()) % PARTITIONS


class Store:
    def __init__(self, worker: str, database: Database, agent_life: float) -> None:
        self.worker, self.run = worker, database.run
        # How long an agent's key outlives its last write.
        self.agent_life = agent_life
        self.prefixes = [f"mm:{{{number}}}:{worker}:" for number in range(PARTITIONS)]

    def key(self, agent_name: str, part: str) -> str:
        return self.shared_key(agent_name, f"{part}:{agent_token(agent_name)}")

    def shared_key(self, agent_name: str, name: str) -> str:
        """One that belongs to all the agents of a partition."""
        return self.prefixes[partition_of(agent_name)] + name

    def shared_keys(self, name: str) -> list[str]:
        return [prefix + name for prefix in self.prefixes]

    def fleet_key(self, name: str) -> str:
        """Outside every partition, so outside every checkpoint: what is written here must be idempotent."""
        return f"mm:{{fleet}}:{self.worker}:{name}"

    async def agents(self) -> list[str]:
        """Every agent that the worker keeps state for, sorted."""
        found = await self.run([("ZRANGE", key, 0, -1) for key in self.shared_keys("agents")])
        return sorted(name.decode() for names in found for name in names)

    async def knows(self, agent_name: str) -> bool:
        (score,) = await self.run([("ZSCORE", self.shared_key(agent_name, "agents"), agent_name)])
        return score is not None
