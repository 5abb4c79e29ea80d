"""Connects recovery's decisions to the bus."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import filterfalse
from typing import Any

from prometheus_client import Metric

from metamesh.clipping import clip
from metamesh.events import ActionResult, Detection
from metamesh.events.cause import Delivery
from metamesh.events.mesh import ABOUT_A_RUN, ABOUT_AN_OUTPUT
from metamesh.questions import recovery as questions
from metamesh.questions.notices import NOTICES, Notice
from metamesh.runtime import heartbeat
from metamesh.runtime.consumer import OUTAGE_PAUSE
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.settings import Settings
from metamesh.runtime.transaction import Transaction
from metamesh.runtime.worker import Answer, Mesh, Subscription, Worker
from metamesh_services.recovery import incidents, metrics, outputs, store, views
from metamesh_services.recovery.case import Case
from metamesh_services.recovery.controls import OperatorControls
from metamesh_services.recovery.records import run_in, slot_of
from metamesh_services.recovery.sender import AT_ONCE, Sender
from metamesh_services.recovery.settings import RecoverySettings
from metamesh_services.recovery.timers import Timers
from metamesh_services.recovery.transactor import Transactor, read_case
from metamesh_services.recovery.wording import MAX_TEXT, bounded

# Few enough that a transaction ends well within its lease, and holds up no detection for long.
TIMERS_PER_SHARD = 16
# Bounds the transactions that one batch of detections takes.
MAX_ROUNDS = 8


def _kept(delivery: Delivery[Detection]) -> Detection:
    """The detection as recovery keeps it: with an id, bounded in size, and in its kind's scope."""
    detection = delivery.event
    about_work = detection.kind in ABOUT_A_RUN or detection.kind in ABOUT_AN_OUTPUT
    return detection.model_copy(
        update={
            "id": delivery.id,
            "cause_id": detection.cause_id or delivery.id,
            "run_id": (detection.run_id or None) if about_work else None,
            "detector": clip(detection.detector, 80),
            "signal": detection.signal and clip(detection.signal, 300),
            "summary": clip(detection.summary, MAX_TEXT),
            "evidence": bounded(detection.evidence),
        }
    )


def _in_rounds(kept: dict[Delivery[Detection], Detection]) -> list[list[Delivery[Detection]]]:
    """A transaction takes one rung of an incident, so an agent's next episode waits for the next one."""
    rounds: dict[int, list[Delivery[Detection]]] = {}
    episodes: Counter[tuple[str, str]] = Counter()
    for delivery in sorted(kept, key=lambda each: (each.time, each.sequence)):
        detection, number = kept[delivery], 0
        if detection.kind not in ABOUT_AN_OUTPUT and not detection.run_id:
            key = detection.agent_name, slot_of(detection)
            number, episodes[key] = min(episodes[key], MAX_ROUNDS - 1), episodes[key] + 1
        rounds.setdefault(number, []).append(delivery)
    return list(rounds.values())


def incident_of(result: ActionResult) -> str:
    """Empty for an action on one output."""
    return result.action_id.rpartition("-")[0]


class Recovery(Worker):
    name = "recovery"
    parts = store.PARTS

    def __init__(self, mesh: Mesh, settings: RecoverySettings) -> None:
        super().__init__(mesh)
        self._clock = mesh.clock
        self._transactor = Transactor(self.store, settings, mesh.clock)
        self.controls, self._sender = OperatorControls(self._transactor), Sender(self._transactor)
        self.timers, self._has_reloaded = Timers(self._transactor, mesh.bus), asyncio.Event()
        metrics.touch(settings.receiver_names)

    def reload(self, common: Settings, settings: RecoverySettings) -> None:
        if settings != self._transactor.settings:
            self._has_reloaded.set()
        self._transactor.settings = settings
        metrics.touch(settings.receiver_names)

    def subscriptions(self) -> Sequence[Subscription[Any]]:
        return [
            Subscription(Detection, self.on_detections),
            Subscription(ActionResult, self.on_results),
            Subscription(Notice, self.on_notices, queue=NOTICES),
            Subscription(store.PageDue, self._sender.on_due, concurrency=AT_ONCE, deferred=True),
        ]

    def answers(self) -> Sequence[Answer[Any, Any]]:
        now, transactor = self._clock.now, self._transactor
        return [
            Answer(
                questions.INCIDENTS, lambda request: views.incidents(self.store, request, transactor.settings)
            ),
            Answer(questions.ACTIONS, lambda request: views.actions(self.store, request)),
            Answer(questions.STANDING, lambda request: views.standing(self.store, request, now())),
            Answer(questions.TROUBLED_AGENTS, lambda request: views.troubled_agents(self.store, request)),
            Answer(questions.TROUBLES, lambda request: views.troubles(self.store, request)),
            Answer(questions.SWITCHES, lambda request: views.switches(self.store, request, now())),
            Answer(questions.END_SWITCH, self.controls.end_switch),
            Answer(questions.CONTROLS, lambda _: views.controls(self.store, now())),
            Answer(questions.SILENCE, self.controls.silence),
            Answer(questions.RESOLVE, self.controls.resolve),
            Answer(questions.ACCEPTED, self.controls.accepted),
            Answer(questions.PAUSE, self.controls.pause),
            Answer(questions.RESUME, self.controls.resume),
        ]

    async def on_detections(self, deliveries: list[Delivery[Detection]]) -> None:
        kept = {
            d: _kept(d) for d in deliveries if d.event.agent_name not in (heartbeat.AGENT_NAME, store.FLEET)
        }

        def wanted(tx: Transaction[Detection], case: Case) -> list[str]:
            slots = [slot_of(kept[delivery]) for delivery in tx.deliveries]
            if any(d.event.kind not in (*ABOUT_AN_OUTPUT, *ABOUT_A_RUN) for d in tx.deliveries):
                slots += filterfalse(run_in, case.index.live)
            return case.live_in(slots)

        def change(tx: Transaction[Detection], case: Case) -> None:
            for delivery in tx.deliveries:
                now = self._clock.at(delivery.time)
                if delivery.event.kind in ABOUT_AN_OUTPUT:
                    outputs.on_detection(case, kept[delivery], delivery.cause, now)
                else:
                    incidents.on_detection(case, kept[delivery], delivery.time, now)

        for some in _in_rounds(kept):
            await self._transactor.run(partial(self.store.transact, some, read=read_case), wanted, change)

    async def on_results(self, deliveries: list[Delivery[ActionResult]]) -> None:
        known = [d for d in deliveries if incident_of(d.event) and d.event.agent_name != store.FLEET]
        hidden = {} if self.mesh.settings.store_text else {"detail": None}

        def change(tx: Transaction[ActionResult], case: Case) -> None:
            for delivery in tx.deliveries:
                if incident := case.incidents.get(incident_of(delivery.event)):
                    result = delivery.event.model_copy(update=hidden)
                    incidents.on_result(case, incident, result, self._clock.at(delivery.time))

        await self._transactor.run(
            lambda decide: self.store.transact(known, decide, read_case),
            lambda tx, _: [incident_of(delivery.event) for delivery in tx.deliveries],
            change,
        )

    async def on_notices(self, deliveries: list[Delivery[Notice]]) -> None:
        notices = (delivery.event for delivery in deliveries)
        await self.store.hasten((notice.agent_name, notice.timer, notice.due) for notice in notices)

    async def tick(self, until: float) -> None:
        await self.timers.fire(await self.store.due_timers(until, TIMERS_PER_SHARD), until)

    async def run(self) -> None:
        """Open incidents follow new settings from their next check, which could be a day away."""
        while True:
            self._has_reloaded.clear()
            try:
                await self.controls.check_all()
            except UnavailableError:
                await asyncio.sleep(OUTAGE_PAUSE)
            else:
                await self._has_reloaded.wait()

    async def metrics(self) -> Iterable[Metric]:
        briefs, controls = (
            await views.unresolved(self.store),
            await views.controls(self.store, self._clock.now()),
        )
        return metrics.gauges(briefs, controls, self.mesh.settings.metric_agents)

    async def needed_agents(self) -> set[str]:
        return {brief.agent_name for brief in await views.unresolved(self.store)}

    async def forget(self, agent_name: str) -> None:
        if agent_name != store.FLEET:
            await self.controls.forget(agent_name)
            await super().forget(agent_name)

    async def close(self) -> None:
        await self._sender.close()
