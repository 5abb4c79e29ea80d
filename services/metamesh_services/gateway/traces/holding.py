"""What is stored of a trace between requests: no credentials, and no more text than it still needs."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec

from metamesh import credentials
from metamesh_services.gateway.settings import GatewaySettings
from metamesh_services.gateway.traces.patience import Patience
from metamesh_services.gateway.traces.runs import agent_name, place
from metamesh_services.gateway.traces.span import Span
from metamesh_services.gateway.traces.trace import Result, Trace, advance


class Held(msgspec.Struct, omit_defaults=True):
    """`since` and `due` are 0 unless some of the trace's spans are waiting for others."""

    trace: Trace = msgspec.field(default_factory=Trace)
    since: float = 0.0
    due: float = 0.0
    # The patterns of the token that sent it, which also bind what its timer publishes.
    agents: tuple[str, ...] | None = None


class _Due(msgspec.Struct):
    due: float = 0.0


def is_waiting(body: bytes) -> bool:
    return msgspec.json.decode(body, type=_Due).due > 0


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield "", name
            yield from _texts(inner, name)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _texts(inner, key)


def _masked(value: Any, found: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {_masked(name, found): _masked(inner, found) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(inner, found) for inner in value]
    return credentials.mask(value, found) if isinstance(value, str) else value


def _content(span: Span) -> tuple[Any, ...]:
    """Its names, labels and error were masked when they were read."""
    return span.task, span.args, span.answer, [score.value for score in span.scores]


def _mask(span: Span) -> None:
    if found := credentials.find(_texts(_content(span))):
        span.task, span.args, span.answer, values = _masked(_content(span), found)
        scores = zip(span.scores, values, strict=True)
        span.scores = [msgspec.structs.replace(score, value=value) for score, value in scores]


class Holder:
    """Adds spans to a held trace, and gives the events that follow and the record to store."""

    def __init__(self, settings: GatewaySettings, stores_text: bool, life: float) -> None:
        self._meanings, self._stores_text = settings.evaluations, stores_text
        # A trace must be decided well before the stream lets it expire.
        self._patience = Patience(settings, longest=life / 2)

    def add(self, held: Held, spans: Sequence[Span], now: float, most_bytes: int) -> tuple[Result, bytes]:
        """With no `spans`, the trace's time is up."""
        trace = held.trace
        stored = {span_id: _content(span) for span_id, span in trace.spans.items()}
        for span in spans:
            trace.add(msgspec.structs.replace(span))
        result = advance(trace, self._meanings, final=not spans)
        self._patience.learn(held.agents, result)
        self._tidy(held, result, now)
        for span_id, span in trace.spans.items():
            if _content(span) != stored.get(span_id):
                _mask(span)
        if len(body := msgspec.json.encode(held)) <= most_bytes:
            return result, body
        trace.thin()
        # Too large to hold. Its steps stop waiting first, and then, if need be, all its spans.
        for final in (False, True):
            if len(body := msgspec.json.encode(held)) <= most_bytes:
                return result, body
            result = result.then(advance(trace, self._meanings, final, hurry_steps=True))
            self._tidy(held, result, now)
        trace.drop_text()
        body = msgspec.json.encode(held)
        return result, body if len(body) <= most_bytes else msgspec.json.encode(Held(agents=held.agents))

    def _tidy(self, held: Held, result: Result, now: float) -> None:
        trace = held.trace
        for span_id in trace.steps.keys() & trace.spans.keys():
            trace.spans[span_id].args = trace.spans[span_id].answer = None
        if result.waiting:
            held.since = held.since or now
            held.due = self._patience.due(held.agents, result.orphans, held.since, now)
            return
        held.since = held.due = 0.0
        if not self._stores_text:
            trace.drop_text()
            trace.drop_details()
        elif trace.runs and any(not span.parent_id and not span.from_log for span in trace.spans.values()):
            trace.drop_text()


def without_agent(held: Held, name: str) -> Held | None:
    """`held` itself if it has nothing of that agent, and None if nothing of it need be kept."""
    trace = held.trace
    published = trace.steps | trace.runs
    own = {span_id for span_id, (agent, _) in published.items() if agent == name}
    for node in place(trace.spans.values(), trace.runs, final=False):
        owner = published.get((node.run or node).span.span_id, (agent_name(node.run or node),))[0]
        if name in (owner, node.span.agent):
            own.add(node.span.span_id)
    if not own:
        return held
    if not held.due or own >= trace.spans.keys():
        return None
    # Another agent's spans are still waiting in it.
    parts = (trace.spans, trace.done, trace.runs, trace.steps)
    rest: list[Any] = [{key: value for key, value in part.items() if key not in own} for part in parts]
    return msgspec.structs.replace(held, trace=Trace(*rest))
