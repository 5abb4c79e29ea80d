"""Joins a request's spans to those of their traces that came before, at this replica or another."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter

import msgspec
import structlog
from nats.aio.msg import Msg

from metamesh.events.codec import BadEventError, Outgoing, digest
from metamesh.runtime import metrics
from metamesh.runtime.bus import nats_outages
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.logs import describe
from metamesh_services.gateway.publisher import Publisher
from metamesh_services.gateway.rows.events import ForbiddenError, checked
from metamesh_services.gateway.settings import GatewaySettings
from metamesh_services.gateway.traces.causes import Skip
from metamesh_services.gateway.traces.span import Span
from metamesh_services.gateway.traces.store import Records, Timer, timers
from metamesh_services.gateway.traces.tally import Tally
from metamesh_services.gateway.traces.trace import Result, Trace, advance

log = structlog.get_logger()

# Each is a request to JetStream's API, whose queue all its clients share.
TRACES_AT_ONCE = 128
# More spans than this are decided in a thread, so that probes and the other workers keep their turn.
INLINE_SPANS = 500


class Held(msgspec.Struct, omit_defaults=True):
    """`since` and `due` are 0 unless some of the trace's spans are waiting for others."""

    trace: Trace = msgspec.field(default_factory=Trace)
    since: float = 0.0
    due: float = 0.0
    # The patterns of the token that sent it, which also bind what its timer publishes.
    agents: tuple[str, ...] | None = None


@dataclass
class Receipt:
    events: int = 0
    waiting: bool = False
    # Why an event was not the token's to publish, if any was not.
    forbidden: str | None = None
    skips: list[Skip] = field(default_factory=list)
    # One reason for each span that lost an event.
    refused: dict[str, str] = field(default_factory=dict)


def _is_mid_run(trace: Trace) -> bool:
    """Whether an agent span is likely to follow, however long the run takes."""
    calls = (span for span in trace.spans.values() if span.kind == "model" and not span.from_log)
    last = max(calls, key=lambda span: span.end, default=None)
    has_ended = last and any(trace.spans[run].end >= last.end for run in trace.runs if run in trace.spans)
    return bool(last and (last.wants_tool or last.agent) and not has_ended)


class Assembler:
    def __init__(self, publisher: Publisher, settings: GatewaySettings) -> None:
        self._publisher, self._settings, self._bus = publisher, settings, publisher.mesh.bus
        self._traces = Records(self._bus, "trace", Held)
        self.tally = Tally(self._bus)

    async def take(self, spans: Iterable[Span], agents: tuple[str, ...] | None = None) -> Receipt:
        """Return once each span is an event or is held, in JetStream."""
        # Tokens for different agents never share a trace, so none can add to, end or read another's run.
        scope = "" if agents is None else f"-{digest(*sorted(agents)).hex()}"
        by_trace: dict[str, list[Span]] = defaultdict(list)
        for span in sorted(spans, key=lambda span: span.end):
            by_trace[span.trace_id + scope].append(span)
        return await self._update(by_trace, 0.0, agents)

    async def _update(
        self, work: Mapping[str, Sequence[Span]], fired: float, agents: tuple[str, ...] | None = None
    ) -> Receipt:
        receipt, left = Receipt(), list(work)
        while left:
            some, left = left[:TRACES_AT_ONCE], left[TRACES_AT_ONCE:]
            left = await self._attempt({key: work[key] for key in some}, fired, agents, receipt) + left
        self.tally.count(receipt.skips)
        return receipt

    async def _attempt(
        self,
        work: Mapping[str, Sequence[Span]],
        fired: float,
        agents: tuple[str, ...] | None,
        receipt: Receipt,
    ) -> list[str]:
        """Publish, then note that: a crash in between repeats ids. Returns the traces to try again."""
        loaded = dict(zip(work, await asyncio.gather(*map(self._traces.read, work)), strict=True))
        held = {key: found or Held(agents=agents) for key, (found, _) in loaded.items()}
        # A trace that has grown since its timer was set has a later one.
        held = {key: each for key, each in held.items() if work[key] or 0 < each.due <= fired}
        now, limits = time.time(), self._publisher.limits()
        timed: list[tuple[float, Outgoing]] = []

        def decide() -> dict[str, tuple[Result, bytes]]:
            decided = {key: self._decide(each, work[key], now) for key, each in held.items()}
            for key, (result, _) in decided.items():
                events, result.events = result.events, []
                for span, fields in events:
                    # An output that is too large must not cost its run's end.
                    try:
                        when = fields["timestamp"].timestamp() if "timestamp" in fields else now
                        timed.append((when, checked(fields, limits, held[key].agents)))
                        result.events.append((span, fields))
                    except BadEventError as error:
                        result.refused.append((span, f"{fields['type']}: {error}"))
                        if isinstance(error, ForbiddenError):
                            receipt.forbidden = str(error)
            return decided

        size = sum(len(each.trace.spans) + len(work[key]) for key, each in held.items())
        decided = decide() if size <= INLINE_SPANS else await asyncio.to_thread(decide)
        await self._publisher.publish([message for _, message in sorted(timed, key=itemgetter(0))])
        waiting: dict[float, list[str]] = defaultdict(list)
        for key, each in held.items():
            waiting[each.due].append(key)
        await self._bus.send([Timer(due, keys).message() for due, keys in waiting.items() if due])
        written = await asyncio.gather(
            *(self._traces.write(key, body, loaded[key][1]) for key, (_, body) in decided.items())
        )
        for (result, _), is_written in zip(decided.values(), written, strict=True):
            if is_written:
                receipt.events += len(result.events)
                receipt.waiting |= result.waiting
                receipt.skips += result.skips + [Skip("invalid", s.service, why) for s, why in result.refused]
                receipt.refused |= {s.id: f"span {s.span_id}: {why}" for s, why in result.refused}
        return [key for key, is_written in zip(decided, written, strict=True) if not is_written]

    def _decide(self, held: Held, spans: Sequence[Span], now: float) -> tuple[Result, bytes]:
        trace, settings = held.trace, self._settings
        for span in spans:
            trace.add(msgspec.structs.replace(span))
        result = advance(trace, settings.evaluations, final=not spans)
        if result.waiting:
            held.since = held.since or now
            latest = held.since + max(settings.run_wait, settings.span_wait)
            held.due = latest if _is_mid_run(trace) else min(now + settings.span_wait, latest)
        else:
            held.since = held.due = 0.0
            if any(not span.parent_id and not span.from_log for span in trace.spans.values()) and trace.runs:
                trace.drop_text()
        for span_id in trace.steps.keys() & trace.spans.keys():
            trace.spans[span_id].args = trace.spans[span_id].answer = None
        if len(body := msgspec.json.encode(held)) <= self._bus.max_body:
            return result, body
        trace.thin()
        if len(body := msgspec.json.encode(held)) <= self._bus.max_body:
            return result, body
        # Too large to hold, so it is decided on what there is.
        rest = advance(trace, settings.evaluations, final=True)
        result = Result(result.events + rest.events, result.skips + rest.skips, result.refused + rest.refused)
        held.since = held.due = 0.0
        trace.drop_text()
        body = msgspec.json.encode(held)
        return result, body if len(body) <= self._bus.max_body else msgspec.json.encode(
            Held(agents=held.agents)
        )

    async def _fire(self, message: Msg) -> None:
        timer = msgspec.json.decode(message.data, type=Timer)
        if (early := timer.due - time.time()) <= 0:
            await self._update(dict.fromkeys(timer.trace_ids, ()), timer.due)
        with nats_outages():
            await (message.nak(early + 0.01) if early > 0 else message.ack())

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
