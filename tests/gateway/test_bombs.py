"""Small requests that would be vast once parsed."""

import gzip

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from metamesh_services.gateway.traces import otlp

JSON, PROTOBUF = "application/json", "application/x-protobuf"


def spans(count, attributes=0):
    request = ExportTraceServiceRequest()
    scope = request.resource_spans.add().scope_spans.add()
    for _ in range(count):
        span = scope.spans.add(name="n" * 200, start_time_unix_nano=1, kind=2, flags=1)
        for _ in range(attributes):
            span.attributes.add(key="k").value.int_value = -1
    return request.SerializeToString()


async def test_a_request_of_too_many_values_or_spans_is_refused_on_every_route(serve):
    client, empties = await serve(gateway={"events_per_request": 50}), b"{}," * 2_000_000 + b"{}"
    bombs = [
        ("/api/metacognition/events", JSON, b'{"x": [%b]}' % empties, "more values"),
        ("/api/metacognition/forget", PROTOBUF, b"[%b]" % empties, "more values"),
        ("/v1/logs", JSON, b'{"resourceLogs": [%b]}' % empties, "more values"),
        (
            "/v1/traces",
            JSON,
            b'{"resourceSpans": [{"scope_spans": [{"spans": [%b]}]}]}' % empties[-302:],
            "50 spans",
        ),
        ("/v1/traces", PROTOBUF, spans(1) * 20_000, "50 spans"),
    ]
    for path, media, body, reason in bombs:
        headers = {"Content-Type": media, "Content-Encoding": "gzip"}
        answer = await client.post(path, content=gzip.compress(body, 1), headers=headers)
        assert (answer.status_code, reason.encode() in answer.content) == (413, True), path


def test_protobuf_is_measured_exactly_before_it_is_parsed():
    # Two messages above the spans, four fields in each, and two messages and two fields for each attribute.
    body, parts = spans(3, attributes=10), 2 * 2 + 3 * (2 + 4 + 10 * 6)
    assert otlp.parse("traces", body, False, otlp.Bounds(3, parts)).SerializeToString() == body
    with pytest.raises(otlp.TooManyRecordsError):
        otlp.parse("traces", body, False, otlp.Bounds(2, parts))
    with pytest.raises(otlp.TooManyPartsError):
        otlp.parse("traces", body, False, otlp.Bounds(3, parts - 1))
