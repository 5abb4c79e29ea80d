"""Fingerprints of answers, and kinds of task."""

import json
from collections import Counter
from random import Random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metamesh.events.features import FEATURES, KINDS, NOVEL, STEPS, TOP, UNFAMILIAR
from metamesh_services.scorer import tasks
from metamesh_services.scorer.fingerprint import MAX_NODES, READ, fingerprint
from metamesh_services.scorer.tasks import TaskKinds
from tests.scripted_model import ScriptedModel

TEXT = st.text(st.characters() | st.sampled_from('{}[]":`\n\\\ud800'))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=8,
)


def amount(output, name):
    return 2 ** (fingerprint(output)[FEATURES.index(name)] / STEPS) - 1


def part(output, name):
    return [level for level, feature in zip(fingerprint(output), FEATURES, strict=True) if feature == name]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(JSON)
def test_any_output_has_a_small_number_for_each_feature(output):
    for form in (output, json.dumps(output)):
        assert len(fingerprint(form)) == len(FEATURES)
        assert max(fingerprint(form)) <= TOP


def test_layout_is_counted():
    text = "# Plan\n\nStep 1: **look**\nStep 2: leap\n3. land\n\n- one\n```py\nif x:\n    y\n```"
    expected = {"length": len(text), "headings": 1, "numbered": 3, "bold": 1, "bullets": 1, "fences": 2}
    assert {name: amount(text, name) for name in expected} == pytest.approx(expected, rel=0.1)


def test_json_has_one_shape_as_a_value_as_text_and_in_a_fence():
    value = {"why": "Because it is so.", "answer": {"n": 3}}
    for form in (value, json.dumps(value), f"```json\n{json.dumps(value, indent=2)}\n```\n"):
        assert [round(amount(form, f"json_{name}")) for name in ("fields", "depth", "numbers")] == [3, 2, 1]
        assert part(form, "json_keys") == part(value, "json_keys") != part({"other": 1}, "json_keys")
    assert amount(json.dumps(value)[:-1], "json_fields") == amount("[" * 5000, "json_depth") == 0


@pytest.mark.parametrize(
    ("one", "other"),
    [("这是正确的答案", "我们没有找到它"), ("Да, это верно", "Нет, мы не знаем"), ("นี่คือคำตอบ", "ไม่พบข้อมูล")],
)
def test_words_count_in_any_script(one, other):
    assert part(one, "words") != part(other, "words")
    assert sum(map(bool, part(one, "words"))) > 1


def test_what_is_past_the_limits_is_not_read():
    ends = "word " * READ
    assert fingerprint(ends + "# 1, 2!\n" + ends) == fingerprint(ends + "a middle" + ends)
    assert fingerprint([1] * MAX_NODES + ["more"] * 10_000) == fingerprint([1] * MAX_NODES)


def topic(number):
    """Writes tasks of twelve words, from a vocabulary of its own."""
    random = Random(number)
    words = ["".join(random.choices("abcdefghijklmnop", k=6)) for _ in range(24)]
    return lambda: " ".join(random.sample(words, 12))


def usual(kinds, write, count=100):
    return Counter(kinds.assign(write()) for _ in range(count)).most_common(1)[0][0]


@pytest.mark.parametrize("seed", range(0, 10, 2))
def test_a_new_kind_of_task_gets_a_new_id_and_the_old_one_keeps_its_own(seed):
    kinds, old, new = TaskKinds(), topic(seed), topic(seed + 1)
    assert usual(kinds, old, 200) == 1
    given_to_new = [kinds.assign(new()) for _ in range(60)]
    assert given_to_new.count(1) <= 2
    assert given_to_new.count(2) >= 30
    assert usual(kinds, old) == 1


def test_storing_kinds_changes_nothing_and_keeps_no_text():
    random, topics = Random(1), [topic(1), topic(2)]
    kept, packed = TaskKinds(), msgspec.msgpack.encode(TaskKinds())
    for task in [random.choice(topics)() for _ in range(200)] + ["", "\ud800", "x" * 100_000]:
        loaded = msgspec.msgpack.decode(packed, type=TaskKinds)
        assert loaded.assign(task) == kept.assign(task)
        packed = msgspec.msgpack.encode(loaded)
    assert not any(word.encode() in packed for word in topics[0]().split())
    assert msgspec.msgpack.encode(kept) == packed


def test_when_ids_run_out_a_new_kind_waits_for_an_idle_one(monkeypatch):
    kinds = TaskKinds()
    assert [usual(kinds, topic(number)) for number in range(KINDS)] == list(range(1, KINDS + 1))
    assert usual(kinds, topic(KINDS)) == NOVEL
    assert len(msgspec.msgpack.encode(kinds)) < 21_000
    monkeypatch.setattr(tasks, "REUSED_AFTER", 500)
    assert usual(kinds, topic(KINDS)) < KINDS - 4


async def test_the_scorer_remembers_kinds_and_tells_them_with_measurements_and_confidences(mesh):
    def output(id, output, **fields):
        return {"type": "output", "agent_name": "a", "id": str(id), "output": output, **fields}

    sure, task = {"answer": "Paris", "confidence": 0.9}, "What is the capital of France?"
    with ScriptedModel(lambda request: '{"confidence": 0.7}') as model:
        await mesh.start("scorer", **model.settings)
        for batch in (
            [output(number, sure, task=task) for number in range(tasks.ESTABLISHED)],
            [output("no task", sure)],
            [output("stated", sure, task=task), output("rated", "Paris", task=task)],
        ):
            await mesh.publish(*batch)
            await mesh.settle()
    confidences, (rated,) = await mesh.events("confidence"), await mesh.events("measurement")
    measured = {event["output_id"]: event["measurement"] for event in confidences} | {"rated": rated}
    scored = {event["output_id"]: event["metadata"] for event in confidences}
    for id, kind in {"0": UNFAMILIAR, "no task": None, "stated": 1, "rated": 1}.items():
        assert measured[id].get("task_kind") == scored[id].get("task_kind") == kind
    assert measured["rated"]["fingerprint"] == fingerprint("Paris").hex()
