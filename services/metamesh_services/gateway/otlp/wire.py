"""OTLP's protobuf and JSON encodings, to plain spans and back."""

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2
from pydantic_core import from_json
from starlette.exceptions import HTTPException

NANO = 1e9
_HEX_ID = re.compile(r"[0-9a-fA-F]{16}|[0-9a-fA-F]{32}")
_ID_FIELDS = ("traceId", "spanId", "parentSpanId", "trace_id", "span_id", "parent_span_id")
# From the request down to whatever has ids.
_NESTING = ("resourceSpans", "resource_spans", "scopeSpans", "scope_spans", "spans", "links")


class SpanEvent(NamedTuple):
    name: str
    time: float
    attributes: dict[str, Any]


@dataclass(slots=True, eq=False)
class Span:
    """Ids are hex, and times are epoch seconds or 0. `link` is the trace and span id of the first link."""

    trace_id: str
    span_id: str
    parent_id: str = ""
    name: str = ""
    start: float = 0.0
    end: float = 0.0
    failed: bool = False
    status_message: str = ""
    attributes: dict[str, Any] = field(default_factory=dict)
    resource: dict[str, Any] = field(default_factory=dict)
    events: list[SpanEvent] = field(default_factory=list)
    link: tuple[str, str] | None = None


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


def _span(span: trace_pb2.Span, resource: dict[str, Any]) -> Span:
    return Span(
        span.trace_id.hex(),
        span.span_id.hex(),
        span.parent_span_id.hex(),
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


def _parse(body: bytes, is_json: bool) -> ExportTraceServiceRequest:
    request = ExportTraceServiceRequest()
    try:
        if not is_json:
            request.ParseFromString(body)
        elif isinstance(document := from_json(body), dict):
            _ids_to_base64(document)
            json_format.ParseDict(document, request, ignore_unknown_fields=True)
        else:
            raise ValueError("expected a JSON object")
    except (DecodeError, json_format.ParseError, ValueError, OverflowError) as error:
        raise HTTPException(400, f"not an OTLP trace request: {str(error)[:300]}") from None
    return request


def read_spans(body: bytes, is_json: bool, most: int) -> list[Span]:
    spans: list[Span] = []
    for resource_spans in _parse(body, is_json).resource_spans:
        resource = _attributes(resource_spans.resource.attributes)
        for scope in resource_spans.scope_spans:
            if len(spans) + len(scope.spans) > most:
                raise HTTPException(
                    413, f"the request has more than {most:,} spans (gateway.events_per_request)"
                )
            spans += [_span(span, resource) for span in scope.spans]
    return spans


def reply(rejections: list[str], is_json: bool) -> bytes:
    response = ExportTraceServiceResponse()
    if rejections:
        response.partial_success.rejected_spans = len(rejections)
        response.partial_success.error_message = rejections[0]
    return (
        json_format.MessageToJson(response, indent=None).encode() if is_json else response.SerializeToString()
    )
