"""Replies that are more than a text: forced and hosted tools, images and background responses."""

import json

import httpx2
import openai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic_ai import Agent, BinaryImage
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from metamesh.integrations import calls
from metamesh.integrations.langchain import MetameshMiddleware
from metamesh.integrations.openai import watched
from metamesh.integrations.pydantic_ai import MetameshHooks
from tests.harness import eventually
from tests.integrations.agents import Call
from tests.integrations.openai_server import items, message, response, server, stream
from tests.integrations.sdk import HI, published, sdk
from tests.library.actions import action, results, stand
from tests.scripted_model import Reply

TOOL = {"type": "function", "function": {"name": "lookup"}}
SHELL = [
    {"type": "shell_call", "id": "s", "call_id": "call_shell", "action": {"commands": ["ls"]}},
    {"type": "shell_call_output", "id": "o", "call_id": "call_shell", "output": [{"stdout": "a.txt"}]},
]
MCP = {"type": "mcp_call", "id": "mcp_1", "name": "orders", "server_label": "shop", "arguments": '{"id": 7}'}
IMAGE = {"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": "aGVsbG8="}


def looks_up(request):
    return "done" if request["messages"][-1]["role"] == "tool" else Call("lookup", {"id": 7})


@pytest.mark.parametrize(
    "choice",
    [
        TOOL,
        {"type": "auto"},
        {"type": "any"},
        {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [TOOL]}},
    ],
    ids=lambda choice: choice["type"],
)
async def test_a_tool_that_the_agent_runs_is_a_step_however_it_was_chosen(mesh, client, choice):
    with server(looks_up) as model:
        chat = sdk(model, client).chat.completions
        for _ in range(2):
            called = chat.create(model="m", messages=HI, tools=[TOOL], tool_choice=choice).choices[0].message
            result = {"role": "tool", "tool_call_id": called.tool_calls[0].id, "content": "found"}
            chat.create(model="m", messages=[*HI, called, result], tools=[TOOL])
    runs = await published(mesh, client, "task", "run_id")
    assert await published(mesh, client, "output", "run_id", "output") == [(*run, "done") for run in runs]
    assert await published(mesh, client, "step", "run_id", "args") == [(*run, {"id": 7}) for run in runs]
    assert await published(mesh, client, "run_end", "run_id") == runs


async def test_the_arguments_of_a_forced_tool_that_is_never_run_are_the_answer(mesh, client, monkeypatch):
    with server(looks_up) as model:
        # Only the first answer waits to see whether the tool is run.
        for answers, wait in [(1, 0.01), (2, 3600)]:
            monkeypatch.setattr(calls, "FORCED_TOOL_WAIT", wait)
            sdk(model, client).chat.completions.create(model="m", messages=HI, tools=[TOOL], tool_choice=TOOL)
            await eventually(lambda sent=3 * answers: client.stats.sent == sent)
    assert await published(mesh, client, "output", "task", "output") == [("Hi", {"id": 7})] * 2


async def test_a_forced_answer_that_still_waits_is_sent_when_the_client_closes(mesh, client):
    with server(looks_up) as model:
        sdk(model, client).chat.completions.create(model="m", messages=HI, tools=[TOOL], tool_choice=TOOL)
    await client.close(60)
    assert [output["output"] for output in await mesh.events("output")] == [{"id": 7}]


@pytest.mark.parametrize("streamed", [False, True])
async def test_hosted_tools_are_steps_and_their_reply_is_the_output(mesh, client, streamed):
    hosted = [
        *SHELL,
        MCP | {"output": "shipped"},
        MCP | {"id": "mcp_2", "error": "refused"},
        {"type": "file_search_call", "id": "fs_1", "queries": ["refunds"], "results": []},
        {"type": "file_search_call", "id": "fs_2", "queries": ["returns"], "status": "completed"},
    ]
    with server(lambda request: items(request, *hosted, message("done"))) as model:
        reply = sdk(model, client).responses.create(model="m", input="Hi", stream=streamed)
        assert list(reply)
    assert await published(mesh, client, "step", "index", "tool", "args", "observation", "error") == [
        (0, "shell_call", {"commands": ["ls"]}, [{"stdout": "a.txt"}], None),
        (1, "orders", {"id": 7}, "shipped", None),
        (2, "orders", {"id": 7}, "refused", True),
        (3, "file_search_call", ["refunds"], [], None),
        (4, "file_search_call", ["returns"], "completed", None),
    ]
    assert await published(mesh, client, "output", "output") == [("done",)]


async def test_a_hosted_tool_before_the_agents_own_is_one_step_of_the_same_run(mesh, client):
    own = {"type": "function_call", "call_id": "call_0123456789abcdef", "name": "add", "arguments": "{}"}
    made = [MCP | {"id": "mcp_0123456789abcdef", "output": "shipped"}, own]
    result = {"type": "function_call_output", "call_id": own["call_id"], "output": "3"}
    with server(lambda request: "done" if len(request["input"]) > 1 else items(request, *made)) as model:
        sdk(model, client).responses.create(model="m", input=HI)
        sdk(model, client).responses.create(model="m", input=[*HI, *made, result])
    [(run,)] = await published(mesh, client, "output", "run_id")
    steps = await published(mesh, client, "step", "run_id", "index", "tool")
    assert steps == [(run, 0, "orders"), (run, 1, "add")]


async def ask_pydantic_ai(model, client, **options):
    own = OpenAIResponsesModel("gpt-5.4", provider=OpenAIProvider(base_url=model.url, api_key="own"))
    await Agent(own, capabilities=[MetameshHooks(client)], **options).run("Hi")


async def ask_langchain(model, client):
    own = ChatOpenAI(model="m", base_url=model.url, api_key="own", use_responses_api=True)
    await create_agent(own, middleware=[MetameshMiddleware(client)]).ainvoke({"messages": ["Hi"]})


@pytest.mark.parametrize("ask", [ask_pydantic_ai, ask_langchain])
async def test_a_frameworks_hosted_tool_is_a_step(mesh, client, ask):
    with server(lambda request: items(request, MCP | {"output": "shipped"}, message("done"))) as model:
        await ask(model, client)
    [(args, observation)] = await published(mesh, client, "step", "args", "observation")
    assert ("7" in str(args), "shipped" in str(observation)) == (True, True)


async def test_an_image_is_a_successful_run_and_no_empty_answer(mesh, client):
    drawn = {"images": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,aGVsbG8="}}]}

    def draws(request):
        if "input" in request:
            return items(request, IMAGE, message(""))
        choice = {"message": drawn, "delta": drawn, "finish_reason": "stop"}
        body = {"id": "1", "choices": [choice]}
        return stream(body, "[DONE]") if request.get("stream") else Reply(raw=json.dumps(body).encode())

    with server(draws) as model:
        ai = sdk(model, client)
        ai.responses.create(model="m", input="Hi")
        ai.chat.completions.create(model="m", messages=HI)
        list(ai.chat.completions.create(model="m", messages=HI, stream=True))
        await ask_pydantic_ai(model, client, output_type=BinaryImage)
        await ask_langchain(model, client)
    assert await published(mesh, client, "run_end", "success") == [(True,)] * 5
    assert await mesh.events("output") == []
    assert "aGVsbG8" not in str(await mesh.events("step"))


async def test_the_beta_responses_api_is_watched_and_switched(mesh, client):
    await stand(mesh, client, action("switch_model", params={"model": "spare"}))
    with server(lambda request: f"from {request['model']}") as model:
        sdk(model, client).beta.responses.create(model="m", input="Hi")
    assert await published(mesh, client, "output", "output", "model") == [("from spare", "spare")]


@pytest.mark.parametrize(
    ("status", "ends", "outputs", "reported"),
    [
        ("completed", [(True,)], [("done", "spare", 42_000)], ["applied"]),
        ("failed", [(False,)], [], ["failed"]),
        ("cancelled", [], [], []),
    ],
)
async def test_a_background_response_counts_once_it_is_over(mesh, client, status, ends, outputs, reported):
    final = response(message("done"), status=status, completed_at=43)
    replies = iter([response(status="queued"), None, response(status="in_progress"), final, final])

    def serve(_):
        return httpx2.Response(200, json=body) if (body := next(replies)) else httpx2.Response(503)

    http = httpx2.Client(transport=httpx2.MockTransport(serve))
    own = openai.OpenAI(base_url="http://127.0.0.1/v1", api_key="own", max_retries=0, http_client=http)
    responses = watched(own, client).responses
    await stand(mesh, client, action("switch_model", params={"model": "spare"}))
    queued = responses.create(model="m", input="Hi", background=True)
    with pytest.raises(openai.InternalServerError):
        responses.retrieve(queued.id)
    responses.retrieve(queued.id)
    assert await published(mesh, client, "run_end") == await results(mesh, client) == []

    assert [responses.retrieve(queued.id).status for _ in range(2)] == [status] * 2
    assert await published(mesh, client, "run_end", "success") == ends
    assert await published(mesh, client, "output", "output", "model", "latency_ms") == outputs
    assert [status for _, status in await results(mesh, client)] == reported
