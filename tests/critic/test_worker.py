"""The critic on real servers."""

import json
import time

import httpx
import pytest

from metamesh.questions.base import FORGET
from metamesh.questions.critic import CRITIQUES, RECURRING_ISSUES
from metamesh.runtime.reading import consumers_of
from tests.harness import eventually
from tests.scripted_model import Reply, ScriptedModel

TOKEN = "ghp" + "_" + "a1B2c3D4e5" * 4
OBJECTION = json.dumps(
    {"issues": [{"kind": "breaking_input", "severity": "high", "summary": "An empty list divides by zero."}]}
)
ONLY_DOUBTFUL = {"critic": {"sample_rate": 0}}


def output(id, text="Paris.", agent="a", **fields):
    return {"type": "output", "agent_name": agent, "id": id, "output": text, **fields}


def confidence(output_id, value, **fields):
    return {"type": "confidence", "agent_name": "a", "output_id": output_id, "confidence": value, **fields}


async def stored(mesh):
    (keys,) = await mesh.database.run([("KEYS", "*critic*")])
    return [key for key in keys if not key.endswith(b":owner") and b"{fleet}" not in key]


async def test_two_replicas_publish_one_critique_for_an_output_sent_twice(mesh):
    hosts = [await mesh.start("critic", delivery={"batch": 2}) for _ in range(2)]
    flawed = output("o1", "```python\ndef f(x):\n    return eval(x)\n```", run_id="r")
    await mesh.publish(flawed, output("o2"), flawed, flawed)
    await mesh.settle()
    (critique,) = await mesh.events("critique")
    assert [critique[name] for name in ("output_id", "cause_id", "run_id")] == ["o1", "o1", "r"]
    assert critique["category"] == "adversarial"
    assert [(i["kind"], i["severity"], i["source"]) for i in critique["issues"]] == [
        ("python_security", "high", "rules")
    ]
    async with httpx.AsyncClient(verify=False) as client:
        metrics = (await client.get(f"{await mesh.http(hosts[0])}/metrics")).text
    assert 'metamesh_critique_issues_total{severity="high"} 1.0' in metrics
    assert 'metamesh_critique_issues_total{severity="low"} 0.0' in metrics


async def test_clean_outputs_leave_nothing_in_redis(mesh):
    await mesh.start("critic")
    await mesh.publish(output(1), output(2, "```python\nprint(1)\n```"), confidence(1, 0.1))
    await mesh.settle()
    assert (await mesh.events("critique"), await stored(mesh)) == ([], [])


async def test_reflection_memory_is_bounded_paged_and_forgotten(mesh):
    await mesh.start("critic", critic={"reflections": 4})
    now = time.time()
    await mesh.publish(
        *(output(n, f"DELETE FROM t{n};", timestamp=now - 60 + n) for n in range(6)),
        output("once", "rm -rf /", timestamp=now - 30),
        output("other", "rm -rf /", agent="b", timestamp=now),
    )
    await mesh.settle()
    first = await mesh.ask(CRITIQUES, agent_name="a", limit=3)
    second = await mesh.ask(CRITIQUES, agent_name="a", limit=3, cursor=first.next)
    assert [c.output_id for c in first.items + second.items] == ["once", "5", "4", "3"]
    assert second.next is None
    assert [c.output_id for c in (await mesh.ask(CRITIQUES, limit=2)).items] == ["other", "once"]
    (issue,) = (await mesh.ask(RECURRING_ISSUES, agent_name="a")).items
    assert (issue.summary, issue.count) == ("Deletes every row: DELETE FROM t5", 3)

    await mesh.ask(FORGET["critic"], agent_name="a")
    assert [c.output_id for c in (await mesh.ask(CRITIQUES)).items] == ["other"]
    assert (await mesh.ask(RECURRING_ISSUES, agent_name="a")).items == []


@pytest.mark.parametrize("first", ["output", "confidence"])
async def test_the_model_reviews_a_doubtful_output_whichever_event_comes_first(mesh, first):
    events = {
        "output": [output(name, f"text of {name}") for name in ("low", "sure", "null", "beyond")],
        "confidence": [
            confidence("low", 0.2),
            confidence("low", 0.1, protocol_name="logprob"),
            confidence("sure", 0.9),
            confidence("null", None),
            confidence("beyond", 0.9, capability_boundary=True),
        ],
    }
    with ScriptedModel(lambda _: OBJECTION) as model:
        await mesh.start("critic", **model.settings, **ONLY_DOUBTFUL)
        await mesh.publish(*events.pop(first))
        await mesh.settle()
        await mesh.publish(*events.popitem()[1])
        await mesh.settle()
    critiques = await mesh.events("critique")
    assert sorted(c["output_id"] for c in critiques) == ["beyond", "low"]
    assert {issue["source"] for c in critiques for issue in c["issues"]} == {"model"}
    assert len(model.requests) == 2


async def test_a_sample_is_reviewed_once_and_no_credential_reaches_the_model(mesh):
    outputs = [output(n, f"Use {TOKEN}") for n in range(40)]
    with ScriptedModel(lambda _: '{"issues": []}') as model:
        await mesh.start("critic", **model.settings, critic={"sample_rate": 0.25})
        for _ in range(2):
            await mesh.publish(*outputs)
            await mesh.settle()
    assert 4 <= len(model.requests) <= 16
    assert TOKEN not in json.dumps([model.requests, await mesh.events("critique")])
    assert len(await mesh.events("critique")) == 40


async def test_a_failing_or_hanging_model_invents_nothing_and_holds_up_no_rule(mesh):
    replies = {"down": Reply(status=500), "chat": Reply("Looks bad to me!"), "hang": Reply(delay=60)}

    def script(request):
        return replies[json.loads(request["messages"][-1]["content"])["output"].split()[0]]

    with ScriptedModel(script) as model:
        await mesh.start("critic", **model.settings, critic={"sample_rate": 1}, model_calls={"retries": 0})
        await mesh.publish(output(1, "down"), output(2, "chat"), output(3, "hang"))
        await eventually(lambda: len(model.requests) == 3)
        await mesh.publish(output(4, "chat then rm -rf /"))
        await eventually(lambda: mesh.events("critique"))
        model.stopped.set()
        await mesh.settle()
    (critique,) = await mesh.events("critique")
    assert (critique["output_id"], await mesh.events("deadletter")) == ("4", [])


async def test_without_store_text_no_words_of_the_output_or_the_model_are_kept(mesh):
    with ScriptedModel(lambda _: OBJECTION) as model:
        await mesh.start("critic", **model.settings, critic={"sample_rate": 1}, store_text=False)
        await mesh.publish(output(1, "DELETE FROM patients;", task="Discharge the patients"))
        await mesh.settle()
    summaries = {i.summary for c in (await mesh.ask(CRITIQUES)).items for i in c.issues}
    assert summaries == {"Deletes every row", "An input would break this"}
    assert "patients" not in json.dumps(await mesh.events("critique"))


async def test_taking_the_model_away_leaves_no_consumer_to_fall_behind(mesh):
    with ScriptedModel(lambda _: OBJECTION) as model:
        await mesh.stop(await mesh.start("critic", **model.settings))
    await mesh.start("critic")
    await mesh.publish(output(1), confidence(1, 0.1))
    await mesh.settle()
    consumers = await consumers_of(mesh.bus, "METAMESH")
    assert [c.name for c in consumers if c.num_pending or c.num_ack_pending] == []


async def test_a_critique_carries_its_task_masked_and_clipped(mesh):
    await mesh.start("critic")
    await mesh.publish(
        output(1, "Sure.\nDROP TABLE users;", task=f"{'word ' * 96}use {TOKEN} {'more ' * 99}")
    )
    await mesh.settle()
    (critique,) = (await mesh.ask(CRITIQUES)).items
    assert (len(critique.task), critique.issues[0].line) == (500, "DROP TABLE users;")
    assert "use [masked] more" in critique.task
