"""Connects the assessor's decisions to the bus."""

import asyncio
from collections.abc import Sequence
from typing import Any

import structlog
from prometheus_client import Counter

from metamesh.clipping import clip
from metamesh.credentials import masked
from metamesh.events.cause import Delivery
from metamesh.events.fleet import Task
from metamesh.events.mesh import Assessment, Escalation, Verdict
from metamesh.questions.assessor import ASSESS, ASSESSMENTS, DECISIONS, AssessRequest
from metamesh.questions.base import AskError
from metamesh.runtime.model import ModelError
from metamesh.runtime.transaction import Transaction
from metamesh.runtime.worker import Answer, Mesh, Subscription, Worker
from metamesh_services.assessor import opinion, store
from metamesh_services.assessor.assess import assess
from metamesh_services.assessor.excerpt import END, excerpt
from metamesh_services.assessor.settings import AssessorSettings
from metamesh_services.assessor.verdicts import without_text

log = structlog.get_logger()

ASSESSED = Counter("metamesh_assessments_total", "Tasks assessed, by decision.", ["decision"])

# More text than this would hold up the event loop for tens of milliseconds.
INLINE_CHARACTERS = 20_000
# Whoever asks waits ten seconds by default, and should get the rules' verdict rather than none.
OPINION_WAIT = 8.0


class Assessor(Worker):
    name = "assessor"
    parts = store.PARTS

    def __init__(self, mesh: Mesh, settings: AssessorSettings) -> None:
        super().__init__(mesh)
        self.settings = settings
        for decision in store.DECISION_NAMES:
            ASSESSED.labels(decision)

    def subscriptions(self) -> Sequence[Subscription[Any]]:
        # Also with no model, to finish what was deferred while there was one.
        slots = self.mesh.settings.model_calls.concurrency
        return (
            Subscription(Task, self._on_tasks),
            Subscription(Task, self._on_doubtful, concurrency=slots, deferred=True),
        )

    def answers(self) -> Sequence[Answer[Any, Any]]:
        return (
            Answer(ASSESS, self._answer),
            Answer(ASSESSMENTS, lambda request: store.history(self.store, request)),
            Answer(DECISIONS, lambda request: store.decisions(self.store, request.agent_name)),
        )

    async def forget(self, agent_name: str) -> None:
        await store.withdraw(self.store, agent_name)
        await super().forget(agent_name)

    async def _by_rules(self, tasks: list[Task]) -> list[Verdict]:
        """What is stored quotes the task, so its credentials are masked before it is read."""

        def judge() -> list[Verdict]:
            return [assess(task.text, self.settings, bool(task.continues), masking=True) for task in tasks]

        small = sum(len(task.text) for task in tasks) <= INLINE_CHARACTERS
        return judge() if small else await asyncio.to_thread(judge)

    async def _with_opinion(self, task: Task | AssessRequest, verdict: Verdict) -> Verdict:
        if self.mesh.model is None or not opinion.is_doubtful(verdict, self.settings):
            return verdict
        prompt = opinion.prompt(masked(excerpt(task.text)), bool(task.continues))
        try:
            reply = await self.mesh.model.complete(self.name, opinion.INSTRUCTIONS, prompt)
        except ModelError as error:
            log.warning("assessed by the rules alone", error=str(error))
            return verdict
        return opinion.with_opinion(task.text, verdict, reply, self.settings)

    async def _answer(self, request: AssessRequest) -> Verdict:
        size, limit = len(request.text.encode()), self.mesh.settings.limits.event_bytes
        if size > limit:
            raise AskError("bad_request", f"the task has {size:,} bytes; the limit is {limit:,}")
        verdict = await asyncio.to_thread(assess, request.text, self.settings, bool(request.continues))
        try:
            async with asyncio.timeout(OPINION_WAIT):
                return await self._with_opinion(request, verdict)
        except TimeoutError:
            return verdict

    async def _on_tasks(self, deliveries: list[Delivery[Task]]) -> None:
        judged = await self._by_rules([delivery.event for delivery in deliveries])
        verdicts = dict(zip(deliveries, judged, strict=True))
        model = self.mesh.model
        doubtful = [
            delivery
            for delivery, verdict in verdicts.items()
            if model and opinion.is_doubtful(verdict, self.settings) and model.sampled(delivery.id)
        ]
        await self.defer(doubtful)
        for delivery in doubtful:
            del verdicts[delivery]
        await self._record(verdicts)

    async def _on_doubtful(self, deliveries: list[Delivery[Task]]) -> None:
        for delivery in deliveries:
            (verdict,) = await self._by_rules([delivery.event])
            await self._record({delivery: await self._with_opinion(delivery.event, verdict)})

    async def _record(self, verdicts: dict[Delivery[Task], Verdict]) -> None:
        counted: set[Delivery[Task]] = set()

        async def decide(transactions: list[Transaction[Task]]) -> None:
            for tx in transactions:
                events = [e for delivery in tx.deliveries for e in self._events(delivery, verdicts[delivery])]
                for event in events:
                    tx.emit(event)
                store.record(tx, events, self.settings, self.store.agent_life)
                counted.update(tx.deliveries)

        await self.store.transact(verdicts, decide)
        for delivery in counted:
            ASSESSED.labels(verdicts[delivery].decision).inc()

    def _events(self, delivery: Delivery[Task], verdict: Verdict) -> list[Assessment | Escalation]:
        task = clip(masked(delivery.event.text[:END]), 500) if self.mesh.settings.store_text else None
        verdict = without_text(verdict) if task is None else verdict
        assessment = delivery.cause.derive(Assessment, task=task, **dict(verdict))
        if not verdict.escalated:
            return [assessment]
        asked = {"confidence": verdict.confidence, "clarification": verdict.clarification}
        return [assessment, delivery.cause.derive(Escalation, **asked)]
