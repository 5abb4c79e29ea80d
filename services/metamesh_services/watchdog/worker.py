"""Connects the watchdog's decisions to the bus."""

from collections.abc import Iterable, Sequence
from typing import Any

from prometheus_client import Metric

from metamesh.events import Action, ActionResult, Confidence, Critique, Measurement, Outcome, RecoveryAction
from metamesh.events.base import MAX_NAME, epoch
from metamesh.events.cause import Carried, Delivery, carried_by
from metamesh.questions.base import Done
from metamesh.questions.notices import NOTICES, NoticeRequest
from metamesh.questions.watchdog import (
    ACCEPT,
    AGENT,
    AGENTS,
    COMPARE,
    HEALTH,
    HEALTHS,
    AcceptRequest,
)
from metamesh.runtime.series import agents_with_series
from metamesh.runtime.settings import Settings
from metamesh.runtime.shard import Reads
from metamesh.runtime.store import Decide
from metamesh.runtime.transaction import Transaction
from metamesh.runtime.worker import Answer, Mesh, Subscription, Worker
from metamesh_services.watchdog import outputs, store
from metamesh_services.watchdog.accepting import accept
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.agents import Agents
from metamesh_services.watchdog.attribution import mesh_time
from metamesh_services.watchdog.health_checks import HealthChecks
from metamesh_services.watchdog.periods import PRIMARY, IssuedSwitch, Schedule
from metamesh_services.watchdog.reporting import TOTALS, report
from metamesh_services.watchdog.runs.tracker import Runs
from metamesh_services.watchdog.settings import WatchdogSettings
from metamesh_services.watchdog.store import NOTES, STATE, TRACES, WAITING_TIMER
from metamesh_services.watchdog.views import metrics
from metamesh_services.watchdog.views.fleet import Fleet

# Results that are kept in case their action turns out to be a switch that has not been read yet.
EARLY_RESULTS = 16
# A fallback's values must not overtake the switch to it.
SWITCHES = (Action, ActionResult)


def _state(_: Transaction[Any]) -> Reads:
    return {STATE: None}


def _state_and_results(_: Transaction[Any]) -> Reads:
    return {STATE: None, NOTES: ["results"]}


def _state_and_targets(tx: Transaction[Confidence]) -> Reads:
    for delivery in tx.deliveries:
        if delivery.event.uncertainty_targets:
            return {STATE: None, NOTES: ["targets"]}
    return {STATE: None}


class Watchdog(Worker):
    name = "watchdog"
    parts = (*store.PARTS, *Runs.parts)

    def __init__(self, mesh: Mesh, settings: WatchdogSettings) -> None:
        super().__init__(mesh)
        self.settings = settings
        self._agents = Agents(mesh, self.store, settings)
        self._runs = Runs(mesh, self.store, self._agents, settings.runs)
        self._fleet = Fleet(self.store, mesh.clock)
        self._health = HealthChecks(self.store, self._agents, self._runs, self._fleet, mesh.clock)

    def reload(self, common: Settings, settings: WatchdogSettings) -> None:
        """It follows recovery's `close_idle_after`, or an incident that closes as idle would never reopen."""
        changed = {"report_again_after": settings.report_again_after}
        self.settings = self._agents.settings = self.settings.model_copy(update=changed)

    def subscriptions(self) -> Sequence[Subscription[Any]]:
        return [
            Subscription(Action, self._on_actions, skip=lambda body: b"switch_model" not in body),
            Subscription(ActionResult, self._on_results),
            Subscription(Measurement, self._on_measurements, after=SWITCHES),
            Subscription(Confidence, self._on_confidences, after=SWITCHES),
            Subscription(Outcome, self._on_outcomes, after=SWITCHES),
            Subscription(Critique, self._on_critiques, skip=lambda body: b'"high"' not in body),
            *self._runs.subscriptions(after=SWITCHES),
            Subscription(NoticeRequest, self._health.on_notice_requests, queue=NOTICES),
        ]

    def answers(self) -> Sequence[Answer[Any, Any]]:
        return [
            Answer(AGENTS, self._fleet.agents),
            Answer(AGENT, self._fleet.agent),
            Answer(COMPARE, self._fleet.compare),
            Answer(HEALTH, self._health.answer),
            Answer(HEALTHS, self._health.answer_all),
            Answer(ACCEPT, self._accept),
        ]

    async def tick(self, until: float) -> None:
        def wake(tx: Transaction[Any], agent: Agent) -> None:
            self._runs.wake(tx, agent, until)
            if WAITING_TIMER in tx.timers:
                agent.matcher.give_up_waiting(until)

        await self.store.fire(until, self._agents.deciding(wake), self._runs.read_due)

    async def _on_measurements(self, deliveries: list[Delivery[Measurement]]) -> None:
        await self._agents.transact(
            deliveries, lambda tx, agent: agent.take_measurements(tx.deliveries), _state
        )

    async def _on_confidences(self, deliveries: list[Delivery[Confidence]]) -> None:
        floor, store_text = self.settings.confidence_floor, self.mesh.settings.store_text

        def take(tx: Transaction[Any], agent: Agent) -> None:
            agent.take_confidences(tx.deliveries)
            confidences = [each for each in tx.deliveries if type(each) is not Carried]
            targets = []
            for place, delivery in enumerate(confidences, -len(confidences)):
                if delivery.refusal is None:
                    for detection in outputs.about_confidence(delivery, floor, store_text):
                        if outputs.confidences_counted(agent.state) + place < outputs.NEW_AGENT_EVENTS:
                            detection.evidence["new_agent"] = True
                        report(tx, detection)
                    if store_text and delivery.event.uncertainty_targets:
                        targets += outputs.targets_of(delivery.event)
            if targets:
                outputs.count_targets(counts := store.read_note(tx.loaded[NOTES], "targets"), targets)
                tx.put(NOTES, {"targets": store.pack(counts)})

        await self._agents.transact([*carried_by(deliveries), *deliveries], take, _state_and_targets)

    async def _on_outcomes(self, deliveries: list[Delivery[Outcome]]) -> None:
        reads = {STATE: None, TRACES: None}
        await self._agents.transact(
            deliveries, lambda tx, agent: agent.take_outcomes(tx.deliveries), lambda _: reads
        )

    async def _on_critiques(self, deliveries: list[Delivery[Critique]]) -> None:
        async def decide(transactions: list[Transaction[Critique]]) -> None:
            for tx in transactions:
                for delivery in tx.deliveries:
                    if detection := outputs.about_critique(delivery, self.mesh.settings.store_text):
                        report(tx, detection)

        await self.store.transact(deliveries, decide)

    async def _on_actions(self, deliveries: list[Delivery[Action]]) -> None:
        switches = [
            each
            for each in deliveries
            if each.event.action == RecoveryAction.SWITCH_MODEL and each.event.mode == "enforce"
        ]

        def take(tx: Transaction[Action], agent: Agent) -> None:
            results = store.read_note(tx.loaded[NOTES], "results")
            schedule = agent.overview.schedule = agent.overview.schedule or Schedule()
            for action in tx.deliveries:
                model = str(action.event.params.get("model") or PRIMARY)[:MAX_NAME]
                issued, expires = mesh_time(action, self.mesh.clock), epoch(action.event.expires_at)
                schedule.issue(IssuedSwitch(action.id, model, issued, expires, results.get(action.id)))

        await self._agents.transact(switches, take, _state_and_results)

    async def _on_results(self, deliveries: list[Delivery[ActionResult]]) -> None:
        applied = [delivery for delivery in deliveries if delivery.event.status == "applied"]

        def take(tx: Transaction[ActionResult], agent: Agent) -> None:
            results, schedule = store.read_note(tx.loaded[NOTES], "results"), agent.overview.schedule
            for result in tx.deliveries:
                action_id, when = result.event.action_id, mesh_time(result, self.mesh.clock)
                if not (schedule and schedule.apply(action_id, when)):
                    results.setdefault(action_id, when)
            tx.put(NOTES, {"results": store.pack(dict(list(results.items())[-EARLY_RESULTS:]))})

        await self._agents.transact(applied, take, _state_and_results)

    async def _accept(self, request: AcceptRequest) -> Done:
        outcomes: list[str] = []
        decide: Decide[Any] = self._agents.deciding(
            lambda _, agent: outcomes.append(accept(agent.state, request, self.mesh.clock.now()))
        )
        await self._fleet.require(request.agent_name)
        await self.store.update([request.agent_name], decide, _state)
        return Done(message=outcomes[-1])

    async def metrics(self) -> Iterable[Metric]:
        shards = await self.store.run([("HGETALL", key) for key in self.store.shared_keys(TOTALS)])
        ranked = await self._fleet.ranked(worst_first=True)
        names = await agents_with_series(self.mesh, (name for _, name in ranked))
        agents = dict(zip(names, await self._fleet.load(names), strict=True))
        totals = metrics.detection_totals([store.as_hash(shard) for shard in shards])
        now = self.mesh.clock.now()
        left_out = metrics.without_series(sum(name not in agents for _, name in ranked))
        return [totals, left_out, *metrics.agent_series(agents, now), *metrics.signal_series(agents, now)]

    async def forget(self, agent_name: str) -> None:
        await super().forget(agent_name)
        await self.store.run(
            [("ZREM", self.store.shared_key(agent_name, index), agent_name) for index in store.RANKS]
        )
