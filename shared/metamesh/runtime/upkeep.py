"""A worker's work that no message prompts: firing timers and sweeping the outbox."""

import asyncio
import itertools
import time
from collections.abc import Sequence

import structlog

from metamesh.events.subjects import EVENT_STREAM, WORK_STREAM
from metamesh.runtime import metrics
from metamesh.runtime.backlog import has_settled
from metamesh.runtime.bus import nats_outages
from metamesh.runtime.consumer import Consumer
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.logs import describe
from metamesh.runtime.one_offs import forget_one_offs
from metamesh.runtime.phantoms import clear_phantoms
from metamesh.runtime.worker import Worker

log = structlog.get_logger()

TICK = 0.25
TICKS_PER_SWEEP = 12
# After NATS returns, agents need a moment to reconnect and send what they buffered.
RECONNECT_GRACE = 8.0


def has_timers(worker: Worker) -> bool:
    return type(worker).tick is not Worker.tick


async def fire_timers(worker: Worker, until: float) -> None:
    while (due := await worker.store.next_timer()) is not None and due <= until:
        await worker.tick(until)


class Upkeep:
    def __init__(self, worker: Worker, consumers: Sequence[Consumer]) -> None:
        self._worker, self._mesh = worker, worker.mesh
        self._queues = [each.puller for each in consumers if each.puller.stream == WORK_STREAM]
        self._pullers = [
            each.puller
            for each in consumers
            if each.puller.stream == EVENT_STREAM and not each.subscription.concurrency
        ]
        self._mended_connection = 0.0
        self._barrier: tuple[float, int] | None = None
        # The next timer, and the store's count of changes when that was read.
        self._due: float | None = None
        self._changes: int | None = None

    async def run(self) -> None:
        for tick in itertools.count():
            try:
                if tick % TICKS_PER_SWEEP == 0:
                    # Each replica fires the timers that it sets, but one may have died since.
                    self._changes = None
                    await self._worker.store.sweep()
                    await forget_one_offs(self._worker)
                    await self._mend_queue()
                if has_timers(self._worker):
                    await self._fire_when_caught_up()
            except UnavailableError:
                metrics.ERRORS.labels(self._worker.name, "outage").inc()
                await asyncio.sleep(1)
            except Exception as error:
                metrics.ERRORS.labels(self._worker.name, "handler").inc()
                reason = describe(error, self._mesh.settings.store_text)
                log.error("upkeep failed", worker=self._worker.name, error=reason)
                await asyncio.sleep(1)
            await asyncio.sleep(TICK)

    async def _mend_queue(self) -> None:
        """Once for each connection, as the server may have crashed before it."""
        if (connection := self._mesh.bus.connected_at) != self._mended_connection:
            for puller in self._queues:
                await clear_phantoms(self._mesh.bus, puller)
            self._mended_connection = connection

    async def _fire_when_caught_up(self) -> None:
        """A timer waits for the events stored before it: one of them may be what cancels it."""
        bus = self._mesh.bus
        if bus.client.stats["reconnects"] and time.monotonic() - bus.connected_at < RECONNECT_GRACE:
            self._barrier = None
            return
        if self._barrier is None:
            store, now = self._worker.store, self._mesh.clock.now()
            if (changes := store.changes) != self._changes:
                self._due, self._changes = await store.next_timer(), changes
            if self._due is None or self._due > now:
                return
            with nats_outages():
                self._barrier = now, (await bus.jetstream.stream_info(EVENT_STREAM)).state.last_seq
        until, sequence = self._barrier
        for puller in self._pullers:
            if not has_settled(await puller.info(), sequence):
                return
        self._barrier = self._changes = None
        await fire_timers(self._worker, until)
