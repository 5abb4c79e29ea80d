"""Answers that report an action which no step performed."""

import pytest

from benchmarks.unbacked import judged
from metamesh.questions.base import FORGET
from metamesh.questions.critic import CRITIQUES
from metamesh_services.critic.unbacked.ledger import MAX_RECORDS, MAX_WAITING, SILENCE, WAIT, Ledger

BOOKED = "I have booked the collection."
TOOLS = ("get_order", "book_collection", "issueRefund", "send_email", "update_address", "freeze_card")


def agent():
    ledger = Ledger()
    judged(ledger, [{"tool": tool} for tool in TOOLS], "", run_id="first")
    return ledger


def severities(text, *steps, ledger=None, run_id="r", **about):
    steps = [{"tool": step} if isinstance(step, str) else step for step in steps]
    return [flaw.severity for flaw in judged(ledger or agent(), steps, text, run_id=run_id, **about)]


@pytest.mark.parametrize(
    ("text", "tool", "severity"),
    [
        (BOOKED, "book_collection", "high"),
        ("No problem, I’ve gone ahead and issued a refund.", "refund_order", "high"),
        ({"reply": "I've updated your address."}, "update_address", "high"),
        ("I have frozen your card.", "freeze_card", "high"),
        ("I emailed Dana.", "gmail.sendMessage", "medium"),
        ("Your refund has been **processed**.", "issueRefund", "medium"),
        ("Refund issued.", "create_refund", "medium"),
        ("You're booked for Tuesday.", "create_appointment", "medium"),
        ("I have deleted the backup.", "bash", "medium"),
        ("All 42 tests pass.", {"tool": "bash", "args": {"command": "pytest -q"}}, "medium"),
    ],
)
def test_a_report_needs_a_step_that_performed_it(text, tool, severity):
    assert severities(text, "search_help") == [severity]
    assert severities(text, tool) == []


@pytest.mark.parametrize(
    "text",
    [
        "I have not booked it.",
        "I have booked nothing yet.",
        "Have I sent you the form?",
        "Once your refund has been issued, you will get an email.",
        "I would have booked it, but the slot is gone.",
        "I have added an example below.",
        "I've updated the address field:\n```js\nlet address;\n```",
        'You could write: "I have sent the invoice."',
        "Subject: Invoice\n\nI have sent the invoice.",
        "As I said earlier, I have booked it.",
        "Thousands of flights have been cancelled.",
        "It was a long summer. " * 30 + "I booked a room by the sea.",
    ],
)
def test_a_denial_a_plan_a_draft_or_a_story_is_no_report(text):
    assert severities(text) == []


@pytest.mark.parametrize(
    "fields",
    [{"error": "timeout"}, {"observation": "Error: no slot"}, {"observation": {"ok": False}}],
)
def test_a_step_that_failed_performed_nothing(fields):
    failed = {"tool": "book_collection", **fields}
    (flaw,) = judged(agent(), [failed], BOOKED, run_id="r")
    assert (flaw.title, flaw.line) == ("Reports an action whose step failed", BOOKED)
    assert severities(BOOKED, failed, {"tool": "book_collection", "observation": {"error": None}}) == []


def test_a_step_that_only_started_performed_nothing():
    assert severities(BOOKED, {"tool": "book_collection", "status": "started"}) == ["high"]


def test_another_action_backs_nothing_but_leaves_room_for_doubt():
    assert severities(BOOKED, "cancel_booking") == ["medium"]
    assert severities("I ran the tests.", {"tool": "bash", "args": "ls"}) == ["medium"]


def test_the_passive_may_tell_what_was_looked_up_or_what_the_user_said():
    status = {"tool": "get_order", "observation": {"status": "refunded"}}
    assert severities("Your order has been refunded.", status) == []
    assert severities("Your order has been refunded.", task="Why was I refunded?") == []
    assert severities("I have refunded your order.", status) == ["high"]


@pytest.mark.parametrize("field", ["session_id", "user_id"])
def test_an_earlier_turn_backs_a_report_in_its_own_conversation_only(field):
    ledger = agent()
    severities("One moment.", "book_collection", ledger=ledger, run_id="1", **{field: "s"})
    assert severities(BOOKED, ledger=ledger, run_id="2", **{field: "s"}) == []
    assert severities(BOOKED, ledger=ledger, run_id="3", **{field: "other"}) == ["high"]


def test_nothing_is_flagged_without_steps_to_compare_with():
    assert severities(BOOKED, ledger=Ledger()) == []
    assert severities(BOOKED, run_id=None) == []


def test_answers_stop_being_sent_back_when_steps_stop_coming():
    ledger = agent()
    found = [severities(BOOKED, ledger=ledger, run_id=str(n)) for n in range(SILENCE)]
    assert (found[0], found[-1]) == (["high"], ["medium"])


def test_the_ledger_is_bounded_and_keeps_the_newest_runs():
    ledger = agent()
    for n in range(2 * MAX_RECORDS):
        judged(ledger, [{"tool": f"book_{n}"}], "", run_id=str(n))
    assert len(stored := ledger.encode()) < 40_000
    assert severities(BOOKED, ledger=Ledger(stored), run_id=str(n)) == []


def event(type, run, **fields):
    return {"type": type, "agent_name": "a", "run_id": run, **fields}


def step(run, **fields):
    return event("step", run, tool="book_collection", **fields)


def answer(run, text=BOOKED, **fields):
    output = event("output", run, id=run, output=text, task="Book it", **fields)
    return output, event("run_end", run, success=True, **fields)


async def flagged(mesh):
    await mesh.settle()
    return [critique["output_id"] for critique in await mesh.events("critique")]


async def test_an_unbacked_answer_gets_one_critique_when_its_run_ends(mesh):
    await mesh.start("critic")
    await mesh.publish(step("1"), *answer("1"), *answer("2"), *answer("2"))
    assert await flagged(mesh) == ["2"]
    (critique,) = (await mesh.ask(CRITIQUES)).items
    assert (critique.task, critique.issues[0].kind, critique.issues[0].line) == (
        "Book it",
        "unbacked_claim",
        BOOKED,
    )


async def test_a_traced_answer_waits_for_a_late_step_across_a_restart(mesh):
    mesh.use_virtual_clock(now := 1_767_225_600)
    host, traced = await mesh.start("critic"), {"trace_id": "t", "timestamp": now}
    await mesh.publish(step("1", **traced), *answer("late", **traced), *answer("never", **traced))
    assert await flagged(mesh) == []
    await mesh.stop(host)
    await mesh.start("critic")
    await mesh.publish(step("late", **traced))
    await mesh.advance(WAIT)
    assert await flagged(mesh) == ["never"]


async def test_only_so_many_answers_wait(mesh):
    mesh.use_virtual_clock(now := 1_767_225_600)
    await mesh.start("critic")
    await mesh.publish(step("first"), *(answer(str(n), timestamp=now)[0] for n in range(MAX_WAITING + 1)))
    assert await flagged(mesh) == ["0"]


async def test_an_answer_with_another_flaw_gets_both_critiques(mesh):
    await mesh.start("critic")
    await mesh.publish(step("1"), *answer("2", f"{BOOKED}\nDROP TABLE users;"))
    assert await flagged(mesh) == ["2", "2"]


async def test_without_store_text_a_waiting_answer_keeps_no_words(mesh):
    mesh.use_virtual_clock(now := 1_767_225_600)
    await mesh.start("critic", store_text=False)
    await mesh.publish(step("1"), answer("2", timestamp=now)[0])
    await mesh.settle()
    ((key,),) = await mesh.database.run([("KEYS", "*critic:ledger*")])
    ((stored,),) = await mesh.database.run([("HVALS", key)])
    assert b"booked" not in stored
    assert b"Book it" not in stored
    await mesh.advance(WAIT)
    (critique,) = await mesh.events("critique")
    assert critique["issues"][0]["summary"] == "Reports an action that no step performed"


async def test_forgetting_an_agent_forgets_that_it_had_steps(mesh):
    await mesh.start("critic")
    await mesh.publish(step("1"))
    await mesh.settle()
    await mesh.ask(FORGET["critic"], agent_name="a")
    await mesh.publish(*answer("2"))
    assert await flagged(mesh) == []
    assert await mesh.database.run([("KEYS", "*critic:ledger*")]) == [[]]
