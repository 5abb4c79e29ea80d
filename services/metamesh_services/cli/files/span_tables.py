"""Phoenix's and LangSmith's exports, in which a row is a span, as the spans that they were sent."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from metamesh.events.base import epoch
from metamesh.events.codec import BadEventError
from metamesh_services.gateway.rows.dates import Dates
from metamesh_services.gateway.rows.values import is_nothing
from metamesh_services.gateway.traces.messages import structure
from metamesh_services.gateway.traces.span import RawSpan, SpanEvent

_LANGSMITH = {"id", "trace_id", "parent_run_id", "run_type", "inputs", "outputs"}
_PHOENIX = ({"span_kind", "context.span_id", "context.trace_id"}, {"span_kind", "context", "attributes"})
# Phoenix gives the other attributes back nested, but these were sent as one JSON text.
_WHOLE = ("input.value", "output.value", "metadata")


def has_spans(columns: Collection[str]) -> bool:
    return any(wanted.issubset(columns) for wanted in (_LANGSMITH, *_PHOENIX))


def _object(value: Any) -> dict[str, Any]:
    return found if isinstance(found := structure(value), dict) else {}


def _objects(value: Any) -> list[dict[str, Any]]:
    return [_object(each) for each in found] if isinstance(found := structure(value), list) else []


def _word(value: Any) -> str:
    return "" if is_nothing(value) else str(value)


def _flat(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if value in (None, "") or (isinstance(value, float) and math.isnan(value)):
        return
    if name.endswith(_WHOLE) or not (inner := structure(value)) or not isinstance(inner, dict | list):
        yield name, structure(value) if name == "metadata" else value
    elif name.startswith("gen_ai.") and isinstance(inner, list):
        yield name, inner
    else:
        for key, each in inner.items() if isinstance(inner, dict) else enumerate(inner):
            yield from _flat(f"{name}.{key}".removeprefix("."), each)


def _span(row: Mapping[str, Any], dates: Dates, ids: tuple[Any, Any, Any]) -> RawSpan:
    trace_id, span_id, parent_id = map(_word, ids)
    if not (trace_id and span_id):
        raise BadEventError("a span needs its own id and its trace's")
    times = (row.get(name) for name in ("start_time", "end_time"))
    start, end = (0.0 if is_nothing(when) else epoch(dates.moment(when)) for when in times)
    return RawSpan(trace_id, span_id, parent_id, _word(row.get("name")), start, end or start)


def _phoenix(row: Mapping[str, Any], dates: Dates) -> RawSpan:
    context = _object(row.get("context"))
    trace_id, span_id = (row.get(f"context.{name}") or context.get(name) for name in ("trace_id", "span_id"))
    span = _span(row, dates, (trace_id, span_id, row.get("parent_id")))
    span.failed, span.status_message = row.get("status_code") == "ERROR", _word(row.get("status_message"))
    span.attributes = {"openinference.span.kind": row["span_kind"]}
    for column, value in row.items():
        if column.partition(".")[0] == "attributes":
            span.attributes.update(_flat(column.partition(".")[2], value))
    span.events = [
        SpanEvent(_word(event.get("name")), span.end, _object(event.get("attributes")))
        for event in _objects(row.get("events"))
    ]
    return span


def _langsmith(row: Mapping[str, Any], dates: Dates) -> RawSpan:
    span = _span(row, dates, (row.get("trace_id"), row.get("id"), row.get("parent_run_id")))
    span.status_message = _word(row.get("error"))
    span.failed = bool(span.status_message)
    metadata = _object(_object(row.get("extra")).get("metadata"))
    # Its `session_id` is the project's. A conversation is a key of the metadata.
    attributes = {
        "langsmith.span.kind": row.get("run_type"),
        "gen_ai.prompt": structure(row.get("inputs")),
        "gen_ai.completion": structure(row.get("outputs")) or None,
        "gen_ai.request.model": metadata.get("ls_model_name"),
        "gen_ai.usage.input_tokens": row.get("prompt_tokens"),
        "gen_ai.usage.output_tokens": row.get("completion_tokens"),
        "gen_ai.usage.input_token_details": structure(row.get("prompt_token_details")),
        "gen_ai.usage.cost": row.get("total_cost"),
        "metadata": metadata,
    }
    span.attributes = {name: value for name, value in attributes.items() if value not in (None, "")}
    for name, stats in _object(row.get("feedback_stats")).items():
        if (score := _object(stats).get("avg")) is not None:
            fields = {"gen_ai.evaluation.name": name, "gen_ai.evaluation.score.value": score}
            span.events.append(SpanEvent("gen_ai.evaluation.result", span.end, fields))
    return span


def spans_of(row: Mapping[str, Any], dates: Dates) -> Iterator[RawSpan]:
    if "span_kind" in row:
        yield _phoenix(row, dates)
        return
    yield _langsmith(row, dates)
    for child in _objects(row.get("child_runs")):
        yield from spans_of(child, dates)
