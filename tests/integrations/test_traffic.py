"""Sessions, cost, errors, shares and second tries, alike in each integration, against a local server."""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace

import agents
import openai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import before_model, wrap_model_call
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import create_retriever_tool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel
from pydantic_ai import Agent, ModelHTTPError, UnexpectedModelBehavior
from pydantic_ai.capabilities import Hooks
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from metamesh import in_session
from metamesh.agent.shares import moves
from metamesh.integrations.langchain import MetameshMiddleware
from metamesh.integrations.pydantic_ai import MetameshHooks
from metamesh.integrations.unusable import is_unusable
from tests.integrations.agents import Call, LangChain, PydanticAI
from tests.integrations.openai_server import Refusal, _chat, server
from tests.integrations.sdk import HI, published, sdk
from tests.library.actions import action, results, stand
from tests.scripted_model import Reply

GARBLED = "The order has shipped and " + "and shipped " * 40


def search() -> str:
    """Search the manual."""
    return "found"


def with_openai(model, client, name="primary", **options):
    chat = sdk(model, client, openai.AsyncOpenAI, **options).chat.completions

    async def ask(session=None, user=None, stream=False):
        more = {"metadata": {"session_id": session}, "user": user, "model": name}
        history = list(HI)
        if stream:
            chunks = await chat.create(messages=history, stream=True, **more)
            return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])
        while (reply := (await chat.create(messages=history, **more)).choices[0].message).tool_calls:
            history += [reply, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "found"}]
        return reply.content

    return ask


def with_pydantic_ai(model, client, name="primary", **options):
    own = openai.AsyncOpenAI(base_url=model.url, api_key="own", max_retries=0)
    own = OpenAIChatModel(name, provider=OpenAIProvider(openai_client=own))
    agent = Agent(own, tools=[search], capabilities=[MetameshHooks(client, **options)], retries=0)

    async def ask(session=None, user=None, stream=False):
        more = {"conversation_id": session, "metadata": {"user_id": user}}
        if stream:
            async with agent.run_stream("Hi", **more) as result:
                return await result.get_output()
        return (await agent.run("Hi", **more)).output

    return ask


def with_langchain(model, client, name="primary", **options):
    own = ChatOpenAI(model=name, base_url=model.url, api_key="own", max_retries=0)
    agent = create_agent(own, [search], middleware=[MetameshMiddleware(client, **options)])

    async def ask(session=None, user=None, stream=False):
        request = {"messages": ["Hi"]}, {"configurable": {"thread_id": session, "user_id": user}}
        if stream:
            return "".join([chunk.text async for chunk, _ in agent.astream(*request, stream_mode="messages")])
        return (await agent.ainvoke(*request))["messages"][-1].text

    return ask


each_way = pytest.mark.parametrize("build", [with_openai, with_pydantic_ai, with_langchain])


def searches_first(request):
    return request["model"] if request["messages"][-1]["role"] == "tool" else Call("search", {})


def switch(**params):
    return action("switch_model", params={"model": "spare", **params})


@each_way
async def test_every_event_has_the_frameworks_session_and_user_unless_the_program_names_them(
    mesh, client, build
):
    with server(searches_first) as model:
        ask = build(model, client)
        await ask("chat-1", "ann")
        with in_session("chat-2"):
            await ask("other", "bob")
    for name in ("task", "step", "output", "run_end"):
        sessions = await published(mesh, client, name, "session_id", "user_id")
        assert list(dict.fromkeys(sessions)) == [("chat-1", "ann"), ("chat-2", "bob")]


async def test_a_chain_of_stored_responses_is_one_conversation_on_one_model(mesh, client):
    await stand(mesh, client, switch(share=0.5))
    with server(lambda request: request["model"]) as model:
        responses = sdk(model, client).responses
        for _ in range(12):
            first = responses.create(model="primary", input="Hi")
            second = responses.create(model="primary", input="And?", previous_response_id=first.id)
            third = responses.create(model="primary", input="So?", previous_response_id=second.id)
            assert first.model == second.model == third.model
        responses.create(model="primary", input="Hi", conversation={"id": "conv_1"}, safety_identifier="ann")
    *chains, last = await published(mesh, client, "output", "session_id", "user_id")
    assert chains[1::3] == chains[2::3]
    assert (len(set(chains[1::3])), last) == (12, ("conv_1", "ann"))


async def test_an_agents_sdk_trace_group_is_the_session(mesh, client, monkeypatch):
    # A provider with no processors uploads nothing.
    provider = agents.tracing.provider.DefaultTraceProvider()
    monkeypatch.setattr(agents.tracing.setup, "GLOBAL_TRACE_PROVIDER", provider)
    with server(lambda _: "done") as model:
        own = agents.OpenAIResponsesModel("primary", sdk(model, client, openai.AsyncOpenAI))
        await agents.Runner.run(
            agents.Agent("Helper", model=own), "Hi", run_config=agents.RunConfig(group_id="g")
        )
    assert await published(mesh, client, "output", "session_id") == [("g",)]


@each_way
async def test_an_output_sums_its_runs_cached_tokens(mesh, client, build):
    def script(request):
        body = _chat(request, searches_first(request))[0]
        body["usage"] |= {"prompt_tokens_details": {"cached_tokens": 4}, "cost": 0.25}
        return Reply(raw=json.dumps(body).encode())

    with server(script) as model:
        await build(model, client, "gpt-4.1")()
    [(*tokens, cost)] = await published(mesh, client, "output", "input_tokens", "cached_input_tokens", "cost")
    assert tokens == [20, 8]
    # pydantic-ai prices the tokens itself.
    assert 0 < cost < 0.001 if build is with_pydantic_ai else cost == 0.5


@each_way
async def test_a_failed_run_says_which_status_ended_it(mesh, client, build):
    for status in (429, 500):
        refused = pytest.raises((openai.APIStatusError, ModelHTTPError))
        with server(lambda _, status=status: Reply(status=status)) as model, refused:
            await build(model, client)()
    assert await published(mesh, client, "run_end", "success", "error") == [(False, "429"), (False, "500")]


@each_way
async def test_a_share_keeps_each_conversation_on_one_model_and_only_adds_as_it_grows(mesh, client, build):
    sessions, moved = [f"chat-{number}" for number in range(16)], []
    with server(searches_first) as model:
        ask = build(model, client)
        for share in (0, 0.2, 0.5):
            await stand(mesh, client, standing := switch(share=share))
            answers = await asyncio.gather(*(ask(session, "one user") for session in sessions))
            moved.append({each for each, answer in zip(sessions, answers, strict=True) if answer == "spare"})
            assert moved[-1] == {each for each in sessions if moves(standing, each)}
        # With no session or user, both calls of a run still go to one model.
        for _ in range(8):
            await ask()
            assert model.requests[-1]["model"] == model.requests[-2]["model"]
    assert set() == moved[0] < moved[1] < moved[2] < set(sessions)
    assert all(said == named for said, named in await published(mesh, client, "output", "output", "model"))
    assert [status for _, status in await results(mesh, client)] == ["applied"] * 3


@each_way
async def test_a_switch_moves_only_the_traffic_of_its_from_model(mesh, client, build):
    await stand(mesh, client, switch(from_model="primary"))
    with server(lambda request: request["model"]) as model:
        assert (await build(model, client, "small")(), await results(mesh, client)) == ("small", [])
        assert await build(model, client)() == "spare"
    assert await published(mesh, client, "output", "model") == [("small",), ("spare",)]


@pytest.mark.parametrize("framework", [PydanticAI, LangChain])
async def test_a_model_that_the_agents_own_hook_chose_is_named_and_the_switch_fails(mesh, client, framework):
    own, spare, pinned = (framework.model(lambda _, n=name: n, name) for name in ("own", "spare", "pinned"))
    await stand(mesh, client, standing := switch())
    if framework is PydanticAI:
        pin = Hooks(before_model_request=lambda _, request: replace(request, model=pinned))
        await Agent(own, capabilities=[MetameshHooks(client, models={"spare": spare}), pin]).run("Hi")
    else:
        pin = wrap_model_call(lambda request, handler: handler(request.override(model=pinned)))
        middleware = [MetameshMiddleware(client, models={"spare": spare}), pin]
        create_agent(own, middleware=middleware).invoke({"messages": ["Hi"]})
    assert await published(mesh, client, "output", "output", "model") == [("pinned", "pinned")]
    assert await results(mesh, client) == [(standing.id, "failed")]


class Manual(BaseRetriever):
    inner: BaseRetriever | None = None

    def _get_relevant_documents(self, query, *, run_manager):
        if self.inner:
            return self.inner.invoke(query, {"callbacks": run_manager.get_child()})
        if query == "broken":
            raise TimeoutError("the index is down")
        return [Document("30 days")] if query == "returns" else []


@pytest.mark.parametrize("blocking", [False, True])
async def test_a_langchain_retriever_is_a_step_wherever_in_the_run_it_is_called(mesh, client, blocking):
    manual = Manual(inner=Manual(), name="manual")

    @before_model
    def look_up(state, _):
        if len(state["messages"]) == 1:
            manual.invoke("returns")
            with suppress(TimeoutError):
                manual.invoke("broken")

    model = LangChain.model(lambda seen: "done" if calls.pop() else Call("search", {"query": "refunds"}))
    calls, tool = [True, False], create_retriever_tool(manual, "search", "Search the manual.")
    agent = create_agent(model, [tool], middleware=[MetameshMiddleware(client), look_up])
    agent.invoke({"messages": ["Hi"]}) if blocking else await agent.ainvoke({"messages": ["Hi"]})
    manual.invoke("outside any run")
    steps = await published(mesh, client, "step", "tool", "args", "observation", "error")
    assert [step[1:] for step in steps if step[0] == "manual"] == [
        ({"query": "returns"}, ["30 days"], None),
        ({"query": "broken"}, "TimeoutError: the index is down", True),
        ({"query": "refunds"}, [], None),
    ]


@pytest.mark.parametrize(
    ("text", "reason", "unusable"),
    [
        (" \n", "stop", True),
        ("<think>Hmm", "length", True),
        (GARBLED, "length", True),
        ('<tool_call>{"name": "search"}', "stop", True),
        ("", "content_filter", False),
        ("[]", "stop", False),
        ("I'm sorry, but I can't help with that.", "stop", False),
        (json.dumps([{"state": "shipped"}] * 40), "stop", False),
    ],
)
def test_only_an_empty_or_garbled_reply_is_worth_a_second_try(text, reason, unusable):
    assert is_unusable(text, "Where is my order?", reason) is unusable


@each_way
@pytest.mark.parametrize("bad", ["", GARBLED], ids=["empty", "garbled"])
async def test_a_second_try_answers_the_agent_and_the_mesh_gets_both_replies(mesh, client, build, bad):
    with server(lambda request: bad if request["model"] == "primary" else "Shipped.") as model:
        assert await build(model, client, retry_model="spare")() == "Shipped."
    assert model.requests[0]["messages"] == model.requests[1]["messages"]
    [(run,)] = await published(mesh, client, "task", "run_id")
    assert await published(mesh, client, "output", "run_id", "output", "model", "input_tokens") == [
        (run, bad, "primary", 10),
        (run, "Shipped.", "spare", 10),
    ]
    assert await published(mesh, client, "run_end", "run_id", "success") == [(run, True)]
    assert await results(mesh, client) == []


@each_way
@pytest.mark.parametrize(("second", "outputs"), [(GARBLED, 2), (Reply(status=500), 1)], ids=["bad", "failed"])
async def test_there_is_no_third_try_and_a_failed_second_leaves_the_first(
    mesh, client, build, second, outputs
):
    with server(lambda request: GARBLED if request["model"] == "primary" else second) as model:
        assert await build(model, client, retry_model="spare")() == GARBLED
    assert [request["model"] for request in model.requests] == ["primary", "spare"]
    assert await published(mesh, client, "output", "model") == [("primary",), ("spare",)][:outputs]
    assert await published(mesh, client, "run_end", "success") == [(True,)]


@each_way
async def test_there_is_no_second_try_by_default_after_a_tool_in_a_stream_or_for_a_refusal(client, build):
    def after_a_tool(request):
        return GARBLED if request["messages"][-1]["role"] == "tool" else Call("search", {})

    for script, retry_model, stream in [
        (lambda _: GARBLED, None, False),
        (after_a_tool, "spare", False),
        (lambda _: GARBLED, "spare", True),
        (lambda _: Refusal("No."), "spare", False),
    ]:
        with server(script) as model, suppress(UnexpectedModelBehavior):
            await build(model, client, retry_model=retry_model)(stream=stream)
        assert {request["model"] for request in model.requests} == {"primary"}


async def test_a_second_try_saves_a_reply_that_the_sdk_could_not_parse(mesh, client):
    class Answer(BaseModel):
        text: str

    with server(lambda request: GARBLED if request["model"] == "primary" else '{"text": "Hi"}') as model:
        chat = sdk(model, client, retry_model="spare").chat.completions
        ask = {"model": "primary", "messages": HI, "response_format": Answer}
        assert chat.parse(**ask).choices[0].message.parsed == Answer(text="Hi")
        assert chat.with_raw_response.parse(**ask).parse().choices[0].message.parsed == Answer(text="Hi")
    assert await published(mesh, client, "output", "model") == [("primary",), ("spare",)] * 2


@pytest.mark.parametrize("framework", [PydanticAI, LangChain])
async def test_an_objection_to_the_first_reply_does_not_send_back_the_second(mesh, client, framework):
    await mesh.start("scorer", "critic", "watchdog", "recovery")
    spare = framework.model(lambda seen: f"Shipped after {len(seen)} message.", "spare")
    options = {"retry_model": "spare", "models": {"spare": spare}, "review_seconds": 3600}
    assert await framework(client, lambda _: GARBLED, **options).ask("Hi") == "Shipped after 1 message."
    assert [status for _, status in await results(mesh, client)] == ["declined"]
