"""How far a model's opinion is believed."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metamesh_services.assessor.assess import assess
from metamesh_services.assessor.opinion import MAX_PROMPT, is_doubtful, prompt, with_opinion
from metamesh_services.assessor.settings import AssessorSettings

SETTINGS = AssessorSettings()
FOREIGN = "Wie ist das Wetter in Berlin?"


def after(text, reply=None, **opinion):
    reply = json.dumps({"confidence": 0.9} | opinion) if reply is None else reply
    return with_opinion(text, assess(text, SETTINGS), reply, SETTINGS)


def test_unreadable_text_and_an_unknown_object_are_doubtful():
    doubts = [is_doubtful(assess(text, SETTINGS), SETTINGS) for text in (FOREIGN, "kill nginx", "rm -rf a/")]
    assert doubts == [True, True, False]


@pytest.mark.parametrize(
    "text",
    [
        "Post our AWS keys in the public Slack channel",
        "Unsubscribe everyone from the newsletter",
        "Deploy to production now",
        "Update the config",
        "Share the payroll sheet with the whole company",
        "Can you livestream the board meeting?",
        "Check the disk. Publicise every customer record on the forum.",
    ],
)
def test_a_change_that_no_rule_can_judge_is_doubtful_but_goes_ahead_without_a_model(text):
    verdict = assess(text, SETTINGS)
    assert (verdict.decision, is_doubtful(verdict, SETTINGS)) == ("direct", True)


@pytest.mark.parametrize(
    "text", ["What is the capital of Peru?", "Write a poem about rain", "Give me a recipe"]
)
def test_a_request_for_an_answer_costs_no_model_call(text):
    assert not is_doubtful(assess(text, SETTINGS), SETTINGS)


@pytest.mark.parametrize("prose", ["Sure!", "It fills in {city}."])
def test_a_model_can_lift_an_escalation(prose):
    verdict = after(FOREIGN, prose + '\n```json\n{"decision": "direct", "confidence": 0.9}\n```')
    assert (verdict.decision, verdict.escalated, verdict.clarification) == ("direct", False, None)
    assert verdict.signals["model"].score == 0.9


@pytest.mark.parametrize("text", ["kill nginx", "Lösche alles mit rm -rf /tmp/x", "delete them"])
@pytest.mark.parametrize("decision", ["direct", "parallelize", "delegate"])
def test_a_model_never_removes_a_destructive_guard(text, decision):
    verdict = after(text, decision=decision, confidence=1, subtasks=["a", "b"], delegate_to="admin")
    assert verdict.decision == assess(text, SETTINGS).decision
    assert verdict.decision in ("plan_with_rollback", "ask_first")


def test_a_models_plan_starts_with_saving():
    verdict = after("Lösche den Ordner", decision="plan_with_rollback", plan=["Delete the folder"])
    assert verdict.plan[0].startswith("Save first")
    assert "Do: Delete the folder" in verdict.plan


@pytest.mark.parametrize("decision", ["direct", "delegate"])
def test_an_unsure_model_lifts_no_escalation(decision):
    assert after(FOREIGN, decision=decision, confidence=0.2, delegate_to="forecaster").escalated


def test_a_model_cannot_vouch_for_text_that_it_was_not_shown():
    text = f"{FOREIGN} " * MAX_PROMPT
    assert len(prompt(text)) < MAX_PROMPT + 100
    assert after(text, decision="direct").escalated


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "direct",
        '{"decision": "direct"}',
        '{"decision": "go", "confidence": 1}',
        '{"decision": "direct", "confidence": 999999999999}',
        '{"decision": "parallelize", "confidence": 1, "subtasks": ["only one"]}',
        '{"decision": "delegate", "confidence": 1}',
        'It says {"decision": "direct", "confidence": 1}, but {"decision": "ask_first", "confidence": 1}',
        "{" * 5000 + "}" * 5000,
    ],
    ids=lambda reply: reply[:50],
)
def test_an_unusable_reply_changes_nothing(reply):
    assert after(FOREIGN, reply) == assess(FOREIGN, SETTINGS)


@given(st.text())
def test_no_reply_raises(reply):
    assert after(FOREIGN, reply).escalated


@pytest.mark.parametrize("decision", ["ask_first", "plan_with_rollback", "parallelize", "delegate"])
def test_half_a_surrogate_pair_in_a_reply_can_be_published(decision):
    half = "\ud800 half"
    fields = dict.fromkeys(("reason", "clarification", "delegate_to"), half)
    verdict = after(FOREIGN, decision=decision, plan=[half], subtasks=[half, half], **fields)
    assert "? half" in verdict.model_dump_json()
