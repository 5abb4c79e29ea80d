"""Fuzzes the OTLP mapping: any request gives valid events, rejected spans or a 4xx, and nothing else."""

import json
import sys
from contextlib import suppress
from typing import Any

import atheris
from starlette.exceptions import HTTPException

with atheris.instrument_imports(include=["metamesh_services.gateway.otlp", "google.protobuf.json_format"]):
    from metamesh.events.codec import FLEET_TYPES, decode
    from metamesh.runtime.settings import Limits
    from metamesh_services.gateway.otlp.mapping import to_messages
    from metamesh_services.gateway.otlp.wire import Span, SpanEvent, read_spans, reply
    from metamesh_services.gateway.settings import Evaluation, GatewaySettings

LIMITS = Limits()
MEANINGS = {"user": Evaluation(event="confidence"), "tool": Evaluation(event="outcome", worst=1, best=0)}
# Random bytes seldom spell a convention, so most inputs are built from its words.
WORDS = """user assistant ai tool text messages role type data kwargs content parts input output status
    error structured_response lc_agent_name langgraph_node LangGraph __REDACTED__"""
ATTRIBUTES = """gen_ai.agent.name gen_ai.agent.call.id gen_ai.tool.name gen_ai.tool.call.arguments tool.name
    gen_ai.tool.call.result gen_ai.input.messages gen_ai.output.messages gen_ai.request.model final_result
    input.value output.value metadata error.type exception.message service.name service.version
    gen_ai.evaluation.name gen_ai.evaluation.score.value gen_ai.evaluation.score.label
    evaluations.0.evaluation.name evaluations.0.evaluation.score"""
OTLP_FIELDS = """traceId spanId parentSpanId name kind status code links events attributes key value values
    stringValue intValue doubleValue boolValue bytesValue arrayValue kvlistValue endTimeUnixNano"""
KINDS = [("gen_ai.operation.name", name) for name in ("invoke_agent", "execute_tool", "chat")]
KINDS += [("openinference.span.kind", name) for name in ("AGENT", "TOOL", "LLM", "CHAIN")]


def value(source: Any, words: list[str], depth: int = 0) -> Any:
    choice, count = source.ConsumeIntInRange(0, 8 if depth < 5 else 4), source.ConsumeIntInRange(0, 3)
    if choice < 5:
        text, number = source.ConsumeUnicodeNoSurrogates, source.ConsumeFloat
        makers = [
            lambda: source.PickValueInList(words),
            lambda: text(6),
            number,
            lambda: source.ConsumeInt(9),
        ]
        return [*makers, lambda: (None, True, 10**400, 0.5)[count]][choice]()
    if choice == 5:
        return [value(source, words, depth + 1) for _ in range(count)]
    if choice == 6:
        return json.dumps(value(source, words, depth + 1))
    return {source.PickValueInList(words): value(source, words, depth + 1) for _ in range(count)}


def span(source: Any) -> Span:
    def attributes() -> dict[str, Any]:
        names = [source.PickValueInList(ATTRIBUTES.split()) for _ in range(source.ConsumeIntInRange(0, 4))]
        return {name: value(source, WORDS.split()) for name in names}

    own, parent = (f"{source.ConsumeIntInRange(0, 3):016x}" for _ in range(2))
    start, end = (source.ConsumeUInt(8) / 1e9 for _ in range(2))
    event = SpanEvent(source.PickValueInList(["exception", "gen_ai.evaluation.result"]), end, attributes())
    own_attributes = dict([source.PickValueInList(KINDS)]) | attributes()
    name, failed = source.PickValueInList(WORDS.split()), source.ConsumeBool()
    return Span("ab" * 16, own, parent, name, start, end, failed, "", own_attributes, attributes(), [event])


def spans_from(data: bytes) -> list[Span]:
    source = atheris.FuzzedDataProvider(data)
    choice = source.ConsumeIntInRange(0, 3)
    if choice == 0:
        return read_spans(data, False, 1000)
    if choice == 1:
        fields = OTLP_FIELDS.split()
        odd = {"attributes": [{"key": "k", "value": {source.PickValueInList(fields): value(source, fields)}}]}
        scope = {"spans": [odd, value(source, fields)]}
        return read_spans(json.dumps({"resourceSpans": [{"scopeSpans": [scope]}]}).encode(), True, 1000)
    return [span(source) for _ in range(source.ConsumeIntInRange(1, 4))]


def map_one(data: bytes) -> None:
    with suppress(HTTPException):
        messages, rejections = to_messages(spans_from(data), GatewaySettings(evaluations=MEANINGS), LIMITS)
        reply(rejections, is_json=True)
        for message in messages:
            decode(FLEET_TYPES[message.subject.rpartition(".")[2]], message.body)


if __name__ == "__main__":
    atheris.Setup([*sys.argv, "-len_control=0", "-max_len=512"], map_one)
    atheris.Fuzz()
