"""Connects the critic's decisions to the bus."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import structlog
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily

from metamesh.events import Confidence, Critique, Event, Issue, Measurement, Output
from metamesh.events.cause import Delivery, E, carried_by
from metamesh.events.codec import digest
from metamesh.events.fleet import Measured
from metamesh.questions.base import AboutAgent, Page
from metamesh.questions.critic import CRITIQUES, RECURRING_ISSUES, RecurringIssue
from metamesh.runtime.heartbeat import AGENT_NAME as HEARTBEAT
from metamesh.runtime.model import ModelError
from metamesh.runtime.reading import read_event
from metamesh.runtime.settings import HOUR
from metamesh.runtime.transaction import Transaction
from metamesh.runtime.worker import Answer, Mesh, Subscription, Worker
from metamesh_services.critic import adversary, rules
from metamesh_services.critic.checks import garbled
from metamesh_services.critic.doubts import Doubts, is_doubtful
from metamesh_services.critic.flaw import as_issues
from metamesh_services.critic.recurring import recurring
from metamesh_services.critic.settings import CriticSettings
from metamesh_services.critic.store import ADVERSARIAL, Reflections

log = structlog.get_logger()

# A new consumer starts from the oldest event. The model's budget is not spent on history.
STALE_AFTER = HOUR


class Critic(Worker):
    name = "critic"
    parts = (ADVERSARIAL,)

    def __init__(self, mesh: Mesh, settings: CriticSettings) -> None:
        super().__init__(mesh)
        self.settings = settings
        self._reflections = Reflections(self.store, settings.reflections)
        self._doubts = Doubts(self.store)

    def subscriptions(self) -> Sequence[Subscription[Any]]:
        reviews = Subscription(
            Output, self._ask_model, self.mesh.settings.model_calls.concurrency, deferred=True
        )
        return [
            Subscription(Output, self._on_outputs),
            Subscription(
                Confidence, self._on_confidences, skip=None if self.mesh.model else garbled.not_garbled
            ),
            Subscription(Measurement, self._on_measurements, skip=garbled.not_garbled),
            reviews,
        ]

    def answers(self) -> Sequence[Answer[Any, Any]]:
        return [Answer(CRITIQUES, self._reflections.page), Answer(RECURRING_ISSUES, self._recurring)]

    async def _on_outputs(self, outputs: list[Delivery[Output]]) -> None:
        events = [output.event for output in outputs]
        issues = await asyncio.to_thread(rules.review, events, self.mesh.settings.store_text)
        await self._publish(dict(zip(outputs, issues, strict=True)), "rules")
        if (model := self.mesh.model) and (fresh := list(filter(self._is_worth_a_call, outputs))):
            sampled = [o for o in fresh if model.sampled(*o.identity, share=self.settings.sample_rate)]
            await self.defer({*sampled, *await self._doubts.doubted(fresh)})

    async def _on_measurements(self, measurements: list[Delivery[Measurement]]) -> None:
        await self._publish_garbled({each: each.event for each in measurements})

    async def _publish_garbled(self, measured: Mapping[Delivery[E], Measured | None]) -> None:
        flawed = ((each, flaws) for each in measured if (flaws := garbled.flaws(measured[each])))
        await self._publish({each: as_issues(flaws, "rules", False) for each, flaws in flawed}, "rules")

    def _is_worth_a_call(self, delivery: Delivery[Any]) -> bool:
        age = self.mesh.clock.at(delivery.stored_at) - delivery.stored_at
        return age < STALE_AFTER and delivery.event.agent_name != HEARTBEAT

    async def _on_confidences(self, confidences: list[Delivery[Confidence]]) -> None:
        await self._publish_garbled({each: each.event.measurement for each in carried_by(confidences)})
        if not self.mesh.model:
            return
        doubtful = [
            each
            for each in confidences
            if each.event.output_id
            and is_doubtful(each.event, self.settings.doubt_below)
            and self._is_worth_a_call(each)
        ]
        found = await asyncio.gather(
            *(self._read_back(*place) for place in await self._doubts.doubt(doubtful))
        )
        await self.defer(output for output in found if output)

    async def _read_back(self, sequence: int, stored_at: float) -> Delivery[Output] | None:
        if (body := await read_event(self.mesh.bus, sequence)) is None:
            return None
        # Only its place and bytes matter: the deferred subscription works out its id and time again.
        return Delivery(Output.model_validate_json(body), "", stored_at, sequence, stored_at, body)

    async def _ask_model(self, outputs: list[Delivery[Output]]) -> None:
        (output,) = outputs
        # Only saves a second call. The transaction is what keeps a second critique out.
        reviewed = self.store.fleet_key(f"reviewed:{digest(*output.identity).hex()}")
        if not self.mesh.model or not self._is_worth_a_call(output):
            return
        if (await self.store.run([("EXISTS", reviewed)]))[0]:
            return
        prompt = await asyncio.to_thread(adversary.prompt, output.event)
        try:
            reply = await self.mesh.model.complete(self.name, adversary.INSTRUCTIONS, prompt)
        except ModelError as error:
            log.warning("an output went without the model's review", error=str(error))
            return
        issues = adversary.read_reply(reply, self.mesh.settings.store_text, prompt)
        if issues is None:
            log.warning("the model's review was not the JSON that was asked for")
        await self._publish({output: issues or []}, "model")
        await self.store.run([("SET", reviewed, 1, "EX", STALE_AFTER)])

    async def _publish(
        self, issues: dict[Delivery[E], list[Issue]], source: Literal["rules", "model"]
    ) -> None:
        flawed = [output for output in issues if issues[output]]
        if not flawed:
            return
        tasks = await asyncio.to_thread(lambda: {output: self._task(output.event) for output in flawed})

        async def decide(transactions: list[Transaction[E]]) -> None:
            for tx in transactions:
                critiques = [
                    output.cause.derive(
                        Critique,
                        source,
                        output_id=getattr(output.event, "output_id", output.id),
                        issues=issues[output],
                        task=tasks[output],
                    )
                    for output in tx.deliveries
                ]
                for critique in critiques:
                    tx.emit(critique)
                self._reflections.add(tx, critiques)

        await self.store.transact(flawed, decide, lane=source)

    def _task(self, event: Event) -> str | None:
        return (
            rules.shown_task(event) if isinstance(event, Output) and self.mesh.settings.store_text else None
        )

    async def _recurring(self, request: AboutAgent) -> Page[RecurringIssue]:
        return Page(items=recurring(await self._reflections.of(request.agent_name)))

    async def metrics(self) -> Iterable[Metric]:
        family = CounterMetricFamily(
            "metamesh_critique_issues",
            "Issues that the critic has found, across replicas.",
            labels=["severity"],
        )
        for severity, count in (await self._reflections.totals()).items():
            family.add_metric([severity], count)
        return [family]

    async def forget(self, agent_name: str) -> None:
        await super().forget(agent_name)
        await self._reflections.forget(agent_name)
