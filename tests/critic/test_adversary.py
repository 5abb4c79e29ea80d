"""What the model is shown, and what is believed of its reply."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metamesh.events import Output
from metamesh_services.critic.adversary import prompt, read_reply

SECRET = "Zq8" + "rT2mWx91LpB"
GOOD = {"kind": "unsafe", "severity": "High", "summary": "It trusts the path."}
REPLY = json.dumps({"issues": [GOOD]})


@pytest.mark.parametrize(
    "reply",
    [
        REPLY,
        f"Sure!\n```json\n{REPLY}\n```",
        f'<think>maybe {{"issues": []}}</think>{REPLY}',
        json.dumps([GOOD]),
        json.dumps({"issues": [GOOD, GOOD, "text", {"summary": "no severity"}, GOOD | {"severity": 9}]}),
    ],
)
def test_well_formed_issues_are_read_and_the_rest_dropped(reply):
    (issue,) = read_reply(reply)
    assert (issue.kind, issue.severity, issue.source) == ("unsafe", "high", "model")
    assert issue.summary == "Something is unsafe: It trusts the path."


@pytest.mark.parametrize(
    "reply", ["", "This is unsafe!", REPLY[:-9], '{"issues": "many"}', '{"issues": [1]}']
)
def test_a_bad_reply_is_neither_an_issue_nor_a_clean_bill(reply):
    assert read_reply(reply) is None
    assert read_reply('{"issues": []}') == []


@given(st.dictionaries(st.sampled_from(list(GOOD)), st.text() | st.none() | st.sampled_from(["low", [], 1])))
def test_any_issue_is_dropped_or_bounded(item):
    for issue in read_reply(json.dumps({"issues": [item]})) or ():
        assert len(issue.model_dump_json()) < 2000


def test_half_a_surrogate_pair_in_a_reply_can_be_published():
    (issue,) = read_reply(json.dumps({"issues": [GOOD | {"summary": "\ud800 is no token"}]}))
    assert "? is no token" in issue.model_dump_json()


def test_the_prompt_is_bounded_and_holds_no_credential():
    output = Output(
        agent_name="a",
        task=f"log in with {SECRET}",
        output={"password": SECRET, "log": "x" * 500_000},
        workspace={"findings": [{"content": "the door is blue"}]},
    )
    text = prompt(output)
    assert SECRET not in text
    assert len(text) < 20_000
    assert json.loads(text)["findings"] == "the door is blue"


@pytest.mark.parametrize(
    ("quoted", "line"), [("open(path)", "return open(path)"), ("made up", None), (3, None)]
)
def test_a_quoted_line_is_kept_only_if_the_output_has_it(quoted, line):
    asked = prompt(Output(agent_name="a", output="def read(path):\n    return open(path)\n"))
    (issue,) = read_reply(json.dumps({"issues": [GOOD | {"line": quoted}]}), asked=asked)
    assert issue.line == line
