"""What both frameworks publish, and what they do when something is missing or broken."""

import asyncio
import json
import os
import signal
import time
from contextlib import suppress

import pytest
from pydantic_ai import UnexpectedModelBehavior

from metamesh import (
    Client,
    EnsembleProtocol,
    MetacognitionHook,
    RunAbortedError,
    StructuredOutputProtocol,
    SubAgentTool,
    confidence_salience,
    labelled,
    run_enriched,
)
from metamesh.questions.watchdog import AGENTS
from tests.harness import eventually, patiently
from tests.integrations.agents import Call, LangChain, LangChainSync, PydanticAI
from tests.library.actions import action, results, stand

async_frameworks = pytest.mark.parametrize("framework", [PydanticAI, LangChain])
SURE = json.dumps({"answer": "3", "self_confidence": 0.8})


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def adds(seen):
    return SURE if seen[-1] == "3" else Call("add", {"a": 1, "b": 2})


async def test_a_run_publishes_its_task_steps_output_and_end(mesh, client, framework):
    assert await framework(client, adds, [add]).ask("What is 1 + 2?") == SURE
    assert await client.flush(60)

    [task], [output], [end] = [await mesh.events(name) for name in ("task", "output", "run_end")]
    started, finished = await mesh.events("step")
    assert task["text"] == output["task"] == "What is 1 + 2?"
    assert (started["status"], started["index"], finished["index"]) == ("started", 0, 0)
    assert (finished["tool"], finished["args"], str(finished["observation"])) == (
        "add",
        {"a": 1, "b": 2},
        "3",
    )
    assert (output["output"], output["model"], end["success"]) == (SURE, "primary", True)
    assert len({event["run_id"] for event in (task, started, finished, output, end)}) == 1


async def test_a_later_turn_says_that_it_continues_a_conversation(mesh, client):
    pydantic, langchain = (kind(client, lambda _: "Done").agent for kind in (PydanticAI, LangChain))
    first = await pydantic.run("Book a table")
    await pydantic.run("Cancel it", message_history=first.all_messages())
    state = await langchain.ainvoke({"messages": [("user", "Book a table")]})
    await langchain.ainvoke({"messages": [*state["messages"], ("user", "Cancel it")]})
    assert await client.flush(60)
    assert [task.get("continues") for task in await mesh.events("task")] == [None, True] * 2


async def test_an_output_has_the_whole_runs_latency_and_tokens(mesh, client, framework):
    await framework(client, lambda seen: time.sleep(0.02) or adds(seen), [add]).ask("What is 1 + 2?")
    [output] = await eventually(lambda: mesh.events("output"))
    assert (output["input_tokens"], output["output_tokens"], output["finish_reason"]) == (20, 6, "stop")
    assert output["latency_ms"] >= 40


@async_frameworks
async def test_an_empty_answer_is_an_output(mesh, client, framework):
    with suppress(UnexpectedModelBehavior):
        await framework(client, lambda _: "").ask("Hello")
    [output] = await eventually(lambda: mesh.events("output"))
    assert (output["output"], output["task"], output["finish_reason"]) == ("", "Hello", "length")


async def test_each_of_two_runs_at_once_has_its_own_labels_on_every_event(mesh, client, framework):
    agent = framework(client, adds, [add], labels={"region": "eu", "topic": "other"})

    async def ask(topic):
        with labelled(topic=topic):
            await agent.ask(topic)

    await asyncio.gather(ask("sums"), ask("refunds"))
    assert await client.flush(60)
    topics = {task["run_id"]: task["text"] for task in await mesh.events("task")}
    events = [event for name in ("task", "step", "output", "run_end") for event in await mesh.events(name)]
    assert len(events) == 10
    assert all(event["labels"] == {"region": "eu", "topic": topics[event["run_id"]]} for event in events)


async def test_a_failing_tool_is_a_failed_step_and_a_failed_run(mesh, client, framework):
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        raise OverflowError("too big")

    with pytest.raises(OverflowError):
        await framework(client, adds, [add]).ask("What is 1 + 2?")
    assert await client.flush(60)
    assert (await mesh.events("step"))[-1]["error"] == "OverflowError: too big"
    assert [end["success"] for end in await mesh.events("run_end")] == [False]
    assert await mesh.events("output") == []


async def test_standing_feedback_is_given_once_in_every_run_and_a_standing_abort_ends_them(
    mesh, client, framework
):
    def script(seen):
        return str(sum("Be brief" in text for text in seen)) if "3" in seen else Call("add", {"a": 1, "b": 2})

    agent, refine = framework(client, script, [add]), action("refine", params={"feedback": "Be brief."})
    await stand(mesh, client, refine)
    assert await asyncio.gather(agent.ask("One"), agent.ask("Two")) == ["1", "1"]
    assert await results(mesh, client) == [(refine.id, "applied")]
    await stand(mesh, client, action("abort"))
    with pytest.raises(RunAbortedError):
        await agent.ask("Three")


@async_frameworks
async def test_what_cannot_be_carried_out_is_declined(mesh, client, framework):
    agent = framework(client, lambda _: SURE)
    await agent.ask("First")
    [output] = await eventually(lambda: mesh.events("output"))
    actions = [action("refine", output_id=output["id"]), action("escalate"), action("retry")]
    await stand(mesh, client, *actions)
    assert await agent.ask("Second") == SURE
    assert await results(mesh, client) == [(each.id, "declined") for each in actions]


async def test_a_broken_fallback_is_reported_and_the_agent_goes_on(mesh, client, framework):
    calls = []

    def broken(seen):
        calls.append(seen)
        raise ConnectionError("refused")

    agent = framework(client, lambda _: SURE, models={"broken": framework.model(broken)})
    switches = [action("switch_model", params={"model": name}) for name in ("no such model", "broken")]
    for switch in switches:
        await stand(mesh, client, switch)
        assert [await agent.ask("One"), await agent.ask("Two")] == [SURE, SURE]
    assert await results(mesh, client) == [(switch.id, "failed") for switch in switches]
    assert len(calls) == 1
    assert {event["model"] for event in await mesh.events("output")} == {"primary"}


@async_frameworks
async def test_abort_cancels_a_tool_that_is_running(mesh, client, framework):
    cancelled = asyncio.Event()

    async def wait() -> str:
        """Wait for ever."""
        try:
            await mesh.bus.publish([action("abort")])
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    with pytest.raises(RunAbortedError):
        await framework(client, lambda _: Call("wait", {}), [wait]).ask("Wait")
    await asyncio.wait_for(cancelled.wait(), 60)


@async_frameworks
async def test_an_async_handler_runs_on_the_agents_loop_and_its_error_is_reported(mesh, client, framework):
    loops = []

    async def page(action):
        loops.append(asyncio.get_running_loop())
        raise TimeoutError

    await framework(client, lambda _: SURE, on_escalate=page).ask("Hello")
    await stand(mesh, client, escalate := action("escalate"))
    assert await eventually(lambda: results(mesh, client)) == [(escalate.id, "failed")]
    assert loops == [asyncio.get_running_loop()]


@async_frameworks
@pytest.mark.parametrize(
    ("protocol", "value"), [(StructuredOutputProtocol(scale=2), 0.4), (EnsembleProtocol(k=3), 1)]
)
async def test_an_enriched_run_of_a_hooked_agent_is_counted_once(mesh, client, framework, protocol, value):
    await mesh.start("scorer", "watchdog")
    agent = framework(client, adds, [add]).agent
    runs = [
        await run_enriched(agent, "What is 1 + 2?", protocol=protocol, hooks=hooks)
        for hooks in ([MetacognitionHook(client)], [], [MetacognitionHook(client)])
    ]
    assert await client.flush(60)
    await mesh.settle()

    [row] = (await mesh.ask(AGENTS, agent_name="bot")).agents
    assert (row.protocol_name, row.events) == (protocol.name, 3)
    # With no rival from the scorer, it cannot matter which replica of the watchdog reads what first.
    assert [event["confidence"] for event in await mesh.events("confidence")] == [value] * 3
    assert [event["id"] for event in await mesh.events("output")] == [run.output_id for run in runs]
    assert [len(await mesh.events(name)) for name in ("task", "step", "run_end")] == [3, 6, 3]
    assert (runs[0].output, runs[0].confidence) == (SURE, value)
    assert {confidence_salience(message) for message in runs[0].messages} == {value}


@async_frameworks
async def test_a_sub_agent_is_a_tool_whose_result_has_its_confidence(mesh, client, framework):
    async with Client("helper", nats_url=mesh.nats.url) as helper:
        tool = SubAgentTool(framework(helper, lambda _: SURE).agent, name="helper", use_enriched=True)
        script = lambda seen: seen[-1] if len(seen) > 1 else Call("helper", {"task": "Add"})  # noqa: E731
        enriched = await run_enriched(framework(client, script, [tool.as_tool()]).agent, "Delegate")
    assert "confidence=0.8" in enriched.output
    assert await client.flush(60)
    assert sorted(event["agent_name"] for event in await mesh.events("output")) == ["bot", "helper"]


@pytest.mark.parametrize("framework", [PydanticAI, LangChainSync])
async def test_runs_do_not_wait_for_a_frozen_or_dead_nats_and_their_events_arrive_later(
    mesh, client, framework
):
    agent, reviewed = framework(client, adds, [add]), framework(client, adds, [add], review_seconds=3600)
    if pid := getattr(mesh.nats, "pid", None):
        os.kill(pid, signal.SIGSTOP)
    assert await agent.ask("While frozen") == SURE
    mesh.nats.stop(kill=True)
    await eventually(lambda: not client.stats.connected)
    assert [await agent.ask("While down"), await reviewed.ask("While down")] == [SURE, SURE]

    mesh.nats.start()
    assert await client.flush(60)
    counts = [len(await patiently(lambda n=n: mesh.events(n))) for n in ("task", "step", "output", "run_end")]
    assert counts == [3, 6, 3, 3]
