"""Slow work, such as a model's call or a page. It waits in a queue from which any replica takes it."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from typing import Any

import structlog
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig

from metamesh.events.cause import Position
from metamesh.events.codec import BadEventError, type_of
from metamesh.events.subjects import WORK_STREAM, event_subject, work_subject
from metamesh.runtime import metrics
from metamesh.runtime.bus import Bus, nats_outages
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.messages import Message, refused
from metamesh.runtime.pipeline.loop import OUTAGE_PAUSE
from metamesh.runtime.puller import NANO, Puller, origin
from metamesh.runtime.reading import extent, read_message
from metamesh.runtime.worker import SlowWork, Worker

log = structlog.get_logger()

# Replicas share this, so it must hold all that each of many has in hand.
MAX_ACK_PENDING = 200_000


async def wait_until_done(bus: Bus, worker: str) -> None:
    """Until the work that is queued for `worker` now is done. The queue deletes what is acknowledged."""
    last, subject = (await extent(bus, WORK_STREAM)).last.sequence, work_subject(worker)
    while (left := await read_message(bus, WORK_STREAM, 1, subject)) and left.position.sequence <= last:
        await asyncio.sleep(0.02)


class WorkQueue:
    def __init__(self, worker: Worker[Any], work: SlowWork[Any]) -> None:
        self.worker, self._work, self._mesh = worker, work, worker.mesh
        self._ack_wait = self._mesh.settings.delivery.ack_wait
        config = ConsumerConfig(
            name=f"{worker.name}-deferred",
            durable_name=f"{worker.name}-deferred",
            filter_subject=work_subject(worker.name),
            ack_policy=AckPolicy.EXPLICIT,
            ack_wait=self._ack_wait,
            max_ack_pending=MAX_ACK_PENDING,
        )
        self.puller = Puller(self._mesh.bus, WORK_STREAM, config)
        self._subject = event_subject(type_of(work.event))
        self._stopping, self._connected_at = False, 0.0

    async def run(self) -> None:
        """Work until `stop`, and then finish what is in hand."""
        running: set[asyncio.Task[None]] = set()
        async with asyncio.TaskGroup() as tasks:
            while not self._stopping:
                running = {task for task in running if not task.done()}
                # Taking only what it can start leaves the rest to other replicas.
                if free := self._work.concurrency - len(running):
                    running |= {tasks.create_task(self._settle(each)) for each in await self._fetch(free)}
                else:
                    await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)

    def stop(self) -> None:
        self._stopping = True
        self.puller.interrupt()

    async def drain(self) -> bool:
        """Do all that is queued, and return whether there was anything."""
        worked = False
        while await read_message(self._mesh.bus, WORK_STREAM, 1, work_subject(self.worker.name)):
            await asyncio.gather(*map(self._settle, await self.puller.fetch(self._work.concurrency, 0.02)))
            worked = True
        return worked

    async def _fetch(self, limit: int) -> list[Msg]:
        try:
            if (connection := self._mesh.bus.connected_at) != self._connected_at:
                await self.puller.declare_for_this_run_of_nats()
                self._connected_at = connection
            return await self.puller.fetch(limit)
        except UnavailableError:
            metrics.ERRORS.labels(self.worker.name, "outage").inc()
            self._connected_at = 0.0
            await asyncio.sleep(OUTAGE_PAUSE)
            return []

    async def _settle(self, raw: Msg) -> None:
        keeper = asyncio.create_task(self._keep(raw))
        try:
            await self._handle(raw)
            await self._reply(raw, b"")
        except UnavailableError:
            # An outage is not the event's fault, and another replica may be better off.
            metrics.ERRORS.labels(self.worker.name, "outage").inc()
            await self._reply(raw, b'-NAK {"delay": %d}' % (OUTAGE_PAUSE * NANO))
        finally:
            keeper.cancel()

    async def _handle(self, raw: Msg) -> None:
        worker, (sequence, stored_at, deliveries, _) = self.worker, origin(raw)
        message = Message(self._subject, raw.data, Position(sequence, stored_at))
        try:
            message = _unwrapped(message)
            delivery = message.parse(self._work.event, self._mesh)
        except BadEventError as error:
            return await worker.give_up([message.unreadable(error, worker.name, self._mesh)])
        # JetStream's count of deliveries includes outages and restarts, so it only makes a suspect.
        suspect = f"deferred-{sequence}" if deliveries > 1 else None
        if refusal := await worker.attempts.make(partial(self._work.handle, delivery), suspect):
            delivery.refuse(refusal)
            await worker.give_up([refused(delivery, worker.name, self._subject, self._mesh)])
        metrics.EVENTS.labels(worker.name, delivery.event.type).inc()
        return metrics.LATENCY.labels(worker.name).observe(max(0.0, time.time() - stored_at))

    async def _keep(self, raw: Msg) -> None:
        """The ack deadline runs from delivery, so renew it for as long as the work takes."""
        while True:
            await asyncio.sleep(self._ack_wait / 4)
            await self._reply(raw, b"+WPI")

    async def _reply(self, raw: Msg, verdict: bytes) -> None:
        # A lost reply means a redelivery, which counts nothing twice.
        with suppress(UnavailableError), nats_outages():
            await self._mesh.bus.client.publish(raw.reply, verdict)


def _unwrapped(message: Message) -> Message:
    """Undo `deferred`."""
    head, _, body = message.body.partition(b"\n")
    try:
        sequence, stored_at = head.split()
        return Message(message.subject, body, Position(int(sequence), float(stored_at)))
    except ValueError:
        raise BadEventError("only workers may publish to metacognition.work.*") from None
