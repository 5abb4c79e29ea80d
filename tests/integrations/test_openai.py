"""The wrapper around the real OpenAI SDK and Agents SDK, against a local server."""

import asyncio
import json
from itertools import pairwise

import agents
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from metamesh import RunAbortedError, in_session, labelled
from metamesh.integrations.openai import client_of
from metamesh.integrations.streams import EventStream
from tests.harness import eventually
from tests.integrations.agents import Call
from tests.integrations.openai_server import CutOff, Refusal, server, stream
from tests.integrations.sdk import HI, published, sdk
from tests.library.actions import action, results, stand
from tests.scripted_model import Reply

# Otherwise the Agents SDK uploads each run to OpenAI.
agents.set_trace_processors([])
agents.set_tracing_disabled(True)


@pytest.fixture
def model():
    with server(lambda request: f"from {request['model']}") as model:
        yield model


def script(model, says):
    with server(says) as scripted:
        model.script = scripted.script


async def test_a_later_turn_says_that_it_continues_a_conversation(mesh, client, model):
    ai = sdk(model, client)
    ai.chat.completions.create(model="primary", messages=HI)
    ai.chat.completions.create(
        model="primary", messages=[*HI, {"role": "assistant", "content": "Hello"}, *HI]
    )
    ai.responses.create(model="primary", input="Hi", previous_response_id="resp_1")
    assert await client.flush(60)
    assert [task.get("continues") for task in await mesh.events("task")] == [None, True, True]


def each_sync_way(ai):
    chat, responses = ai.chat.completions, ai.responses
    ask, prompt = {"model": "primary", "messages": HI}, {"model": "primary", "input": "Hi"}
    usage = {"stream_options": {"include_usage": True}}
    yield chat.create(**ask).choices[0].message.content
    yield chat.parse(**ask).choices[0].message.content
    yield chat.with_raw_response.create(**ask).parse().choices[0].message.content
    yield ai.with_options(timeout=60).chat.completions.create(**ask).choices[0].message.content
    yield "".join(
        c.delta.content or "" for each in chat.create(**ask, **usage, stream=True) for c in each.choices
    )
    with chat.stream(**ask, **usage) as events:
        yield events.get_final_completion().choices[0].message.content
    with chat.with_streaming_response.create(**ask) as response:
        yield response.parse().choices[0].message.content
    yield responses.create(**prompt).output_text
    yield list(responses.create(**prompt, stream=True))[-1].response.output_text
    with responses.stream(**prompt) as events:
        yield events.get_final_response().output_text


async def each_async_way(ai):
    chat, responses = ai.chat.completions, ai.responses
    ask, prompt = {"model": "primary", "messages": HI}, {"model": "primary", "input": HI}
    yield (await chat.create(**ask)).choices[0].message.content
    async with chat.stream(**ask, stream_options={"include_usage": True}) as events:
        yield (await events.get_final_completion()).choices[0].message.content
    yield (await responses.parse(**prompt)).output_text
    async for event in await responses.create(**prompt, stream=True):
        if event.type == "response.completed":
            yield event.response.output_text
            break


async def test_every_way_to_call_is_one_run_and_follows_a_switch(mesh, client, model):
    plain, concurrent = sdk(model, client), sdk(model, client, openai.AsyncOpenAI)

    async def ask():
        return [*each_sync_way(plain), *[said async for said in each_async_way(concurrent)]]

    assert await ask() == ["from primary"] * 14
    await stand(mesh, client, switch := action("switch_model", params={"model": "openai:spare"}))
    assert await ask() == ["from spare"] * 14

    fields = "task", "output", "model", "input_tokens", "output_tokens", "finish_reason"
    assert await published(mesh, client, "output", *fields) == [
        *[("Hi", "from primary", "primary", 10, 3, "stop")] * 14,
        *[("Hi", "from spare", "openai:spare", 10, 3, "stop")] * 14,
    ]
    assert await published(mesh, client, "task", "text") == [("Hi",)] * 28
    assert await published(mesh, client, "run_end", "success") == [(True,)] * 28
    assert await results(mesh, client) == [(switch.id, "applied")]


async def test_an_output_has_its_replys_id_logprobs_latency_and_labels(mesh, client, model):
    ai = sdk(model, client, labels={"region": "eu"})
    with labelled(topic="greetings"):
        chunks = ai.chat.completions.create(model="primary", messages=HI, logprobs=True, stream=True)
    ids = [
        list(chunks)[-1].id,
        ai.responses.create(model="primary", input="Hi", include=["message.output_text.logprobs"]).id,
    ]
    assert await published(mesh, client, "output", "trace_id", "logprobs", "labels", "input_tokens") == [
        (ids[0], [-0.25], {"region": "eu", "topic": "greetings"}, None),
        (ids[1], [-0.25], {"region": "eu"}, 10),
    ]
    assert all(latency > 0 for (latency,) in await published(mesh, client, "output", "latency_ms"))


class Answer(BaseModel):
    text: str


@pytest.mark.parametrize(
    ("said", "output", "reason"),
    [("", "", "stop"), (Refusal("No."), "No.", "stop"), (CutOff('{"te'), '{"te', "length")],
)
async def test_a_bad_answer_is_an_output_even_if_the_sdk_raises_at_it(
    mesh, client, model, said, output, reason
):
    script(model, lambda _: said)
    ai = sdk(model, client)
    await stand(mesh, client, action("switch_model", params={"model": "spare"}))
    list(ai.chat.completions.create(model="primary", messages=HI, stream=True))
    list(ai.responses.create(model="primary", input="Hi", stream=True))
    if reason == "length":
        with pytest.raises(openai.LengthFinishReasonError):
            ai.chat.completions.parse(model="primary", messages=HI, response_format=Answer)
    else:
        ai.responses.create(model="primary", input="Hi")
    assert await published(mesh, client, "output", "output", "finish_reason") == [(output, reason)] * 3
    assert len(model.requests) == 3


async def test_an_error_is_a_failed_run_and_reaches_the_agent_as_it_is(mesh, client, model):
    ai = sdk(model, client)
    script(model, lambda _: Reply(status=500))
    with pytest.raises(openai.InternalServerError):
        ai.with_options(max_retries=1).responses.create(model="primary", input="Hi")
    script(
        model, lambda _: stream({"choices": [{"delta": {"content": "Hel"}}]}, {"error": {"message": "lost"}})
    )
    with pytest.raises(openai.APIError, match="lost"):
        list(ai.chat.completions.create(model="primary", messages=HI, stream=True))
    assert await published(mesh, client, "run_end", "success") == [(False,)] * 2
    assert await mesh.events("output") == []


async def test_other_requests_and_odd_ones_pass_through(mesh, client, model, caplog):
    ai = sdk(model, client)
    await stand(mesh, client, action("switch_model", params={"model": "spare"}))
    ai.embeddings.with_raw_response.create(model="embedder", input="Hi")
    ai.chat.completions.create(model="primary", messages=7)
    assert [request["model"] for request in model.requests] == ["embedder", "primary"]
    assert "a model call could not be read" in caplog.text
    assert await published(mesh, client, "output") == []


async def test_a_broken_fallback_is_reported_and_the_agents_model_answers(mesh, client, model):
    script(model, lambda request: Reply(status=404) if request["model"] == "retired" else "fine")
    ai = sdk(model, client, models={"spare": "retired"})
    await stand(mesh, client, switch := action("switch_model", params={"model": "spare"}))
    assert [ai.responses.create(model="primary", input="Hi").output_text for _ in range(2)] == ["fine"] * 2
    assert [request["model"] for request in model.requests] == ["retired", "primary", "primary"]
    assert await results(mesh, client) == [(switch.id, "failed")]
    assert await published(mesh, client, "run_end", "success", "model") == [(True, "primary")] * 2


async def test_feedback_goes_to_the_model_alone_and_abort_raises(mesh, client, model):
    ai, history = sdk(model, client), list(HI)
    await stand(mesh, client, action("refine", params={"feedback": "Be brief."}))
    ai.chat.completions.create(model="primary", messages=history)
    ai.responses.create(model="primary", input=history, instructions="Be kind.")
    chat, responses = model.requests
    assert "Be brief." in chat["messages"][-1]["content"]
    assert responses["instructions"] == "Be kind.\n\nFeedback from your monitor: Be brief."
    assert history == responses["input"] == HI
    await stand(mesh, client, action("abort"))
    with pytest.raises(RunAbortedError):
        ai.responses.create(model="primary", input="Hi")


async def test_a_tool_loop_is_one_run_even_if_each_call_is_in_another_process(mesh, client, model):
    script(model, lambda r: Call("add", {"n": len(r["messages"])}) if len(r["messages"]) < 5 else "done")
    history = list(HI)
    for _ in range(3):
        with sdk(model, client).chat.completions.stream(model="primary", messages=history) as events:
            history.append(message := events.get_final_completion().choices[0].message)
        history += [{"role": "tool", "tool_call_id": c.id, "content": "ok"} for c in message.tool_calls or ()]
    [(run_id,)] = await published(mesh, client, "task", "run_id")
    assert await published(mesh, client, "step", "run_id", "index", "tool", "args", "observation") == [
        (run_id, 0, "add", {"n": 1}, "ok"),
        (run_id, 1, "add", {"n": 3}, "ok"),
    ]
    assert await published(mesh, client, "output", "run_id", "task", "output") == [(run_id, "Hi", "done")]


async def test_a_run_goes_on_by_previous_response_id(mesh, client, model):
    script(model, lambda request: "done" if "previous_response_id" in request else Call("add", {}))
    ai = sdk(model, client)
    first = ai.responses.create(model="primary", input="Hi")
    result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "3"}
    ai.responses.create(model="primary", input=[result], previous_response_id=first.id)
    assert await published(mesh, client, "step", "tool", "observation") == [("add", "3")]
    assert await published(mesh, client, "output", "task", "output", "input_tokens") == [("Hi", "done", 20)]


async def test_a_client_watched_by_name_has_a_mesh_client_of_its_own_kind(mesh, model, monkeypatch):
    monkeypatch.setenv("METAMESH_NATS_URL", mesh.nats.url)
    plain, concurrent = sdk(model, "named"), sdk(model, "named", openai.AsyncOpenAI)
    plain.responses.create(model="primary", input="Hi")
    await concurrent.responses.create(model="primary", input="Hi")
    assert client_of(plain.with_options(timeout=60)) is client_of(sdk(model, "named"))
    client_of(plain).close(60)
    await client_of(concurrent).close(60)
    assert len(await mesh.events("output")) == 2
    with pytest.raises(TypeError, match="watched"):
        client_of(openai.OpenAI(api_key="own"))


@agents.function_tool
async def search(query: str) -> str:
    """Search the manual."""
    await asyncio.sleep(0.02)
    if query == "broken":
        raise TimeoutError
    return "no results"


@pytest.mark.parametrize("api", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
async def test_an_agents_sdk_run_is_one_run_with_its_steps_whole_or_streamed(mesh, client, model, api):
    script(
        model, lambda request: "Sorry" if "broken" in str(request) else Call("search", {"query": "broken"})
    )
    agent = agents.Agent(
        "Helper", tools=[search], model=api("primary", sdk(model, client, openai.AsyncOpenAI))
    )
    assert (await agents.Runner.run(agent, "Hi")).final_output == "Sorry"
    streamed = agents.Runner.run_streamed(agent, "Hi")
    assert [event async for event in streamed.stream_events()]
    runs = [run_id for (run_id,) in await published(mesh, client, "task", "run_id")]
    assert len(set(runs)) == 2
    for name, fields, values in [
        ("step", ("tool", "args", "error"), ("search", {"query": "broken"}, True)),
        ("output", ("task", "output"), ("Hi", "Sorry")),
        ("run_end", ("success",), (True,)),
    ]:
        assert await published(mesh, client, name, "run_id", *fields) == [(run, *values) for run in runs]


async def test_the_mesh_talks_a_looping_agents_sdk_run_out_of_its_loop(mesh, client, model):
    await mesh.start("scorer", "watchdog", "recovery")
    script(
        model, lambda r: "I stopped" if "different one" in str(r) else Call("search", {"query": "refunds"})
    )
    own = agents.OpenAIResponsesModel("primary", sdk(model, client, openai.AsyncOpenAI))
    result = await agents.Runner.run(agents.Agent("Helper", tools=[search], model=own), "Hi", max_turns=3000)
    assert result.final_output == "I stopped"
    assert "monitor" not in str(result.to_input_list())
    assert [status for _, status in await eventually(lambda: results(mesh, client))] == ["applied"]


async def test_a_program_whose_model_starts_refusing_ends_on_the_fallback(mesh, client, model):
    def answer(request):
        if request["model"] == "primary" and len(model.requests) > 60:
            return "I'm sorry, but I can't help with that request."
        return f"Order {len(model.requests)} has shipped, and should arrive within three days."

    script(model, answer)
    await mesh.start("scorer", "watchdog", "recovery", recovery={"fallback_model": "spare"})
    ai = sdk(model, client, openai.AsyncOpenAI)

    async def ask(times):
        for _ in range(times):
            reply = await ai.chat.completions.create(model="primary", messages=HI)
        assert await client.flush(60)
        await mesh.settle()
        return reply

    await ask(60)
    assert await mesh.events("action") == []
    await ask(25)
    await eventually(client.standing_actions)
    # A conversation that is within the switch's share.
    with in_session("chat-1"):
        reply = await ask(1)

    assert (reply.model, "has shipped" in reply.choices[0].message.content) == ("spare", True)
    assert ("signal_regression", "refusal") in await published(mesh, client, "detection", "kind", "signal")
    [(switch_id, kind)] = await published(mesh, client, "action", "id", "action")
    assert (kind, await results(mesh, client)) == ("switch_model", [(switch_id, "applied")])


@given(st.lists(st.text()), st.sampled_from(["\n", "\r\n", "\r"]), st.lists(st.integers(0, 400)))
def test_a_stream_gives_the_same_text_however_its_bytes_are_cut(pieces, newline, cuts):
    chunks = [{"choices": [{"delta": {"content": piece}}]} for piece in ("", *pieces)]
    events = [*(json.dumps(chunk, ensure_ascii=False) for chunk in chunks), "[DONE]"]
    body = "".join(f": comment{newline}data: {event}{newline * 2}" for event in events).encode()
    reader = EventStream()
    for start, end in pairwise([0, *sorted(cuts), None]):
        reader.feed(body[start:end])
    assert reader.over
    assert reader.body()["choices"][0]["message"]["content"] == "".join(pieces)
