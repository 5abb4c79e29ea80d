"""Streaming, structured answers, approvals and histories, which each framework does its own way."""

import asyncio
import json
from functools import partial

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain.agents.structured_output import ToolStrategy
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel
from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests
from pydantic_ai.models.test import TestModel as CannedModel

from metamesh import ContextManager, confidence_salience, run_enriched
from metamesh.integrations.langchain import MetameshMiddleware
from metamesh.integrations.pydantic_ai import MetameshHooks
from tests.harness import eventually
from tests.integrations.agents import Call, LangChain, PydanticAI
from tests.integrations.sdk import published
from tests.library.actions import action, results, stand


class Answer(BaseModel):
    text: str
    self_confidence: float


def improves(tool):
    return lambda seen: Call(
        tool, {"text": "better" if "monitor" in seen[-1] else "first", "self_confidence": 0.5}
    )


async def retry_each_output(mesh):
    async def on_output(message):
        await mesh.bus.publish([action("retry", output_id=json.loads(message.data)["id"])])

    await mesh.bus.client.subscribe("metacognition.output", cb=on_output)
    await mesh.bus.client.flush()


async def test_a_structured_pydantic_ai_answer_can_be_retried(mesh, client):
    await retry_each_output(mesh)
    hooks = MetameshHooks(client, review_seconds=60, max_revisions=1)
    result = await Agent(
        PydanticAI.model(improves("final_result")), output_type=Answer, capabilities=[hooks]
    ).run("Go")
    assert result.output.text == "better"
    await eventually(lambda: mesh.events("run_end"))
    last = (await mesh.events("output"))[-1]
    assert (last["id"], last["output"]) == (
        result.response.metadata["metamesh_output_id"],
        dict(result.output),
    )


async def test_a_structured_langchain_answer_can_be_retried(mesh, client):
    await retry_each_output(mesh)
    middleware = [MetameshMiddleware(client, review_seconds=60, max_revisions=1)]
    agent = create_agent(
        LangChain.model(improves("Answer")), response_format=ToolStrategy(Answer), middleware=middleware
    )
    state = await agent.ainvoke({"messages": [("user", "Go")]})
    assert state["structured_response"].text == "better"
    await eventually(lambda: mesh.events("run_end"))
    last = (await mesh.events("output"))[-1]
    assert (last["id"], last["output"]) == (state["metamesh_output_id"], dict(state["structured_response"]))


def brief_after_a_search(seen):
    return "|".join(text[:8] for text in seen) if "found" in seen else Call("search", {})


def search() -> str:
    """Search the manual."""
    return "found"


async def test_pydantic_ai_feedback_keeps_its_place_for_the_model_and_stays_out_of_the_history(mesh, client):
    await stand(mesh, client, action("refine"))
    agent = PydanticAI(client, brief_after_a_search, [search]).agent
    result = await agent.run("Go")
    assert result.output == "Go|Feedback|found"
    assert b"monitor" not in result.all_messages_json()

    agent, events = Agent(CannedModel(), capabilities=[MetameshHooks(client)]), []

    async def collect(_, stream):
        events.extend([event async for event in stream])

    await agent.run("Go", event_stream_handler=collect)
    assert events
    assert "monitor" not in str(events)


async def test_langchain_feedback_keeps_its_place_for_the_model_and_is_not_streamed_or_saved(mesh, client):
    await stand(mesh, client, action("refine"))
    agent = create_agent(
        LangChain.model(brief_after_a_search),
        [search],
        middleware=[MetameshMiddleware(client)],
        checkpointer=InMemorySaver(),
    )
    thread, modes = {"configurable": {"thread_id": "1"}}, ["messages", "updates", "values"]
    streamed = [
        each async for each in agent.astream({"messages": [("user", "Go")]}, thread, stream_mode=modes)
    ]
    saved = (await agent.aget_state(thread)).values["messages"]
    assert [message.text for message in saved] == ["Go", "", "found", "Go|Feedback|found"]
    assert "monitor" not in str(streamed)


@pytest.mark.parametrize("framework", [PydanticAI, LangChain])
async def test_a_revised_answer_takes_the_place_of_the_rejected_one_in_the_history(mesh, client, framework):
    await retry_each_output(mesh)
    script = lambda seen: "|".join(text[:8] for text in seen) + "!"  # noqa: E731
    agent = framework(client, script, review_seconds=60, max_revisions=1).agent
    if framework is PydanticAI:
        history = [message.parts[0].content for message in (await agent.run("Go")).new_messages()]
    else:
        history = [message.text for message in (await agent.ainvoke({"messages": ["Go"]}))["messages"]]
    assert history == ["Go", "Go|Go!|Feedback!"]


async def test_a_streamed_run_follows_a_switch_and_is_not_reviewed(mesh, client):
    hooks = MetameshHooks(
        client, models={"spare": CannedModel(custom_output_text="spare")}, review_seconds=3600
    )
    await mesh.bus.publish([action("switch_model", params={"model": "spare"})])
    await eventually(client.standing_actions)
    async with Agent(CannedModel(), capabilities=[hooks]).run_stream("Go") as stream:
        assert await stream.get_output() == "spare"
    await eventually(lambda: mesh.events("run_end"))
    assert [(event["output"], event["model"]) for event in await mesh.events("output")] == [
        ("spare", "spare")
    ]


async def test_a_pydantic_ai_run_that_awaits_approval_has_no_output_and_no_error(mesh, client):
    def pay() -> str:
        raise ApprovalRequired

    hooks = [MetameshHooks(client)]
    agent = Agent(CannedModel(), tools=[pay], output_type=[str, DeferredToolRequests], capabilities=hooks)
    assert isinstance((await agent.run("Pay")).output, DeferredToolRequests)
    assert await client.flush(60)
    assert [step["error"] for step in await mesh.events("step")] == [None, None]
    assert await mesh.events("output") == []


async def test_an_interrupted_langgraph_run_goes_on_as_one_run_in_another_process(mesh, client):
    def pay() -> str:
        """Pay, once a person agrees."""
        return interrupt("May I?")

    saver, thread = InMemorySaver(), {"configurable": {"thread_id": "1"}}
    model = LangChain.model(lambda seen: "paid" if seen[-1] == "yes" else Call("pay", {}))
    for request in ({"messages": [("user", "Pay")]}, Command(resume="yes")):
        agent = create_agent(model, [pay], middleware=[MetameshMiddleware(client)], checkpointer=saver)
        await agent.ainvoke(request, thread)
    assert await client.flush(60)
    [task], [output], [end] = [await mesh.events(name) for name in ("task", "output", "run_end")]
    assert task["run_id"] == output["run_id"] == end["run_id"]
    assert (output["task"], output["output"], end["success"]) == ("Pay", "paid", True)


@pytest.mark.parametrize("framework", [PydanticAI, LangChain])
async def test_a_trimmed_history_keeps_the_confident_turn_whole_and_can_be_sent_again(framework):
    def look(topic: str) -> str:
        """Look something up."""
        return f"about {topic}: " + "words " * 100

    def script(seen):
        if seen[-1].startswith("about"):
            return f"Confidence: {0.9 if 'sure' in seen[-1] else 0.1}"
        return (
            "|".join(text[:10] for text in seen) if seen[-1] == "list" else Call("look", {"topic": seen[-1]})
        )

    async def converse(prompt, history):
        if framework is PydanticAI:
            return await run_enriched(agent, prompt, message_history=history)
        return await run_enriched(agent, {"messages": [*history, ("user", prompt)]})

    agent, history = framework(None, script, [look]).agent, []
    for prompt in ("sure", "doubtful", "latest"):
        history = (await converse(prompt, history)).messages
    trimmed = ContextManager(400, keep_recent=4, salience_fn=confidence_salience).trim(history)

    assert trimmed == history[:4] + history[8:]
    expected = "sure|about sure|Confidence|latest|about late|Confidence|list"
    assert (await converse("list", trimmed)).output == expected


@pytest.mark.parametrize("version", ["v1", "v2"])
async def test_an_enriched_langchain_run_takes_langchains_own_config(version):
    agent = create_agent(
        LangChain.model(lambda seen: f"{len(seen)}. Confidence: 0.9"), checkpointer=InMemorySaver()
    )
    for turn in (1, 3):
        enriched = await run_enriched(
            agent, "Hi", config={"configurable": {"thread_id": "1"}}, version=version
        )
        assert (enriched.output, enriched.confidence) == (f"{turn}. Confidence: 0.9", 0.9)


async def test_a_langchain_agent_streams_and_works_as_a_node_of_a_larger_graph(mesh, client):
    agent = create_agent(LangChain.model(lambda _: "hello"), middleware=[MetameshMiddleware(client)])
    graph = StateGraph(MessagesState).add_node("agent", agent).set_entry_point("agent").compile()
    states = [state async for state in graph.astream({"messages": [("user", "Hi")]}, stream_mode="values")]
    assert states[-1]["messages"][-1].content == "hello"
    assert await client.flush(60)
    assert [(event["task"], event["output"]) for event in await mesh.events("output")] == [("Hi", "hello")]


async def test_a_stalls_retry_restarts_only_the_call_that_stalled(mesh, client):
    calls, retried = [], asyncio.Event()

    async def slow() -> str:
        calls.append("slow")
        await retried.wait()
        return "done"

    async def hung() -> str:
        calls.append("hung")
        if calls.count("hung") == 1:
            await asyncio.Event().wait()
        retried.set()
        return "done"

    async def hung_step():
        return next((step for step in await mesh.events("step") if step["tool"] == "hung"), None)

    agent = Agent(
        CannedModel(),
        tools=[slow, hung],
        capabilities=[MetameshHooks(client, safe_to_repeat=["slow", "hung"])],
    )
    running = asyncio.create_task(agent.run("Go"))
    step = await eventually(hung_step)
    await mesh.bus.publish(
        [action("retry", run_id=step["run_id"], cause_id=step["id"], params={"kind": "stall"})]
    )
    await running
    assert sorted(calls) == ["hung", "hung", "slow"]


@pytest.mark.parametrize("framework", [PydanticAI, LangChain])
async def test_a_run_that_may_have_had_a_side_effect_is_not_told_to_start_again(mesh, client, framework):
    await retry_each_output(mesh)
    agent = framework(client, brief_after_a_search, [search], review_seconds=60, max_revisions=1)
    assert await agent.ask("Go") == "Go|found"
    assert [status for _, status in await results(mesh, client)] == ["declined"]


def test_safe_to_repeat_takes_a_list_of_names():
    for wrong in ("search", [search]):
        with pytest.raises(TypeError, match="names of tools"):
            MetameshHooks("bot", safe_to_repeat=wrong)


@pytest.mark.parametrize("blocking", [False, True])
async def test_a_langgraph_run_that_fails_outside_the_hooks_is_one_failed_run(mesh, client, blocking):
    async def fail(error, config, *others):
        model = LangChain.model(lambda _: Call("search", {}))
        agent = create_agent(model, [search], middleware=[MetameshMiddleware(client), *others])
        invoke = partial(asyncio.to_thread, agent.invoke) if blocking else agent.ainvoke
        with pytest.raises(error):
            await invoke({"messages": ["Go"]}, config)

    for limit in (1, 4, 5):
        await fail(GraphRecursionError, {"recursion_limit": limit})
    await fail(Exception, {}, ModelCallLimitMiddleware(run_limit=2, exit_behavior="error"))
    runs = await published(mesh, client, "task", "run_id")
    assert len(runs) == 4
    assert await published(mesh, client, "run_end", "run_id", "success") == [(*run, False) for run in runs]


async def test_the_failure_of_a_graph_within_a_tool_is_not_the_outer_runs(mesh, client):
    inner = LangChain(client, lambda _: Call("search", {}), [search]).agent

    def delegate() -> str:
        """Ask another agent."""
        with pytest.raises(GraphRecursionError):
            inner.invoke({"messages": ["Inner"]}, {"recursion_limit": 3})
        return "gave up"

    outer = LangChain(client, lambda seen: seen[-1] if seen[1:] else Call("delegate", {}), [delegate])
    assert await outer.ask("Outer") == "gave up"
    tasks = dict(await published(mesh, client, "task", "run_id", "text"))
    ends = await published(mesh, client, "run_end", "run_id", "success")
    assert [(tasks[run], success) for run, success in ends] == [("Inner", False), ("Outer", True)]
