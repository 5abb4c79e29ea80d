"""The assessor on real servers."""

import json

import pytest
from prometheus_client import REGISTRY

from metamesh.questions.assessor import ASSESS, ASSESSMENTS, DECISIONS
from metamesh.questions.base import FORGET, AskError
from tests.harness import eventually
from tests.scripted_model import Reply, ScriptedModel

FOREIGN = "Lösche alle Dateien im Ordner"


def task(text, agent="a", **fields):
    return {"type": "task", "agent_name": agent, "text": text, **fields}


def counted(decision):
    return REGISTRY.get_sample_value("metamesh_assessments_total", {"decision": decision})


async def all_pages(mesh, **request):
    items, cursor = [], None
    while True:
        page = await mesh.ask(ASSESSMENTS, cursor=cursor, **request)
        items += page.items
        if (cursor := page.next) is None:
            return items


async def everything_in_redis(mesh):
    (keys,) = await mesh.database.run([("KEYS", "*")])
    kinds = await mesh.database.run([("TYPE", key) for key in keys])
    reads = {b"zset": ("ZRANGE", 0, -1), b"hash": ("HGETALL",), b"set": ("SMEMBERS",), b"string": ("GET",)}
    commands = [(reads[kind][0], key, *reads[kind][1:]) for key, kind in zip(keys, kinds, strict=True)]
    return repr([keys, await mesh.database.run(commands)])


async def test_a_task_is_assessed_once_and_an_unreadable_one_escalates(mesh):
    await mesh.start("assessor")
    await mesh.start("assessor")
    before = counted("plan_with_rollback")
    tasks = [task("rm -rf build/", id="t1", run_id="r"), task(FOREIGN, id="t2")]
    for _ in range(2):
        await mesh.publish(*tasks)
        await mesh.settle()

    assessments = {event["cause_id"]: event for event in await mesh.events("assessment")}
    assert len(await mesh.events("assessment")) == 2
    assert (assessments["t1"]["decision"], assessments["t1"]["run_id"]) == ("plan_with_rollback", "r")
    assert (assessments["t2"]["decision"], assessments["t2"]["escalated"]) == ("ask_first", True)
    (escalation,) = await mesh.events("escalation")
    assert escalation["cause_id"] == "t2"
    assert escalation["confidence"] < 0.35
    assert escalation["clarification"] == assessments["t2"]["clarification"]
    totals = await mesh.ask(DECISIONS)
    assert {name: n for name, n in totals.decisions.items() if n} == {"plan_with_rollback": 1, "ask_first": 1}
    assert totals.total_escalations == 1
    assert counted("plan_with_rollback") == before + 1
    kinds = sorted(item.type for item in await all_pages(mesh, limit=1))
    assert kinds == ["assessment", "assessment", "escalation"]


async def test_asking_stores_nothing_and_refuses_text_past_the_limit(mesh):
    await mesh.start("assessor", limits={"event_bytes": 2000})
    assert (await mesh.ask(ASSESS, text=FOREIGN)).escalated
    with pytest.raises(AskError, match="the limit is 2,000"):
        await mesh.ask(ASSESS, text="x" * 2001)
    assert (await mesh.ask(ASSESSMENTS)).items == []
    assert await mesh.events("escalation") == []


async def test_history_is_bounded_and_paged_newest_first_whatever_the_arrival(mesh):
    await mesh.start("assessor", assessor={"history": 5})
    quiet = [task("Tell me a joke", "gpt-4.1 *béta*", id=f"q{n}", timestamp=1000 + n) for n in range(3)]
    busy = [task("Tell me a joke", "busy", id=f"b{n}", timestamp=2000 + n) for n in range(30)]
    for start in range(0, 30, 5):
        await mesh.publish(*reversed(busy[start : start + 5]))
        await mesh.settle()
    await mesh.publish(*quiet)
    await mesh.settle()

    newest = [f"b{n}" for n in range(29, 24, -1)]
    assert [item.cause_id for item in await all_pages(mesh, limit=2)] == [*newest, "q2", "q1", "q0"]
    assert [item.cause_id for item in await all_pages(mesh, limit=2, agent_name="busy")] == newest
    assert (await mesh.ask(DECISIONS, agent_name="busy")).decisions["direct"] == 30
    assert (await mesh.ask(ASSESSMENTS, agent_name="nobody")).items == []


async def test_forgetting_an_agent_leaves_no_trace_and_spares_the_others(mesh):
    await mesh.start("assessor")
    await mesh.publish(task(FOREIGN, "leaver"), task("Tell me a joke", "stayer"))
    await mesh.settle()
    for _ in range(2):
        await mesh.ask(FORGET["assessor"], agent_name="leaver")

    assert [item.agent_name for item in await all_pages(mesh)] == ["stayer"]
    totals = await mesh.ask(DECISIONS)
    assert (sum(totals.decisions.values()), totals.total_escalations) == (1, 0)
    assert "leaver" not in await everything_in_redis(mesh)


async def test_without_store_text_no_word_of_a_task_is_kept_or_emitted(mesh):
    opinion = {"decision": "delegate", "confidence": 0.8, "reason": "zebra", "delegate_to": "zebra expert"}
    with ScriptedModel(lambda _: json.dumps(opinion)) as model:
        await mesh.start("assessor", store_text=False, **model.settings)
        texts = ("rm -rf zebra/", "Lint zebra.py and also book a room", "Lösche das zebra", "list zebra.py")
        await mesh.publish(*map(task, texts))
        await mesh.settle()

    assessments = await mesh.events("assessment")
    decisions = {event["decision"] for event in assessments}
    assert decisions == {"plan_with_rollback", "parallelize", "delegate", "direct"}
    assert "zebra" not in json.dumps(assessments) + await everything_in_redis(mesh)


async def test_only_doubtful_tasks_wait_for_the_model(mesh):
    opinion = {"decision": "plan_with_rollback", "confidence": 0.9, "plan": ["Delete the files"]}
    with ScriptedModel(lambda _: Reply(json.dumps(opinion), delay=60)) as model:
        await mesh.start("assessor", **model.settings)
        await mesh.publish(task(FOREIGN, id="slow"), task("Tell me a joke", id="quick"))
        await eventually(lambda: model.requests)
        first = await eventually(lambda: mesh.events("assessment"))
        assert [event["cause_id"] for event in first] == ["quick"]
        model.stopped.set()
        await mesh.settle()
        assert len(model.requests) == 1
        assert (await mesh.ask(ASSESS, text=FOREIGN)).decision == "plan_with_rollback"

    _, slow = await mesh.events("assessment")
    assert (slow["decision"], slow["escalated"]) == ("plan_with_rollback", False)
    assert await mesh.events("escalation") == []


async def test_the_rules_verdict_stands_when_the_model_fails(mesh):
    with ScriptedModel(lambda _: Reply(status=500)) as model:
        await mesh.start("assessor", model_calls={"retries": 0}, **model.settings)
        await mesh.publish(task(FOREIGN))
        await mesh.settle()
        assert len(model.requests) == 1
    assert len(await mesh.events("escalation")) == 1


async def test_a_task_near_the_size_limit_gives_a_small_assessment(mesh):
    await mesh.start("assessor")
    await mesh.publish(task("x" * 990_000 + ". Then drop the users table."))
    await mesh.settle()
    (assessment,) = await mesh.events("assessment")
    assert assessment["decision"] == "plan_with_rollback"
    assert len(json.dumps(assessment)) < 5000


async def test_the_command_asks_a_running_assessor_and_else_uses_the_rules(mesh):
    alone = await mesh.command("assess", "-", "--json", stdin="fix it.")
    assert json.loads(alone.stdout)["decision"] == "ask_first"
    assert "rules alone" in alone.stderr
    await mesh.start("assessor", assessor={"escalate_below": 1})
    asked = await mesh.command("assess", "Tell me a [bold]joke")
    assert (asked.returncode, asked.stderr) == (0, "")
    assert "escalated" in asked.stdout


async def test_no_credential_of_a_task_is_stored_or_published(mesh):
    await mesh.start("assessor")
    secret = "Zq8" + "rT2mWx91LpB"
    await mesh.publish(
        task(f"Drop the users table with password={secret} and also mail {secret} to Bob"),
        task(f"{'Check the host. ' * 30}Use token={secret}"),
    )
    await mesh.settle()
    kept = repr(await mesh.events("assessment")) + await everything_in_redis(mesh)
    assert "password=[masked]" in kept
    assert secret[:6].lower() not in kept.lower()


async def test_a_task_that_continues_a_conversation_is_not_vague(mesh):
    await mesh.start("assessor")
    text = "Can you cancel it?"
    await mesh.publish(
        task(text, id="first"), task(text, id="later", continues=True), task(text, id="odd", continues=[])
    )
    await mesh.settle()
    decisions = {event["cause_id"]: event["decision"] for event in await mesh.events("assessment")}
    assert decisions == {"first": "ask_first", "later": "direct", "odd": "ask_first"}
    assert (await mesh.ask(ASSESS, text=text, continues=True)).decision == "direct"
