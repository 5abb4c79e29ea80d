"""Runs one subscription: parse, handle, and then acknowledge, retry or dead-letter."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import structlog
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig

from metamesh.events import subjects
from metamesh.events.cause import Delivery
from metamesh.events.codec import type_of
from metamesh.runtime import metrics
from metamesh.runtime.barrier import Barrier
from metamesh.runtime.bus import nats_outages
from metamesh.runtime.crashes import Crashes
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.logs import describe
from metamesh.runtime.losses import audit
from metamesh.runtime.parsing import Parsed, Parser
from metamesh.runtime.puller import NANO, PACE, Puller, origin
from metamesh.runtime.streams import ensure_streams
from metamesh.runtime.worker import Subscription, Worker

log = structlog.get_logger()

OUTAGE_PAUSE = 1.0
# Replicas share this, so it must hold a full batch for each of many.
MAX_ACK_PENDING = 200_000


class Consumer:
    def __init__(self, worker: Worker, subscription: Subscription[Any], crashes: Crashes) -> None:
        self.worker, self.subscription, self._crashes = worker, subscription, crashes
        self.type = type_of(subscription.event)
        self._mesh, self._settings = worker.mesh, worker.mesh.settings
        if subscription.deferred:
            stream, lane, subject = subjects.WORK_STREAM, "deferred", subjects.work_subject(worker.name)
        elif lane := subscription.queue or "":
            stream, subject = subjects.WORK_STREAM, subjects.work_subject(f"{worker.name}-{lane}")
        else:
            stream, lane, subject = subjects.EVENT_STREAM, self.type, subjects.event_subject(self.type)
        config = ConsumerConfig(
            name=f"{worker.name}-{lane}",
            durable_name=f"{worker.name}-{lane}",
            filter_subject=subject,
            ack_policy=AckPolicy.EXPLICIT,
            ack_wait=self._settings.delivery.ack_wait,
            max_ack_pending=MAX_ACK_PENDING,
        )
        self.subject, self.puller = subject, Puller(self._mesh.bus, stream, config)
        self._parser = Parser(worker, subscription)
        self._barrier = Barrier(self._mesh.bus, worker.name, subscription.after)
        self._settled = metrics.EVENTS.labels(worker.name, self.type)
        self._held: dict[int, list[Msg]] = {}
        self._stopping, self._pace = False, PACE
        self._outage: str | None = None

    async def run(self) -> None:
        """Work until `stop`, and then finish what is in hand."""
        async with asyncio.TaskGroup() as tasks:
            keeper = tasks.create_task(self._keep_held())
            if concurrency := self.subscription.concurrency:
                await self._run_singly(tasks, concurrency)
            else:
                await self._run_batches(tasks, self._settings.delivery.batch)
            keeper.cancel()

    async def _run_batches(self, tasks: asyncio.TaskGroup, size: int) -> None:
        """Under a backlog, the next batch is fetched and parsed while this one waits for Redis."""
        previous = None
        while not self._stopping:
            messages = await self._fetch(size)
            current = tasks.create_task(self._settle(messages, after=previous))
            if awaited := previous if self.puller.has_backlog else current:
                await awaited
            previous = current
        if previous:
            await previous

    async def _run_singly(self, tasks: asyncio.TaskGroup, concurrency: int) -> None:
        running: set[asyncio.Task[None]] = set()
        while not self._stopping:
            running = {task for task in running if not task.done()}
            if len(running) < concurrency:
                # Taking only what it can start leaves the rest to other replicas.
                messages = await self._fetch(concurrency - len(running))
                running |= {tasks.create_task(self._settle([message])) for message in messages}
            else:
                await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.gather(*running)

    def stop(self) -> None:
        self._stopping = True
        self.puller.interrupt()

    async def poll(self) -> int:
        """Settle one batch of what is waiting now, and return its size."""
        concurrency = self.subscription.concurrency
        messages = await self.puller.fetch(concurrency or self._settings.delivery.batch, wait=False)
        if messages:
            batches = [[message] for message in messages] if concurrency else [messages]
            await asyncio.gather(*map(self._settle, batches))
        return len(messages)

    async def _fetch(self, limit: int) -> list[Msg]:
        if self._mesh.database.is_cut_off:
            await self._wait_out(UnavailableError(self._outage or "Redis: cannot be reached"))
            return []
        try:
            return await self.puller.fetch(limit, pace=self._pace)
        except UnavailableError as error:
            await self._wait_out(error)
            # The server may have come back without its streams.
            with suppress(UnavailableError):
                await ensure_streams(self._mesh.bus, self._settings)
                await self.puller.declare()
                await audit(self._mesh.bus)
            return []

    async def _wait_out(self, error: UnavailableError) -> None:
        metrics.ERRORS.labels(self.worker.name, "outage").inc()
        if str(error) != self._outage:
            log.warning("waiting for a server", consumer=self.puller.name, error=str(error))
        self._outage = str(error)
        await asyncio.sleep(OUTAGE_PAUSE)

    async def _keep_held(self) -> None:
        """The ack deadline runs from delivery, so renew it for whatever is taking long."""
        before: list[list[Msg]] = []
        while True:
            await asyncio.sleep(self._settings.delivery.ack_wait / 4)
            slow = [batch for batch in before if self._held.get(id(batch)) is batch]
            before = list(self._held.values())
            if not self._mesh.database.is_cut_off:
                await self._reply((message for batch in slow for message in batch), b"+WPI")

    async def _reply(self, messages: Iterable[Msg], verdict: bytes) -> None:
        # A lost reply means a redelivery, which counts nothing twice.
        with suppress(UnavailableError), nats_outages():
            publish = self._mesh.bus.client.publish
            for message in messages:
                await publish(message.reply, verdict)

    async def _settle(self, messages: list[Msg], after: asyncio.Task[None] | None = None) -> None:
        self._held[id(messages)] = messages
        try:
            parsed = self._parser.parse(messages)
            # A flow that holds nothing for this worker costs less in fewer batches.
            self._pace = 4 * PACE if len(messages) > 2 and not parsed.deliveries else PACE
            if after:
                await after
            if not messages:
                return
            # Cut off from Redis, it gives the batch back, for a replica that is not.
            while not (self._mesh.database.is_cut_off or (self._stopping and self._outage)):
                try:
                    await self._try_to_settle(messages, parsed)
                except UnavailableError as error:
                    await self._wait_out(error)
                else:
                    self._outage = None
                    return
            await self._reply(messages, b"-NAK")
        finally:
            del self._held[id(messages)]

    async def _try_to_settle(self, messages: list[Msg], parsed: Parsed) -> None:
        deliveries, unreadable, again = parsed
        retries: dict[str, float] = {}
        if self.subscription.after and deliveries:
            await self._barrier.wait(max(delivery.sequence for delivery in deliveries))
        handling = self._handle_again(deliveries, again) if again else self._handle(list(deliveries))
        for delivery, reason in await handling:
            tries = await self._count_try(delivery)
            if tries < self._settings.delivery.tries:
                retries[deliveries[delivery].reply] = 2.0 ** (tries - 1)
            else:
                delivery.refuse(f"the {self.worker.name} failed {tries} times: {reason}")
        refused = [self._parser.refused(d, d.refusal) for d in deliveries if d.refusal is not None]
        if letters := unreadable + refused:
            await self._mesh.bus.publish(letters)
            metrics.DEAD_LETTERS.labels(self.worker.name).inc(len(letters))
            log.warning(
                "dead letters", consumer=self.puller.name, count=len(letters), reason=letters[0].reason
            )
        await self._reply((message for message in messages if message.reply not in retries), b"")
        for message in messages if retries else ():
            if delay := retries.get(message.reply):
                await self._reply([message], b'-NAK {"delay": %d}' % (delay * NANO))
        self._settled.inc(len(messages) - len(retries))
        metrics.LATENCY.labels(self.worker.name).observe(max(0.0, time.time() - origin(messages[0])[1]))

    async def _handle_again(
        self, deliveries: dict[Delivery[Any], Msg], again: list[Delivery[Any]]
    ) -> list[tuple[Delivery[Any], str]]:
        """Like `_handle`, where one of `again` may be what killed the last process to have it."""
        key = self.worker.store.fleet_key
        keys = {each: key(f"crashes:{self.puller.name}:{origin(deliveries[each])[0]}") for each in again}
        counts = zip(again, await self._crashes.count(list(keys.values())), strict=True)
        suspects, failed = {each: count for each, count in counts if count}, []
        for suspect, count in suspects.items():
            # The first death that is counted may have been any of its batch's doing.
            if count >= max(2, self._settings.delivery.tries):
                suspect.refuse(f"the {self.worker.name} died {count} times while it handled this event")
                continue
            async with self._crashes.alone, self._crashes.signed([keys[suspect]]):
                failed += await self._handle([suspect])
        async with self._crashes.signed([keys[each] for each in again if each not in suspects]):
            return failed + await self._handle([each for each in deliveries if each not in suspects])

    async def _handle(self, deliveries: list[Delivery[Any]]) -> list[tuple[Delivery[Any], str]]:
        """Return the deliveries that fail, found by halving, so that one never costs its batch."""
        if not deliveries:
            return []
        try:
            await self.subscription.handle(deliveries)
        except UnavailableError:
            raise
        except Exception as error:
            if half := len(deliveries) // 2:
                return await self._handle(deliveries[:half]) + await self._handle(deliveries[half:])
            reason = describe(error, self._settings.store_text)
            metrics.ERRORS.labels(self.worker.name, "handler").inc()
            trace = error if self._settings.store_text else None
            log.error("an event failed", consumer=self.puller.name, error=reason, exc_info=trace)
            return [(deliveries[0], reason)]
        return []

    async def _count_try(self, delivery: Delivery[Any]) -> int:
        # JetStream's own count includes deliveries lost to crashes and outages.
        store = self.worker.store
        key = store.fleet_key(f"tries:{delivery.sequence}")
        tries, _ = await store.run([("INCR", key), ("EXPIRE", key, 3600)])
        return int(tries)
