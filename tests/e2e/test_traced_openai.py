"""An OpenAI SDK program that knows nothing of the mesh, under OpenInference, on a scripted server."""

import asyncio
from contextlib import suppress

import openai
import pytest
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from metamesh.questions.recovery import INCIDENTS
from tests.integrations.openai_server import CutOff, Refusal, server
from tests.scripted_model import Reply


class SteadyLatency(SpanProcessor):
    """A busy machine slows the calls, which the mesh would rightly report as a regression of latency."""

    def on_end(self, span):
        span._end_time = span.start_time + 1_000_000


@pytest.fixture
async def traced(mesh):
    """Run a program with a client of the scripted model, and export its spans to the gateway."""

    async def run(program, replies, *workers):
        gateway = await mesh.http(await mesh.start("gateway", *workers))
        provider = TracerProvider(resource=Resource({"service.name": "helpdesk"}))
        provider.add_span_processor(SteadyLatency())
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{gateway}/v1/traces", timeout=60)))
        script = iter(replies)
        OpenAIInstrumentor().instrument(tracer_provider=provider)
        try:
            with (
                server(lambda _: next(script)) as model,
                openai.OpenAI(base_url=model.url, api_key="none", max_retries=0) as client,
            ):
                await asyncio.to_thread(program, client)
        finally:
            OpenAIInstrumentor().uninstrument()
            await asyncio.to_thread(provider.shutdown)

    return run


def ask(client, question, **options):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
    return client.chat.completions.create(model="scripted", messages=messages, **options)


async def test_each_call_is_a_run_with_its_answer_its_measures_or_its_failure(mesh, traced):
    def program(client):
        ask(client, "plain")
        list(ask(client, "streamed", stream=True))
        client.responses.create(model="scripted", input="responses")
        ask(client, "empty")
        with suppress(openai.InternalServerError):
            ask(client, "failing")

    await traced(program, ["one", "two", Refusal("No."), CutOff(""), Reply(status=500)])
    outputs, ends = await mesh.events("output"), await mesh.events("run_end")
    assert [(o["task"], o["output"], o.get("finish_reason")) for o in outputs] == [
        ("plain", "one", "stop"),
        ("streamed", "two", "stop"),
        ("responses", "No.", "stop"),
        ("empty", "", "length"),
    ]
    told = ("agent_name", "model", "input_tokens", "output_tokens")
    assert [outputs[0][name] for name in told] == ["helpdesk", "scripted", 10, 3]
    assert all(output["latency_ms"] > 0 for output in outputs)
    assert [end["success"] for end in ends] == [True, True, True, True, False]
    assert len({end["run_id"] for end in ends}) == len(await mesh.events("task")) == 5


async def test_a_model_that_starts_refusing_ends_in_an_incident_with_examples(mesh, traced):
    refusal = "I'm sorry, but I can't help with that request."
    replies = [f"Order {n} has shipped, and should arrive within three days." for n in range(60)] + [
        refusal
    ] * 25

    def program(client):
        for number in range(len(replies)):
            ask(client, f"Where is order {number}?")

    await traced(program, replies, "scorer", "watchdog", "recovery")
    await mesh.settle()
    (detection,) = [each for each in await mesh.events("detection") if each["kind"] == "signal_regression"]
    assert (detection["agent_name"], detection["signal"]) == ("helpdesk", "refusal")
    (incident,) = (await mesh.ask(INCIDENTS)).items
    outputs = {output["id"]: output for output in await mesh.events("output")}
    refused = [example for example in incident.examples if example["output"] == refusal]
    assert refused
    assert all(outputs[example["output_id"]]["trace_id"] == example["trace_id"] for example in refused)
