"""Real agents, under their real instrumentation and the real exporter."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from openai import AsyncOpenAI
from openinference.instrumentation import TraceConfig
from openinference.instrumentation.langchain import LangChainInstrumentor
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic import BaseModel
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.models.test import TestModel as ScriptedModel

from tests import scripted_model
from tests.harness import eventually


@asynccontextmanager
async def exporting(client, batch=512):
    """A batch of 1 is the worst case: every child comes before its parent, and alone."""
    exporter = OTLPSpanExporter(
        str(client.base_url.join("/v1/traces")),
        headers={"authorization": "Bearer secret"},
        compression=Compression.Gzip,
        timeout=60,
    )
    provider = TracerProvider(resource=Resource({"service.name": "shop", "service.version": "1.2"}))
    provider.add_span_processor(BatchSpanProcessor(exporter, max_export_batch_size=batch))
    try:
        yield provider
    finally:
        await asyncio.to_thread(provider.shutdown)


async def published(mesh):
    return [await mesh.events(kind) for kind in ("task", "step", "output", "run_end")]


class Forecast(BaseModel):
    sky: str
    self_confidence: float


def forecaster(provider, **instrumentation):
    model = ScriptedModel(custom_output_args={"sky": "clear", "self_confidence": 0.8})
    agent, tries = Agent(model, name="forecaster", output_type=Forecast), []
    agent.instrument = InstrumentationSettings(tracer_provider=provider, **instrumentation)

    @agent.tool_plain
    def weather(city: str) -> str:
        tries.append(city)
        if len(tries) == 1:
            raise ModelRetry("the station is busy")
        return "sunny"

    return agent


@pytest.mark.parametrize("batch", [1, 512])
async def test_a_pydantic_ai_run_becomes_a_task_steps_an_output_and_an_end(mesh, serve, batch):
    async with exporting(await serve(token="secret"), batch) as provider:
        await forecaster(provider).run("Will it rain?")
    (task,), (failed, worked), (output,), (end,) = await published(mesh)
    assert task["text"] == output["task"] == "Will it rain?"
    assert (output["output"], output["model"]) == ({"sky": "clear", "self_confidence": 0.8}, "test")
    assert (worked["tool"], worked["args"], worked["observation"]) == ("weather", {"city": "a"}, "sunny")
    assert ("the station is busy" in failed["error"], "error" in worked, end["success"]) == (
        True,
        False,
        True,
    )
    assert {
        (e["agent_name"], e["run_id"], e["agent_version"]) for e in (task, failed, worked, output, end)
    } == {("forecaster", end["run_id"], "1.2")}


async def test_a_run_whose_content_is_not_recorded_has_nothing_to_score(mesh, serve):
    async with exporting(await serve(token="secret")) as provider:
        await forecaster(provider, include_content=False).run("Will it rain?")
    tasks, steps, outputs, ends = await published(mesh)
    assert (tasks, outputs, len(ends), len({step["args"] for step in steps})) == ([], [], 1, 2)


class ToolCalling(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def ask_agent(city: str) -> str:
    """Its name makes the instrumentation call it an agent."""
    return "sunny"


async def run_langchain(provider, name, **config):
    calls = [
        AIMessage("", tool_calls=[{"name": "ask_agent", "args": {"city": "Oslo"}, "id": n}]) for n in "1234"
    ]
    agent = create_agent(
        ToolCalling(messages=iter([*calls, AIMessage("It is sunny.")])), [ask_agent], name=name
    )
    LangChainInstrumentor().instrument(tracer_provider=provider, config=TraceConfig(**config))
    try:
        await agent.ainvoke({"messages": [{"role": "user", "content": "Will it rain?"}]})
    finally:
        LangChainInstrumentor().uninstrument()


@pytest.mark.parametrize(("batch", "name"), [(1, "guide"), (1, None), (512, "travel agent")])
async def test_a_langchain_run_becomes_the_same_events_and_its_loop_is_seen(mesh, serve, batch, name):
    async with exporting(await serve("scorer", "watchdog", token="secret"), batch) as provider:
        await run_langchain(provider, name)
    (task,), steps, (output,), (end,) = await published(mesh)
    assert (task["text"], output["output"]) == ("Will it rain?", "It is sunny.")
    assert [(s["tool"], s["args"], s["observation"]) for s in steps] == [("ask_agent", "Oslo", "sunny")] * 4
    assert {(e["agent_name"], e["run_id"]) for e in (task, *steps, output)} == {
        (name or "shop", end["run_id"])
    }
    await mesh.settle()
    detections = await eventually(lambda: mesh.events("detection"))
    assert [detection["kind"] for detection in detections] == ["loop"]


async def test_what_openinference_hides_is_not_scored_and_is_no_loop(mesh, serve):
    async with exporting(await serve("scorer", "watchdog", token="secret")) as provider:
        await run_langchain(provider, "guide", hide_inputs=True, hide_outputs=True)
    tasks, steps, outputs, ends = await published(mesh)
    assert (tasks, len(steps), outputs, len(ends)) == ([], 4, [], 1)
    await mesh.settle()
    assert await mesh.events("detection") == []


async def test_the_task_of_a_chat_with_more_messages_than_a_span_has_attributes_is_the_last(mesh, serve):
    turns = [{"role": ("user", "assistant")[n % 2], "content": f"message {n}"} for n in range(71)]
    with scripted_model.ScriptedModel(lambda _: "Paris") as model:
        async with exporting(await serve(token="secret")) as provider:
            OpenAIInstrumentor().instrument(tracer_provider=provider)
            try:
                async with AsyncOpenAI(base_url=model.url, api_key="none") as client:
                    await client.chat.completions.create(model="m", messages=turns)
            finally:
                OpenAIInstrumentor().uninstrument()
    (output,) = await mesh.events("output")
    assert (output["task"], output["output"]) == ("message 70", "Paris")
