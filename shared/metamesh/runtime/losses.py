"""Counts the events that the stream evicted before a worker had read them.

JetStream keeps no such count, and a restart makes it forget how far an idle consumer had got. So each
process audits the stream, and the account is kept in JetStream, where it outlasts the workers.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

import structlog
from nats.js.api import ConsumerInfo, Header, StreamState
from nats.js.errors import BadRequestError, NotFoundError
from pydantic import BaseModel

from metamesh.events.subjects import EVENT_STREAM, LOSS_STREAM, LOSS_SUBJECT
from metamesh.questions.base import STATEFUL_WORKERS
from metamesh.runtime.bus import Bus, nats_outages
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.settings import DAY

log = structlog.get_logger()

AUDIT_EVERY = 5.0


class Loss(BaseModel):
    """An evicted event's type is gone with it, so `events` may include some that the worker never reads."""

    events: int = 0
    last_at: float = 0.0

    @property
    def is_recent(self) -> bool:
        return time.time() - self.last_at < DAY


class Account(BaseModel):
    # For each consumer, the stream sequence up to which all is read, or counted as lost.
    marks: dict[str, int] = {}
    losses: dict[str, Loss] = {}

    def updated(self, stream: StreamState, consumers: Sequence[ConsumerInfo]) -> "Account":
        evicted, marks, losses = max(stream.first_seq - 1, 0), {}, dict(self.losses)
        gaps: dict[str, int] = {}
        for consumer in consumers:
            if (worker := consumer.name.partition("-")[0]) not in STATEFUL_WORKERS:
                continue
            mark = self.marks.get(consumer.name, evicted)
            # A mark past the end belongs to a stream that has since been made anew.
            mark = evicted if mark > stream.last_seq else mark
            mark = max(mark, consumer.delivered.stream_seq if consumer.delivered else 0)
            # One that is waiting for a message has been given all there were.
            if not consumer.num_waiting:
                gaps[worker] = max(gaps.get(worker, 0), evicted - mark)
            marks[consumer.name] = max(mark, evicted) if consumer.num_pending else stream.last_seq
        for worker, gap in gaps.items():
            if gap:
                losses[worker] = Loss(events=losses.get(worker, Loss()).events + gap, last_at=time.time())
        return Account(marks=marks, losses=losses)


async def audit(bus: Bus) -> dict[str, Loss]:
    """Bring the account up to date, and return each worker's losses."""
    jetstream = bus.jetstream
    with nats_outages():
        before, revision = Account(), 0
        with suppress(NotFoundError):
            stored = await jetstream.get_last_msg(LOSS_STREAM, LOSS_SUBJECT)
            before, revision = Account.model_validate_json(stored.data or b"{}"), stored.seq or 0
        # In this order, so that what is published meanwhile is not taken for read.
        stream = (await jetstream.stream_info(EVENT_STREAM)).state
        account = before.updated(stream, await jetstream.consumers_info(EVENT_STREAM))
        if account != before:
            unchanged = {Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: str(revision)}
            try:
                await jetstream.publish(LOSS_SUBJECT, account.model_dump_json().encode(), headers=unchanged)
            except BadRequestError:
                # Another process has just counted the same events.
                return before.losses
    return account.losses


class Auditor:
    """One process's audits. It logs each loss once."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._logged: dict[str, Loss] = {}

    async def check(self) -> dict[str, Loss]:
        losses = await audit(self._bus)
        for worker, loss in losses.items():
            if loss.is_recent and loss.events > self._logged.get(worker, Loss()).events:
                log.error("events were lost: evicted unread", worker=worker, total_at_most=loss.events)
                self._logged[worker] = loss
        return losses

    async def run(self) -> None:
        while True:
            await asyncio.sleep(AUDIT_EVERY)
            with suppress(UnavailableError):
                await self.check()
