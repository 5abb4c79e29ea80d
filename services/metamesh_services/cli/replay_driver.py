"""Drives the workers through a file's rows, at a cost that does not depend on the time that they span.

No timer cuts a batch. Until the file has an action's result, the workers before recovery can run a batch
ahead. Recovery then takes that batch's detections and its own timers in order of time, for all agents and
runs side by side, and the watchdog answers each check as of the time that it was due.
"""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pydantic_core import from_json, to_json

from metamesh.events import ActionResult, Detection, Event, RunEnd, Step
from metamesh.events.base import epoch
from metamesh.events.cause import Delivery
from metamesh.events.codec import Outgoing
from metamesh.events.mesh import ABOUT_A_RUN, ABOUT_AN_OUTPUT
from metamesh.events.subjects import event_subject
from metamesh.runtime.barrier import last_stored
from metamesh.runtime.bus import Bus
from metamesh.runtime.clock import VirtualClock
from metamesh.runtime.consumer import Consumer
from metamesh.runtime.host import Host
from metamesh.runtime.settings import DAY
from metamesh.runtime.upkeep import fire_timers, has_timers
from metamesh_services.cli.config import MeshSettings
from metamesh_services.cli.files.events import Row
from metamesh_services.recovery.store import FLEET
from metamesh_services.recovery.timers import run_of
from metamesh_services.recovery.worker import Recovery, incident_of
from metamesh_services.watchdog.runs.run import REUSED_AFTER

# File order is kept to within this many rows.
BATCH = 250

# An agent, and one of its runs or None. What happens in one lane does not depend on another.
Lane = tuple[str, str | None]


def _lane_of(detection: Detection) -> Lane:
    return detection.agent_name, detection.run_id if detection.kind in ABOUT_A_RUN else None


class Driver:
    """For a host that is connected and not started. Pass all that the host publishes to `on_sent`."""

    def __init__(self, host: Host, clock: VirtualClock, bus: Bus, settings: MeshSettings) -> None:
        self._host, self._clock, self._idle_after = host, clock, settings.recovery.close_idle_after
        self._bus = bus
        (self._recovery,) = (worker for worker in host.workers if isinstance(worker, Recovery))
        for consumer in host.consumers:
            if consumer.worker is self._recovery and consumer.subscription.event is Detection:
                consumer.subscription = replace(consumer.subscription, handle=self._hold)
        self._batch: list[Outgoing] = []
        self._last: float | None = None
        self._newest = self._fired_until = -math.inf
        self._unread: set[Consumer] = set()
        self._held: list[Delivery[Detection]] = []
        # When each agent last sent each type of event, and when each run of this batch ended.
        self._heard: dict[tuple[str, str], float] = {}
        self._ended: dict[Lane, float] = {}
        self._troubled: set[str] = set()

    def on_sent(self, messages: Sequence[Outgoing]) -> None:
        subjects = {message.subject for message in messages}
        self._unread.update(consumer for consumer in self._host.consumers if consumer.subject in subjects)

    async def feed(self, rows: Iterable[Row]) -> None:
        for number, (_, event, body) in enumerate(rows, 1):
            when = self._time_of(event)
            if isinstance(event, ActionResult) and incident_of(event):
                # Its action must be issued first, and may have the same time.
                await self._catch_up(math.nextafter(when, math.inf))
            elif len(self._batch) >= BATCH or self._needs_timers_first(event, when):
                await self._catch_up(when)
            # So that what an event causes can be traced to its row.
            body = to_json(from_json(body) | {"id": event.id or f"row-{number}", "timestamp": when})
            self._batch.append(Outgoing(event_subject(event.type), body))
            self._newest, self._heard[event.agent_name, event.type] = max(self._newest, when), when
            if isinstance(event, RunEnd):
                self._ended[event.agent_name, event.run_id] = when
        await self.finish()

    async def finish(self) -> None:
        if self._last is not None:
            await self._catch_up(math.nextafter(self._last, math.inf))

    def _time_of(self, event: Event) -> float:
        previous = time.time() if self._last is None else self._last
        stated = epoch(event.timestamp) if event.timestamp else previous
        # One wild timestamp must not fire every timer.
        self._last = stated if 0 <= stated <= max(time.time(), previous) + DAY else previous
        return self._last

    def _needs_timers_first(self, event: Event, when: float) -> bool:
        """Whether it starts a run under the id of an ended one, or ends a silence that closes an incident."""
        if (
            isinstance(event, Step)
            and when > self._ended.get((event.agent_name, event.run_id), when) + REUSED_AFTER
        ):
            return True
        if event.agent_name not in self._troubled and self._fired_until > -math.inf:
            return False
        return (
            self._fired_until
            <= self._heard.get((event.agent_name, event.type), when) + self._idle_after
            < when
        )

    async def _catch_up(self, until: float) -> None:
        """Handle the batch, and the timers due before `until`."""
        last = math.nextafter(until, -math.inf)
        self._clock.set_to(max(self._newest, last))
        await self._bus.send(self._batch)
        self.on_sent(self._batch)
        self._batch, self._newest, self._fired_until, self._ended = [], -math.inf, until, {}
        await self._settle()
        for worker in self._host.workers:
            if has_timers(worker) and worker is not self._recovery:
                await fire_timers(worker, last)
        await self._settle()
        while await self._recover(last):
            await self._settle()

    async def _settle(self) -> None:
        while consumer := next((each for each in self._host.consumers if each in self._unread), None):
            self._unread.remove(consumer)
            stored = await last_stored(self._bus, consumer.puller.stream, consumer.subject)
            # JetStream can say that nothing is waiting just after it has stored something.
            while consumer.puller.delivered < stored:
                await consumer.poll()

    async def _hold(self, detections: list[Delivery[Detection]]) -> None:
        self._held += detections

    async def _recover(self, until: float) -> bool:
        """Give recovery what comes next in each lane, and return whether there was anything."""
        lasting = [each for each in self._held if each.event.kind not in ABOUT_AN_OUTPUT]
        self._troubled.update(each.event.agent_name for each in lasting if not _lane_of(each.event)[1])
        due = await self._recovery.store.due_timers(until, per_shard=-1)
        # A fleet incident's timer concerns every lane, so nothing may pass it.
        of_fleet = due.pop(FLEET, {})
        horizon = min(of_fleet.values(), default=math.inf)
        timed = [
            ((agent, run_of(name)), at, name) for agent, names in due.items() for name, at in names.items()
        ]
        first: dict[Lane, float] = {}
        for lane, at in [each[:2] for each in timed] + [(_lane_of(d.event), d.time) for d in lasting]:
            first[lane] = min(at, first.get(lane, horizon))
        timers: dict[str, dict[str, float]] = {}
        for lane, at, name in timed:
            if at == first[lane]:
                timers.setdefault(lane[0], {})[name] = at
        waiting = {each for each in lasting if each.time > first[_lane_of(each.event)]}
        detections = [each for each in self._held if each not in waiting]
        if not (timers or detections):
            timers = {FLEET: {name: at for name, at in of_fleet.items() if at == horizon}} if of_fleet else {}
        if timers:
            await self._recovery.timers.fire(timers, until)
        if detections:
            self._held = [each for each in self._held if each in waiting]
            await self._recovery.on_detections(detections)
        return bool(timers or detections)
