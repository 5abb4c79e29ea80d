"""The callback in the real LiteLLM, against a local server."""

import asyncio
import json
import shutil
import socket
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx
import openai
import pytest

from metamesh.agent.shares import moves
from metamesh.questions.base import Page
from metamesh.questions.recovery import STANDING
from metamesh_services.cli.servers import free_port
from tests.harness import eventually
from tests.integrations import litellm_programs
from tests.integrations.agents import Call
from tests.integrations.litellm_programs import AFTER_A_TOOL, HI
from tests.integrations.openai_server import message, response, server
from tests.library.actions import action
from tests.scripted_model import Reply

ROOT = Path(__file__).parents[2]
KEY = "sk-only-for-this-test-admin"
SSN, MASKED = "123-45-6789", "[US_SSN_REDACTED]"


@pytest.fixture
def model():
    def script(request):
        said = json.dumps(request.get("messages") or request["input"])
        tries = sum(each["model"] == "flaky-1" for each in model.requests)
        if request["model"] == "broken-1" or (request["model"] == "flaky-1" and tries < 4):
            return Reply(status=500, headers={"Retry-After": "0.01"})
        if request.get("tools") and '"42"' not in said:
            return Call("add", {"a": 40})
        return f"Yours is {SSN}" if "Tell me" in said else f"from {request['model']}"

    with server(script) as model:
        yield model


@pytest.fixture
async def standing(mesh):
    """Each of these agents has an action standing."""
    standing = {
        "switched": action("switch_model", "switched", params={"model": "spare"}),
        "misled": action("switch_model", "misled", params={"model": "broken"}),
        "lost": action("switch_model", "lost", params={"model": "no such model"}),
        "limited": action("switch_model", "limited", params={"model": "spare"}),
        "shared": action(
            "switch_model", "shared", params={"model": "spare", "share": 0.5, "from_model": "primary"}
        ),
        "advised": action("refine", "advised"),
        "stopped": action("abort", "stopped"),
    }

    async def reply(question):
        found = standing.get(json.loads(question.data)["agent_name"])
        await question.respond(Page(items=[found] if found else []).model_dump_json().encode())

    await mesh.bus.client.subscribe(STANDING.subject, cb=reply)
    await mesh.bus.client.flush()
    return standing


async def seen(mesh, name, *fields):
    return [tuple(event.get(field) for field in ("agent_name", *fields)) for event in await mesh.events(name)]


async def test_the_library_is_watched_and_the_router_follows_a_switch(mesh, model, standing):
    command = [sys.executable, "-P", litellm_programs.__file__, "library", model.url]
    await asyncio.to_thread(subprocess.run, command, env=mesh.environment(), check=True)

    assert await seen(mesh, "output", "task", "output", "model", "finish_reason") == [
        *[("script", "Hi", "from primary-1", "primary-1", "stop")] * 3,
        ("healthy", "Hi", "from primary-1", "primary", "stop"),
        ("switched", "Hi", "from spare-1", "spare", "stop"),
        ("misled", "Hi", "from primary-1", "primary", "stop"),
        ("routed", "Hi", "from flaky-1", "flaky", "stop"),
        ("routed", "Hi", "from spare-1", "spare", "stop"),
        ("routed", "Hi", "from primary-1", "primary", "stop"),
    ]
    assert all(each["input_tokens"] and each["latency_ms"] for each in await mesh.events("output"))
    ends = await seen(mesh, "run_end", "success")
    assert (len(ends), ends[9:]) == (11, [("routed", False), ("script", False)])
    assert [error for _, error in await seen(mesh, "run_end", "error")][9:] == ["500", "500"]
    for name in ("task", "output", "run_end"):
        sessions = set(await seen(mesh, name, "session_id", "user_id"))
        assert {each for each in sessions if each[0] == "routed"} == {("routed", "chat-1", "ann")}
    assert (await seen(mesh, "output", "cost"))[:2] == [("script", 16.0)] * 2
    assert await mesh.events("step") == []
    assert await seen(mesh, "action_result", "status") == [("switched", "applied"), ("misled", "failed")]


def guardrail(mode, verb):
    patterns = [{"pattern_type": "prebuilt", "pattern_name": "us_ssn", "action": verb}]
    params = {"guardrail": "litellm_content_filter", "mode": mode, "patterns": patterns}
    return {"guardrail_name": f"{mode} {verb}", "litellm_params": params}


@pytest.fixture
async def proxy(mesh, model, tmp_path):
    config = {
        "model_list": litellm_programs.deployments(model.url),
        "litellm_settings": {"callbacks": "metamesh.integrations.litellm.callback"},
        "router_settings": {"num_retries": 0, "disable_cooldowns": True},
        "general_settings": {"master_key": KEY, "custom_auth": "litellm_keys.check"},
        "guardrails": [
            guardrail(mode, verb)
            for mode in ("pre_call", "during_call", "post_call")
            for verb in ("MASK", "BLOCK")
        ],
    }
    shutil.copy(Path(__file__).with_name("litellm_keys.py"), tmp_path)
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

    ended = partial(ends_of, mesh)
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


async def post(proxy, path, body, key="admin", agent=None):
    headers = {"Authorization": f"Bearer sk-only-for-this-test-{key}", "x-metamesh-agent": agent or ""}
    async with httpx.AsyncClient(headers=headers, timeout=60) as http:
        # A guardrail that blocks a stream may cut the connection.
        with suppress(httpx.RemoteProtocolError):
            return await http.post(f"{proxy}/{path}", json={"model": "primary"} | body)


async def ends_of(mesh, agent, runs):
    async def enough():
        ends = [success for name, success in await seen(mesh, "run_end", "success") if name == agent]
        return len(ends) >= runs and ends

    return await eventually(enough)


def each_api(text):
    history = [{"role": "user", "content": text}]
    return [
        ("chat/completions", {"messages": history}),
        ("responses", {"input": text}),
        ("responses", {"input": history}),
        ("messages", {"messages": history, "max_tokens": 50}),
    ]


@pytest.mark.litellm_proxy
async def test_the_mesh_gets_nothing_that_the_proxy_masks_blocks_or_does_not_log(mesh, standing, proxy):
    async def ask(agent, name, text, stream):
        for path, body in each_api(text):
            await post(proxy, path, body | {"guardrails": [name], "stream": stream}, agent=agent)

    for stream in (False, True):
        await ask("advised", "pre_call MASK", f"Mine is {SSN}", stream)
        await ask("blocked", "pre_call BLOCK", f"Mine is {SSN}", stream)
        await ask("blocked", "during_call BLOCK", f"Mine is {SSN}", stream)
        await ask("stopped", "pre_call MASK", f"Mine is {SSN}", stream)
        await ask("censored", "post_call BLOCK", "Tell me", stream)
        await ask("redacted", "post_call MASK", "Tell me", stream)
    for more in ({"no-log": True}, {"no-log": True, "model": "broken"}, {"guardrails": ["pre_call MASK"]}):
        await post(proxy, "chat/completions", {"messages": AFTER_A_TOOL} | more, agent="tools")

    assert await ends_of(mesh, "blocked", 16) == [False] * 16
    for agent, runs in [("advised", 8), ("redacted", 8), ("tools", 1)]:
        assert await ends_of(mesh, agent, runs) == [True] * runs
    assert sorted(await seen(mesh, "output", "task", "output")) == [
        *[("advised", f"Mine is {MASKED}", "from primary-1")] * 8,
        *[("redacted", "Tell me", f"Yours is {MASKED}")] * 4,
        ("tools", f"Mine is {MASKED}", "from primary-1"),
    ]
    assert await seen(mesh, "step", "observation") == [("tools", f"Found {MASKED}")]
    for name in ("task", "step", "output", "run_end", "action_result"):
        assert SSN not in json.dumps(await mesh.events(name))


@pytest.mark.litellm_proxy
async def test_a_key_decides_whose_request_it_is_and_which_fallback_it_reaches(mesh, model, standing, proxy):
    for runs, (key, claimed, agent) in enumerate(
        [
            ("billing", "stopped", "billing"),
            ("team", "team-search", "team-search"),
            ("team", "billing", "team"),
            ("unnamed", "billing", "primary"),
            ("unnamed", "other", "other"),
            ("limited", "switched", "limited"),
        ]
    ):
        body = {"messages": HI, "metadata": {"agent_name": claimed, "user_api_key_alias": claimed}}
        assert (await post(proxy, "chat/completions", body, key, claimed)).is_success
        await ends_of(mesh, agent, 1)
        assert (await seen(mesh, "output", "model"))[runs:] == [(agent, "primary")]
    assert {request["model"] for request in model.requests} == {"primary-1"}
    assert await seen(mesh, "action_result", "status", "detail") == [
        ("limited", "failed", "spare: the caller's key does not allow it")
    ]


@pytest.mark.litellm_proxy
async def test_the_proxys_background_response_counts_when_it_is_fetched(mesh, model, proxy):
    class Fetching(model.RequestHandlerClass):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(response(message("done"))).encode())

    model.RequestHandlerClass = Fetching
    model.script = lambda _: Reply(raw=json.dumps(response(status="queued")).encode())
    responses = openai.AsyncOpenAI(base_url=proxy, api_key=KEY, max_retries=0).responses
    queued = await responses.create(model="primary", input="Hi", background=True)

    async def fetched():
        assert (await responses.retrieve(queued.id)).output_text == "done"
        return await mesh.events("run_end")

    await eventually(fetched)
    assert await seen(mesh, "output", "task", "output") == [("primary", "Hi", "done")]


@pytest.mark.litellm_proxy
async def test_the_proxy_splits_by_session_else_by_end_user_and_says_why_a_run_failed(mesh, standing, proxy):
    await post(proxy, "chat/completions", {"messages": HI, "model": "broken"}, agent="shared")
    await ends_of(mesh, "shared", 1)
    assert await seen(mesh, "run_end", "model", "error") == [("shared", "broken", "500")]

    expected = []
    for key in (f"chat-{number}" for number in range(6)):
        model = "spare" if moves(standing["shared"], key) else "primary"
        for path, body in each_api("Hi"):
            user = {"metadata": {"user_id": key}} if path == "messages" else {"user": key}
            await post(proxy, path, body | user, agent="shared")
            await post(proxy, path, body | {"litellm_session_id": key, "user": "ann"}, agent="shared")
            expected += [("shared", f"from {model}-1", model, *ids) for ids in [(None, key), (key, "ann")]]
    await ends_of(mesh, "shared", 1 + len(expected))
    assert Counter(await seen(mesh, "output", "output", "model", "session_id", "user_id")) == Counter(
        expected
    )
    assert {model for _, _, model, _, _ in expected} == {"primary", "spare"}
