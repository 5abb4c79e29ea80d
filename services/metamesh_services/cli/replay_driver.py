"""Drives the workers through a file's rows, at a cost that does not depend on the time that they span.

On a virtual clock each worker fires its timers between its events, so no timer cuts a batch.
"""

import math
import time
from collections.abc import Iterable

from pydantic_core import from_json, to_json

from metamesh.events import ActionResult, Event
from metamesh.events.base import epoch
from metamesh.events.codec import Outgoing
from metamesh.events.subjects import event_subject
from metamesh.runtime.bus import Bus
from metamesh.runtime.clock import VirtualClock
from metamesh.runtime.host import Host
from metamesh.runtime.rollups import day_of
from metamesh.runtime.settings import DAY
from metamesh_services.cli.files.events import Row
from metamesh_services.recovery.worker import incident_of

# The watchdog runs ahead of recovery by at most this many rows.
BATCH = 500
# These workers' timers only wait a minute or two for a late event: an outcome's output, or a claim's step.
WAITING_WORKERS = ("scorer", "critic")


class Driver:
    """For a host that is connected and not started."""

    def __init__(self, host: Host, clock: VirtualClock, bus: Bus) -> None:
        self._host, self._clock, self._bus = host, clock, bus
        self._batch: list[Outgoing] = []
        self._last: float | None = None
        self._newest = -math.inf
        # The UTC days that have rows.
        self.days: set[int] = set()

    async def feed(self, rows: Iterable[Row]) -> None:
        for number, (_, event, body) in enumerate(rows, 1):
            when = self._time_of(event)
            if isinstance(event, ActionResult) and incident_of(event):
                # Its action must be issued first, and may have the same time.
                await self._catch_up(when)
            elif len(self._batch) >= BATCH:
                await self._catch_up(math.nextafter(when, -math.inf))
            # So that what an event causes can be traced to its row.
            body = to_json(from_json(body) | {"id": event.id or f"row-{number}", "timestamp": when})
            self._batch.append(Outgoing(event_subject(event.type), body))
            self._newest = max(self._newest, when)
            self.days.add(day_of(when))
        if self._last is not None:
            await self._catch_up(self._last)
            await self._end_waits()

    async def _end_waits(self) -> None:
        """No event can come after the last row. The clock stays there, so nothing stalls or goes idle."""
        for worker in self._host.workers:
            while worker.name in WAITING_WORKERS and worker.cache.timers.first()[0] < math.inf:
                async with worker.updating():
                    while worker.cache.timers.first()[0] < math.inf:
                        await worker.fire_first()
                await self._host.settle()

    def _time_of(self, event: Event) -> float:
        previous = time.time() if self._last is None else self._last
        stated = epoch(event.timestamp) if event.timestamp else previous
        # One wild timestamp must not fire every timer.
        self._last = stated if 0 <= stated <= max(time.time(), previous) + DAY else previous
        return self._last

    async def _catch_up(self, until: float) -> None:
        """Handle the batch, and the timers due by `until`."""
        self._clock.set_to(max(self._newest, until))
        await self._bus.send(self._batch)
        self._batch, self._newest = [], -math.inf
        await self._host.settle()
        await self._host.fire_timers(until)
