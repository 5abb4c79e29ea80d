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
from metamesh.runtime.pipeline.transaction import Reads, Transaction
from metamesh.runtime.privacy import pseudonym
from metamesh.runtime.worker import Answer, Mesh, Worker
from metamesh_services.selfmodel import fact_store, tally_store, views
from metamesh_services.selfmodel.settings import SelfmodelSettings
from metamesh_services.selfmodel.tallies import Tally

# The timer for the earliest `valid_to` among an agent's facts.
_ENDING = "ending"


class Selfmodel(Worker[None]):
    """Its state is too large to hold, so each batch reads what it needs and is stored at once."""

    name = "selfmodel"
    takes = (Fact, Recall, RunEnd)
    parts = (*fact_store.PARTS, *tally_store.PARTS)

    def __init__(self, mesh: Mesh, settings: SelfmodelSettings) -> None:
        super().__init__(mesh)
        self.settings = settings
        self.store.agent_life = settings.idle_agents

    def answers(self) -> Sequence[Answer[Any, Any]]:
        return [
            Answer(SELF_MODEL, self.self_model),
            Answer(COVERAGE, self.coverage),
            Answer(KNOWING_AGENTS, self.knowing_agents),
        ]

    def reads(self, delivery: Delivery[Any]) -> Reads:
        event, day = delivery.event, [tally_store.day_of(delivery.time)]
        if type(event) is Fact:
            return {"facts": [event.fact_id] if event.fact_id else [], "entities": [event.entity]}
        if type(event) is Recall:
            topics = [event.topic, pseudonym(event.topic)]
            return {"recalls": day, "topics": topics, "entities": [event.topic]}
        return {"runs": day}

    async def handle(self, deliveries: list[Delivery[Any]]) -> None:
        for model, take in (
            (Fact, self._take_facts),
            (Recall, self._take_recalls),
            (RunEnd, self._take_ends),
        ):
            counted = await self.cache.count(
                [each for each in deliveries if type(each.event) is model], self.reads
            )
            await take(transactions := list(dict.fromkeys(tx for tx, _ in counted)))
            await self._commit(transactions)

    async def wake(self, tx: Transaction[None], timer: str, now: float) -> None:
        knowledge, following = await fact_store.load_ending(self.store, tx, now)
        knowledge.retire_due(now)
        fact_store.save(tx, knowledge)
        if following is not None:
            self._wake_by(tx, following, now)
        # At once, as the timer may fire again in this turn, and reads from Redis.
        await self._commit([tx])

    def _wake_by(self, tx: Transaction[None], due: float, now: float) -> None:
        # A far `valid_to` must not leave a timer behind once the agent's keys have expired.
        latest = self.cache.timers.get(tx.agent_name, _ENDING) or now + self.store.agent_life
        tx.set_timer(_ENDING, min(due, latest))

    async def _commit(self, transactions: list[Transaction[None]]) -> None:
        for tx in transactions:
            # The keys of an agent's facts index each other, so they expire together, once it is idle.
            for part in fact_store.PARTS if tx.writes else ():
                tx.write("EXPIRE", part, int(self.store.agent_life) + 1)
        await self.cache.finish(all_are_urgent=True)

    def _now(self, tx: Transaction[None]) -> float:
        return self.mesh.clock.at(max(each.time for each in tx.deliveries))

    async def _take_facts(self, transactions: list[Transaction[None]]) -> None:
        loaded = await fact_store.load(
            self.store, transactions, self.mesh.settings, self.settings.facts_per_agent
        )
        for tx, knowledge in zip(transactions, loaded, strict=True):
            for delivery in tx.deliveries:
                knowledge.learn(delivery, self.mesh.clock.at(delivery.time))
            fact_store.save(tx, knowledge)
            if ends := [fact.valid_to for fact in knowledge.facts.values() if fact.valid_to is not None]:
                self._wake_by(tx, min(ends), self._now(tx))

    def _topic(self, tx: Transaction[None], topic: str) -> str:
        """Without `store_text`, a topic is kept in the clear only if it is the name of a known entity."""
        return topic if self.mesh.settings.store_text or tx.loaded["entities"][topic] else pseudonym(topic)

    async def _take_recalls(self, transactions: list[Transaction[None]]) -> None:
        loaded = await tally_store.least_recalled(self.store, transactions)
        for tx, (held, oldest) in zip(transactions, loaded, strict=True):
            tallies = (Tally.of(d.time, d.event.hit, d.event.latency_ms) for d in tx.deliveries)
            tally_store.add_to_trend(tx, "recalls", tallies, now := self._now(tx))
            by_topic = [
                (self._topic(tx, d.event.topic), Tally.of(d.time, d.event.hit)) for d in tx.deliveries
            ]
            tally_store.add_to_topics(tx, by_topic, held, oldest, self.settings.topics_per_agent, now)

    async def _take_ends(self, transactions: list[Transaction[None]]) -> None:
        for tx in transactions:
            tallies = (Tally.of(d.time, d.event.success, d.event.summary_quality) for d in tx.deliveries)
            tally_store.add_to_trend(tx, "runs", tallies, self._now(tx))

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
