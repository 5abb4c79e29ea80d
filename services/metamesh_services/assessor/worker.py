"""Connects the assessor's decisions to the bus."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import structlog
from prometheus_client import Counter

from metamesh.clipping import clip
from metamesh.credentials import masked
from metamesh.events.cause import Delivery
from metamesh.events.fleet import Task
from metamesh.events.mesh import Approach, Assessment, Escalation
from metamesh.questions.assessor import ASSESS, ASSESSMENTS, DECISIONS, AssessRequest
from metamesh.questions.base import AskError
from metamesh.runtime.messages import Message
from metamesh.runtime.model import ModelError
from metamesh.runtime.pipeline.transaction import Transaction
from metamesh.runtime.worker import Answer, Mesh, SlowWork, Worker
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


class Assessor(Worker[None]):
    name = "assessor"
    takes = (Task, Assessment, Escalation)
    parts = store.PARTS

    def __init__(self, mesh: Mesh, settings: AssessorSettings) -> None:
        super().__init__(mesh)
        self.settings = settings
        for decision in store.DECISION_NAMES:
            ASSESSED.labels(decision)

    def skips(self, message: Message) -> bool:
        # Verdicts with a model's opinion come from whichever replica asked it, and are kept when they arrive.
        return message.message_id.startswith(f"{self.name}.")

    def slow_work(self) -> SlowWork[Task]:
        # Also with no model, to finish what was deferred while there was one.
        return SlowWork(Task, self._ask_model, self.mesh.settings.model_calls.concurrency)

    def answers(self) -> Sequence[Answer[Any, Any]]:
        return (
            Answer(ASSESS, self._answer),
            Answer(ASSESSMENTS, lambda request: store.history(self.store, request)),
            Answer(DECISIONS, lambda request: store.decisions(self.store, request.agent_name)),
        )

    async def erase(self, tx: Transaction[None]) -> None:
        await store.withdraw(self.store, tx)

    async def _by_rules(self, tasks: list[Task]) -> list[Approach]:
        """What is stored quotes the task, so its credentials are masked before it is read."""

        def judge() -> list[Approach]:
            return [assess(task.text, self.settings, bool(task.continues), masking=True) for task in tasks]

        small = sum(len(task.text) for task in tasks) <= INLINE_CHARACTERS
        return judge() if small else await asyncio.to_thread(judge)

    async def _with_opinion(self, task: Task | AssessRequest, verdict: Approach) -> Approach:
        if self.mesh.model is None or not opinion.is_doubtful(verdict, self.settings):
            return verdict
        prompt = opinion.prompt(masked(excerpt(task.text)), bool(task.continues))
        try:
            reply = await self.mesh.model.complete(self.name, opinion.INSTRUCTIONS, prompt)
        except ModelError as error:
            log.warning("assessed by the rules alone", error=str(error))
            return verdict
        return opinion.with_opinion(task.text, verdict, reply, self.settings)

    async def _answer(self, request: AssessRequest) -> Approach:
        size, limit = len(request.text.encode()), self.mesh.settings.limits.event_bytes
        if size > limit:
            raise AskError("bad_request", f"the task has {size:,} bytes; the limit is {limit:,}")
        verdict = await asyncio.to_thread(assess, request.text, self.settings, bool(request.continues))
        try:
            async with asyncio.timeout(OPINION_WAIT):
                return await self._with_opinion(request, verdict)
        except TimeoutError:
            return verdict

    async def handle(self, deliveries: list[Delivery[Any]]) -> None:
        counted = await self.cache.count(deliveries)
        tasks = [each for _, each in counted if type(each.event) is Task]
        verdicts = dict(zip(tasks, await self._by_rules([each.event for each in tasks]), strict=True))
        model, judged = self.mesh.model, defaultdict(list)
        for tx, each in counted:
            if (verdict := verdicts.get(each)) is None:
                judged[tx].append(each.event)
            elif model and opinion.is_doubtful(verdict, self.settings) and model.sampled(each.id):
                self.defer(each)
                # Its id is stored at once, so that no crash has the model asked again.
                tx.is_urgent = True
            else:
                for event in self._events(each, verdict):
                    tx.emit(event)
                    judged[tx].append(event)
        for tx, events in judged.items():
            store.record(tx, events, self.settings, self.store.agent_life)
            for event in events:
                if type(event) is Assessment:
                    ASSESSED.labels(event.decision).inc()

    async def _ask_model(self, task: Delivery[Task]) -> None:
        (verdict,) = await self._by_rules([task.event])
        await self.mesh.bus.publish(self._events(task, await self._with_opinion(task.event, verdict)))

    def _events(self, delivery: Delivery[Task], verdict: Approach) -> list[Assessment | Escalation]:
        task = clip(masked(delivery.event.text[:END]), 500) if self.mesh.settings.store_text else None
        verdict = without_text(verdict) if task is None else verdict
        assessment = delivery.cause.derive(Assessment, task=task, **dict(verdict))
        if not verdict.escalated:
            return [assessment]
        asked = {"confidence": verdict.confidence, "clarification": verdict.clarification}
        return [assessment, delivery.cause.derive(Escalation, **asked)]
