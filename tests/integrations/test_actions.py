"""Each action, from an agent's own behaviour through the real workers and back into the agent."""

import asyncio
import json
import threading
import time

import pytest

from metamesh import Client, RunAbortedError, in_session
from tests.harness import eventually
from tests.integrations.agents import Call, LangChain, LangChainSync, PydanticAI

FEEDBACK = "Feedback from your monitor"
# A conversation that a switch of half the traffic moves.
IN_FIRST_HALF = "chat-1"


def answer(text, confidence, **more):
    return json.dumps({"answer": text, "self_confidence": confidence, **more})


async def start(mesh, *rules, runs=None, **recovery):
    recovery = {"rules": rules, "check_every": 0.05, **recovery}
    await mesh.start("scorer", "watchdog", "recovery", recovery=recovery, watchdog={"runs": runs or {}})


async def reported(mesh, action):
    """The status of the first action of this kind, once there is one."""

    async def status():
        ids = [each["id"] for each in await mesh.events("action") if each["action"] == action][:1]
        return next((r["status"] for r in await mesh.events("action_result") if r["action_id"] in ids), None)

    return await eventually(status)


def search(query: str) -> str:
    """Search the manual."""
    time.sleep(0.02)
    return "no results"


def keeps_searching(seen):
    return f"stopped because: {seen[-1]}" if FEEDBACK in seen[-1] else Call("search", {"query": "refunds"})


@pytest.mark.parametrize(
    ("framework", "action"),
    [
        (PydanticAI, "refine"),
        (PydanticAI, "gather_evidence"),
        (LangChain, "gather_evidence"),
        (LangChainSync, "refine"),
    ],
)
async def test_a_doubtful_answer_is_revised_with_feedback(mesh, client, framework, action):
    words = {"refine": "correct what does not hold", "gather_evidence": "Look up evidence"}[action]

    def script(seen):
        if words in seen[-1] and "the year" in seen[-1]:
            return answer("1969", 0.9)
        return answer("1972", 0.1, uncertain_about=["the year"])

    await start(mesh, {"kind": "low_confidence", "ladder": action})
    agent = framework(client, script, review_seconds=60, max_revisions=1)

    assert json.loads(await agent.ask("When was the first moon landing?"))["answer"] == "1969"
    assert await reported(mesh, action) == "applied"
    await eventually(lambda: mesh.events("run_end"))
    assert [json.loads(event["output"])["answer"] for event in await mesh.events("output")] == [
        "1972",
        "1969",
    ]


@pytest.mark.parametrize("framework", [PydanticAI, LangChainSync])
async def test_a_review_ends_with_its_verdict_and_misses_no_objection(mesh, client, framework):
    def script(seen):
        return "```python\nprint(1)\n```" if FEEDBACK in seen[-1] else "```python\neval(input())\n```"

    await start(mesh)
    await mesh.start("critic")
    agent = framework(client, script, review_seconds=3600, max_revisions=2)
    assert "print(1)" in await agent.ask("Write a calculator")
    assert len(await mesh.events("output")) == 2


@pytest.mark.parametrize("framework", [PydanticAI, LangChain])
async def test_a_looping_run_changes_strategy(mesh, client, framework):
    await start(mesh)
    said = await framework(client, keeps_searching, [search]).ask("Find the refund policy")
    assert "Take a different one" in said
    assert "refunds" in said
    assert await reported(mesh, "change_strategy") == "applied"


@pytest.mark.parametrize("framework", [PydanticAI, LangChainSync])
async def test_a_looping_run_is_decomposed_again(mesh, client, framework):
    await start(mesh, {"kind": "loop", "ladder": "redecompose"})
    assert "smaller steps" in await framework(client, keeps_searching, [search]).ask("Find the refund policy")
    assert await reported(mesh, "redecompose") == "applied"


async def test_a_run_that_ignores_advice_is_aborted(mesh, client, framework):
    await start(mesh, {"kind": "loop", "ladder": ["change_strategy", "abort"], "wait": 0.2})
    agent = framework(client, lambda _: Call("search", {"query": "refunds"}), [search])
    with pytest.raises(RunAbortedError, match="aborted a run of bot") as aborted:
        await agent.ask("Find the refund policy")
    assert await reported(mesh, "abort") == "applied"
    [end] = await eventually(lambda: mesh.events("run_end"))
    assert (end["run_id"], end["success"]) == (aborted.value.action.run_id, False)


@pytest.mark.parametrize("marked", ["by name", "on the tool"])
async def test_a_stalled_tool_that_is_safe_to_repeat_is_tried_again(mesh, client, framework, marked):
    calls, released = [], threading.Event()

    def fetch() -> str:
        """Fetch the page."""
        calls.append(None)
        if len(calls) == 1:
            released.wait(120)
            return "too late"
        return "the page"

    await start(mesh, runs={"stall_after": 0.3})
    script = lambda seen: seen[-1] if calls else Call("fetch", {})  # noqa: E731
    if marked == "by name":
        agent = framework(client, script, [fetch], safe_to_repeat=["fetch"])
    else:
        agent = framework(client, script, [framework.idempotent(fetch)])
    try:
        assert await agent.ask("Fetch it") == "the page"
    finally:
        released.set()
    assert await reported(mesh, "retry") == "applied"


async def test_any_other_stalled_tool_is_left_to_finish_and_the_stall_goes_to_a_person(
    mesh, client, framework
):
    charges, escalated = [], threading.Event()

    def charge_card() -> str:
        """Charge the card."""
        charges.append(None)
        escalated.wait(60)
        return "charged"

    await start(mesh, runs={"stall_after": 0.3})
    script = lambda seen: seen[-1] if charges else Call("charge_card", {})  # noqa: E731
    agent = framework(client, script, [charge_card], on_escalate=lambda _: escalated.set())
    assert await agent.ask("Pay") == "charged"
    assert (len(charges), escalated.is_set(), await reported(mesh, "retry")) == (1, True, "declined")
    assert "charge_card is not marked safe to repeat" in (await mesh.events("action_result"))[0]["detail"]


@pytest.mark.parametrize("framework", [PydanticAI, LangChainSync])
async def test_a_capability_boundary_calls_the_handler(mesh, client, framework):
    escalated = []
    await start(mesh)
    script = lambda _: answer("I cannot", 0.9, outside_my_capability=True)  # noqa: E731
    await framework(client, script, on_escalate=escalated.append).ask("Wire the money")

    assert await reported(mesh, "escalate") == "applied"
    assert [action.output_id for action in escalated] == [(await mesh.events("output"))[0]["id"]]


async def test_a_regression_switches_the_model_also_after_a_restart_until_it_expires(mesh, framework):
    confidences, skew = iter([0.9] * 5 + [0.4] * 100), 0
    spare = framework.model(lambda _: answer("from the spare", 0.8), "spare")
    await start(mesh, fallback_model="spare")

    def build(client):
        return framework(
            client, lambda _: answer("from the primary", next(confidences)), models={"spare": spare}
        )

    async with Client("bot", nats_url=mesh.nats.url) as client:
        assert await client.ready(60)
        agent = build(client)
        for _ in range(10):
            assert "primary" in await agent.ask("Hello")
        await eventually(client.standing_actions)
        with in_session(IN_FIRST_HALF):
            assert "spare" in await agent.ask("Hello")
        assert await reported(mesh, "switch_model") == "applied"

    async with Client("bot", nats_url=mesh.nats.url, clock=lambda: time.time() + skew) as restarted:
        await asyncio.wait_for(restarted.ready(60), 60)
        await eventually(restarted.standing_actions)
        agent = build(restarted)
        with in_session(IN_FIRST_HALF):
            assert "spare" in await agent.ask("Hello")
            skew = 86_400
            assert "primary" in await agent.ask("Hello")
    assert [event["model"] for event in await mesh.events("output")][9:] == [
        "primary",
        "spare",
        "spare",
        "primary",
    ]
