"""The callback in the real LiteLLM, against a local server."""

import asyncio
import json
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import openai
import pytest

from metamesh.questions.base import Page
from metamesh.questions.recovery import STANDING
from metamesh_services.cli.servers import free_port
from tests.harness import eventually
from tests.integrations import litellm_programs
from tests.integrations.agents import Call
from tests.integrations.litellm_programs import HI
from tests.integrations.openai_server import server
from tests.library.actions import action
from tests.scripted_model import Reply

ROOT = Path(__file__).parents[2]
KEY = "sk-only-for-this-test-0123456789abcdef"


def script(request):
    if request["model"] == "broken-1":
        return Reply(status=500)
    if request.get("tools") and "42" not in json.dumps(request.get("messages") or request["input"]).split(
        '"'
    ):
        return Call("add", {"a": 40})
    return f"from {request['model']}"


@pytest.fixture
def model():
    with server(script) as model:
        yield model


@pytest.fixture
async def standing(mesh):
    """Each of these agents has an action standing."""
    standing = {
        "switched": action("switch_model", "switched", params={"model": "spare"}),
        "misled": action("switch_model", "misled", params={"model": "broken"}),
        "lost": action("switch_model", "lost", params={"model": "no such model"}),
        "stopped": action("abort", "stopped"),
    }

    async def reply(message):
        found = standing.get(json.loads(message.data)["agent_name"])
        await message.respond(Page(items=[found] if found else []).model_dump_json().encode())

    await mesh.bus.client.subscribe(STANDING.subject, cb=reply)
    await mesh.bus.client.flush()


async def seen(mesh, name, *fields):
    return [tuple(event[field] for field in ("agent_name", *fields)) for event in await mesh.events(name)]


async def test_the_library_is_watched_and_the_router_follows_a_switch(mesh, model, standing):
    command = [sys.executable, "-P", litellm_programs.__file__, "library", model.url]
    await asyncio.to_thread(subprocess.run, command, env=mesh.environment(), check=True)

    assert await seen(mesh, "output", "task", "output", "model", "finish_reason") == [
        *[("script", "Hi", "from primary-1", "primary-1", "stop")] * 3,
        ("healthy", "Hi", "from primary-1", "primary", "stop"),
        ("switched", "Hi", "from spare-1", "spare", "stop"),
        ("misled", "Hi", "from primary-1", "primary", "stop"),
    ]
    assert all(each["input_tokens"] and each["latency_ms"] for each in await mesh.events("output"))
    assert [success for _, success in await seen(mesh, "run_end", "success")] == [True] * 3 + [False] + [
        True
    ] * 3
    assert await seen(mesh, "action_result", "status") == [("switched", "applied"), ("misled", "failed")]


@pytest.fixture
async def proxy(mesh, model, tmp_path):
    config = {
        "model_list": litellm_programs.deployments(model.url),
        "litellm_settings": {"callbacks": "metamesh.integrations.litellm.callback"},
        "router_settings": {"num_retries": 0, "disable_cooldowns": True},
        "general_settings": {"master_key": KEY},
    }
    (tmp_path / "litellm.yaml").write_text(json.dumps(config))
    python, port = ROOT / ".venv-litellm/bin/python", str(free_port())
    command = [python, "-P", litellm_programs.__file__, "proxy", tmp_path / "litellm.yaml", port]
    with subprocess.Popen(command, env=mesh.environment()) as process:

        def listening():
            assert process.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", int(port))) == 0

        try:
            await eventually(listening)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.terminate()


@pytest.mark.litellm_proxy
async def test_a_fleet_behind_the_real_proxy_is_watched_and_switched(mesh, standing, proxy):
    def sdk(agent):
        headers = {"x-metamesh-agent": agent} if agent else {}
        return openai.AsyncOpenAI(base_url=proxy, api_key=KEY, max_retries=0, default_headers=headers)

    async def each_way(agent):
        chat, responses = sdk(agent).chat.completions, sdk(agent).responses
        yield (await chat.create(model="primary", messages=HI)).choices[0].message.content
        async with chat.stream(model="primary", messages=HI) as events:
            yield (await events.get_final_completion()).choices[0].message.content
        yield (await responses.create(model="primary", input="Hi")).output_text
        async with responses.stream(model="primary", input="Hi") as events:
            yield (await events.get_final_response()).output_text
        async with httpx.AsyncClient(headers={"x-api-key": KEY, "x-metamesh-agent": agent}) as http:
            anthropic = {"model": "primary", "messages": HI, "max_tokens": 50}
            yield (await http.post(f"{proxy}/messages", json=anthropic)).json()["content"][0]["text"]

    async def ended(agent, runs):
        async def enough():
            ends = [success for name, success in await seen(mesh, "run_end", "success") if name == agent]
            return len(ends) >= runs and ends

        return await eventually(enough)

    for agent, answering in [
        ("healthy", "primary"),
        ("switched", "spare"),
        ("misled", "primary"),
        ("lost", "primary"),
    ]:
        assert [said async for said in each_way(agent)] == [f"from {answering}-1"] * 5
        assert await ended(agent, 5) == [True] * 5
        outputs = await seen(mesh, "output", "task", "output", "model", "output_tokens")
        assert outputs[-5:] == [(agent, "Hi", f"from {answering}-1", answering, 3)] * 5

    with pytest.raises(openai.BadRequestError, match="metamesh aborted"):
        await sdk("stopped").chat.completions.create(model="primary", messages=HI)
    with pytest.raises(openai.InternalServerError):
        await sdk(None).chat.completions.create(model="broken", messages=HI)
    assert [await ended("stopped", 1), await ended("broken", 1)] == [[False], [False]]
    assert await seen(mesh, "action_result", "status") == [
        ("switched", "applied"),
        ("misled", "failed"),
        ("lost", "failed"),
        ("stopped", "applied"),
    ]

    metadata = {"metadata": {"agent_name": "adder", "labels": {"topic": "sums"}}}
    ask = {
        "model": "primary",
        "tools": [{"type": "function", "function": {"name": "add"}}],
        "extra_body": metadata,
    }
    called = (await sdk(None).chat.completions.create(messages=HI, **ask)).choices[0].message
    result = {"role": "tool", "tool_call_id": called.tool_calls[0].id, "content": "42"}
    await sdk(None).chat.completions.create(messages=[*HI, called, result], **ask)
    await ended("adder", 1)
    [step], output = await mesh.events("step"), (await mesh.events("output"))[-1]
    assert (step["tool"], step["args"], step["observation"]) == ("add", {"a": 40}, "42")
    assert (output["run_id"], output["labels"]) == (step["run_id"], {"topic": "sums"})
    assert len(await mesh.events("output")) == 21
