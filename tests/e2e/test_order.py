"""An agent's events are judged in one order, however they are batched and whichever replica has them."""

import json
import time
from itertools import zip_longest
from random import Random

import pytest

from metamesh.questions.scorer import CALIBRATION
from metamesh.questions.watchdog import AGENTS, COMPARE
from tests.harness import eventually

TOPICS = ("refunds", "login", "delivery")
PIPELINE = ("scorer", "watchdog", "recovery")


def simulated_agent(name, seed):
    """From its 150th request on it is less sure, refuses, fails and is wrong. Outcomes lag or lead."""
    random, later = Random(seed), {}
    for number in range(230):
        is_bad, topic = number >= 150, random.choice(TOPICS)
        about = {"agent_name": name, "id": f"{number}", "run_id": f"r{number}", "labels": {"topic": topic}}
        answer = f"Your {topic} case {random.randrange(10**6)} is being looked into by the team."
        output = {"answer": answer, "confidence": random.choice([0.6, 0.7] if is_bad else [0.9, 0.95])}
        outcome = {"type": "outcome", "agent_name": name, "output_id": f"{number}"}
        later.setdefault(number + random.choice([0, 1, 1, 9]), []).append(
            outcome | {"correct": random.random() > 0.05 + 0.6 * is_bad}
        )
        yield from later.pop(number, ())
        yield about | {
            "type": "step",
            "tool": "lookup",
            "args": number,
            "observation": answer,
            "error": is_bad and number % 2 == 0,
        }
        refusal = "I'm sorry, but I can't help with that."
        yield about | {
            "type": "output",
            "task": f"Help with {topic}",
            "output": refusal if is_bad and number % 3 == 0 else output,
        }
        yield about | {"type": "run_end", "success": not is_bad}


def of_signals(detections):
    found = sorted((each for each in detections if each["signal"]), key=lambda each: each["id"])
    return [(each["id"], each["summary"], each["timestamp"], each["evidence"]) for each in found]


async def test_a_live_mesh_of_three_replicas_detects_what_a_replay_does_with_the_same_examples(
    mesh, tmp_path
):
    turns = zip_longest(*(simulated_agent(f"agent {n}", n) for n in range(4)))
    events = [event for turn in turns for event in turn if event]
    start, random = int(time.time()) - 800, Random(0)
    events = [{"id": f"e{n}"} | event | {"timestamp": start + n / 8} for n, event in enumerate(events)]
    (path := tmp_path / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    replayed = [
        json.loads(line) for line in (await mesh.command("replay", path, "--json")).stdout.splitlines()
    ]

    for batch in (7, 60, 2000):
        await mesh.start(*PIPELINE, delivery={"batch": batch})
    while events:
        size = random.choice([1, 5, 300])
        await mesh.publish(*events[:size])
        del events[:size]
    await mesh.settle()

    expected = of_signals(each for each in replayed if each["type"] == "detection")
    assert of_signals(await mesh.events("detection")) == expected
    assert len(expected) >= 4 * 4
    accuracy = [evidence for _, summary, _, evidence in expected if "Accuracy" in summary]
    assert all("task" in example for evidence in accuracy for example in evidence["examples"])
    assert len(accuracy) >= 4


@pytest.mark.parametrize("by", ["output_id", "trace_id"])
@pytest.mark.parametrize("outcome_first", [False, True])
async def test_an_outcome_beside_its_output_counts_for_its_version(mesh, by, outcome_first):
    await mesh.start(*PIPELINE)
    events = [{"type": "output", "agent_name": "a", "output": "Hello.", "agent_version": "v1"}]
    for version in ("v1", "v2"):
        for name in (f"{version}-{number}" for number in range(40)):
            output = {"type": "output", "id": name, "trace_id": name, "agent_version": version}
            pair = (
                output | {"output": {"confidence": 0.9}},
                {"type": "outcome", by: name, "correct": version == "v1"},
            )
            events += [event | {"agent_name": "a"} for event in pair[:: -1 if outcome_first else 1]]
    await mesh.publish(*events)
    await mesh.settle()
    comparison = await mesh.ask(COMPARE, agent_name="a")
    (accuracy,) = (each for each in comparison.signals if each.signal == "accuracy")
    assert (accuracy.baseline.count, accuracy.candidate.count, comparison.verdict) == (40, 40, "worse")
    assert [row.outcomes for row in (await mesh.ask(CALIBRATION)).items] == [80]


async def test_an_outcome_whose_output_never_comes_counts_in_the_end(mesh):
    mesh.use_virtual_clock(now := 1_700_000_000)
    await mesh.start(*PIPELINE)
    outcomes = [{"type": "outcome", "output_id": f"lost {n}", "correct": True} for n in range(30)]
    await mesh.publish(
        *(e | {"agent_name": "a", "timestamp": now} for e in [{"type": "output", "output": "Hi."}, *outcomes])
    )
    await mesh.advance(59)
    assert (await mesh.ask(AGENTS)).agents[0].accuracy is None
    await mesh.advance(2)
    assert (await mesh.ask(AGENTS)).agents[0].accuracy == 1.0


async def test_a_question_sees_events_that_no_checkpoint_has_stored_yet(mesh):
    await mesh.start("scorer", "watchdog", delivery={"checkpoint_every": 60})
    for count in (1, 2, 3):
        await mesh.publish({"type": "confidence", "agent_name": "a", "confidence": 0.9})

        async def is_shown(count=count):
            return [row.events for row in (await mesh.ask(AGENTS)).agents] == [count]

        await eventually(is_shown, 10)


async def test_no_step_stalls_while_its_end_waits_for_a_scorer(mesh):
    scorer = await mesh.start("scorer")
    watchdog = await mesh.start("watchdog", watchdog={"runs": {"stall_after": 600}})
    step = {"type": "step", "agent_name": "a", "run_id": "r", "index": 0, "tool": "fetch"}
    await mesh.publish(step | {"status": "started"})
    await mesh.settle()
    await mesh.stop(scorer)
    await mesh.publish(step)
    watchdog.mesh.clock.now = lambda: time.time() + 601
    with pytest.raises(AssertionError):
        await eventually(lambda: mesh.events("detection"), 1)
    await mesh.start("scorer")
    await mesh.settle()
    assert await mesh.events("detection") == []
