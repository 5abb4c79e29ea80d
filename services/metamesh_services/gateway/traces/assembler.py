"""Joins a request's spans to those of their traces that came before, at this replica or another."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

import msgspec
import structlog
from nats.aio.msg import Msg

from metamesh.events.cause import TRACES
from metamesh.events.codec import BadEventError, Outgoing, digest
from metamesh.events.subjects import TRACE_STREAM
from metamesh.runtime import metrics
from metamesh.runtime.bus import nats_outages
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.logs import describe
from metamesh.runtime.settings import HOUR
from metamesh_services.gateway.grants import Grant
from metamesh_services.gateway.publisher import Publisher
from metamesh_services.gateway.rows.events import ForbiddenError, checked
from metamesh_services.gateway.settings import GatewaySettings
from metamesh_services.gateway.traces.causes import Skip
from metamesh_services.gateway.traces.holding import Held, Holder, is_waiting, without_agent
from metamesh_services.gateway.traces.room import Room
from metamesh_services.gateway.traces.span import Span
from metamesh_services.gateway.traces.store import Records, Stored, Timer, delete_message, timers
from metamesh_services.gateway.traces.tally import Tally

log = structlog.get_logger()

# Each is a request to JetStream's API, whose queue all its clients share.
TRACES_AT_ONCE = 128
# More spans or bytes than this are decided in a thread, so that probes and other workers keep their turn.
INLINE_SPANS, INLINE_BYTES = 500, 200_000
# About what JetStream adds to a record: its subject, a header and a frame.
RECORD_OVERHEAD = 200
# Most traces finish long before their timers. Checking after so many seconds keeps those from piling up.
RECHECK = 60.0


@dataclass
class Receipt:
    events: int = 0
    waiting: bool = False
    # How many traces had to wait and found no room. Nothing of those was stored.
    without_room: int = 0
    # Why an event was not the token's to publish, if any was not.
    forbidden: str | None = None
    skips: list[Skip] = field(default_factory=list)
    # One reason for each span that lost an event.
    refused: dict[str, str] = field(default_factory=dict)

    def add(self, other: "Receipt") -> None:
        self.events += other.events
        self.waiting |= other.waiting
        self.forbidden = self.forbidden or other.forbidden
        self.skips += other.skips
        self.refused |= other.refused


class _Change(NamedTuple):
    """What to publish for one trace, and the record that then replaces `old`."""

    old: Stored
    body: bytes
    held: Held
    # Each with the time of its event.
    messages: list[tuple[float, Outgoing]]
    receipt: Receipt

    @property
    def growth(self) -> int:
        return max(len(self.body) - len(self.old.body), 0) + (0 if self.old.revision else RECORD_OVERHEAD)


class Assembler:
    def __init__(self, publisher: Publisher, settings: GatewaySettings) -> None:
        self._publisher, self._bus, common = publisher, publisher.mesh.bus, publisher.mesh.settings
        self._traces = Records(self._bus, "trace", Held)
        self._holder = Holder(settings, common.store_text, min(HOUR, common.retention.events))
        self._room = Room(self._bus, self._traces)
        self.tally = Tally(self._bus, common.store_text)

    async def take(self, spans: Iterable[Span], agents: tuple[str, ...] | None, size: int) -> Receipt:
        """Return once each span is an event or is held, in JetStream. `size` is the request's, in bytes."""
        # Tokens for different agents never share a trace, so none can add to, end or read another's run.
        scope = "" if agents is None else f"-{digest(*sorted(agents)).hex()}"
        by_trace: dict[str, list[Span]] = defaultdict(list)
        for span in sorted(spans, key=lambda span: span.end):
            by_trace[span.trace_id + scope].append(span)
        receipt, left = Receipt(), list(by_trace)
        while left:
            some, left = left[:TRACES_AT_ONCE], left[TRACES_AT_ONCE:]
            changes = await self._plan({key: by_trace[key] for key in some}, agents, size=size)
            fitting = await self._fitting(changes)
            receipt.without_room += len(changes) - len(fitting)
            for change, is_written in zip(fitting, await self._apply(fitting), strict=True):
                if is_written:
                    receipt.add(change.receipt)
                else:
                    left.append(change.old.key)
        return receipt

    async def _plan(
        self,
        work: Mapping[str, Sequence[Span]],
        agents: tuple[str, ...] | None = None,
        fired: float = 0.0,
        size: int = 0,
    ) -> list[_Change]:
        records = await asyncio.gather(*map(self._traces.read, work))

        def plan() -> list[_Change]:
            loaded = ((old, self._traces.value(old) or Held(agents=agents)) for old in records)
            # A trace that has grown since its timer was set has a later timer.
            return [
                self._change(old, held, work[old.key])
                for old, held in loaded
                if work[old.key] or 0 < held.due <= fired
            ]

        size += sum(len(old.body) for old in records)
        is_small = size <= INLINE_BYTES and sum(map(len, work.values())) <= INLINE_SPANS
        return plan() if is_small else await asyncio.to_thread(plan)

    def _change(self, old: Stored, held: Held, spans: Sequence[Span]) -> _Change:
        now, limits = time.time(), self._publisher.limits()
        result, body = self._holder.add(held, spans, now, self._bus.max_body)
        receipt, messages = Receipt(waiting=result.waiting, skips=result.skips), []
        refused = [(span, span.agent, why) for span, why in result.refused]
        for span, fields in result.events:
            # An output that is too large must not cost its run's end.
            try:
                when = fields["timestamp"].timestamp() if "timestamp" in fields else now
                messages.append((when, checked(fields, limits, held.agents)))
            except BadEventError as error:
                refused.append((span, fields["agent_name"], f"{fields['type']}: {error}"))
                if isinstance(error, ForbiddenError):
                    receipt.forbidden = str(error)
        receipt.events = len(messages)
        receipt.skips += [Skip("invalid", span.service, why, agent) for span, agent, why in refused]
        receipt.refused = {span.id: f"span {span.span_id}: {why}" for span, _, why in refused}
        return _Change(old, body, held, messages, receipt)

    async def _fitting(self, changes: list[_Change]) -> list[_Change]:
        """A trace that finishes is always taken, as that is what frees room."""
        needed = sum(change.growth for change in changes)
        free, fitting = await self._room.make(needed) if needed else 0, []
        for change in changes:
            if not (change.held.due and change.growth) or change.growth <= free:
                free -= change.growth
                fitting.append(change)
        return fitting

    async def _apply(self, changes: list[_Change]) -> list[bool]:
        """Publish, then store: a crash in between repeats ids. False where another replica wrote first."""
        timed = sorted((each for change in changes for each in change.messages), key=itemgetter(0))
        await self._publisher.publish(
            [each._replace(message_id=f"{TRACES}.{each.message_id}") for _, each in timed]
        )
        # One timer serves all the traces that are due within a second.
        waiting: dict[int, list[_Change]] = defaultdict(list)
        for change in changes:
            if change.held.due:
                waiting[int(change.held.due)].append(change)
        await self._bus.send(
            [
                Timer(max(each.held.due for each in due), [each.old.key for each in due]).message()
                for due in waiting.values()
            ]
        )
        return await asyncio.gather(*(self._traces.write(c.old.key, c.body, c.old.revision) for c in changes))

    async def forget(self, name: str) -> bool:
        """Erase an agent's spans and skips, and return whether there were any."""
        was_known = await self.tally.forget(name)
        quoted = msgspec.json.encode(name)
        async for record in self._traces.oldest_first():
            while quoted in record.body and (held := self._traces.value(record)):
                if (rest := without_agent(held, name)) is held:
                    break
                was_known = True
                if rest is None:
                    await self._traces.delete(record.revision)
                else:
                    await self._traces.write(record.key, msgspec.json.encode(rest), record.revision)
                # A span may have come meanwhile.
                record = await self._traces.read(record.key)
        return was_known

    async def _fire(self, message: Msg) -> None:
        timer = msgspec.json.decode(message.data, type=Timer)
        if (early := timer.due - time.time()) <= 0:
            await self._decide(timer)
        elif message.metadata.num_delivered == 1 or await self._is_needed(timer):
            with nats_outages():
                await message.nak(min(early + 0.01, RECHECK))
            return
        with nats_outages():
            await message.ack_sync()
        await delete_message(self._bus, TRACE_STREAM, message.metadata.sequence.stream)

    async def _is_needed(self, timer: Timer) -> bool:
        records = await asyncio.gather(*map(self._traces.read, timer.trace_ids))
        return any(record.revision and is_waiting(record.body) for record in records)

    async def _decide(self, timer: Timer) -> None:
        left = timer.trace_ids
        while left:
            changes = await self._fitting(await self._plan(dict.fromkeys(left, ()), fired=timer.due))
            left = []
            for change, is_written in zip(changes, await self._apply(changes), strict=True):
                if is_written:
                    self.tally.count(change.receipt.skips, Grant(None, agents=change.held.agents))
                else:
                    left.append(change.old.key)

    async def run(self) -> None:
        """Give up on spans that never came. Any replica can take any timer."""
        puller, declared = timers(self._bus, self._publisher.mesh.settings.delivery.ack_wait), False
        while True:
            try:
                if not declared:
                    await puller.declare()
                    declared = True
                for message in await puller.fetch(100):
                    await self._fire(message)
                await self.tally.save()
            except UnavailableError:
                declared = False
                await asyncio.sleep(1)
            except Exception as error:
                metrics.ERRORS.labels("gateway", "handler").inc()
                log.error("a trace's timer failed", error=describe(error, with_text=False))
                await asyncio.sleep(1)
