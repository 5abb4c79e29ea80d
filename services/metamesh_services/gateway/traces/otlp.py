"""OTLP's protobuf and JSON encodings of traces and logs, to plain spans and back."""

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs_service
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as trace_service
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1 import trace_pb2
from pydantic_core import from_json

from metamesh.events.codec import BadEventError, digest
from metamesh_services.gateway.traces import wire
from metamesh_services.gateway.traces.messages import parsed
from metamesh_services.gateway.traces.span import RawSpan, SpanEvent

Signal = Literal["traces", "logs"]
Request = trace_service.ExportTraceServiceRequest | logs_service.ExportLogsServiceRequest

NANO = 1e9
_HEX_ID = re.compile(r"[0-9a-fA-F]{16}|[0-9a-fA-F]{32}")
_ID_FIELDS = ("traceId", "spanId", "parentSpanId", "trace_id", "span_id", "parent_span_id")
# From the request down to its records, in either spelling.
_LEVELS: dict[Signal, Sequence[tuple[str, ...]]] = {
    "traces": [("resourceSpans", "resource_spans"), ("scopeSpans", "scope_spans"), ("spans",)],
    "logs": [("resourceLogs", "resource_logs"), ("scopeLogs", "scope_logs"), ("logRecords", "log_records")],
}
# Whatever has ids, and the way to it.
_NESTING = (*(name for levels in _LEVELS.values() for names in levels for name in names), "links")


class TooManyRecordsError(Exception):
    pass


class TooManyPartsError(Exception):
    pass


class Bounds(NamedTuple):
    records: int
    parts: int

    def check(self, records: int, parts: int = 0) -> None:
        if records > self.records:
            raise TooManyRecordsError
        if parts > self.parts:
            raise TooManyPartsError


def _value(value: AnyValue) -> Any:
    match kind := value.WhichOneof("value"):
        case "array_value":
            return [_value(each) for each in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
    return getattr(value, kind) if kind else None


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _span(span: trace_pb2.Span, resource: dict[str, Any]) -> RawSpan:
    return RawSpan(
        span.trace_id.hex(),
        span.span_id.hex(),
        span.parent_span_id.hex() if any(span.parent_span_id) else "",
        span.name,
        span.start_time_unix_nano / NANO,
        span.end_time_unix_nano / NANO,
        span.status.code == trace_pb2.Status.STATUS_CODE_ERROR,
        span.status.message,
        _attributes(span.attributes),
        resource,
        [
            SpanEvent(e.name, e.time_unix_nano / NANO, _attributes(e.attributes))
            for e in span.events
            if e.name
        ],
        (span.links[0].trace_id.hex(), span.links[0].span_id.hex()) if span.links else None,
        lost_attributes=span.dropped_attributes_count > 0,
    )


def _record(record: LogRecord, resource: dict[str, Any]) -> RawSpan | None:
    """None for an ordinary line of log."""
    attributes = _attributes(record.attributes)
    name = record.event_name or attributes.get("event.name")
    if not isinstance(name, str) or not name.startswith("gen_ai."):
        return None
    time = (record.time_unix_nano or record.observed_time_unix_nano) / NANO
    body = parsed(_value(record.body))
    event = SpanEvent(name, time, attributes | body if isinstance(body, dict) else attributes)
    trace_id, span_id = record.trace_id.hex(), record.span_id.hex()
    if name == "gen_ai.client.inference.operation.details" and not any(record.trace_id):
        # It tells of a whole call, so it needs no span.
        own = digest(time, event.attributes).hex()
        trace_id, span_id = own.zfill(32), own[:16]
    return RawSpan(
        trace_id, span_id, "", name, time, time, False, "", attributes, resource, [event], from_log=True
    )


def _ids_to_base64(node: Any) -> None:
    """OTLP's JSON has ids in hex, which protobuf's parser would read as base64."""
    if not isinstance(node, dict):
        return
    for name in _ID_FIELDS:
        if isinstance(text := node.get(name), str) and _HEX_ID.fullmatch(text):
            node[name] = base64.b64encode(bytes.fromhex(text)).decode()
    for name in _NESTING:
        for child in node[name] if isinstance(node.get(name), list) else ():
            _ids_to_base64(child)


def _count_records(node: Any, levels: Sequence[tuple[str, ...]]) -> int:
    if not levels:
        return 1
    lists = [node.get(name) for name in levels[0]] if isinstance(node, dict) else []
    return sum(
        _count_records(each, levels[1:]) for found in lists if isinstance(found, list) for each in found
    )


def parse(
    signal: Signal, body: bytes | dict[str, Any], is_json: bool, bounds: Bounds | None = None
) -> Request:
    """A request past `bounds` is refused before it is built, which is the costly part."""
    request: Request = (
        trace_service.ExportTraceServiceRequest()
        if signal == "traces"
        else logs_service.ExportLogsServiceRequest()
    )
    try:
        if isinstance(body, bytes) and not is_json:
            # No field takes less than two bytes.
            if bounds and len(body) > min(2 * bounds.records, bounds.parts):
                bounds.check(*wire.measure(body, request.DESCRIPTOR, *bounds))
            request.ParseFromString(body)
        elif isinstance(document := from_json(body) if isinstance(body, bytes) else body, dict):
            if bounds:
                bounds.check(_count_records(document, _LEVELS[signal]))
            _ids_to_base64(document)
            json_format.ParseDict(document, request, ignore_unknown_fields=True)
        else:
            raise ValueError("expected a JSON object")
    except (DecodeError, json_format.ParseError, ValueError, OverflowError, RecursionError) as error:
        raise BadEventError(f"not an OTLP request of {signal}: {str(error)[:300]}") from None
    return request


def spans_of(request: Request) -> Iterator[RawSpan]:
    if isinstance(request, trace_service.ExportTraceServiceRequest):
        for spans in request.resource_spans:
            resource = _attributes(spans.resource.attributes)
            yield from (_span(span, resource) for scope in spans.scope_spans for span in scope.spans)
        return
    for logs in request.resource_logs:
        resource = _attributes(logs.resource.attributes)
        records = (_record(record, resource) for scope in logs.scope_logs for record in scope.log_records)
        yield from filter(None, records)


def has_ids(span: RawSpan) -> bool:
    return (len(span.trace_id), len(span.span_id)) == (32, 16) and bool(span.trace_id.strip("0"))


def _encoded(message: Message, is_json: bool) -> bytes:
    return (
        json_format.MessageToJson(message, indent=None).encode() if is_json else message.SerializeToString()
    )


def reply(signal: Signal, rejected: int, message: str, is_json: bool) -> bytes:
    """A `message` with nothing rejected is a warning."""
    if signal == "traces":
        spans = trace_service.ExportTracePartialSuccess(rejected_spans=rejected, error_message=message)
        return _encoded(
            trace_service.ExportTraceServiceResponse(partial_success=spans if message else None), is_json
        )
    logs = logs_service.ExportLogsPartialSuccess(rejected_log_records=rejected, error_message=message)
    return _encoded(
        logs_service.ExportLogsServiceResponse(partial_success=logs if message else None), is_json
    )
