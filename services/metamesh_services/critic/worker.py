"""Connects the critic's decisions to the bus."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from math import inf
from typing import Any, ClassVar, TypeVar

import structlog
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily

from metamesh.events import Confidence, Critique, Issue, Measurement, Output, RunEnd, Step
from metamesh.events.cause import Delivery
from metamesh.events.codec import digest
from metamesh.events.subjects import event_subject
from metamesh.questions.base import AboutAgent, Page
from metamesh.questions.critic import CRITIQUES, RECURRING_ISSUES, RecurringIssue
from metamesh.questions.rollups import ROLLUPS
from metamesh.runtime.heartbeat import AGENT_NAME as HEARTBEAT
from metamesh.runtime.messages import Message, read_back
from metamesh.runtime.model import Model, ModelError
from metamesh.runtime.pipeline.transaction import Transaction
from metamesh.runtime.rollups import Rollups
from metamesh.runtime.settings import HOUR
from metamesh.runtime.worker import Answer, Mesh, SlowWork, Worker
from metamesh_services.critic import adversary, rules
from metamesh_services.critic.checks import garbled
from metamesh_services.critic.doubts import Doubts, is_doubtful
from metamesh_services.critic.flaw import as_issues
from metamesh_services.critic.recurring import recurring
from metamesh_services.critic.rollups import count_issues
from metamesh_services.critic.settings import CriticSettings
from metamesh_services.critic.store import ADVERSARIAL, Reflections
from metamesh_services.critic.unbacked.ledger import Ledger

log = structlog.get_logger()
T = TypeVar("T")

_OUTPUT, _CONFIDENCE, _CRITIQUE = map(event_subject, ("output", "confidence", "critique"))
_OF_RUNS = _OUTPUT, event_subject("step"), event_subject("run_end")
# The name of an agent's key, of that key's one field, and of its timer.
LEDGER = "ledger"
# A new worker starts from the oldest event. The model's budget is not spent on history.
STALE_AFTER = HOUR
# In bytes. Handing so small an output to a thread costs more than reading it.
QUICK_TO_READ = 16_384


async def _call(function: Callable[[], T], in_thread: bool) -> T:
    return await asyncio.to_thread(function) if in_thread else function()


class Critic(Worker[Ledger]):
    name = "critic"
    takes = (Output, Confidence, Measurement, Critique, Step, RunEnd)
    parts = (ADVERSARIAL, LEDGER)
    loads: ClassVar = {LEDGER: (LEDGER,)}

    def __init__(self, mesh: Mesh, settings: CriticSettings) -> None:
        super().__init__(mesh)
        self.settings = settings
        self._reflections = Reflections(self.store, settings.reflections)
        self._doubts, self._rollups = Doubts(self.store), Rollups(self.store)

    def answers(self) -> Sequence[Answer[Any, Any]]:
        return [
            Answer(CRITIQUES, self._reflections.page),
            Answer(RECURRING_ISSUES, self._recurring),
            Answer(ROLLUPS[self.name], self._rollups.page),
        ]

    def skips(self, message: Message) -> bool:
        if message.subject == _CRITIQUE:
            # The model's critiques come from whichever replica asked it, and are kept when they arrive.
            return message.message_id.startswith(f"{self.name}.")
        is_doubt = message.subject == _CONFIDENCE and self.mesh.model
        return message.subject not in _OF_RUNS and not is_doubt and garbled.not_garbled(message.body)

    def identities(self, delivery: Delivery[Any]) -> Sequence[tuple[str, ...]]:
        event = delivery.event
        if type(event) is Step:
            return []
        if type(event) is Critique:
            return [(event.type, event.agent_name, delivery.id)]
        of_garbling = "measurement.output", event.agent_name, getattr(event, "output_id", "")
        return [("rules", *(delivery.identity if type(event) is Output else of_garbling))]

    async def handle(self, deliveries: list[Delivery[Any]]) -> None:
        outputs = [each for each in deliveries if type(each.event) is Output]
        found = dict(zip(outputs, await self._review(outputs), strict=True))
        garbled_outputs: dict[Delivery[Any], Output | None] = {}
        for each in deliveries:
            if type(each.event) is Critique:
                found[each] = each.event.issues
            elif type(each.event) in (Confidence, Measurement) and each.event.output_id:
                measured = each.event if type(each.event) is Measurement else each.event.measurement
                if measured and measured.garbling:
                    output = garbled_outputs[each] = await self._output_of(each.event)
                    found[each] = as_issues(garbled.flaws(measured, output), "rules", bool(output))
        for tx, each in await self.cache.count([each for each in deliveries if found.get(each)]):
            critique = each.event
            if type(critique) is not Critique:
                tx.emit(critique := self._critique(each, found[each], "rules", garbled_outputs.get(each)))
            self._reflections.add(tx, [critique])
            with_titles = self.mesh.settings.store_text or critique is not each.event
            await count_issues(self._rollups, tx, critique, each.time, with_titles)
        await self._follow_runs([each for each in deliveries if type(each.event) in (Output, Step, RunEnd)])
        if self.mesh.model:
            await self._choose_for_model(self.mesh.model, list(filter(self._is_worth_a_call, deliveries)))

    async def _follow_runs(self, deliveries: list[Delivery[Any]]) -> None:
        """Of these only steps are counted, as `limits.agents` must admit an agent that has a ledger."""
        if not (of_runs := [each for each in deliveries if each.event.run_id]):
            return
        await self.cache.count([each for each in of_runs if type(each.event) is Step])
        await self.cache.open(names := dict.fromkeys(each.event.agent_name for each in of_runs))
        agents = dict(zip(names, self.cache.held(names), strict=True))
        await self.take_each((agents[each.event.agent_name], each) for each in of_runs if not each.refusal)

    async def take(self, tx: Transaction[Ledger], delivery: Delivery[Any]) -> None:
        event, ledger, store_text = delivery.event, tx.state, self.mesh.settings.store_text
        if type(event) is Step:
            ledger.take_step(event)
        elif type(event) is RunEnd:
            if ledger.waiting:
                await self._release(tx, ended_run=event.run_id)
        elif found := ledger.take_output(event):
            task = rules.shown_task(event) if store_text else None
            found = found if store_text else [report._replace(sentence="") for report in found]
            ledger.hold(event, delivery.cause, found, task, self.mesh.clock.at(delivery.time))
            await self._release(tx)

    async def wake(self, tx: Transaction[Ledger], timer: str, now: float) -> None:
        await self._release(tx, now)

    async def _release(
        self, tx: Transaction[Ledger], now: float = -inf, ended_run: str | None = None
    ) -> None:
        for answer, flaws in tx.state.release(now, ended_run):
            issues = as_issues(flaws, "rules", self.mesh.settings.store_text)
            fields = {"output_id": answer.cause.id, "issues": issues, "task": answer.task}
            critique = answer.cause.derive(Critique, LEDGER, **fields)
            # An output that was sent twice gives the same critique twice.
            if await self.cache.count([Delivery(critique, critique.id or "", answer.cause.time)]):
                tx.emit(critique)
                self._reflections.add(tx, [critique])
                await count_issues(self._rollups, tx, critique, answer.cause.time)
        tx.set_timer(LEDGER, min((answer.due for answer in tx.state.waiting), default=None))

    async def load(self, tx: Transaction[Ledger], stored: Mapping[str, dict[str, bytes]]) -> Ledger:
        return Ledger(stored[LEDGER].get(LEDGER, b""))

    def save(self, tx: Transaction[Ledger]) -> int:
        self._rollups.save(tx)
        if tx.state.is_changed:
            tx.put(LEDGER, {LEDGER: tx.state.encode()})
        return tx.state.size

    async def _review(self, outputs: list[Delivery[Output]]) -> list[list[Issue]]:
        # The rules mask what they quote, and must see a credential to report it.
        events = [output.unmasked or output.event for output in outputs]
        is_long = any(len(output.body) > QUICK_TO_READ for output in outputs)
        readings = await _call(lambda: list(map(rules.read, events)), in_thread=is_long)
        conclude = partial(rules.conclude, events, readings, self.mesh.settings.store_text)
        return await _call(conclude, in_thread=is_long or any(blocks for _, blocks in readings))

    async def _output_of(self, event: Confidence | Measurement) -> Output | None:
        """The measured output with credentials masked, if its text may be shown and is still kept."""
        sequence = (event.output_sequence or 0) if self.mesh.settings.store_text else 0
        output = (found := await read_back(self.mesh, event.agent_name, sequence)) and found.event
        return output if type(output) is Output and output.id in (None, event.output_id) else None

    def _critique(
        self, delivery: Delivery[Any], issues: list[Issue], source: str, output: Output | None = None
    ) -> Critique:
        event, task = output or delivery.unmasked or delivery.event, None
        if isinstance(event, Output) and self.mesh.settings.store_text:
            task = rules.shown_task(event)
        output_id = getattr(delivery.event, "output_id", delivery.id)
        return delivery.cause.derive(Critique, source, output_id=output_id, issues=issues, task=task)

    def _is_worth_a_call(self, delivery: Delivery[Any]) -> bool:
        age = self.mesh.clock.at(delivery.stored_at) - delivery.stored_at
        return age < STALE_AFTER and delivery.event.agent_name != HEARTBEAT

    async def _choose_for_model(self, model: Model, fresh: list[Delivery[Any]]) -> None:
        """A sample of all outputs, and those that are in doubt."""
        outputs = [each for each in fresh if type(each.event) is Output]
        doubts = [
            each
            for each in fresh
            if type(each.event) is Confidence
            and each.event.output_id
            and is_doubtful(each.event, self.settings.doubt_below)
        ]
        sampled = [each for each in outputs if model.sampled(*each.identity, share=self.settings.sample_rate)]
        for output in {*sampled, *await self._doubts.doubted(outputs)}:
            self.defer(output)
        for agent_name, sequence in await self._doubts.doubt(doubts):
            if (found := await read_back(self.mesh, agent_name, sequence)) and type(found.event) is Output:
                self.defer(found)

    def slow_work(self) -> SlowWork[Output]:
        return SlowWork(Output, self._ask_model, self.mesh.settings.model_calls.concurrency)

    async def _ask_model(self, output: Delivery[Output]) -> None:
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
        elif issues:
            await self.mesh.bus.publish([self._critique(output, issues, "model")])
        await self.store.run([("SET", reviewed, 1, "EX", STALE_AFTER)])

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

    async def erase(self, tx: Transaction[Ledger]) -> None:
        self._rollups.erase(tx)
        await self._reflections.forget(tx.agent_name)
