"""Reflection memory in Redis: each agent's newest critiques, and each partition's."""

from collections import Counter
from typing import Any

from metamesh.events import Critique
from metamesh.questions.base import Page, Paged
from metamesh.runtime.history import History, add_to_partition
from metamesh.runtime.pipeline.transaction import Transaction
from metamesh.runtime.store import Store
from metamesh_services.critic.flaw import SEVERITIES

ADVERSARIAL = "reflections.adversarial"
_CRITIQUES = History(Critique.model_validate_json, ADVERSARIAL, "recent", separator="\n")
_TOTALS = "issue_totals"
RECENT_PER_PARTITION = 250


class Reflections:
    def __init__(self, store: Store, kept: int) -> None:
        self._store, self._kept = store, kept

    def add(self, tx: Transaction[Any], critiques: list[Critique]) -> None:
        added = _CRITIQUES.add(tx, critiques, self._kept)
        add_to_partition(tx, _CRITIQUES.shared, added, RECENT_PER_PARTITION, self._store.agent_life)
        for severity, count in Counter(i.severity for c in critiques for i in c.issues).items():
            tx.write_shared("HINCRBY", _TOTALS, severity, count)

    async def page(self, request: Paged) -> Page[Critique]:
        return await _CRITIQUES.page(self._store, request)

    async def of(self, agent_name: str) -> list[Critique]:
        """Oldest first."""
        (members,) = await self._store.run([("ZRANGE", self._store.key(agent_name, ADVERSARIAL), 0, -1)])
        return [_CRITIQUES.read(member) for member in members]

    async def totals(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        keys = self._store.shared_keys(_TOTALS)
        for counts in await self._store.run([("HMGET", key, *SEVERITIES) for key in keys]):
            totals.update({name: int(count or 0) for name, count in zip(SEVERITIES, counts, strict=True)})
        return totals

    async def forget(self, agent_name: str) -> None:
        await _CRITIQUES.withdraw(self._store, agent_name)
