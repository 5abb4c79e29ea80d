"""Reflection memory in Redis: each agent's newest critiques, and each shard's.

Both are sorted sets of `<position>\\n<JSON>` with one score, so that they sort as history does.
"""

import json
from collections import Counter
from typing import Any

from metamesh.events import Critique
from metamesh.questions.base import Page, Paged
from metamesh.questions.history import newest_first, position
from metamesh.runtime.store import Store
from metamesh.runtime.transaction import Transaction
from metamesh_services.critic.flaw import SEVERITIES

ADVERSARIAL = "reflections.adversarial"
_RECENT, _TOTALS = "recent", "issue_totals"
RECENT_PER_SHARD = 250


def _json(member: bytes) -> bytes:
    return member.partition(b"\n")[2]


class Reflections:
    def __init__(self, store: Store, kept: int) -> None:
        self._store, self._kept = store, kept

    def add(self, tx: Transaction[Any], critiques: list[Critique]) -> None:
        for critique in critiques:
            member = f"{position(critique)}\n{critique.model_dump_json(exclude_none=True)}"
            tx.write("ZADD", ADVERSARIAL, 0, member)
            tx.write_shared("ZADD", _RECENT, 0, member)
        tx.write("ZREMRANGEBYRANK", ADVERSARIAL, 0, -self._kept - 1)
        tx.write_shared("ZREMRANGEBYRANK", _RECENT, 0, -RECENT_PER_SHARD - 1)
        tx.write_shared("EXPIRE", _RECENT, int(self._store.agent_life) + 1)
        for severity, count in Counter(i.severity for c in critiques for i in c.issues).items():
            tx.write_shared("HINCRBY", _TOTALS, severity, count)

    async def page(self, request: Paged) -> Page[Critique]:
        store, name = self._store, request.agent_name
        keys = [store.key(name, ADVERSARIAL)] if name else store.shared_keys(_RECENT)
        start = f"({request.cursor}" if request.cursor else "+"
        query = (start, "-", "BYLEX", "REV", "LIMIT", 0, request.limit + 1)
        found = await store.run([("ZRANGE", key, *query) for key in keys])
        newest = sorted((member for members in found for member in members), reverse=True)
        critiques = [Critique.model_validate_json(_json(member)) for member in newest[: request.limit + 1]]
        return newest_first(critiques, request.limit)

    async def of(self, agent_name: str) -> list[Critique]:
        """Oldest first."""
        (members,) = await self._store.run([("ZRANGE", self._store.key(agent_name, ADVERSARIAL), 0, -1)])
        return [Critique.model_validate_json(_json(member)) for member in members]

    async def totals(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        keys = self._store.shared_keys(_TOTALS)
        for counts in await self._store.run([("HMGET", key, *SEVERITIES) for key in keys]):
            totals.update({name: int(count or 0) for name, count in zip(SEVERITIES, counts, strict=True)})
        return totals

    async def forget(self, agent_name: str) -> None:
        key = self._store.shared_key(agent_name, _RECENT)
        (members,) = await self._store.run([("ZRANGE", key, 0, -1)])
        if own := [member for member in members if json.loads(_json(member))["agent_name"] == agent_name]:
            await self._store.run([("ZREM", key, *own)])
