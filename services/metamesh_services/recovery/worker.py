"""Takes each detection, health report, result and timer to its agent's case."""

import asyncio
import itertools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from prometheus_client import Metric

from metamesh.clipping import clip
from metamesh.events import Action, ActionResult, Detection
from metamesh.events.base import moment
from metamesh.events.cause import Delivery
from metamesh.events.internal import Filed, Health, SwitchReport
from metamesh.events.mesh import ABOUT_A_RUN, ABOUT_AN_OUTPUT, SHIFTS
from metamesh.questions import recovery as questions
from metamesh.questions.base import AskError, Page
from metamesh.questions.rollups import ROLLUPS
from metamesh.runtime import heartbeat
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.pipeline.routing import sync
from metamesh.runtime.pipeline.transaction import Transaction
from metamesh.runtime.settings import Settings
from metamesh.runtime.worker import Answer, Mesh, SlowWork, Worker
from metamesh_services.recovery import (
    checks,
    fleet,
    incidents,
    metrics,
    notes,
    outputs,
    paging,
    rollups,
    store,
    switching,
    views,
)
from metamesh_services.recovery.case import CHECK, GROUP, HELD
from metamesh_services.recovery.cases import Cases
from metamesh_services.recovery.controls import OperatorControls
from metamesh_services.recovery.records import id_at, run_in, slot_of
from metamesh_services.recovery.sender import AT_ONCE, PAGE_TRIED, Sender
from metamesh_services.recovery.settings import RecoverySettings
from metamesh_services.recovery.store import Records
from metamesh_services.recovery.wording import MAX_TEXT, bounded

LOOK_EVERY, LOOKS_PER_PING = 0.25, 20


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


def incident_of(result: ActionResult) -> str:
    """Empty for an action on one output."""
    return result.action_id.rpartition("-")[0]


class Recovery(Worker[Records]):
    name = "recovery"
    takes, urgent = (Detection, Health, SwitchReport, ActionResult), (Detection,)
    parts, loads = store.PARTS, store.LOADS
    # A fleet incident concerns every agent. Its work is light, and its pages spread over all replicas.
    has_one_owner = True

    def __init__(self, mesh: Mesh, settings: RecoverySettings) -> None:
        super().__init__(mesh)
        self._clock, self._cases = mesh.clock, Cases(self, settings)
        self.controls, self._sender = OperatorControls(self, self._cases), Sender(self, self._cases)
        metrics.touch(settings.receiver_names)

    def reload(self, common: Settings, settings: RecoverySettings) -> None:
        self._cases.settings = settings
        metrics.touch(settings.receiver_names)

    async def load(self, tx: Transaction[Records], stored: Mapping[str, dict[str, bytes]]) -> Records:
        return await store.load(self.store, tx, stored)

    def save(self, tx: Transaction[Records]) -> int:
        self._cases.rollups.save(tx)
        return store.save(tx, self.store.agent_life, self._clock.now())

    async def handle(self, deliveries: list[Delivery[Any]]) -> None:
        real = [
            each for each in deliveries if each.event.agent_name not in (heartbeat.AGENT_NAME, store.FLEET)
        ]
        await super().handle(
            [each for each in real if type(each.event) is not ActionResult or incident_of(each.event)]
        )

    async def take(self, tx: Transaction[Records], delivery: Delivery[Any]) -> None:
        event, now = delivery.event, self._clock.at(delivery.time)
        if type(event) is ActionResult:
            await self._take_result(tx, event, now)
        elif type(event) is Health:
            await self._take_health(tx, event, now)
        elif type(event) is SwitchReport:
            async with self._cases.step(tx, (), now) as case:
                switching.on_report(case, event, now)
        elif event.kind in ABOUT_AN_OUTPUT:
            async with self._cases.step(tx, (), now) as case:
                outputs.on_detection(case, _kept(delivery), delivery.cause, now)
        elif not event.is_expected:
            detection = _kept(delivery)
            async with self._cases.step(tx, self._related(tx, slot_of(detection)), now) as case:
                if incident := incidents.on_detection(case, detection, delivery.time, now):
                    # The watchdog reports unasked on what it has detected itself.
                    is_first = incident.source.id == detection.id and not incident.symptoms
                    incident.is_followed = delivery.is_from("watchdog") and (is_first or incident.is_followed)
                    if is_first and detection.evidence.get("traced"):
                        incident.is_unsteerable = not await store.has_listened(self.store, tx.agent_name)
                    if detection.kind in SHIFTS or detection.signal == "pushback":
                        case.events.append(
                            Filed(
                                id=delivery.id,
                                agent_name=tx.agent_name,
                                timestamp=moment(now),
                                detection_id=delivery.id,
                                incident_id=incident.id,
                            )
                        )

    def _related(self, tx: Transaction[Records], slot: str) -> list[str]:
        """The live incident in this slot and, unless it is a run's, those that could share its cause."""
        index = tx.state.index
        return index.live_in([slot]) + ([] if run_in(slot) else index.of_agent())

    async def _take_health(self, tx: Transaction[Records], health: Health, now: float) -> None:
        if (ids := self._related(tx, slot := slot_of(health.about))) or health.status == "unwell":
            async with self._cases.step(tx, ids, now) as case:
                incidents.reopen(case, health, now)
                for incident in [each for each in case.incidents.values() if slot in each.slots]:
                    checks.on_health(case, incident, health, now)

    async def _take_result(self, tx: Transaction[Records], result: ActionResult, now: float) -> None:
        if tx.is_known or tx.state.incidents:
            async with self._cases.step(tx, [incident_of(result)], now) as case:
                hidden = {} if self.mesh.settings.store_text else {"detail": None}
                for incident in case.incidents.values():
                    incidents.on_result(case, incident, result.model_copy(update=hidden), now)

    async def wake(self, tx: Transaction[Records], timer: str, now: float) -> None:
        kind, _, subject = timer.partition(" ")
        if kind == GROUP:
            async with self._cases.of_fleet([subject], now) as (case, groups):
                return fleet.expire(case, groups, now)
        ids = tx.state.index.live_in(subject.split("\n")[:1]) if kind == CHECK else [subject] * bool(subject)
        async with self._cases.step(tx, ids, now) as case:
            if kind == HELD:
                outputs.try_held(case, now)
            for incident in list(case.incidents.values()):
                if kind == CHECK and incident.checks == subject:
                    checks.check(case, incident, now)
                elif incident.detection:
                    # So it learns of a fleet incident, also just before it would page.
                    case.touch(incident)
        return None

    async def erase(self, tx: Transaction[Records]) -> None:
        if tx.agent_name == store.FLEET:
            return
        index, now = tx.state.index, self._clock.now()
        unsettled = await store.load_incidents(
            self.store, tx, map(id_at, [*index.live.values(), *index.owing])
        )
        stand_ins = [each for record in unsettled.values() if (each := paging.stand_in(record, now))]
        await store.erase(self.store, tx)
        self._cases.rollups.erase(tx)
        if stand_ins or await self.store.knows(store.FLEET):
            async with self._cases.of_fleet(None, now) as (case, groups):
                case.incidents |= {each.id: each for each in stand_ins}
                case.index.closed += [each.position for each in stand_ins]
                fleet.forget(case, groups, tx.agent_name, now)

    async def forget(self, agent_name: str) -> None:
        if agent_name != store.FLEET:
            await super().forget(agent_name)

    def slow_work(self) -> SlowWork[store.PageDue]:
        return SlowWork(store.PageDue, self._sender.on_due, AT_ONCE)

    def answers(self) -> Sequence[Answer[Any, Any]]:
        now, cases, controls = self._clock.now, self._cases, self.controls
        return [
            Answer(questions.INCIDENTS, lambda request: views.incidents(self.store, request, cases.settings)),
            Answer(questions.ACTIONS, lambda request: views.actions(self.store, request)),
            Answer(questions.STANDING, self._standing),
            Answer(questions.TROUBLED_AGENTS, lambda request: views.troubled_agents(self.store, request)),
            Answer(questions.TROUBLES, lambda request: views.troubles(self.store, request)),
            Answer(questions.SWITCHES, lambda request: views.switches(self.store, request, now())),
            Answer(questions.CONTROLS, lambda _: views.controls(self.store, now())),
            Answer(ROLLUPS[self.name], lambda request: rollups.answer(cases.rollups, request)),
            # The kill switch needs no owner, so it works during a hand-over too.
            Answer(questions.PAUSE, controls.pause),
            Answer(questions.RESUME, controls.resume, by_owner=True),
            Answer(questions.END_SWITCH, controls.end_switch, by_owner=True),
            Answer(questions.SILENCE, controls.silence, by_owner=True),
            Answer(questions.RESOLVE, controls.resolve, by_owner=True),
            Answer(questions.APPROVE, controls.approve, by_owner=True),
            Answer(questions.ADD_NOTE, lambda request: notes.add(self, cases, request), by_owner=True),
            Answer(questions.ACCEPTED, controls.accepted, by_owner=True),
            Answer(PAGE_TRIED, self._sender.record, by_owner=True),
        ]

    async def _standing(self, request: questions.StandingRequest) -> Page[Action]:
        await store.note_listener(self.store, request.agent_name, now := self._clock.now())
        return await views.standing(self.store, request, now)

    async def run(self) -> None:
        """Check every incident when anything changes that no event tells of, such as the settings."""
        checked = None
        for look in itertools.count(1):
            if claim := self.cache.partitions.get(0):
                if look % LOOKS_PER_PING == 0:
                    self._cases.is_watched = await self._is_watched()
                if (current := (claim, self._cases.settings, self._cases.is_watched)) != checked:
                    with suppress(UnavailableError, AskError):
                        await self.controls.check_all()
                        checked = current
            await asyncio.sleep(LOOK_EVERY)

    async def _is_watched(self) -> bool:
        try:
            for worker in ("scorer", "watchdog"):
                await sync(self.mesh.bus, worker, catch_up=False, checkpoint=[store.FLEET])
        except AskError:
            return False
        return True

    async def metrics(self) -> Iterable[Metric]:
        briefs, controls = (
            await views.unresolved(self.store),
            await views.controls(self.store, self._clock.now()),
        )
        return metrics.gauges(briefs, controls, self.mesh.settings.metric_agents)

    async def needed_agents(self) -> set[str]:
        return {brief.agent_name for brief in await views.unresolved(self.store)}

    async def close(self) -> None:
        await self._sender.close()
