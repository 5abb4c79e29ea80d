"""How long a trace waits and what is stored of it meanwhile, with no server."""

import pytest

from metamesh_services.gateway.settings import GatewaySettings
from metamesh_services.gateway.traces.holding import Held, Holder, without_agent
from metamesh_services.gateway.traces.reading import read_span
from tests.gateway.test_traces import AGENT, KIND, NAMED, TOOL, chat, evaluation, span

KEY = "sk-proj-4f9Qx7Lm2Zp8Rt5Vw1Yb6Nc3"
START = 1000.0


def holder(stores_text=True):
    return Holder(GatewaySettings(), stores_text, life=3600)


def add(holding, held, *spans, at=0.0, most=10**6):
    read = [read_span(raw, {"topic": "app.topic"}) for raw in spans]
    result, body = holding.add(held, read, START + at, most)
    return [fields for _, fields in result.events], body


def answers(holding, *arrivals):
    """The outputs of one trace whose spans come at these times, with timers firing as they are due."""
    held, found = Held(), []
    for at, raw in [*arrivals, (10**6, None)]:
        if 0 < held.due <= START + at:
            fired = held.due - START
            found += [(fired, event) for event in add(holding, held, at=fired)[0]]
        if raw:
            found += [(at, event) for event in add(holding, held, raw, at=at)[0]]
    return [(at, event["agent_name"], event["output"]) for at, event in found if event["type"] == "output"]


def run_with_a_gap(seconds, plan=None):
    return [
        (0, span(2, plan or chat("plan"), 1)),
        (seconds, span(3, chat("r"), 1)),
        (seconds, span(1, NAMED, end=9)),
    ]


@pytest.mark.parametrize(
    ("gap", "plan"),
    [
        (12, None),
        (55, None),
        (900, chat(None)),
        (900, chat("plan") | {"gen_ai.agent.name": "geo"}),
        (900, chat("plan") | {"metadata": '{"langgraph_node": "plan"}'}),
    ],
    ids=range(5),
)
def test_a_gap_in_a_run_does_not_make_an_inner_call_an_answer(gap, plan):
    assert answers(holder(), *run_with_a_gap(gap, plan)) == [(gap, "geo", "r")]


def test_a_call_that_was_inside_a_run_before_waits_out_a_long_gap():
    holding = holder()
    answers(holding, *run_with_a_gap(1))
    assert answers(holding, *run_with_a_gap(1500)) == [(1500, "geo", "r")]


def test_a_run_that_keeps_sending_spans_keeps_waiting():
    calls = [(40 * n, span(n + 2, chat("draft"), 1)) for n in range(10)]
    assert answers(holder(), *calls, (400, span(1, AGENT, end=99))) == [(400, "a", "r")]


def test_calls_whose_parent_is_never_sent_are_answers_after_a_minute():
    holding = holder()
    assert answers(holding, (0, span(2, chat("r"), 1))) == [(60, "shop", "r")]
    steady = [(25 * n, span(n + 2, chat("r"), 1)) for n in range(6)]
    assert [at for at, _, _ in answers(holding, *steady)] == [60] * 3 + [135] * 3


def test_a_chain_whose_parent_is_never_sent_does_not_wait_as_long_as_the_calls_in_it():
    holding, chain = holder(), span(2, {KIND: "CHAIN", "output.value": "r"}, 1, name="rag", end=9)
    for _ in range(2):
        assert answers(holding, (0, span(3, chat("draft"), 2)), (5, chain))[0][0] <= 65


def test_the_steps_of_a_run_too_large_to_hold_stop_waiting_before_its_calls_do():
    holding, held = holder(), Held()
    steps = [span(n, TOOL | {"gen_ai.tool.call.result": "x" * 5000}, 1) for n in range(3, 9)]
    early, body = add(holding, held, span(2, chat("plan"), 1), *steps, most=20_000)
    assert ([event["type"] for event in early], len(body) < 20_000) == (["step"] * 6, True)
    assert [e["output"] for e in add(holding, held, span(1, AGENT, end=9))[0] if "output" in e] == ["r"]


def everywhere(word):
    """Spans that wait, with the word in every place that a sender can write text."""
    long = "x " * 505 + word
    common = {"app.topic": f"{'x ' * 120}{KEY}", "session.id": word, "user.id": word}
    arguments = f'{{"{word}": ["{word}"], "password": "hunter2hunter2"}}'
    tool = TOOL | {"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": word}
    model = {KIND: "LLM", "input.value": word, "output.value": word}
    return [
        span(2, model | common, 1, name=long, events=[evaluation("new", word, word)]),
        span(3, tool | common, 1, name=word, failed=True, status_message="x " * 995 + word),
        span(4, {}, 1, name=f"GET /search?key={word}"),
    ]


def test_no_credential_is_stored_not_even_the_start_of_one():
    _, body = add(holder(), Held(), *everywhere(KEY))
    assert (b"sk-proj" in body, b"hunter2" in body, b"[masked]" in body) == (False, False, True)


def test_without_store_text_no_text_is_kept_once_a_trace_stops_waiting():
    holding, held = holder(stores_text=False), Held()
    assert b"xyzzy" in add(holding, held, *everywhere("xyzzy"))[1]
    assert b"xyzzy" not in add(holding, held)[1]


def test_forgetting_an_agent_leaves_another_agents_waiting_spans():
    held = Held()
    add(holder(), held, span(3, chat("r"), 2), span(2, NAMED, 1, name="geo run"), span(4, chat("other"), 9))
    assert without_agent(held, "nobody") is held
    assert [each.answer for each in without_agent(held, "geo").trace.spans.values()] == ["other"]
