"""Fuzzes the OTLP mapping: any request gives valid events, rejected spans or a 4xx, and nothing else."""

import json
import sys
from contextlib import suppress
from typing import Any

import atheris

with atheris.instrument_imports(include=["metamesh_services.gateway.traces", "google.protobuf.json_format"]):
    import msgspec

    from metamesh.events.codec import FLEET_TYPES, BadEventError, decode
    from metamesh.runtime.settings import Limits
    from metamesh_services.gateway.rows.events import checked
    from metamesh_services.gateway.settings import Evaluation, GatewaySettings
    from metamesh_services.gateway.traces import otlp
    from metamesh_services.gateway.traces.holding import Held, Holder, without_agent
    from metamesh_services.gateway.traces.reading import read_span
    from metamesh_services.gateway.traces.span import RawSpan, SpanEvent

LIMITS = Limits()
MEANINGS = {"user": Evaluation(event="confidence"), "tool": Evaluation(event="outcome", worst=1, best=0)}
# Random bytes seldom spell a convention, so most inputs are built from its words.
WORDS = """user assistant ai tool text messages role type data kwargs content parts input output status
    error structured_response lc_agent_name langgraph_node LangGraph __REDACTED__ choices message candidates
    generations object response lc id tool_calls refusal outputs inputs input_str args finish_reason raw"""
ATTRIBUTES = """gen_ai.agent.name gen_ai.agent.call.id gen_ai.tool.name gen_ai.tool.call.arguments tool.name
    gen_ai.tool.call.result gen_ai.input.messages gen_ai.output.messages gen_ai.request.model final_result
    input.value output.value metadata error.type exception.message service.name service.version
    gen_ai.evaluation.name gen_ai.evaluation.score.value gen_ai.evaluation.score.label
    evaluations.0.evaluation.name evaluations.0.evaluation.score ai.operationId ai.response.text ai.prompt
    llm.output_messages.0.message.content gen_ai.completion.0.role gen_ai.usage.input_tokens message events
    langfuse.observation.type langfuse.observation.output gen_ai.response.finish_reasons session.id user.id
    retrieval.documents.0.document.content gen_ai.retrieval.documents gen_ai.usage.cost
    gen_ai.usage.cache_read.input_tokens langfuse.observation.usage_details
    langfuse.observation.cost_details"""
OTLP_FIELDS = """traceId spanId parentSpanId name kind status code links events attributes key value values
    stringValue intValue doubleValue boolValue bytesValue arrayValue kvlistValue endTimeUnixNano"""
KINDS = [("gen_ai.operation.name", name) for name in ("invoke_agent", "execute_tool", "chat", "retrieval")]
KINDS += [("openinference.span.kind", name) for name in ("AGENT", "TOOL", "LLM", "CHAIN", "RETRIEVER")]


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


def span(source: Any) -> RawSpan:
    def attributes() -> dict[str, Any]:
        names = [source.PickValueInList(ATTRIBUTES.split()) for _ in range(source.ConsumeIntInRange(0, 4))]
        return {name: value(source, WORDS.split()) for name in names}

    own, parent = (f"{source.ConsumeIntInRange(0, 3):016x}" for _ in range(2))
    start, end = (source.ConsumeUInt(8) / 1e9 for _ in range(2))
    event = SpanEvent(
        source.PickValueInList(["exception", "gen_ai.choice", "gen_ai.evaluation.result"]), end, attributes()
    )
    own_attributes = dict([source.PickValueInList(KINDS)]) | attributes()
    name, failed = source.PickValueInList(WORDS.split()), source.ConsumeBool()
    return RawSpan(
        "ab" * 16,
        own,
        parent,
        name,
        start,
        end,
        failed,
        "",
        own_attributes,
        attributes(),
        [event],
        from_log=source.ConsumeIntInRange(0, 4) == 4,
    )


def spans_from(data: bytes) -> list[RawSpan]:
    source = atheris.FuzzedDataProvider(data)
    choice = source.ConsumeIntInRange(0, 3)
    if choice == 0:
        return list(otlp.spans_of(otlp.parse("logs" if len(data) % 2 else "traces", data, False)))
    if choice == 1:
        fields = OTLP_FIELDS.split()
        odd = {"attributes": [{"key": "k", "value": {source.PickValueInList(fields): value(source, fields)}}]}
        scope = {"spans": [odd, value(source, fields)]}
        return list(otlp.spans_of(otlp.parse("traces", {"resourceSpans": [{"scopeSpans": [scope]}]}, True)))
    return [span(source) for _ in range(source.ConsumeIntInRange(1, 4))]


def map_one(data: bytes) -> None:
    spans: list[RawSpan] = []
    with suppress(BadEventError):
        spans = spans_from(data)
    held, holder = Held(), Holder(GatewaySettings(evaluations=MEANINGS), len(data) % 3 > 0, life=3600)
    for raw in [*spans, None]:
        read = [read_span(raw, {"label": "input.value"})] if raw else []
        result, body = holder.add(held, read, now=1.0, most_bytes=800)
        held = msgspec.json.decode(body, type=Held)
        without_agent(held, "user")
        for _, fields in result.events:
            try:
                message = checked(fields, LIMITS)
            except BadEventError:
                continue
            decode(FLEET_TYPES[fields["type"]], message.body)
    assert not result.waiting


if __name__ == "__main__":
    atheris.Setup([*sys.argv, "-len_control=0", "-max_len=512"], map_one)
    atheris.Fuzz()
