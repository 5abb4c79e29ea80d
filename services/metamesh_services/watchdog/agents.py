"""Opens the agents of a batch, and closes them again with their detections."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from metamesh.events.cause import Delivery, E
from metamesh.runtime.store import Read, Store
from metamesh.runtime.transaction import Transaction
from metamesh.runtime.worker import Mesh
from metamesh_services.watchdog import store
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.examples import Examples
from metamesh_services.watchdog.reporting import report
from metamesh_services.watchdog.settings import WatchdogSettings


class Agents:
    def __init__(self, mesh: Mesh, database: Store, settings: WatchdogSettings) -> None:
        self._mesh, self._store, self._settings = mesh, database, settings

    def open(self, tx: Transaction[Any]) -> Agent:
        return store.open_agent(tx.loaded, self._settings, self._mesh.clock)

    async def transact(
        self, deliveries: list[Delivery[E]], take: Callable[[Transaction[E], Agent], None], read: Read[E]
    ) -> None:
        async def decide(transactions: list[Transaction[E]]) -> None:
            opened = [(tx, self.open(tx)) for tx in transactions]
            for tx, agent in opened:
                take(tx, agent)
            await self.close(opened)

        await self._store.transact(deliveries, decide, read)

    async def close(self, opened: Sequence[tuple[Transaction[Any], Agent]]) -> None:
        now = self._mesh.clock.now()
        for tx, agent in opened:
            store.save(tx, agent, now)
        if not (alarmed := [(tx, agent) for tx, agent in opened if agent.watch.reports]):
            return
        stored = await self._store.run([("HGETALL", tx.key(store.TRACES)) for tx, _ in alarmed])
        examples = Examples(self._mesh)

        async def report_all(tx: Transaction[Any], agent: Agent, pages: dict[bytes, bytes]) -> None:
            overview, known = agent.overview, store.as_hash(pages) | dict(agent.pages)
            for each in agent.watch.reports:
                if found := await examples.of(each, overview.outputs, known):
                    each.detection.evidence["examples"] = found
                report(tx, each.detection)

        await asyncio.gather(*(report_all(*pair, pages) for pair, pages in zip(alarmed, stored, strict=True)))
