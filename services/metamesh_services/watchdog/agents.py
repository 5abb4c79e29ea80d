"""Opens the agents of a batch, and closes them again with their detections."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from metamesh.events.cause import Delivery, E
from metamesh.runtime.store import Decide, Read, Store
from metamesh.runtime.transaction import Transaction
from metamesh.runtime.worker import Mesh
from metamesh_services.watchdog import store
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.examples import Examples
from metamesh_services.watchdog.notices import Notices
from metamesh_services.watchdog.reporting import report
from metamesh_services.watchdog.settings import WatchdogSettings


class Agents:
    def __init__(self, mesh: Mesh, database: Store, settings: WatchdogSettings) -> None:
        self._mesh, self._store, self.settings = mesh, database, settings
        self.notices = Notices(mesh.clock)

    def deciding(self, change: Callable[[Transaction[E], Agent], None]) -> Decide[E]:
        """A decision for the store, which loads each agent, makes `change` and stores it again."""

        async def decide(transactions: list[Transaction[E]]) -> None:
            clock, alarmed = self._mesh.clock, []
            now = clock.now()
            # One at a time, while its state is in the processor's cache.
            for tx in transactions:
                change(tx, agent := store.open_agent(tx.loaded, self.settings, clock))
                if agent.overview.notice_requests or agent.watch.transitions:
                    self.notices.about_agent(tx, agent)
                store.save(tx, agent, now)
                if agent.watch.reports:
                    alarmed.append((tx, agent))
            if alarmed:
                await self._report(alarmed)

        return decide

    async def transact(
        self, deliveries: list[Delivery[E]], take: Callable[[Transaction[E], Agent], None], read: Read[E]
    ) -> None:
        await self._store.transact(deliveries, self.deciding(take), read)

    async def _report(self, alarmed: Sequence[tuple[Transaction[Any], Agent]]) -> None:
        stored = await self._store.run([("HGETALL", tx.key(store.TRACES)) for tx, _ in alarmed])
        examples = Examples(self._mesh)

        async def report_all(tx: Transaction[Any], agent: Agent, pages: dict[bytes, bytes]) -> None:
            overview, known = agent.overview, store.as_hash(pages) | agent.matcher.filled
            for each in agent.watch.reports:
                if found := await examples.of(each, overview.outputs, known):
                    each.detection.evidence["examples"] = found
                report(tx, each.detection)

        await asyncio.gather(*(report_all(*pair, pages) for pair, pages in zip(alarmed, stored, strict=True)))
