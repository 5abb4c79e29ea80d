"""An Azure deployment is named in the URL, so a switch must change that, in every integration."""

import json

import httpx2
import openai
import pytest
from langchain.agents import create_agent
from langchain_openai import AzureChatOpenAI, ChatOpenAI
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.azure import AzureProvider

from metamesh.integrations.langchain import MetameshMiddleware
from metamesh.integrations.openai import watched
from metamesh.integrations.pydantic_ai import MetameshHooks
from tests.integrations.openai_server import _chat, _responses
from tests.integrations.sdk import HI, published
from tests.library.actions import action, results, stand

URL = "http://127.0.0.1/openai/deployments/primary"
AZURE = {"azure_endpoint": "http://127.0.0.1", "azure_deployment": "primary", "api_version": "1"}


def azure(request):
    """As on Azure, a deployment in the URL wins over the body's model."""
    assert "own" in (request.headers.get("api-key") or request.headers["authorization"])
    body, path = json.loads(request.content), request.url.path.split("/")
    deployment = path[3] if path[2] == "deployments" else body["model"]
    if deployment not in ("primary", "gpt-4.1-mini"):
        return httpx2.Response(404)
    return httpx2.Response(200, json=(_chat if "messages" in body else _responses)(body, deployment)[0])


def http():
    return httpx2.AsyncClient(transport=httpx2.MockTransport(azure))


def azure_sdk():
    return openai.AsyncAzureOpenAI(**AZURE, api_key="own", http_client=http())


async def chat(client, sdk=azure_sdk):
    reply = await watched(sdk(), client).chat.completions.create(model="primary", messages=HI)
    return reply.choices[0].message.content


async def chat_by_url(client):
    return await chat(client, lambda: openai.AsyncOpenAI(base_url=URL, api_key="own", http_client=http()))


async def responses(client):
    return (await watched(azure_sdk(), client).responses.create(model="primary", input="Hi")).output_text


async def pydantic_ai(client):
    model = OpenAIChatModel("primary", provider=AzureProvider(openai_client=azure_sdk()))
    return (await Agent(model, capabilities=[MetameshHooks(client)]).run("Hi")).output


async def langchain(client, kind=AzureChatOpenAI, where=AZURE):
    model = kind(**where, model="primary", api_key="own", http_async_client=http())
    agent = create_agent(model, middleware=[MetameshMiddleware(client)])
    return (await agent.ainvoke({"messages": ["Hi"]}))["messages"][-1].text


async def langchain_by_url(client):
    return await langchain(client, ChatOpenAI, {"base_url": URL})


@pytest.mark.parametrize("ask", [chat, chat_by_url, responses, pydantic_ai, langchain, langchain_by_url])
async def test_a_switch_reaches_the_fallbacks_deployment_or_is_reported_failed(mesh, client, ask):
    for name, answering in [("gpt-4.1-mini", "gpt-4.1-mini"), ("missing", "primary")]:
        await stand(mesh, client, action("switch_model", params={"model": name}))
        assert await ask(client) == answering
        assert (await published(mesh, client, "output", "model"))[-1] == (answering,)
    assert [status for _, status in await results(mesh, client)] == ["applied", "failed"]
