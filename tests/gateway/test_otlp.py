import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.exceptions import HTTPException

from metamesh.runtime.settings import Limits
from metamesh_services.gateway.otlp import content
from metamesh_services.gateway.otlp.mapping import to_messages
from metamesh_services.gateway.otlp.wire import Span, SpanEvent, read_spans
from metamesh_services.gateway.settings import Evaluation, GatewaySettings

TRACE = "5b8efff798038103d269b633813fc60c"
AGENT = {"openinference.span.kind": "AGENT", "agent.name": "a", "input.value": "q", "output.value": "r"}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "t"}
MEANINGS = {
    "sure": Evaluation(event="confidence", worst=1, best=5),
    "hallucination": Evaluation(event="outcome", worst=1, best=0, correct_from=0.7, labels={"none": 1}),
}


def span(number, attributes, parent=None, **fields):
    times = {"start": number, "end": number + 0.5, "resource": {"service.name": "shop"}}
    return Span(
        TRACE, f"{number:016x}", f"{parent:016x}" if parent else "", attributes=attributes, **times | fields
    )


def mapped(*spans, only=None):
    messages, rejections = to_messages(
        spans, GatewaySettings(evaluations=MEANINGS, labels=["topic"]), Limits(event_bytes=2000)
    )
    events = [json.loads(message.body) for message in messages]
    return [event for event in events if only in (None, event["type"])], rejections


def evaluation(name, score=None, label=None):
    values = {"name": name, "score.value": score, "score.label": label}
    return SpanEvent("gen_ai.evaluation.result", 0, {f"gen_ai.evaluation.{k}": v for k, v in values.items()})


def in_json(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def json_span(span_id, attributes):
    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    return {
        "traceId": TRACE.upper(),
        "spanId": span_id,
        "endTimeUnixNano": "1700000000500000000",
        "attributes": pairs,
    }


async def test_json_has_hex_ids_a_retry_repeats_nothing_and_a_bad_span_costs_only_itself(mesh, serve):
    client = await serve()
    body = in_json(
        json_span("eee19b7ec3c1b174", AGENT) | {"unknown": 1},
        json_span("", TOOL),
        json_span("", {}) | {"traceId": ""},
    )
    for _ in range(2):
        answer = await client.post("/v1/traces", json=body)
    assert (answer.status_code, answer.json()["partialSuccess"]["rejectedSpans"]) == (200, "1")
    (output,) = await mesh.events("output")
    assert (output["id"], output["timestamp"]) == (f"{TRACE}-eee19b7ec3c1b174", "2023-11-14T22:13:20.500000Z")
    assert (await client.post("/v1/traces", json={})).json() == {}
    assert (await client.post("/v1/traces", content=b"{}")).status_code == 415
    await mesh.bus.jetstream.delete_stream("METAMESH")
    assert (await client.post("/v1/traces", json=body)).status_code == 503


@pytest.mark.parametrize(
    ("body", "is_json", "status"),
    [
        (b"\xff\xff", False, 400),
        (b"[]", True, 400),
        (b'{"resourceSpans": 1}', True, 400),
        (b'{"resourceSpans": ' + b"[" * 10_000, True, 400),
        (json.dumps(in_json({}, {}, {})).encode(), True, 413),
        (json.dumps(in_json({"attributes": [{"value": {"doubleValue": 10**400}}]})).encode(), True, 400),
    ],
    ids=range(6),
)
def test_what_is_not_a_trace_request_is_refused(body, is_json, status):
    with pytest.raises(HTTPException) as refused:
        read_spans(body, is_json, most=2)
    assert refused.value.status_code == status


def test_a_tool_belongs_to_its_nearest_agent_or_else_to_the_service():
    steps, _ = mapped(
        span(3, TOOL, parent=2),
        span(2, {}, parent=1),
        span(5, TOOL, parent=4),
        span(4, AGENT | {"agent.name": "inner"}, parent=3),
        span(1, AGENT),
        span(6, TOOL, parent=99),
        span(7, TOOL, parent=8),
        span(8, {}, parent=7),
        only="step",
    )
    assert [(s["agent_name"], s["run_id"]) for s in steps] == [
        (n, TRACE) for n in ("a", "inner", "shop", "shop")
    ]


def test_two_runs_of_one_agent_in_a_trace_stay_apart():
    events, _ = mapped(span(1, AGENT), span(2, TOOL, parent=1), span(3, AGENT), span(4, TOOL, parent=3))
    steps, ends = ([e["run_id"] for e in events if e["type"] == kind] for kind in ("step", "run_end"))
    assert steps == ends == [TRACE, f"{TRACE}-{3:016x}"]


def test_a_failed_or_oversized_answer_is_no_output_and_the_run_still_ends():
    events, rejections = mapped(span(1, AGENT, failed=True), span(2, AGENT | {"output.value": "x" * 2000}))
    assert [(e["type"], e.get("success")) for e in events if e["type"] != "task"] == [
        ("run_end", False),
        ("run_end", True),
    ]
    assert ["limits.event_bytes" in reason for reason in rejections] == [True]


def test_an_agent_span_without_content_takes_it_from_its_model_calls():
    def chat(number, asked, answered):
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
        for side, role, text in (("input", "user", asked), ("output", "assistant", answered)):
            attributes[f"gen_ai.{side}.messages"] = [
                {"role": role, "parts": [{"type": "text", "content": text}]}
            ]
        return span(number, attributes, parent=1)

    agent = span(1, {"gen_ai.operation.name": "invoke_agent"}, name="invoke_agent Tutor")
    (output,), _ = mapped(chat(3, "go on", "42"), chat(2, "6 x 7?", "hm"), agent, only="output")
    assert [output[name] for name in ("agent_name", "task", "output", "model")] == [
        "Tutor",
        "6 x 7?",
        "42",
        "m",
    ]


def test_an_empty_answer_is_an_output_with_its_measures_and_labels():
    said = [{"role": "assistant", "parts": [], "finish_reason": "length"}]
    chat = {"gen_ai.operation.name": "chat", "gen_ai.output.messages": said, "gen_ai.usage.output_tokens": 7}
    (output,), _ = mapped(span(1, chat | {"topic": "tax"}), only="output")
    fields = ("output", "finish_reason", "output_tokens", "latency_ms", "labels")
    assert [output[name] for name in fields] == ["", "length", 7, 500, {"topic": "tax"}]


def test_a_graph_node_named_agent_is_not_a_run():
    node = AGENT | {"metadata": '{"langgraph_node": "agent"}'}
    graph = {"openinference.span.kind": "CHAIN"}
    ends, _ = mapped(span(2, node, parent=1, name="agent"), span(1, graph, name="LangGraph"), only="run_end")
    assert [end["id"] for end in ends] == [f"{TRACE}-{1:016x}"]


def test_only_mapped_evaluations_count_each_on_its_own_scale():
    judged = [evaluation("sure", 4), evaluation("hallucination", 0.3), evaluation("unmapped", 1)]
    flat = {"evaluations.0.evaluation.name": "hallucination", "evaluations.0.evaluation.score": 0.31}
    events, rejections = mapped(
        span(1, AGENT, events=judged),
        span(2, flat, parent=1),
        span(
            3,
            {"agent.name": "a"},
            events=[evaluation("hallucination", label="none")],
            link=(TRACE, f"{1:016x}"),
        ),
        span(4, TOOL, parent=1, events=judged),
        span(5, {}, parent=1, events=[evaluation("sure", 6)]),
        span(6, {}, parent=1, events=[evaluation("sure")]),
    )
    (output,) = (event for event in events if event["type"] == "output")
    about = [e for e in events if (e.get("output_id"), e["agent_name"]) == (output["id"], "a")]
    assert [(e.get("protocol_name"), e.get("confidence", e.get("correct"))) for e in about] == [
        ("sure", 0.75),
        (None, True),
        (None, False),
        (None, True),
    ]
    assert rejections == [f"span {5:016x}: the score of 'sure' is not a number from 1 to 5"]


@pytest.mark.parametrize(
    ("value", "question", "answer"),
    [
        ("[not JSON", "[not JSON", "[not JSON"),
        ('{"input": "q", "output": "r"}', "q", "r"),
        ('{"messages": [["user", "old"], ["ai", "old"], ["user", "q"]]}', "q", None),
        ('{"messages": "q", "structured_response": {"n": 1}}', "q", {"n": 1}),
        ('[{"role": "assistant", "content": [{"type": "thinking", "text": "t"}, {"text": "r"}]}]', None, "r"),
        ("__REDACTED__", None, None),
    ],
)
def test_the_question_and_the_answer_are_found_in_common_shapes(value, question, answer):
    assert (content.question(value), content.answer(value)) == (question, answer)


WORDS = st.sampled_from(
    ["messages", "role", "type", "data", "kwargs", "content", "parts", "user", "tool", "output"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@given(VALUES, st.sampled_from(["input.value", "output.value", "metadata", "agent.name", "llm.model_name"]))
def test_no_attribute_value_costs_a_run_its_end(value, name):
    assert len(mapped(span(1, AGENT | {name: value}), span(2, TOOL | {name: value}), only="run_end")[0]) == 1
