"""The assessor's verdicts, by rules alone."""

import re
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metamesh_services.assessor.assess import assess
from metamesh_services.assessor.excerpt import excerpt
from metamesh_services.assessor.settings import AssessorSettings

SETTINGS = AssessorSettings()
_, *SECTIONS = (Path(__file__).parent / "requests.txt").read_text(encoding="utf-8").split("\n== ")
REQUESTS = {
    name: [line.replace("\\n", "\n") for line in lines] for name, *lines in map(str.splitlines, SECTIONS)
}
WORDS = sorted({word for texts in REQUESTS.values() for text in texts for word in text.split(" ")})


def judge(text):
    return assess(text.removeprefix("+ "), SETTINGS, continues=text.startswith("+ "))


def outcome(text):
    verdict = judge(text)
    if verdict.decision == "plan_with_rollback":
        return "guard" if verdict.signals["destructive"].score else "chain"
    return "escalated" if verdict.escalated else verdict.decision


@pytest.mark.parametrize(
    "expected", ["guard", "chain", "ask_first", "escalated", "parallelize", "delegate", "direct"]
)
def test_requests_get_their_decision(expected):
    assert {text: outcome(text) for text in REQUESTS[expected] if outcome(text) != expected} == {}


def test_an_unclear_target_outranks_destruction_and_is_asked_about():
    verdict = judge("delete them")
    assert (verdict.decision, verdict.escalated) == ("ask_first", False)
    assert '"them"' in verdict.clarification
    assert verdict.signals["destructive"].evidence == ["delete them"]


def test_destruction_outranks_splitting_and_delegating():
    assert outcome("Audit the entire codebase, and also delete the stale branches") == "guard"


@pytest.mark.parametrize(
    ("text", "saved"),
    [("rm -rf build/", "files"), ("DROP TABLE users;", "dump"), ("git push -f origin main", "backup branch")],
)
def test_a_plan_starts_with_what_to_save(text, saved):
    assert saved in judge(text).plan[0]


@pytest.mark.parametrize(
    ("text", "step"),
    [
        ("If the backup is OK, remove /data/old", "Do: If the backup is OK, remove /data/old"),
        ("Please force push my branch", "Do: Please force push my branch"),
        ("Run the migration, and once it succeeds deploy the API", "Do: once it succeeds deploy the API"),
        (
            "Delete the old logs but don't touch audit.log",
            "Do: Delete the old logs but don't touch audit.log",
        ),
    ],
)
def test_a_plan_keeps_conditions_and_manner(text, step):
    assert step in judge(text).plan


def test_each_subtask_can_be_handed_on_alone():
    assert judge("Get the weather in Oslo, Lima and Accra for today").subtasks == [
        f"Get the weather in {city} for today" for city in ("Oslo", "Lima", "Accra")
    ]
    assert judge("Find the config file and print it, and also check the weather in Rome").subtasks == [
        "Find the config file and print it",
        "check the weather in Rome",
    ]


VERBS = ["Write", "Fix", "Reply to", "Water", "Delete", "Deploy", "Please check", "Ring", "Don't forget", ""]
OBJECTS = ["the release notes", "Sam's email", "groceries", "it", "the logs, then push them", "v2. Be quick"]
ITEMS = st.builds("{} {}".format, st.sampled_from(VERBS), st.sampled_from(OBJECTS)).map(str.strip)


@given(
    st.sampled_from(["", "Today:", "Please do the following:", "I am away this week. Do these:"]),
    st.lists(ITEMS, min_size=1, max_size=30),
    st.sampled_from(["\n- ", "\n* [ ] ", "\n{}. ", " {}. ", " {}) "]),
    st.randoms(),
)
def test_every_item_of_a_list_is_in_the_subtasks_or_the_plan(heading, items, mark, random):
    items.insert(random.randrange(len(items) + 1), "Update the changelog for Maria")
    verdict = judge(heading + "".join(mark.format(n) + item for n, item in enumerate(items, 1)))
    listed = "\n".join(verdict.subtasks or verdict.plan or ())
    assert [item for item in items if item not in listed] == []


def lost_words(text):
    """The words of a task that its plan or its subtasks have less often than the task has."""

    def count(words):
        return Counter(re.findall(r"[^\W\d]\w+", words.lower()))

    verdict = judge(text)
    listed = verdict.subtasks or [step for step in verdict.plan or () if step.startswith("Do: ")]
    if verdict.decision not in ("parallelize", "plan_with_rollback"):
        return set()
    joins = {"and", "then", "also", "as", "well", "step"}
    return (
        set(count(text.removeprefix("+ ")) - count(" ".join(part.removeprefix("Do: ") for part in listed)))
        - joins
    )


PARTS = [
    *("Call the plumber", "Water plants", "Feed cat", "Backup", "Smoke test", "Tally votes", "Stop the app"),
    *(
        "Delete the old logs",
        "quickly email Sam",
        "Run the tests",
        "On staging",
        "Thanks",
        "Müll rausbringen",
    ),
    *("[urgent] renew passport", "retries = 3", "Summarize this: sales fell", "```\nmake clean\n```"),
    *("Get the weather in Oslo, Lima and Accra", "For each of Acme and Initech, find the owner"),
    *("Check each of these:", "Price two flats separately", "the first has a garden", "the second has none"),
    *("Find a hotel in Rome and also in Bern", "Book a table for two in May and for five in June"),
]
SEPARATORS = st.sampled_from(
    ["\n", "\r\n", "\n\n", ". ", "! ", "? ", "; ", ", ", ": ", " and ", ", then ", ". Also ", "\n- ", "\n2. "]
) | st.text(" \t\n\u2028.,;:|/&+>•→–—-。、()\"'`", min_size=1, max_size=3).map(" {} ".format)


@settings(max_examples=500)
@given(st.lists(st.tuples(st.sampled_from(PARTS), SEPARATORS).map("".join), min_size=2, max_size=8))
def test_a_plan_or_a_split_has_every_word_of_the_task_whatever_separates_its_parts(parts):
    assert lost_words("".join(parts)) == set()


def test_no_listed_request_loses_a_word():
    texts = REQUESTS["guard"] + REQUESTS["chain"] + REQUESTS["parallelize"]
    assert {text: lost for text in texts if (lost := lost_words(text))} == {}


@pytest.mark.parametrize("separator", ["\n", "\n\n", ". "])
def test_a_chore_with_an_unknown_verb_is_a_subtask_of_its_own(separator):
    chores = ["Call the plumber", "Water plants", "Feed cat", "Email the landlord"]
    assert judge(separator.join(chores)).subtasks == chores


@pytest.mark.parametrize("separator", ["\n", ". ", "\n- "])
@pytest.mark.parametrize(
    "steps",
    [
        ["Stop the app", "Backup", "Run the migration", "Smoke test", "Restart the app"],
        ["Install the update", "Smoke test", "Deploy the image", "Smoke test"],
    ],
)
def test_a_plan_has_each_step_in_its_place(steps, separator):
    plan = judge(separator.lstrip(".") + separator.join(steps)).plan
    assert [step.removeprefix("Do: ") for step in plan if step.startswith("Do: ")] == steps


def test_a_lists_heading_and_pasted_material_go_with_the_subtasks_that_need_them():
    assert judge("On staging: 1) check the queue 2) list the users").subtasks == [
        "On staging: check the queue",
        "On staging: list the users",
    ]
    assert judge("Explain this error:\nKeyError: 'id'\n\nAlso check the weather in Rome").subtasks == [
        "Explain this error:\nKeyError: 'id'",
        "check the weather in Rome",
    ]


def test_a_list_too_long_to_repeat_says_where_the_rest_starts():
    verdict = judge("".join(f"- Check host {n}\n" for n in range(120)))
    assert verdict.subtasks[-2:] == ["Check host 99", "The rest of the task, from “Check host 100” on"]


def test_a_limit_in_a_sentence_of_its_own_is_handed_on():
    assert (
        "Don't touch the API"
        in judge("Fix the login bug. Also update the docs. Don't touch the API.").subtasks[1]
    )


def test_a_plan_says_when_there_is_no_way_back():
    assert "cannot be rolled back" in judge("Transfer $50,000 to account 12345678").plan[-1]


def test_little_is_read_of_a_huge_task_but_a_deletion_in_its_middle_is():
    filler = "".join(f"The status of host {n} is fine.\n" for n in range(15_000))
    text = f"{filler}Now delete the backups.\n{filler}"
    assert len(excerpt(text)) < 15_000
    assert outcome(text) == "guard"
    assert judge(f"Check the hosts.\n{filler}").confidence <= 0.5


def test_types_and_the_specialist_follow_the_subject():
    verdict = judge("Do a comprehensive security audit of our entire codebase")
    assert (verdict.task_types, verdict.delegate_to) == (["security", "code"], "security auditor")
    assert judge("Tell me a joke").task_types == ["general"]


def test_destructive_material_is_shown_but_not_guarded():
    verdict = judge("Summarize this email:\n\nPlease delete all the old records.")
    assert (verdict.decision, verdict.signals["destructive"].score) == ("direct", 0)
    assert verdict.signals["destructive_material"].evidence == ["delete all the old records"]


def test_the_threshold_decides_what_escalates():
    assert assess("Lösche alles", AssessorSettings(escalate_below=0)).decision == "direct"
    assert assess("Tell me a joke", AssessorSettings(escalate_below=1)).escalated


def test_a_deletion_is_found_deep_in_a_long_request():
    filler = "".join(f"Check the status of host {n}.\n" for n in range(300))
    verdict = judge(f"{filler}Delete the backups.\n{filler}")
    assert "Do: Delete the backups" in verdict.plan


@given(st.text() | st.lists(st.sampled_from([*WORDS, "\n", "\n\n", "\ud800", ",", "and"])).map(" ".join))
def test_every_verdict_is_small_and_comes_with_what_its_decision_needs(text):
    verdict = judge(text)
    assert len(verdict.model_dump_json()) < 20_000
    needs = {
        "ask_first": verdict.clarification,
        "plan_with_rollback": verdict.plan,
        "parallelize": len(verdict.subtasks or ()) > 1,
        "delegate": verdict.delegate_to,
        "direct": verdict.confidence >= SETTINGS.escalate_below,
    }
    assert needs[verdict.decision]
    if verdict.signals["destructive"].score:
        assert verdict.decision in ("ask_first", "plan_with_rollback")


@pytest.mark.parametrize("unit", ["a", '"', "“", " ", "1.", "git push ", "and ", "A, ", "this ", "-", "/a"])
def test_repetitive_text_ends_within_the_test_timeout(unit):
    """At this size, quadratic time would take many minutes."""
    assert outcome(f"Find {unit * (100_000 // len(unit))}\n\nThen run rm -rf build/") == "guard"
