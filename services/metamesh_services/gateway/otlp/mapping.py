"""Agent spans become tasks, outputs and run ends; tool spans, steps; evaluations, confidences or outcomes.

Every id follows from the span's, so an exporter that tries again publishes the same events.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

from metamesh.events.base import MAX_NAME, moment
from metamesh.events.codec import BadEventError, Outgoing
from metamesh.runtime.settings import Limits
from metamesh_services.gateway.otlp import content
from metamesh_services.gateway.otlp.runs import Placed, first_text, place
from metamesh_services.gateway.otlp.wire import Span
from metamesh_services.gateway.rows import checked
from metamesh_services.gateway.settings import Evaluation, GatewaySettings

Fields = dict[str, Any]

_MODEL = ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name", "model_name")
_QUESTION = ("gen_ai.input.messages", "input.value", "pydantic_ai.all_messages")
_ANSWER = ("final_result", "gen_ai.output.messages", "output.value")
_TOKENS = {
    "input_tokens": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    "output_tokens": (
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
    ),
}
MAX_ERROR = 2000


def _first(span: Span, *names: str) -> Any:
    return next((span.attributes[name] for name in names if span.attributes.get(name) is not None), None)


def _id(span: Span) -> str:
    return f"{span.trace_id}-{span.span_id}"


def _failed(span: Span) -> bool:
    return span.failed or "error.type" in span.attributes


def _finish_reason(span: Span) -> Any:
    match content.parsed(_first(span, "gen_ai.response.finish_reasons", "llm.finish_reason", *_ANSWER)):
        case [{"finish_reason": reason}, *_] | {"choices": [{"finish_reason": reason}, *_]}:
            return reason
    reason = _first(span, "gen_ai.response.finish_reasons", "llm.finish_reason")
    return reason[0] if reason and isinstance(reason, list) else reason


def _measured(span: Span, calls: Sequence[Span]) -> Fields:
    fields: Fields = {
        "latency_ms": round((span.end - span.start) * 1000, 3) if 0 < span.start <= span.end else None,
        "finish_reason": _finish_reason(max(calls, key=lambda call: call.end, default=span)),
    }
    for field, names in _TOKENS.items():
        counts = [count for call in calls if isinstance(count := _first(call, *names), int)]
        fields[field] = _first(span, *names) or (sum(counts) if counts else None)
    return fields


def _agent_events(span: Span, calls: Sequence[Span]) -> Iterator[Fields]:
    """`calls` are the run's model calls in this request, which may have what the agent span leaves out."""
    asked, answered = _first(span, *_QUESTION), _first(span, *_ANSWER)
    model = first_text(span.attributes, *_MODEL)
    if calls:
        first, last = min(calls, key=lambda call: call.start), max(calls, key=lambda call: call.end)
        asked = _first(first, "gen_ai.input.messages") if asked is None else asked
        answered = _first(last, "gen_ai.output.messages") if answered is None else answered
        model = model or first_text(last.attributes, *_MODEL)
    common = {"id": _id(span), "model": model[:MAX_NAME] or None}
    task, output = content.question(asked), content.answer(answered)
    if task:
        yield {"type": "task", "timestamp": span.start, "text": task, **common}
    if output is not None and not _failed(span):
        fields = {"output": output, "task": task, **_measured(span, calls)}
        yield {"type": "output", "timestamp": span.end, **fields, **common}
    yield {"type": "run_end", "timestamp": span.end, "success": not _failed(span), **common}


def _error(span: Span) -> str | bool:
    raised = (event.attributes for event in reversed(span.events) if event.name == "exception")
    message = first_text(next(raised, {}), "exception.message") or span.status_message
    return message[:MAX_ERROR] or first_text(span.attributes, "error.type") or True


def _step(span: Span) -> Fields:
    args = content.parsed(_first(span, "gen_ai.tool.call.arguments", "input.value", "tool_arguments"))
    observation, erred = content.tool_result(
        _first(span, "gen_ai.tool.call.result", "output.value", "tool_response")
    )
    # Calls that merely look alike, because what tells them apart is hidden, are no loop.
    hidden = f"hidden:{span.span_id}"
    if args == content.REDACTED or (args is None and observation in (None, content.REDACTED)):
        args = hidden
    return {
        "type": "step",
        "id": _id(span),
        "timestamp": span.end,
        "tool": first_text(span.attributes, "gen_ai.tool.name", "tool.name")
        or span.name.removeprefix("execute_tool "),
        "args": args,
        "observation": hidden if observation == content.REDACTED else observation,
        "error": _error(span) if erred or _failed(span) else None,
    }


def _evaluations(span: Span) -> Iterator[tuple[str, Any, str, float]]:
    """The name, score, label and time of each."""
    for name, time, found in span.events:
        if name == "gen_ai.evaluation.result":
            score, label = (
                found.get("gen_ai.evaluation.score.value"),
                first_text(found, "gen_ai.evaluation.score.label"),
            )
            yield first_text(found, "gen_ai.evaluation.name"), score, label, time or span.end
    found = span.attributes
    for key in found:
        if key.startswith("evaluations.") and key.endswith(".evaluation.name"):
            stem = key.removesuffix("name")
            yield (
                first_text(found, key),
                found.get(stem + "score"),
                first_text(found, stem + "label"),
                span.end,
            )


def _share(name: str, score: Any, label: str, meaning: Evaluation) -> float | None:
    """Where the score lies from worst (0) to best (1). None if the evaluation gave nothing to go by."""
    if score is None:
        return meaning.labels.get(label)
    try:
        share = round((float(score) - meaning.worst) / (meaning.best - meaning.worst), 12)
    except (TypeError, ValueError):
        share = math.nan
    if not 0 <= share <= 1:
        raise BadEventError(
            f"the score of {name!r} is not a number from {meaning.worst:g} to {meaning.best:g}"
        )
    return abs(share)


def _judged_output(placed: Placed) -> str:
    span = placed.span
    if placed.owner:
        return _id(placed.owner)
    return "-".join(span.link) if span.link else f"{span.trace_id}-{span.parent_id or span.span_id}"


def _judgements(placed: Placed, meanings: Mapping[str, Evaluation]) -> Iterator[Fields]:
    # An evaluation of a tool call says nothing of the agent's answer.
    for name, score, label, time in _evaluations(placed.span) if placed.role != "tool" else ():
        if (meaning := meanings.get(name)) and (share := _share(name, score, label, meaning)) is not None:
            common = {
                "id": f"{_id(placed.span)}-{name}",
                "timestamp": time,
                "output_id": _judged_output(placed),
            }
            if meaning.event == "outcome":
                correct = share >= meaning.correct_from
                yield {"type": "outcome", "name": name, "score": share, "correct": correct, **common}
            else:
                yield {"type": "confidence", "confidence": share, "protocol_name": name, **common}


def _events(placed: Placed, calls: Sequence[Span], meanings: Mapping[str, Evaluation]) -> Iterator[Fields]:
    if placed.role == "agent":
        yield from _agent_events(placed.span, calls)
    elif placed.role == "tool":
        yield _step(placed.span)
    yield from _judgements(placed, meanings)


def _labels(placed: Placed, chosen: Mapping[str, str]) -> dict[str, str]:
    found = placed.span.resource | (placed.owner or placed.span).attributes | placed.span.attributes
    values = {label: found.get(attribute) for label, attribute in chosen.items()}
    return {label: str(value)[:MAX_NAME] for label, value in values.items() if isinstance(value, str | int)}


def _message(placed: Placed, fields: Fields, limits: Limits) -> Outgoing:
    span = placed.span
    if (len(span.trace_id), len(span.span_id)) != (32, 16):
        raise BadEventError("a span needs a trace id of 16 bytes and a span id of 8")
    version = first_text(span.attributes, "gen_ai.agent.version") or first_text(
        span.resource, "service.version"
    )
    fields = fields | {
        "agent_name": placed.agent_name,
        "run_id": placed.run_id,
        "trace_id": span.trace_id,
        "agent_version": version[:MAX_NAME] or None,
        "timestamp": moment(fields["timestamp"]) if fields["timestamp"] else None,
    }
    return checked({name: value for name, value in fields.items() if value is not None}, limits)


def to_messages(
    spans: Sequence[Span], settings: GatewaySettings, limits: Limits
) -> tuple[list[Outgoing], list[str]]:
    """The events, oldest first, and one reason for each span that lost any."""
    everything = place(spans)
    calls: dict[Span | None, list[Span]] = defaultdict(list)
    for placed in everything:
        if placed.role == "model":
            calls[placed.owner].append(placed.span)
    timed: list[tuple[float, Outgoing]] = []
    rejections: dict[Span, str] = {}
    for placed in everything:
        try:
            for fields in _events(placed, calls.get(placed.span, ()), settings.evaluations):
                fields["labels"] = _labels(placed, settings.labels) or None
                # An output that is too large must not cost its run's end.
                try:
                    timed.append((fields["timestamp"], _message(placed, fields, limits)))
                except BadEventError as error:
                    rejections[placed.span] = f"{fields['type']}: {error}"
        except BadEventError as error:
            rejections[placed.span] = str(error)
    reasons = [f"span {span.span_id[:16]}: {reason}" for span, reason in rejections.items()]
    return [message for _, message in sorted(timed, key=itemgetter(0))], reasons
