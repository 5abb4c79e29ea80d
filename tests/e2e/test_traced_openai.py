"""An OpenAI SDK program that knows nothing of the mesh, under OpenInference, on a scripted server."""

import asyncio
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import pytest
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

REFUSAL = "I'm sorry, but I can't help with that request."


class Model(BaseHTTPRequestHandler):
    """Gives the server's `replies` in turn. None is a failure."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        text, media = next(self.server.replies), "application/json"
        body = {"id": "1", "created": 1, "model": "scripted"}
        message = {"role": "assistant", "content": text}
        if self.path.endswith("/responses"):
            said = message | {"type": "message", "content": [{"type": "output_text", "text": text}]}
            body |= {"object": "response", "output": [said]}
        else:
            choice = {"index": 0, "finish_reason": "stop" if text else "length"}
            body["choices"] = [choice | {"delta" if asked.get("stream") else "message": message}]
            body["usage"] = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
        reply = json.dumps(body)
        if asked.get("stream"):
            reply, media = f"data: {reply}\n\ndata: [DONE]\n\n", "text/event-stream"
        self.send_response(500 if text is None else 200)
        self.send_header("content-type", media)
        self.end_headers()
        self.wfile.write(reply.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
async def traced(mesh):
    """Run a program with a client of the scripted model, and export its spans to the gateway."""

    async def run(program, replies, *workers):
        gateway = await mesh.http(await mesh.start("gateway", *workers))
        provider = TracerProvider(resource=Resource({"service.name": "helpdesk"}))
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{gateway}/v1/traces", timeout=60)))
        with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
            server.replies = iter(replies)
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            OpenAIInstrumentor().instrument(tracer_provider=provider)
            url = f"http://127.0.0.1:{server.server_port}/v1"
            try:
                with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
                    await asyncio.to_thread(program, client)
            finally:
                OpenAIInstrumentor().uninstrument()
                await asyncio.to_thread(provider.shutdown)
                server.shutdown()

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

    await traced(program, ["one", "two", "three", "", None])
    outputs, ends = await mesh.events("output"), await mesh.events("run_end")
    assert [(o["task"], o["output"], o.get("finish_reason")) for o in outputs] == [
        ("plain", "one", "stop"),
        ("streamed", "two", "stop"),
        ("responses", "three", None),
        ("empty", "", "length"),
    ]
    told = ("agent_name", "model", "input_tokens", "output_tokens")
    assert [outputs[0][name] for name in told] == ["helpdesk", "scripted", 11, 7]
    assert all(output["latency_ms"] > 0 for output in outputs)
    assert [end["success"] for end in ends] == [True, True, True, True, False]
    assert len({end["run_id"] for end in ends}) == len(await mesh.events("task")) == 5
