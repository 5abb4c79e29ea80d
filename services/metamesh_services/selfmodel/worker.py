"""Connects the self-model's views to the bus."""

from collections.abc import Sequence
from typing import Any

from metamesh.events.cause import Delivery
from metamesh.events.fleet import Fact, Recall, RunEnd
from metamesh.questions.base import Page, Paged
from metamesh.questions.selfmodel import (
    COVERAGE,
    KNOWING_AGENTS,
    SELF_MODEL,
    CoverageRequest,
    EntityCoverage,
    EntityRow,
    SelfModel,
    SelfModelRequest,
)
from metamesh.runtime.shard import Reads
from metamesh.runtime.transaction import Transaction
from metamesh.runtime.worker import Answer, Mesh, Subscription, Worker
from metamesh_services.selfmodel import fact_store, tally_store, views
from metamesh_services.selfmodel.settings import SelfmodelSettings
from metamesh_services.selfmodel.tallies import Tally


def _days(tx: Transaction[Any]) -> set[str]:
    return {tally_store.day_of(delivery.time) for delivery in tx.deliveries}


class Selfmodel(Worker):
    name = "selfmodel"
    parts = (*fact_store.PARTS, *tally_store.PARTS)

    def __init__(self, mesh: Mesh, settings: SelfmodelSettings) -> None:
        super().__init__(mesh)
        self.settings = settings
        self.store.agent_life = settings.idle_agents

    def subscriptions(self) -> Sequence[Subscription[Any]]:
        return [
            Subscription(Fact, self.on_facts),
            Subscription(Recall, self.on_recalls),
            Subscription(RunEnd, self.on_run_ends),
        ]

    def answers(self) -> Sequence[Answer[Any, Any]]:
        return [
            Answer(SELF_MODEL, self.self_model),
            Answer(COVERAGE, self.coverage),
            Answer(KNOWING_AGENTS, self.knowing_agents),
        ]

    def _keep_facts(self, tx: Transaction[Any]) -> None:
        """The keys of an agent's facts index each other, so they expire together, once it is idle."""
        for part in fact_store.PARTS if tx.writes else ():
            tx.write("EXPIRE", part, int(self.store.agent_life) + 1)

    def _now(self, tx: Transaction[Any]) -> float:
        return self.mesh.clock.at(tx.deliveries[-1].time)

    async def on_facts(self, facts: list[Delivery[Fact]]) -> None:
        async def decide(transactions: list[Transaction[Fact]]) -> None:
            most = self.settings.facts_per_agent
            loaded = await fact_store.load(self.store, transactions, self.mesh.settings, most)
            for tx, knowledge in zip(transactions, loaded, strict=True):
                for delivery in tx.deliveries:
                    knowledge.learn(delivery)
                fact_store.save(tx, knowledge)
                self._keep_facts(tx)

        await self.store.transact(facts, decide, fact_store.reads)

    async def on_recalls(self, recalls: list[Delivery[Recall]]) -> None:
        def read(tx: Transaction[Recall]) -> Reads:
            return {"recalls": _days(tx), "topics": {delivery.event.topic for delivery in tx.deliveries}}

        async def decide(transactions: list[Transaction[Recall]]) -> None:
            loaded = await tally_store.least_recalled(self.store, transactions)
            for tx, (held, oldest) in zip(transactions, loaded, strict=True):
                tallies = (Tally.of(d.time, d.event.hit, d.event.latency_ms) for d in tx.deliveries)
                tally_store.add_to_trend(tx, "recalls", tallies, self._now(tx))
                tally_store.add_to_topics(tx, held, oldest, self.settings.topics_per_agent, self._now(tx))
                self._keep_facts(tx)

        await self.store.transact(recalls, decide, read)

    async def on_run_ends(self, ends: list[Delivery[RunEnd]]) -> None:
        async def decide(transactions: list[Transaction[RunEnd]]) -> None:
            for tx in transactions:
                tallies = (Tally.of(d.time, d.event.success, d.event.summary_quality) for d in tx.deliveries)
                tally_store.add_to_trend(tx, "runs", tallies, self._now(tx))
                self._keep_facts(tx)

        await self.store.transact(ends, decide, lambda tx: {"runs": _days(tx)})

    async def _rows(self, agent_name: str, names: Sequence[str]) -> list[EntityRow]:
        found, now = await fact_store.known(self.store, agent_name, names), self.mesh.clock.now()
        return [views.entity_row(name, known, now) for name, known in zip(names, found, strict=True)]

    async def coverage(self, request: CoverageRequest) -> EntityCoverage:
        (row,) = await self._rows(request.agent_name, [request.entity])
        return EntityCoverage(**dict(row), advice=views.advice(row))

    async def self_model(self, request: SelfModelRequest) -> SelfModel:
        agent, limit, now = request.agent_name, request.limit, self.mesh.clock.now()
        wanted = {"coverage", "trends", "gaps", "strengths"} if request.aspect == "all" else {request.aspect}
        found: dict[str, Any] = {}
        if "coverage" in wanted:
            if request.entity:
                names = [request.entity]
            else:
                names, found["next"] = await fact_store.page(self.store, agent, limit, request.cursor)
            found["confidence_map"] = await self._rows(agent, names)
        if "trends" in wanted:
            found["trends"] = views.trends(*await tally_store.recalls_and_runs(self.store, agent), now)
        if wanted & {"gaps", "strengths"}:
            often = views.often_recalled(await tally_store.topics(self.store, agent, request.entity), now)
            if "gaps" in wanted:
                found["knowledge_gaps"] = views.gaps(often, limit)
            if "strengths" in wanted:
                names = [topic for topic, recalls in often.items() if views.succeeds(recalls)]
                found["strengths"] = views.strengths(
                    await fact_store.entities(self.store, agent, names), limit
                )
        return SelfModel(**found)

    async def knowing_agents(self, request: Paged) -> Page[str]:
        names = [
            name
            for name in await self.store.agents()
            if name > (request.cursor or "") and request.agent_name in (None, name)
        ]
        items = names[: request.limit]
        return Page(items=items, next=items[-1] if len(names) > len(items) else None)
