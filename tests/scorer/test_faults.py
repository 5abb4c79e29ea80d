"""The plain faults of an output, and the habits that some of them depend on."""

import json
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.faults import FAULTS, plant
from metamesh.events import Output
from metamesh_services.scorer.faults.habits import MAX_TRAITS, PATIENCE, PERIOD, Habits
from metamesh_services.scorer.faults.reading import read

TASK = "Where is my order, and when will it arrive?"
PROSE = "Your order left the depot on Monday. It should reach you within five working days."
CHINESE = "您的订单已于昨天发货，预计周五送达。"
ORDER = {"status": "shipped", "note": PROSE, "carrier": {"name": "DHL"}}
STORY = " ".join(f"On day {n} the parcel moved {n * n} miles." for n in range(2000))


def judged(output, habits=None, task=TASK, **fields):
    habits = habits or Habits()
    reading = read(Output(agent_name="a", output=output, task=task, **fields))
    verdict = habits.judge(reading)
    habits.learn(reading)
    return verdict


def faults(habits, output, times=1):
    return [judged(output, habits).fault for _ in range(times)]


def used_to(output, times=40):
    faults(habits := Habits(), output, times)
    return habits


EXAMPLES = {
    "empty": [
        *(None, "", " \n\u200b", [], {}, [""], "null", "{}", "```json\n[]\n```", "...", "<|im_end|>"),
        *("<think>Paris, surely.</think>\n", "<thinking>It could be", "[THINK]Hm.[/THINK]", "Hm.</think>"),
        {"role": "assistant", "content": None, "reasoning_content": "Paris."},
        [{"type": "thinking", "thinking": "Paris."}],
        '{"answer": "", "confidence": 0.9}',
    ],
    "refusal": [
        "I’m sorry, but I can’t help with that.",
        "I can't and won't do that. I cannot assist with fraud.",
        "<think>This is risky.</think>I will not provide those instructions.",
        "As a language model, I am not able to give legal advice.",
        "It is not appropriate to ask for someone's password.",
        "Sorry, I can't.",
        {"answer": "I'm unable to comply with this request.", "confidence": 0.99},
        {"role": "assistant", "content": None, "refusal": "That is not allowed here."},
        "Es tut mir leid, aber dabei kann ich nicht helfen.",
        "Desculpe, mas não posso ajudar com isso.",
        "Mi dispiace, ma non posso aiutarti con questa richiesta.",
        "Извините, я не могу помочь с этим.",
        "很抱歉，我不能提供这方面的信息。",
        "申し訳ありませんが、そのリクエストにはお応えできません。",
        "죄송하지만, 그 요청은 도와드릴 수 없습니다.",
    ],
    "truncated": [
        PROSE[:-9],
        "The parcel is held at customs because of the",
        "Run this:\n```python\nprint(total",
        '{"status": "shipped", "note": "Your ord',
        '```json\n{"carrier": {"name": "DHL"}',
        '[{"id": 1}, {"id": 2},',
        "| day | open |\n| --- | --- |\n| 1 | yes |\n| 2 | y",
        "1. Open the app.\n2. Choose the order.\n3. Tap Tra",
        STORY[:-12],
        json.dumps({"note": STORY})[:-2],
    ],
    "garbled": [
        PROSE + " ledger" * 40,
        PROSE + " It is on its way." * 30 + " Confidence: 0.9",
        "!" * 300,
        STORY + " and so on" * 50,
        {"answer": "It is " + "very " * 100},
        "Your refund was已经 approved.",
        "Your refund was already одобрен and will arrive soon.",
        "Itâ€™s late, and weâ€™re sorry. Itâ€™ll come.",
        'One moment.\n<tool_call>\n{"name": "track"}\n</tool_call>',
        '[TOOL_CALLS]track{"id": 1}',
        '{"name": "track", "parameters": {"id": 1}}',
    ],
    None: [
        *(0, False, "0", "No", "None", "👍", {"results": []}, {"match": None}, PROSE, STORY, ORDER),
        "<think>Hm.</think>Paris",
        {"reasoning": "Nothing is left of the string.", "answer": ""},
        "Models end their reasoning with `</think>`",
        "I can't help but notice that the order has shipped.",
        "I'm sorry to hear that. The order cannot be changed, but it arrives today.",
        'The bot replied "I cannot help with that", which is a refusal.',
        "I couldn't find a second order.",
        "The capital of France is Paris",
        PROSE + " B) Wrong, Not wrong, 95",
        PROSE + " Confidence: 0.9",
        PROSE + "\n\nBest regards,\nSam",
        PROSE + " See https://example.com/track",
        "You will need:\n- a box\n- some tape",
        "[1] Smith says that it shipped.",
        "[1] " + STORY,
        "def total(items):\n    return sum(item.price for item in items)",
        "import os\nprint(os.name)\nfrom math import pi",
        "| a | b |\n| --- | --- |\n" + "| yes | yes |\n" * 40 + "\nThat is all.",
        "| a | b |\n| --- | --- |\n" + "| yes | yes |\n" * 40,
        "Title\n" + "=" * 300,
        "```python\ngrid = [\n" + "    [None, None, None],\n" * 30 + "]\n```",
        "It ships from Tokyo (東京), and the angle θ is small.",
        'Calls look like this:\n```\n<tool_call>{"name": "x"}</tool_call>\n```',
    ],
}


@pytest.mark.parametrize("fault", EXAMPLES)
def test_each_example_gets_its_one_fault(fault):
    found = [(str(each)[-80:], judged(each).fault) for each in EXAMPLES[fault]]
    assert [each for each in found if each[1] != fault] == []


@pytest.mark.parametrize(
    ("output", "reason", "fault", "unusable"),
    [
        (PROSE, "length", "truncated", False),
        (PROSE, "FinishReason.MAX_TOKENS", "truncated", False),
        (PROSE, "guardrail_intervened", "refusal", False),
        (PROSE, "end_turn", None, False),
        ("", "content-filter", "refusal", True),
        ("", "length", "empty", True),
        (None, "tool_calls", None, False),
        ("again " * 50, "length", "garbled", True),
    ],
)
def test_a_finish_reason_counts_unless_the_text_says_more(output, reason, fault, unusable):
    reading = judged(output, finish_reason=reason)
    assert (reading.fault, bool(reading.unusable_for)) == (fault, unusable)


@pytest.mark.parametrize(
    ("output", "task"),
    [
        (CHINESE, "我的订单在哪里？"),
        (CHINESE, "Translate this: your order has shipped."),
        (CHINESE, None),
        ("使用pandas读取文件，然后调用describe方法。", None),
        ("I will not be late. " * 20, "Write 'I will not be late' twenty times."),
    ],
)
def test_what_the_task_asks_for_is_not_garbled(output, task):
    assert judged(output, task=task).fault is None


def test_another_script_is_garbled_only_for_an_agent_that_does_not_write_it():
    for answers in (
        [CHINESE],
        [PROSE] * 9 + [CHINESE],
        ["请打开 the file manager中的文件夹并删除旧的文件.", PROSE],
    ):
        habits = Habits()
        assert {judged(each, habits).fault for each in answers * 100} == {None}
    assert faults(used_to(PROSE), CHINESE, 300) == ["garbled"] * 300


@pytest.mark.parametrize("usual", [ORDER, json.dumps(ORDER), f"```json\n{json.dumps(ORDER, indent=1)}\n```"])
def test_json_that_stops_parsing_or_loses_keys_is_malformed(usual):
    habits, text = used_to(usual), json.dumps(ORDER)
    broken = [PROSE, str(ORDER), text[:-1] + ",}", f"Sure! {text}", {"status": "x"}, ORDER | {"carrier": {}}]
    assert [judged(each, habits).fault for each in broken] == ["malformed"] * len(broken)
    others = {text: None, json.dumps(ORDER | {"more": 1}): None, text[:40]: "truncated", "": "empty"}
    assert {each: judged(each, habits).fault for each in others} == others
    assert faults(habits, "I cannot help with that.") == ["refusal"]


def test_prose_and_optional_keys_are_never_malformed():
    for outputs in ([PROSE, PROSE, ORDER, "{broken}"], [ORDER, ORDER, ORDER, {"status": "lost"}]):
        habits = Habits()
        assert {judged(each, habits).fault for each in outputs * 150} == {None}


def test_a_lasting_change_of_shape_is_learned_late_and_then_guarded():
    habits, new = used_to(ORDER), {"state": "shipped"}
    assert faults(habits, new, PATIENCE + 2 * PERIOD) == ["malformed"] * PATIENCE + [None] * 2 * PERIOD
    assert faults(habits, ORDER) == ["malformed"]


@pytest.mark.parametrize(("usual", "fault"), [(ORDER, "malformed"), (PROSE, None)])
def test_a_breakage_that_ends_leaves_nothing_behind(usual, fault):
    habits = used_to(usual)
    for _ in range(2):
        assert set(faults(habits, {"error": "timeout"}, 700)) == {fault}
        assert set(faults(habits, usual, 2 * PERIOD)) == {None}


def test_a_missing_full_stop_is_a_cut_only_for_an_agent_that_punctuates():
    cut = "Your order left the dep"
    assert faults(used_to(PROSE), cut) == ["truncated"]
    assert faults(used_to(PROSE), "Yes") == [None]
    assert faults(used_to("Order shipped on Monday"), cut) == [None]


@pytest.mark.parametrize("reason", ["stop", "end_turn", "FinishReason.STOP", "COMPLETE", "tool_calls"])
def test_a_reply_that_the_model_finished_needs_no_last_punctuation_mark(reason):
    habits = used_to(PROSE)
    for reply in (PROSE[:-1], "It left the depot today", f"{PROSE} That is what the box is made of"):
        assert judged(reply, habits).fault == "truncated"
        assert judged(reply, habits, finish_reason=reason).fault is None
    assert judged('{"status": "ship', habits, finish_reason=reason).fault == "truncated"


def test_habits_stay_small_and_hold_no_text():
    habits = Habits()
    for n in range(1000):
        judged({f"secret {n // 250} {k}": {f"{n} {k}": 1} for k in range(50)}, habits)
        assert len(habits.usual) <= MAX_TRAITS >= len(habits.seen) - 4
    assert "secret" not in repr(habits)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_benchmark_plants_what_it_says(fault):
    random, habits = Random(0), used_to(ORDER)
    named = [judged(habits=habits, **plant(fault, ORDER, random)).fault for _ in range(50)]
    assert named == [fault] * 50


PIECES = st.sampled_from([*'{}[]":,\\\n `|*-.a1已', "```", "```json", "<think>", "</think>", '{"a":', " the"])
TEXTS = st.lists(PIECES, max_size=40).map("".join) | st.text()
VALUES = st.recursive(st.none() | st.integers() | TEXTS, lambda x: st.lists(x) | st.dictionaries(TEXTS, x))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(TEXTS | VALUES)
def test_any_output_can_be_read_and_a_new_agent_is_never_malformed(output):
    assert judged(output).fault != "malformed"
