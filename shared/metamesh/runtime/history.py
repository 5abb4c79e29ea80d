"""A worker's newest events of one kind, for each agent and for each partition.

Each is a sorted set of `<position><separator><JSON>`. Every score is 0, so members sort by position.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic

from metamesh.questions.base import Page, Paged
from metamesh.questions.history import E, newest_first, position
from metamesh.runtime.database import Command
from metamesh.runtime.pipeline.transaction import Transaction
from metamesh.runtime.store import Store


def newest_before(key: str, cursor: str | None, count: int) -> Command:
    return ("ZRANGE", key, f"({cursor}" if cursor else "+", "-", "BYLEX", "REV", "LIMIT", 0, count)


def add_to_partition(tx: Transaction[Any], name: str, members: Iterable[str], kept: int, life: float) -> None:
    """`life` is how long the set outlives this write."""
    for member in members:
        tx.write_shared("ZADD", name, 0, member)
    tx.write_shared("ZREMRANGEBYRANK", name, 0, -kept - 1)
    tx.write_shared("EXPIRE", name, int(life) + 1)


@dataclass(frozen=True)
class History(Generic[E]):
    """`part` names an agent's set, and `shared` a partition's. All of these are the stored format."""

    parse: Callable[[bytes], E]
    part: str
    shared: str
    separator: str = " "

    def add(self, tx: Transaction[Any], events: Iterable[E], kept: int) -> list[str]:
        """Add to the agent's set, and return the new members for `add_to_partition`."""
        members = [f"{position(e)}{self.separator}{e.model_dump_json(exclude_none=True)}" for e in events]
        tx.write_many("ZADD", self.part, (value for member in members for value in (0, member)))
        tx.write("ZREMRANGEBYRANK", self.part, 0, -kept - 1)
        return members

    def read(self, member: bytes) -> E:
        return self.parse(member.partition(self.separator.encode())[2])

    async def page(self, store: Store, request: Paged) -> Page[E]:
        name, wanted = request.agent_name, request.limit + 1
        keys = [store.key(name, self.part)] if name else store.shared_keys(self.shared)
        found = await store.run([newest_before(key, request.cursor, wanted) for key in keys])
        newest = sorted((member for members in found for member in members), reverse=True)
        return newest_first(map(self.read, newest[:wanted]), request.limit)

    async def withdraw(self, store: Store, agent_name: str) -> None:
        """Take an agent's events out of its partition's set."""
        key = store.shared_key(agent_name, self.shared)
        (members,) = await store.run([("ZRANGE", key, 0, -1)])
        if own := [member for member in members if self.read(member).agent_name == agent_name]:
            await store.run([("ZREM", key, *own)])
