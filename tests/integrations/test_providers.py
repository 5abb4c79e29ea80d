"""The hooks with each framework's real OpenAI models, against a local server that stands for a proxy."""

import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic_ai import Agent, UnexpectedModelBehavior
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from metamesh.integrations.langchain import MetameshMiddleware
from metamesh.integrations.pydantic_ai import MetameshHooks
from tests.harness import eventually
from tests.integrations.openai_server import CutOff, Refusal, server
from tests.library.actions import action, stand


@pytest.fixture
def proxy():
    with server(lambda request: f"from {request['model']}") as proxy:
        yield proxy


def provider(proxy):
    return OpenAIProvider(base_url=proxy.url, api_key="own")


async def test_a_pydantic_ai_fallback_uses_the_agents_url_key_and_api(mesh, client, proxy):
    own = OpenAIChatModel("primary", provider=provider(proxy))
    agent = Agent(FallbackModel(own), capabilities=[MetameshHooks(client)])
    for name, asked_for, api in [
        ("openai:spare", "spare", "messages"),
        ("llama3:8b", "llama3:8b", "messages"),
        ("openai-responses:spare", "spare", "input"),
    ]:
        await stand(mesh, client, action("switch_model", params={"model": name}))
        assert (await agent.run("Hi")).output == f"from {asked_for}"
        assert api in proxy.requests[-1]


async def test_a_fallback_follows_each_runs_own_provider(mesh, client, proxy):
    agent = Agent(capabilities=[MetameshHooks(client)])
    await stand(mesh, client, action("switch_model", params={"model": "openai:spare"}))
    with server(lambda _: "from another tenant's proxy") as other:
        for each in (proxy, other):
            await agent.run("Hi", model=OpenAIChatModel("primary", provider=provider(each)))
            assert [request["model"] for request in each.requests] == ["spare"]


async def test_a_langchain_fallback_uses_the_agents_url_and_key(mesh, client, proxy):
    own = ChatOpenAI(model="primary", base_url=proxy.url, api_key="own", temperature=0)
    agent = create_agent(own, middleware=[MetameshMiddleware(client)])
    # The last of these takes no temperature.
    for name, temperature in [("openai:spare", 0), ("spare", 0), ("gpt-5-mini", None)]:
        await stand(mesh, client, action("switch_model", params={"model": name}))
        state = await agent.ainvoke({"messages": [("user", "Hi")]})
        assert state["messages"][-1].text == f"from {name.removeprefix('openai:')}"
        assert proxy.requests[-1].get("temperature") == temperature


@pytest.mark.parametrize("api", [OpenAIChatModel, OpenAIResponsesModel])
async def test_pydantic_ai_gives_logprobs_and_the_outputs_id_whole_or_streamed(mesh, client, proxy, api):
    agent = Agent(
        api("gpt-4.1", provider=provider(proxy)),
        model_settings={"openai_logprobs": True},
        capabilities=[MetameshHooks(client)],
    )
    responses = [(await agent.run("Hi")).response]
    async with agent.run_stream("Hi") as stream:
        await stream.get_output()
        responses += [stream.response]
    assert stream.response.metadata == stream.all_messages()[-1].metadata == responses[-1].metadata
    await eventually(lambda: client.stats.sent == 6)
    assert [
        (each["id"], each["logprobs"], each["output_tokens"]) for each in await mesh.events("output")
    ] == [(response.metadata["metamesh_output_id"], [-0.25], 3) for response in responses]


async def test_a_refusal_beside_the_text_is_the_output(mesh, client):
    with server(lambda _: Refusal("No.")) as proxy:
        for api in (OpenAIChatModel, OpenAIResponsesModel):
            with pytest.raises(UnexpectedModelBehavior):
                await Agent(api("own", provider=provider(proxy)), capabilities=[MetameshHooks(client)]).run(
                    "Hi"
                )
            await ask_langchain(client, proxy, use_responses_api=api is OpenAIResponsesModel)
    assert await client.flush(60)
    assert [output["output"] for output in await mesh.events("output")] == ["No."] * 4


async def test_langchain_gives_the_reason_that_an_answer_was_cut_off(mesh, client):
    with server(lambda _: CutOff("Once upon a")) as proxy:
        for responses in (False, True):
            await ask_langchain(client, proxy, use_responses_api=responses)
    assert await client.flush(60)
    assert [output["finish_reason"] for output in await mesh.events("output")] == [
        "length",
        "max_output_tokens",
    ]


async def ask_langchain(client, proxy, **options):
    own = ChatOpenAI(model="own", base_url=proxy.url, api_key="own", **options)
    await create_agent(own, middleware=[MetameshMiddleware(client)]).ainvoke({"messages": ["Hi"]})
