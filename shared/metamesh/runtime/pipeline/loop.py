"""The loop that takes one stream through the workers of one process.

Every failure has one remedy: drop what is in memory, claim the partitions again, and read on from their
checkpoints. If the failure was not a server's, the batch is then read one event at a time.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from math import inf
from typing import TYPE_CHECKING, Any

import structlog

from metamesh.events.cause import Position
from metamesh.events.codec import type_of
from metamesh.events.subjects import FEED_SUBJECT, event_subject
from metamesh.questions.base import AskError
from metamesh.runtime import metrics
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.pipeline.owner import Owner
from metamesh.runtime.pipeline.reader import Reader
from metamesh.runtime.pipeline.routing import Desk
from metamesh.runtime.streams import ensure_streams
from metamesh.runtime.tasks import in_turn, together

if TYPE_CHECKING:
    from metamesh.runtime.worker import Worker

log = structlog.get_logger()

OUTAGE_PAUSE, RENEW_EVERY = 1.0, 1.0
# A steady flow is taken in one batch for each `PACE`, whose events share their trips to the servers.
PACE = 0.04
# In a batch of this size, one worker computes while another waits for a server. In less, tasks cost more.
LARGE = 200
# A partition is checkpointed after this many events, however soon they came.
MOST_UNSAVED = 4000
# After this many owners have died at one checkpoint, the batch that follows it is read one message at a time.
DEATHS = 2


class Pipeline:
    def __init__(self, stream: str, workers: Sequence["Worker[Any]"]) -> None:
        self._mesh, self._settings = workers[0].mesh, workers[0].mesh.settings.delivery
        # Urgent work first, and of that the lightest.
        self.owners = [Owner(each) for each in sorted(workers, key=lambda w: (not w.urgent, len(w.takes)))]
        self.desks = [Desk(owner, self) for owner in self.owners]
        # The feed comes in batches already.
        urgent = {FEED_SUBJECT, *(event_subject(type_of(model)) for each in workers for model in each.urgent)}
        self._reader, self._lock = (
            Reader(self._mesh.bus, stream, self._settings.batch, urgent),
            asyncio.Lock(),
        )
        self._renew_at = 0.0
        # The messages after the first of these sequences, up to the second, are read one at a time.
        self._careful = (0, 0)
        self._stopping = False
        self.outage: str | None = None
        for worker in workers:
            worker.turn = self.turn

    async def join(self) -> None:
        """Claim what is free. A live replica hands over the rest within two renewals."""
        async with self.turn():
            pass

    async def run(self) -> None:
        """Work until `stop`, and then hand the partitions over."""
        while not self._stopping:
            started = time.monotonic()
            try:
                is_full = await self._step(max(0.0, self._renew_at - started))
            except UnavailableError:
                await asyncio.sleep(OUTAGE_PAUSE)
            else:
                if not is_full and (left := started + PACE - time.monotonic()) > 0.001:
                    await self._reader.pause(left)

    def stop(self) -> None:
        self._stopping = True
        if self._reader.puller:
            self._reader.puller.interrupt()

    async def leave(self) -> None:
        with suppress(UnavailableError):
            async with self._lock:
                self._renew_at = inf
                for owner, desk in zip(self.owners, self.desks, strict=True):
                    await desk.follow(())
                    await owner.membership.leave()
                await self._reader.close()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Only within this may the workers' state be touched."""
        async with self._lock:
            try:
                if time.monotonic() >= self._renew_at:
                    await self._rebalance()
                yield
            except AskError:
                raise
            except BaseException as error:
                for owner in self.owners:
                    owner.discard()
                self._renew_at = 0.0
                if isinstance(error, UnavailableError):
                    self._note_outage(error)
                raise

    def _note_outage(self, error: UnavailableError) -> None:
        for owner in self.owners:
            metrics.ERRORS.labels(owner.worker.name, "outage").inc()
        if str(error) != self.outage:
            log.warning("waiting for a server", stream=self._reader.stream, error=str(error))
        self.outage = str(error)

    async def _rebalance(self) -> None:
        reader = self._reader
        before = {partition for owner in self.owners for partition in owner.partitions.values()}
        try:
            if self.outage:
                # The server may have come back without its streams.
                await ensure_streams(self._mesh.bus, self._mesh.settings)
            if not before:
                await reader.close()
            # First, so that a replica that cannot read gives up its lease.
            first, last = await reader.check()
            for owner in self.owners:
                await owner.membership.rebalance()
        except UnavailableError:
            for desk in self.desks:
                await desk.follow(())
            raise
        held = [partition for owner in self.owners for partition in owner.partitions.values()]
        if claimed := [partition for partition in held if partition not in before]:
            for partition in claimed:
                if not partition.position.stored_at:
                    # A worker's first start: what has left the stream by now is no loss.
                    partition.position = Position(max(first.sequence - 1, 0), stored_at=1.0)
                partition.wary_until = last.sequence if partition.deaths else 0
            await reader.seek(min(partition.position for partition in held))
            if deadly := [each.position.sequence for each in claimed if each.deaths >= DEATHS]:
                self._careful = min(deadly), min(last.sequence, max(deadly) + self._settings.batch)
        elif not held:
            await reader.close()
        for desk in self.desks:
            await desk.follow(desk.owner.partitions)
        self._renew_at = time.monotonic() + min(RENEW_EVERY, self._settings.ack_wait / 4)

    async def _step(self, timeout: float) -> bool:
        """Take one batch, and return whether more is waiting."""
        reader, failure = self._reader, None
        try:
            await (reader.wait(timeout) if reader.puller else asyncio.sleep(timeout))
        except UnavailableError as error:
            failure = error
        try:
            async with self.turn():
                if failure:
                    raise failure
                return await self._take_batch()
        except UnavailableError:
            raise
        except Exception as error:
            self.owners[0].worker.attempts.report("a batch failed", error)
            await asyncio.sleep(PACE if self._careful[1] > 0 else OUTAGE_PAUSE)
            return False

    async def _take_batch(self) -> bool:
        reader, (after, through) = self._reader, self._careful
        start = reader.position
        carefully = after <= start.sequence < through
        for owner in self.owners:
            await owner.membership.checkpoint_due(MOST_UNSAVED, is_wary=not carefully)
        self.outage = None
        limit = 1 if carefully else after - start.sequence if start.sequence < after else self._settings.batch
        batch = await reader.read(limit)
        try:
            for owner in self.owners if reader.evicted_through else ():
                if owner.note_eviction(reader.evicted_through):
                    self._renew_at = time.monotonic()
            takes = (owner.take(batch, reader.position, carefully) for owner in self.owners)
            await (together(takes) if len(batch) >= LARGE else in_turn(takes))
        except Exception as error:
            if not isinstance(error, UnavailableError):
                self._careful = start.sequence, max(through, reader.position.sequence)
            raise
        reader.evicted_through = 0
        return carefully or len(batch) >= min(limit, LARGE)

    async def catch_up(self) -> int:
        """Return once all that is stored now has been handled, with the sequence at which that ends."""
        async with self.turn():
            target = (await self._reader.check()).last.sequence
        while not self.has_read(target):
            await self._step(0.25)
        return target

    def has_read(self, sequence: int) -> bool:
        """Not while it is starting again from the checkpoints."""
        held = [partition for owner in self.owners for partition in owner.partitions.values()]
        # Also the reader's, as a stored position may be that of a stream which has since been made anew.
        positions = [self._reader.position, *(partition.position for partition in held)] if held else []
        return self._renew_at > 0 and all(position.sequence >= sequence for position in positions)

    def next_timer(self) -> float:
        return min((owner.worker.cache.timers.first()[0] for owner in self.owners), default=inf)

    async def fire(self, until: float) -> None:
        """Fire the timers due by `until`, after every event that is stored now."""
        target = await self.catch_up()
        for owner in self.owners:
            while owner.worker.cache.timers.first()[0] <= until:
                async with self.turn():
                    if not self.has_read(target):
                        return
                    await owner.fire(until)
