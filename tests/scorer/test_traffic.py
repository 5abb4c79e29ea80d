"""What the scorer makes of an output among its agent's others: sources, canned replies, pushback and cost."""

import pytest

from metamesh.events import Output, Step
from metamesh_services.scorer.faults.canned import Replies
from metamesh_services.scorer.prices import cost_of
from metamesh_services.scorer.pushback import Conversations, objects
from metamesh_services.scorer.sources import RECOUNT_AFTER, Sources

NOTICE = "Your balance is used up. Add funds to go on."


def output(text="Fine.", **fields):
    return Output(agent_name="a", output=text, **fields)


def test_a_user_is_a_source_only_among_others():
    alone, among = Sources(), Sources()
    assert not any(alone.marks(output(user_id="service")) for _ in range(50))
    assert not any(among.marks(output(user_id=f"u{n}")) for n in range(50))
    first, second, third = (among.marks(output(user_id="one", session_id=f"s{n}")) for n in range(3))
    assert (first, bool(second), second) == (b"", True, third)


def test_an_agent_that_is_left_with_one_user_is_judged_by_that_user_in_the_end():
    sources = Sources()
    marks = [sources.marks(output(user_id=f"u{min(n, 20)}")) for n in range(RECOUNT_AFTER + 30)]
    assert (bool(marks[100]), marks[-1]) == (True, b"")


def test_a_repeated_task_and_a_run_are_marked_apart():
    sources = Sources()
    for n in range(20):
        sources.marks(output(task=f"task {n}"))
    step = Step(agent_name="a", run_id="r", tool="t")
    assert (sources.marks(step), list(map(bool, sources.marks(step)))) == (b"", [True, False])
    assert list(map(bool, sources.marks(output(task="task 3")))) == [False, True]


def canned(replies, texts, task="task {}"):
    return [replies.is_canned(output(text, task=task.format(replies.outputs))) for text in texts]


@pytest.fixture
def replies():
    replies = Replies()
    assert not any(
        canned(replies, [f"The answer is {n}." if n % 5 else "We open at nine." for n in range(300)])
    )
    return replies


@pytest.mark.parametrize("text", [NOTICE, {"message": NOTICE}, "余额不足，请充值后再试一次"])
def test_one_reply_to_many_tasks_is_canned_for_as_long_and_as_often_as_it_comes(replies, text):
    for outage in range(5):
        assert canned(replies, [text] * 200) == [False] * 3 + [True] * 197
        canned(replies, [f"Answer {outage} {n} is here." for n in range(150)])


@pytest.mark.parametrize("text", ["We open at nine.", "low risk", '{"label": "spam", "score": 1}'])
def test_a_usual_reply_or_a_label_is_not_canned(replies, text):
    assert not any(canned(replies, [text] * 50))


def test_one_reply_to_one_task_is_not_canned_nor_is_an_accepted_one(replies):
    assert not any(canned(replies, [NOTICE] * 8, task="the same"))
    assert any(canned(replies, [NOTICE] * 8))
    replies.accept()
    assert not any(canned(replies, [NOTICE] * 8))


@pytest.mark.parametrize(
    ("message", "is_objection"),
    [
        ("That's not right, the flight is on Monday", True),
        ("it still doesn\u2019t work", True),
        ("Put me through to a supervisor.", True),
        ("Eso no es lo que pedí", True),
        ("No, thank you.", False),
        ("Right, and the return flight?", False),
        ("I booked the wrong date, can you change it?", False),
        ("One more person is coming.", False),
    ],
)
def test_an_objection_is_told_from_an_ordinary_follow_up(message, is_objection):
    assert objects(message) == is_objection


def test_only_a_later_turn_of_a_conversation_can_push_back():
    conversations, question = Conversations(), "Wo ist mein Paket?"
    turns = [("s", "That is wrong!", "1"), ("t", question, "2"), ("t", question, "2"), ("t", question, "3")]
    turns += [("s", "yes", "4"), ("s", "yes", "5")]
    found = [conversations.pushes_back(output(session_id=s, task=task, run_id=run)) for s, task, run in turns]
    assert found == [None, None, None, True, False, False]


def test_an_output_is_priced_only_if_it_gives_no_cost_and_its_model_is_known():
    tokens = {"input_tokens": 10_000, "output_tokens": 100}
    full, cached = (
        cost_of(output(model="openai/gpt-4o", cached_input_tokens=n, **tokens)) for n in (0, 9000)
    )
    assert 0 < cached < full == cost_of(output(model="gpt-4o", **tokens)) < 1
    assert (cost_of(output(model="ours", **tokens)), cost_of(output(model="gpt-4o", cost=7, **tokens))) == (
        None,
        7,
    )
