"""One worker's share of the pipeline: it picks its own events out of each batch, and fires its timers."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import structlog

from metamesh.events.cause import Delivery, Position
from metamesh.events.codec import BadEventError, type_of
from metamesh.events.mesh import DeadLetter
from metamesh.events.subjects import event_subject
from metamesh.runtime import metrics
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.messages import Message, refused
from metamesh.runtime.pipeline.membership import Membership
from metamesh.runtime.settings import MINUTE
from metamesh.runtime.store import PARTITIONS, partition_of
from metamesh.runtime.upgrade import CountedBefore

if TYPE_CHECKING:
    from metamesh.runtime.worker import Worker

log = structlog.get_logger()

# No more agents than this are opened at once, which bounds how far memory can pass `delivery.cache_bytes`.
AT_ONCE = 256


class Owner:
    def __init__(self, worker: "Worker[Any]") -> None:
        self.worker, self._mesh, self._cache = worker, worker.mesh, worker.cache
        self.membership, self.partitions = Membership(worker), worker.cache.partitions
        self.counted_before: CountedBefore | None = None
        self._models = {event_subject(type_of(model)): model for model in worker.takes}
        self._settled = {model: metrics.EVENTS.labels(worker.name, type_of(model)) for model in worker.takes}
        self._latency = metrics.LATENCY.labels(worker.name)
        self._failed_timer: tuple[str, str] | None = None

    async def take(self, batch: Sequence[Message], end: Position, carefully: bool) -> None:
        """`end` is where the batch ends. Taken `carefully`, an event that fails costs no other."""
        deliveries, letters = self._own(batch)
        size = 1 if carefully else AT_ONCE
        for first in range(0, len(deliveries), size):
            some = deliveries[first : first + size]
            await (self._try(some[0]) if carefully else self._handle(some))
        for each in deliveries:
            self._settled[type(each.event)].inc()
            if each.refusal is not None:
                letters.append(refused(each, self.worker.name, event_subject(each.event.type), self._mesh))
        if deliveries:
            self._latency.observe(max(0.0, time.time() - deliveries[0].stored_at))
        await self.worker.give_up(letters)
        for partition in self.partitions.values():
            if end > partition.position or not partition.position.covers(end):
                partition.position = end

    def note_eviction(self, through: int) -> bool:
        """Return whether that took messages which this worker had yet to read."""
        behind = [n for each in self.partitions.values() if (n := each.position.sequence) < through]
        if behind:
            self.membership.lost = min(behind), through
            log.error(
                "events were lost: evicted unread", worker=self.worker.name, at_most=through - min(behind)
            )
        return bool(behind)

    def _own(self, batch: Sequence[Message]) -> tuple[list[Delivery[Any]], list[DeadLetter]]:
        deliveries, letters, held = [], [], self.partitions
        for message in batch if held else ():
            if (model := self._models.get(message.subject)) is None or self.worker.skips(message):
                continue
            if (
                len(held) < PARTITIONS
                and (likely := message.likely_partition) is not None
                and likely not in held
            ):
                continue
            if self.counted_before and self.counted_before.includes(message):
                continue
            try:
                delivery = message.parse(model, self._mesh)
            except BadEventError as error:
                if self._is_unread(message.likely_partition or 0, message):
                    letters.append(message.unreadable(error, self.worker.name, self._mesh))
            else:
                if self._is_unread(partition_of(delivery.event.agent_name), message):
                    deliveries.append(delivery)
        return deliveries, letters

    def _is_unread(self, number: int, message: Message) -> bool:
        return number in self.partitions and not self.partitions[number].position.covers(message.position)

    async def _handle(self, deliveries: list[Delivery[Any]]) -> None:
        await self.worker.handle(deliveries)
        await self._cache.finish()

    async def _try(self, delivery: Delivery[Any]) -> None:
        async def alone() -> None:
            try:
                await self._handle([delivery])
                await self._cache.checkpoint((), [own])
            except Exception:
                self._cache.roll_back()
                raise

        own = self.partitions[partition_of(delivery.event.agent_name)]
        await self._cache.checkpoint((), [each for each in self.partitions.values() if each.changed])
        suspect = f"{delivery.sequence}-{delivery.stored_at}"
        if refusal := await self.worker.attempts.make(alone, suspect):
            delivery.refuse(refusal)

    async def fire(self, until: float) -> None:
        """Fire some of the timers that are due by `until`, earliest first."""
        for _ in range(AT_ONCE):
            due, agent_name, name = self._cache.timers.first()
            if due > until:
                break
            if (agent_name, name) == self._failed_timer:
                # Put off, so that it cannot keep every other timer from firing.
                (await self._cache.agent(agent_name)).set_timer(name, until + MINUTE)
                self._failed_timer = None
                break
            try:
                await self.worker.fire_first()
            except Exception as error:
                self._failed_timer = None if isinstance(error, UnavailableError) else (agent_name, name)
                raise
        await self._cache.finish()

    def discard(self) -> None:
        """Forget all that is in memory. What was not stored is read again."""
        self._cache.roll_back()
        self._cache.drop_partitions(set(self.partitions))
