"""Langfuse's trace exports as spans, with the attributes that its own SDK would have sent."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic_core import from_json

from metamesh.events.base import epoch
from metamesh_services.gateway.traces.conventions import mapping, text
from metamesh_services.gateway.traces.reading import UUID, read_span
from metamesh_services.gateway.traces.span import RawSpan, Score, Span

# The span that stands for the trace itself.
ROOT = "trace"
# Langfuse's own evaluators of these names score 1 for the worst.
LOWER_IS_BETTER = ("hallucination", "toxicity")
_NOT_NUMBERS = ("CATEGORICAL", "TEXT", "CORRECTION")


def is_export(document: Mapping[str, Any]) -> bool:
    """A download from a trace's page, or a trace, an observation or a score as the API lists them."""
    if "agent_name" in document:
        return False
    match document:
        case {"trace": {"id": _}} | {"id": _, "observations": list()} | {"id": _, "htmlPath": _}:
            return True
        case {"id": _, "traceId": _, "startTime": _} | {"name": _, "dataType": _}:
            return bool(document.keys() & {"traceId", "subject", "projectId"})
        case {"data": [], "meta": _}:
            return True
        case {"data": [dict(first), *_]}:
            return is_export(first)
    return {"id", "timestamp", "input", "output", "sessionId"} <= document.keys()


def _decoded(value: Any) -> Any:
    """Values are JSON inside JSON strings, sometimes twice over."""
    for _ in range(2):
        if isinstance(value, str) and (value.startswith('"') or value == "null"):
            with suppress(ValueError, TypeError):
                value = from_json(value)
    return value


def _time(value: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        return min(max(epoch(datetime.fromisoformat(value)), 0.0), 2.0**34)
    return 0.0


def _objects(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _raw(found: dict[str, Any], trace_id: str, span_id: str) -> RawSpan:
    metadata = mapping(_decoded(found.get("metadata")))
    own = {
        "langfuse.observation.type": found.get("type", "span"),
        "langfuse.observation.input": _decoded(found.get("input")),
        "langfuse.observation.output": _decoded(found.get("output")),
        "langfuse.observation.model.name": found.get("model"),
        "langfuse.observation.usage_details": found.get("usageDetails") or found.get("usage"),
        "langfuse.observation.cost_details": found.get("costDetails") or {"total": found.get("totalCost")},
        "session.id": found.get("sessionId"),
        "user.id": found.get("userId"),
        "gen_ai.agent.version": found.get("version") or found.get("release"),
        "environment": found.get("environment"),
        "metadata": metadata,
    }
    # The trace repeats the attributes of its first observation.
    attributes = {} if span_id == ROOT else mapping(metadata.get("attributes"))
    start = _time(found.get("startTime") or found.get("timestamp"))
    return RawSpan(
        trace_id,
        span_id,
        "" if span_id == ROOT else text(found, "parentObservationId") or ROOT,
        text(found, "name"),
        start,
        _time(found.get("endTime")) or start,
        found.get("level") == "ERROR",
        text(found, "statusMessage"),
        {name: value for name, value in own.items() if value is not None} | attributes,
        mapping(metadata.get("resourceAttributes")),
    )


def _score(found: dict[str, Any], trace_id: str) -> Span:
    name, time = text(found, "name"), _time(found.get("timestamp"))
    # The current API says what a score is about in `subject`, and gives a category as its `value`.
    subject = mapping(found.get("subject"))
    about = {text(subject, "kind"): text(subject, "id")}
    trace_id = trace_id or about.get("trace") or text(subject, "traceId")
    span_id = text(found, "observationId") or about.get("observation") or ROOT
    value = None if found.get("dataType") in _NOT_NUMBERS else found.get("value")
    assumed = None
    if isinstance(value, int | float) and 0 <= value <= 1:
        assumed = round(1.0 - value, 12) if name.lower() in LOWER_IS_BETTER else float(value)
    score = Score(name, value, text(found, "stringValue", "value"), time, assumed)
    return Span(trace_id, span_id, scores=[score], from_log=True)


def _trace(trace: dict[str, Any], observations: list[Span], labels: Mapping[str, str]) -> Span:
    root = read_span(_raw(trace, text(trace, "id"), ROOT), labels)
    root.start = min((span.start for span in observations if span.start), default=root.start)
    root.end = max((span.end for span in observations), default=root.start)
    if not observations and isinstance(latency := trace.get("latency"), int | float) and 0 < latency < 1e6:
        root.end += latency
    # With nothing beneath it that could be a run, the trace is one.
    is_bare = not any(span.kind in ("agent", "model") for span in observations)
    root.kind = "agent" if is_bare and root.answer is not None else "chain"
    if failed := next((span for span in observations if span.parent_id == ROOT and span.error), None):
        root.error, root.failure = failed.error, failed.failure
    return root


def spans_of(document: dict[str, Any], labels: Mapping[str, str]) -> Iterator[Span]:
    if "data" in document and "id" not in document:
        for each in _objects(document["data"]):
            yield from spans_of(each, labels)
    elif "dataType" in document:
        yield _score(document, text(document, "traceId"))
    elif "startTime" in document:
        span = read_span(_raw(document, text(document, "traceId"), text(document, "id")), labels)
        span.service = span.service or ("" if UUID.search(name := text(document, "traceName")) else name)
        yield span
    else:
        trace = mapping(document.get("trace")) or document
        trace_id = text(trace, "id")
        found = _objects(document.get("observations")) or _objects(trace.get("observations"))
        observations = [read_span(_raw(each, trace_id, text(each, "id")), labels) for each in found]
        root = _trace(trace, observations, labels)
        for span in (*observations, root):
            span.service = span.service or ("" if UUID.search(root.name) else root.name)
            span.version = span.version or root.version
            yield span
        for each in _objects(trace.get("scores")) or _objects(document.get("scores")):
            yield _score(each, trace_id)
