import json

import pytest

from metamesh_services.gateway.traces import messages

CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}


def langchain(kind, **fields):
    return {"lc": 1, "type": "constructor", "id": ["langchain", "messages", kind], "kwargs": fields}


def chat(reason="stop", **message):
    return {"choices": [{"message": {"role": "assistant", **message}, "finish_reason": reason}]}


def response(*items, **more):
    return {"object": "response", "output": list(items), **more}


def said(*parts):
    return {"type": "message", "role": "assistant", "content": list(parts)}


@pytest.mark.parametrize(
    "envelope",
    [
        {"messages": [{"role": "user", "content": "old"}, ["ai", "r"], {"role": "user", "content": "q"}]},
        {"model": "m", "input": "q"},
        {"input": [{"role": "user", "content": [{"type": "input_text", "text": "q"}]}, {"call_id": "1"}]},
        [
            {"role": "user", "content": "q"},
            {"role": "user", "content": [{"type": "tool_result", "content": "x"}]},
        ],
        {
            "contents": [
                {"role": "user", "parts": [{"text": "q"}]},
                {"role": "user", "parts": [{"function_response": {}}]},
            ]
        },
        {"messages": [[langchain("SystemMessage", content="s"), langchain("HumanMessage", content="q")]]},
        {"inputs": {"messages": [["user", "q"]]}, "tags": []},
        [{"role": "user", "parts": [{"type": "text", "content": "q"}]}],
        {"args": ["q"], "kwargs": {}},
        {"messages": "q"},
    ],
)
def test_the_question_is_the_last_thing_that_the_user_said(envelope):
    assert messages.question(envelope) == messages.question(json.dumps(envelope)) == "q"


@pytest.mark.parametrize(
    ("envelope", "answer"),
    [
        (chat(content="r"), "r"),
        (chat(content=None, refusal="No."), "No."),
        (response({"type": "web_search_call"}, said({"type": "output_text", "text": "r"})), "r"),
        (said({"type": "thinking", "thinking": "t"}, {"type": "text", "text": "r"}), "r"),
        ({"candidates": [{"content": {"parts": [{"text": "t", "thought": True}, {"text": "r"}]}}]}, "r"),
        ({"generations": [[{"text": "r", "message": langchain("AIMessage", content="r")}]]}, "r"),
        ({"outputs": {"messages": [{"type": "ai", "data": {"content": "r"}}]}, "kwargs": {}}, "r"),
        ([{"role": "assistant", "parts": [{"type": "tool_call"}, {"type": "text", "content": "r"}]}], "r"),
        ({"input": "q", "context": [], "answer": "r"}, "r"),
        ({"messages": [], "structured_response": {"n": 1}}, {"n": 1}),
        ("{'role': 'assistant', 'text': 'r'}", "r"),
        # Empty, which is an answer.
        (chat("length", content=None), ""),
        (response({"type": "reasoning"}), ""),
        ({"candidates": [{"finishReason": "SAFETY"}]}, ""),
        ([{"role": "assistant", "parts": []}], ""),
        # Not recorded, or not an answer.
        ([{"role": "assistant", "parts": [{"type": "text"}]}], None),
        (chat("tool_calls", content="Let me look.", tool_calls=[CALL]), None),
        (said({"type": "text", "text": "Let me look."}, {"type": "tool_use"}), None),
        (response({"type": "function_call"}), None),
        ({"messages": [["ai", "old"], ["user", "q"]]}, None),
    ],
)
def test_the_answer_is_taken_out_of_its_envelope(envelope, answer):
    assert messages.reply(envelope).value == answer


@pytest.mark.parametrize(
    "value",
    [
        {"question": "q", "answer": "r", "self_confidence": 0.8},
        {"answer": "r", "sources": []},
        {"role": "engineer", "content": "r"},
        {"type": "poem", "content": "r"},
        "{'broken': 'JSON'}",
    ],
)
def test_an_agents_own_structure_is_no_envelope(value):
    assert messages.reply(value).value == value


def test_a_reply_that_was_cut_short_says_so():
    assert messages.reply(response(incomplete_details={"reason": "max_output_tokens"})).finish_reason
    assert messages.reply(said() | {"stop_reason": "max_tokens"}).finish_reason == "max_tokens"


def test_a_tools_result_loses_its_wrapper_and_keeps_its_error():
    wrapped = {
        "output": langchain("ToolMessage", content="no", status="error", tool_call_id="1"),
        "kwargs": {},
    }
    assert messages.tool_result(wrapped) == ("no", True)
    assert messages.tool_result({"content": [{"type": "text", "text": "no"}], "isError": True}) == (
        "no",
        True,
    )
