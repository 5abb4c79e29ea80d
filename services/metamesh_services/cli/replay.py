"""`metamesh replay`: a file through the real workers, on throwaway servers and a virtual clock."""

import asyncio
import json
import math
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from pydantic_core import from_json, to_json

from metamesh.events import Step
from metamesh.events.base import epoch
from metamesh.events.codec import MESH_TYPES, Outgoing
from metamesh.events.subjects import event_subject
from metamesh.runtime.bus import Bus
from metamesh.runtime.clock import VirtualClock
from metamesh.runtime.host import Host
from metamesh.runtime.process import collect_rarely
from metamesh.runtime.settings import DAY, NatsSettings, RedisSettings
from metamesh_services.cli.config import MeshSettings
from metamesh_services.cli.connection import connected
from metamesh_services.cli.files.events import Row
from metamesh_services.cli.intake import Intake
from metamesh_services.cli.private import private_servers
from metamesh_services.cli.replay_report import Report
from metamesh_services.cli.terminal import print_json
from metamesh_services.cli.wiring import WORKERS, build_host

# File order is kept to within this many rows.
BATCH = 250
# So many steps back in a row are no accident.
BACKWARDS_ROWS = 20


class Replay:
    """Feeds rows to a host that is not started, stopping wherever a timer is due."""

    def __init__(self, host: Host, clock: VirtualClock, bus: Bus, stall_after: float) -> None:
        self._host, self._clock, self._bus, self._stall_after = host, clock, bus, stall_after
        self._batch: list[Outgoing] = []
        self._last: float | None = None
        self._newest = -math.inf
        self._next_timer = math.inf

    def _time_of(self, row: Row) -> float:
        previous = time.time() if self._last is None else self._last
        stated = epoch(row.event.timestamp) if row.event.timestamp else previous
        # One wild timestamp must not fire every timer.
        self._last = stated if 0 <= stated <= max(time.time(), previous) + DAY else previous
        return self._last

    async def feed(self, rows: Iterable[Row]) -> None:
        for number, row in enumerate(rows, 1):
            when = self._time_of(row)
            if len(self._batch) >= BATCH or self._next_timer < when:
                await self._catch_up(when)
            # So that what an event causes can be traced to its row.
            body = to_json(from_json(row.body) | {"id": row.event.id or f"row-{number}", "timestamp": when})
            self._batch.append(Outgoing(event_subject(row.event.type), body))
            self._newest = max(self._newest, when)
            if isinstance(row.event, Step) and row.event.status == "started":
                self._next_timer = min(self._next_timer, when + self._stall_after)
        if self._last is not None:
            await self._catch_up(math.nextafter(self._last, math.inf))

    async def _catch_up(self, until: float) -> None:
        """Handle the batch, and then the timers due before `until`."""
        if self._batch:
            self._clock.set_to(self._newest)
            await self._bus.send(self._batch)
            self._batch, self._newest = [], -math.inf
            await self._host.settle()
        while (due := await self._host.next_timer()) is not None and due < until:
            self._clock.set_to(due)
            await self._host.fire_timers()
            await self._host.settle()
        self._next_timer = math.inf if due is None else due


def _rehearsal(settings: MeshSettings) -> MeshSettings:
    """The operator's policy, cut off from the operator's servers and pager."""
    recovery = settings.recovery.model_copy(update={"webhook_url": None, "receivers": {}})
    local = {"nats_url": None, "redis_url": None, "nats": NatsSettings(), "redis": RedisSettings()}
    return settings.model_copy(update=local | {"recovery": recovery})


def _fleet_rows(intake: Intake) -> Iterable[Row]:
    recording = False
    previous, backwards = None, 0
    for row in intake.rows():
        if (when := row.event.timestamp and epoch(row.event.timestamp)) and when != previous:
            backwards, previous = backwards + 1 if previous and when < previous else 0, when
            if backwards == BACKWARDS_ROWS:
                intake.note("The file runs newest first, and is judged in its own order: say --sort.")
        recording = recording or row.event.type not in MESH_TYPES
        if recording and row.event.type in MESH_TYPES:
            intake.note("Events that a mesh emitted were skipped: the replay decides those anew.")
        else:
            yield row


def _watcher(intake: Intake, show: Callable[[bytes], None]) -> Callable[[Sequence[Outgoing]], None]:
    letters: set[str | None] = set()

    def watch(messages: Sequence[Outgoing]) -> None:
        for subject, body, message_id in messages:
            if subject == event_subject("deadletter"):
                if message_id in letters:
                    continue
                letters.add(message_id)
                letter = json.loads(body)
                intake.refuse(f"event {letter['cause_id'] or letter['sequence']}", letter["reason"])
            if subject.count(".") == 1 and subject != event_subject("measurement"):
                show(body)

    return watch


async def replay(intake: Intake, settings: MeshSettings, as_json: bool) -> None:
    report, clock = Report(), VirtualClock(time.time())
    with (
        tempfile.TemporaryDirectory(prefix="metamesh-") as scratch,
        private_servers(_rehearsal(settings), Path(scratch), throwaway=True) as settings,
    ):
        host = build_host([name for name in WORKERS if name != "gateway"], settings, clock)
        host.mesh.bus.on_sent = _watcher(intake, print_json if as_json else report.add)
        try:
            await host.connect()
            collect_rarely()
            async with connected(settings) as bus:
                await Replay(host, clock, bus, settings.watchdog.runs.stall_after).feed(_fleet_rows(intake))
                # An event whose handler failed is waiting for its next try.
                while await host.backlog():
                    await asyncio.sleep(0.05)
                    await host.settle()
                if not as_json:
                    await report.show(intake, bus)
        finally:
            await host.stop()
