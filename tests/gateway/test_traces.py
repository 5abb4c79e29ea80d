"""Spans to events, with no server."""

import json
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metamesh_services.gateway.settings import Evaluation
from metamesh_services.gateway.traces.reading import read_span
from metamesh_services.gateway.traces.span import RawSpan, SpanEvent
from metamesh_services.gateway.traces.trace import Trace, advance

TRACE = "5b8efff798038103d269b633813fc60c"
KIND = "openinference.span.kind"
AGENT = {KIND: "AGENT", "agent.name": "a", "input.value": "q", "output.value": "r"}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "t"}
MEANINGS = {
    "sure": Evaluation(event="confidence", worst=1, best=5),
    "hallucination": Evaluation(worst=1, best=0, correct_from=0.7, labels={"none": 1}),
}


def span(number, attributes, parent=None, **fields):
    times = {"start": number, "end": number + 0.5, "resource": {"service.name": "shop"}}
    parent_id = f"{parent:016x}" if parent else ""
    return RawSpan(TRACE, f"{number:016x}", parent_id, attributes=attributes, **times | fields)


def chat(answer, **more):
    part = {"type": "tool_call"} if answer is None else {"type": "text", "content": answer}
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "m",
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.input.messages": [{"role": "user", "parts": [{"type": "text", "content": "q"}]}],
        "gen_ai.output.messages": [{"role": "assistant", "parts": [part], **more}],
    }


def results(*requests):
    trace, found = Trace(), []
    for spans in requests:
        for raw in spans:
            trace.add(read_span(raw, {"topic": "app.topic"}))
        found.append(advance(trace, MEANINGS, final=False))
    return [*found, advance(trace, MEANINGS, final=True)]


def events(*requests, only=None):
    found = [fields for result in results(*requests) for _, fields in result.events]
    return [event for event in found if only in (None, event["type"])]


def causes(*spans):
    return [skip.cause for result in results(spans) for skip in result.skips if skip.cause != "supporting"]


def brief(found):
    told = ("text", "tool", "output", "success")
    return sorted((e["type"], e["agent_name"], next(e[name] for name in told if name in e)) for e in found)


def run_of(name, *steps):
    return [
        ("output", name, "r"),
        ("run_end", name, True),
        *(("step", name, s) for s in steps),
        ("task", name, "q"),
    ]


def evaluation(name, score=None, label=None):
    values = {"name": name, "score.value": score, "score.label": label}
    return SpanEvent("gen_ai.evaluation.result", 0, {f"gen_ai.evaluation.{k}": v for k, v in values.items()})


VERCEL = {"ai.operationId": "ai.generateText", "ai.prompt": '{"prompt": "q"}', "ai.response.text": "r"}
NAMED = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "geo"}
SHAPES = {
    "a plain call": ([span(1, chat("r"))], run_of("shop")),
    "a call in a web request": ([span(2, chat("r"), 1), span(1, {}, end=9)], run_of("shop")),
    "a call seen twice": ([span(2, chat("r"), 1), span(1, {KIND: "LLM"}, end=9)], run_of("shop")),
    "a loop written by hand": (
        [span(2, chat(None), 1), span(3, TOOL, 1), span(4, chat("r"), 1), span(1, {}, end=9)],
        run_of("shop", "t"),
    ),
    "a chain": (
        [span(2, chat("draft"), 1), span(1, {KIND: "CHAIN", "input.value": "q", "output.value": "r"}, end=9)],
        run_of("shop"),
    ),
    "an agent in a blank workflow": (
        [
            span(3, chat(None), 2),
            span(4, TOOL, 2),
            span(5, chat("r"), 2),
            span(2, {KIND: "AGENT", "graph.node.id": "geo"}, 1, end=8),
            span(1, {KIND: "AGENT"}, name="Agent workflow", end=9),
        ],
        run_of("geo", "t"),
    ),
    "one agent twice over": (
        [
            span(3, TOOL | {"traceloop.association.properties.lc_agent_name": "geo"}, 2),
            span(2, NAMED | {"traceloop.entity.input": "q", "traceloop.entity.output": "r"}, 1, end=8),
            span(1, NAMED, end=9),
        ],
        run_of("geo", "t"),
    ),
    "a call written onto its agent": ([span(1, chat("r"), name="invoke_agent geo")], run_of("geo")),
    "an agent called after its model": (
        [span(1, chat("r") | {"gen_ai.operation.name": "invoke_agent"}, name="invoke_agent m")],
        run_of("shop"),
    ),
    "the AI SDK's own attributes": (
        [
            span(2, {"ai.operationId": "ai.toolCall", "ai.toolCall.name": "t"}, 1),
            span(1, VERCEL | {"ai.telemetry.functionId": "geo"}, end=9),
        ],
        run_of("geo", "t"),
    ),
    "flattened messages": (
        [
            span(
                1,
                {
                    "llm.request.type": "chat",
                    "gen_ai.prompt.0.content": "q",
                    "gen_ai.completion.0.content": "r",
                },
            )
        ],
        run_of("shop"),
    ),
    "a graph's node named agent": (
        [
            span(2, AGENT | {"metadata": '{"langgraph_node": "agent"}'}, 1, name="agent"),
            span(1, {KIND: "CHAIN", "input.value": "q", "output.value": "r"}, name="LangGraph", end=9),
        ],
        run_of("shop"),
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_run_gives_the_same_events_however_its_spans_are_sent(shape):
    spans, expected = SHAPES[shape]
    for requests in ([spans], *([[each] for each in order] for order in permutations(spans))):
        found = events(*requests)
        assert (brief(found), {event["run_id"] for event in found}) == (expected, {TRACE})


def test_an_output_is_measured_and_labelled_unasked():
    agent = span(1, NAMED, end=3.5, resource={"app.topic": "tax"})
    (output,) = events(
        [span(2, chat(None), 1), span(3, chat("", finish_reason="max_tokens"), 1), agent], only="output"
    )
    fields = ("output", "model", "finish_reason", "output_tokens", "latency_ms", "labels")
    assert [output[name] for name in fields] == ["", "m", "length", 14, 2500, {"topic": "tax"}]


def test_failures_are_told_and_give_no_output():
    for spans in (
        [span(1, AGENT, failed=True)],
        [span(1, {KIND: "LLM", "error.type": "500"})],
        [span(2, {KIND: "LLM"}, 1, failed=True), span(1, NAMED, end=9)],
    ):
        assert [(e["type"], e["success"]) for e in events(spans) if e["type"] != "task"] == [
            ("run_end", False)
        ]
    (step,) = events([span(1, TOOL, failed=True, status_message="timed out")])
    assert step["error"] == "timed out"


def test_a_call_that_was_tried_again_does_not_fail_its_run():
    spans = [span(2, {KIND: "LLM"}, 1, failed=True), span(3, chat("r"), 1), span(1, NAMED, end=9)]
    assert brief(events(spans)) == run_of("geo")


def test_a_tool_belongs_to_its_nearest_agent_or_else_to_the_service():
    spans = [
        span(1, AGENT),
        span(2, {}, 1),
        span(3, TOOL, 2),
        span(4, AGENT | {"agent.name": "inner"}, 3),
        span(5, TOOL, 4),
        span(6, TOOL, 99),
        span(7, TOOL, 8),
        span(8, {}, 7),
    ]
    assert sorted(step["agent_name"] for step in events(spans, only="step")) == ["a", "inner", "shop", "shop"]


@pytest.mark.parametrize("apart", [False, True])
def test_two_runs_of_one_agent_in_a_trace_stay_apart(apart):
    tool = TOOL | {"gen_ai.agent.name": "a"}
    spans = [span(2, tool, 1), span(1, AGENT, end=3), span(5, tool, 4), span(4, AGENT, end=6)]
    found = events(*([[each] for each in spans] if apart else [spans]))
    steps, ends = ([e["run_id"] for e in found if e["type"] == kind] for kind in ("step", "run_end"))
    assert (steps, len(set(ends))) == (ends, 2)


def test_a_step_that_names_its_agent_does_not_wait_for_the_run_to_end():
    first, _ = results([span(2, TOOL | {"gen_ai.agent.name": "a"}, 1), span(3, TOOL, 1)])
    assert (len(first.events), first.waiting) == (1, True)


def test_a_tools_arguments_and_result_may_be_in_its_events():
    told = [
        SpanEvent("gen_ai.tool.message", 0, {"content": '{"q": 1}'}),
        SpanEvent("gen_ai.choice", 0, {"message": "r"}),
    ]
    (step,) = events([span(1, TOOL, events=told)])
    assert (step["args"], step["observation"]) == ({"q": 1}, "r")


def test_what_gives_no_event_has_a_cause():
    assert causes(span(1, {"http.route": "/"})) == ["unrecognised"]
    assert causes(span(1, {KIND: "LLM"})) == ["no_content"]
    assert causes(span(1, AGENT | {"output.value": "__REDACTED__"})) == ["hidden"]
    assert causes(span(1, chat(None))) == ["tool_call"]
    assert causes(span(1, AGENT, failed=True, status_message="GraphInterrupt: approve?")) == ["paused"]
    assert causes(span(1, AGENT, events=[evaluation("new", 1)])) == ["unmapped_evaluation"]


def test_a_judges_model_call_is_not_the_agents_answer():
    spans = [
        span(2, chat("r"), 1),
        span(4, chat("fine"), 3),
        span(3, {KIND: "EVALUATOR"}, 1),
        span(1, NAMED, end=9),
    ]
    assert brief(events(spans)) == run_of("geo")


def test_only_mapped_evaluations_count_each_on_its_own_scale():
    judged = [evaluation("sure", 4), evaluation("hallucination", 0.3), evaluation("unmapped", 1)]
    flat = {"evaluations.0.evaluation.name": "hallucination", "evaluations.0.evaluation.score": 0.31}
    spans = [
        span(1, AGENT, events=judged),
        span(2, flat, 1),
        span(3, {}, events=[evaluation("hallucination", label="none")], link=(TRACE, f"{1:016x}")),
        span(4, TOOL, 1, events=judged),
        span(5, {}, 1, events=[evaluation("sure", 6)]),
    ]
    about = [e for e in events(spans) if (e.get("output_id"), e["agent_name"]) == (f"{TRACE}-{1:016x}", "a")]
    assert [(e.get("name"), e.get("confidence", e.get("score")), e.get("correct")) for e in about] == [
        (None, 0.75, None),
        ("hallucination", 0.7, True),
        ("hallucination", 0.69, False),
        ("hallucination", 1, True),
    ]
    assert [why for _, why in results(spans)[0].refused] == [
        "the score of 'sure' is not a number from 1 to 5"
    ]


def test_an_evaluation_of_a_trace_that_is_forgotten_goes_by_the_trace_id():
    (outcome,) = events([span(1, {}, events=[evaluation("hallucination", 1)], from_log=True)])
    assert (outcome["agent_name"], outcome["trace_id"], "output_id" in outcome) == ("shop", TRACE, False)


WORDS = "messages role type data kwargs content parts user assistant tool output choices message input lc id"
WORD = st.sampled_from(WORDS.split())
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | WORD,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORD, inner, max_size=3),
    max_leaves=8,
)


@given(VALUES, st.sampled_from(["input.value", "output.value", "metadata", "agent.name", "llm.model_name"]))
def test_no_attribute_value_costs_a_run_its_end(value, name):
    assert len(events([span(1, AGENT | {name: value}), span(2, TOOL | {name: value})], only="run_end")) == 1


def test_the_task_of_a_long_chat_is_its_last_question_or_none_and_never_an_earlier_one():
    turns = [{"role": ("user", "assistant")[n % 2], "content": f"message {n}"} for n in range(71)]
    whole = json.dumps({"messages": turns, "model": "m"})

    def task(kept, **more):
        flat = {f"llm.input_messages.{n}.message.{name}": turns[n][name] for n in kept for name in turns[n]}
        raw = span(1, {KIND: "LLM", "output.value": "r"} | flat | more, lost_attributes=len(kept) < 71)
        return events([raw], only="output")[0].get("task")

    assert task(range(59), **{"input.value": whole}) == "message 70"
    assert task(range(71), **{"input.value": whole[:500]}) == task(range(12, 71)) == "message 70"
    assert task(range(59), **{"input.value": whole[:500]}) is task(range(59)) is None


def test_half_an_envelope_is_no_answer_but_half_of_the_models_own_json_is():
    cut = '{"id": "1", "choices": [{"message": {"role": "assistant", "content": "It is su'
    assert causes(span(1, {KIND: "LLM", "output.value": cut})) == ["no_content"]
    own = '{"question": "q", "answer": "It is su'
    assert events([span(1, {KIND: "LLM", "output.value": own})], only="output")[0]["output"] == own


@pytest.mark.parametrize(
    "who",
    [
        {"session.id": "s", "user.id": 7},
        {"gen_ai.conversation.id": "s", "enduser.id": "7"},
        {"metadata": '{"thread_id": "s", "user_id": 7}'},
        {"ai.telemetry.metadata.sessionId": "s", "ai.telemetry.metadata.userId": "7"},
        {"traceloop.association.properties.session_id": "s", "langsmith.metadata.user_id": "7"},
    ],
    ids=range(5),
)
@pytest.mark.parametrize("place", [1, 2, 4])
def test_every_event_of_a_run_has_its_session_and_user_whichever_span_names_them(who, place):
    shape = {1: ({}, None), 2: (NAMED, 1), 3: (TOOL, 2), 4: (chat("r"), 2)}
    spans = [span(n, own | (who if n == place else {}), parent) for n, (own, parent) in shape.items()]
    assert [(event["session_id"], event["user_id"]) for event in events(spans)] == [("s", "7")] * 4


def test_runs_in_one_trace_keep_their_own_sessions_and_the_process_has_none():
    runs = [span(n, AGENT | {"session.id": f"s{n}"}, 1, resource={"user.id": "root"}) for n in (2, 3)]
    found = events([*runs, span(4, AGENT, 1), span(1, {}, end=9)], only="output")
    assert [(e.get("session_id"), e.get("user_id")) for e in found] == [
        ("s2", None),
        ("s3", None),
        (None, None),
    ]


@pytest.mark.parametrize(
    "usage",
    [
        {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.cache_read.input_tokens": 60, "operation.cost": 0.1},
        {
            "gen_ai.usage.input_tokens": 40,
            "gen_ai.usage.cache_read_input_tokens": 60,
            "gen_ai.usage.cost": "0.1",
        },
        {
            "llm.token_count.prompt": 100,
            "llm.token_count.prompt_details.cache_read": 60,
            "llm.cost.total": 0.1,
        },
        {
            "langfuse.observation.usage_details": '{"input": 40, "input_cache_read": 60, "total": 107}',
            "langfuse.observation.cost_details": '{"input": 0.04, "output": 0.06}',
        },
    ],
    ids=range(4),
)
def test_a_runs_cached_tokens_and_cost_are_the_sums_over_its_calls(usage):
    calls = [span(n, chat("r") | usage, 1) for n in (2, 3, 4)]
    (output,) = events([*calls, span(1, NAMED, end=9)], only="output")
    assert [output[name] for name in ("input_tokens", "cached_input_tokens", "cost")] == [300, 180, 0.3]


def test_an_unknown_cost_is_not_zero_but_a_cache_that_missed_is():
    usage = {"gen_ai.cost.total_cost": 0.0, "gen_ai.usage.cache_read.input_tokens": 0}
    (output,) = events([span(1, chat("r") | usage)], only="output")
    assert ("cost" in output, output["cached_input_tokens"]) == (False, 0)


@pytest.mark.parametrize(
    ("attributes", "message", "error"),
    [
        ({"error.type": "429"}, "", "429"),
        ({"error.type": "openai.RateLimitError"}, "Error code: 429 - {'error': 'slow down'}", "429"),
        ({"http.response.status_code": 503}, "upstream", "503"),
        ({}, "status_code: 500, model_name: m", "500"),
        ({"error.type": "httpx.ReadTimeout"}, "after 500 ms", "ReadTimeout"),
        ({}, "Order 404 has no items\nTraceback", "Order 404 has no items"),
        ({}, "", None),
    ],
)
def test_a_failed_run_says_why(attributes, message, error):
    call = span(2, {KIND: "LLM"} | attributes, 1, failed=True, status_message=message)
    assert events([call, span(1, NAMED, end=9)], only="run_end")[0].get("error") == error
    if error and error.isdigit():
        wrapped = span(1, NAMED | {"error.type": "AgentError"}, end=9)
        assert events([call, wrapped], only="run_end")[0]["error"] == error


RETRIEVER = {KIND: "RETRIEVER", "input.value": "q"}
GEN_AI_RETRIEVAL = {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.query.text": "q"}


@pytest.mark.parametrize(
    ("attributes", "observation"),
    [
        (RETRIEVER | {"retrieval.documents.0.document.content": "d"}, [{"content": "d"}]),
        (RETRIEVER | {"output.value": '{"documents": []}'}, []),
        (RETRIEVER, []),
        (RETRIEVER | {"output.value": "__REDACTED__"}, f"hidden:{2:016x}"),
        (GEN_AI_RETRIEVAL | {"gen_ai.retrieval.documents": '[{"id": "d"}]'}, [{"id": "d"}]),
        (GEN_AI_RETRIEVAL | {"gen_ai.retrieval.documents": "[]"}, []),
        (GEN_AI_RETRIEVAL, None),
    ],
    ids=range(7),
)
def test_a_retrieval_is_a_step_and_finding_nothing_differs_from_recording_nothing(attributes, observation):
    (step,) = events([span(2, attributes, 1, name="search"), span(1, AGENT, end=9)], only="step")
    assert (step["tool"], step["args"], step.get("observation")) == ("search", "q", observation)


def test_what_surrounds_or_serves_a_retrieval_is_neither_another_step_nor_an_answer():
    spans = [
        span(1, {}, end=9),
        span(2, {KIND: "CHAIN", "output.value": "documents"}, 1),
        span(3, RETRIEVER, 2, name="search"),
        span(4, RETRIEVER, 3, name="inner"),
        span(6, chat("r"), 1),
    ]
    found = events(spans)
    assert (brief(found), {event["run_id"] for event in found}) == (run_of("shop", "search"), {TRACE})
    assert events([span(1, RETRIEVER, end=9), span(2, chat("a better query"), 1)], only="output") == []
