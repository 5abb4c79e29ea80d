"""What the gateway keeps in JetStream: its limits, and who can make it forget or show what."""

import gzip
import json

from nats.js.api import DiscardPolicy
from structlog.testing import capture_logs

from metamesh.events.subjects import TRACE_STREAM
from metamesh.questions import controls
from metamesh.questions.base import STATEFUL_WORKERS, AboutAgent
from metamesh.runtime.reading import read_stream
from metamesh_services.gateway.errors import REFUSED_REQUESTS
from metamesh_services.gateway.traces import assembler, otlp
from tests.gateway.test_holding import KEY
from tests.gateway.test_otlp import AGENT, KIND, request, span
from tests.harness import eventually

SKIPPED = "/api/metacognition/skipped-spans"
PATIENT = {"span_wait": "30m"}


def trace(number):
    return f"{number + 1:032x}"


def call(number, text):
    return span(2, {KIND: "LLM", "output.value": text}, 1, trace(number))


def parent(number, name="a"):
    return span(1, {KIND: "AGENT", "agent.name": name}, trace=trace(number))


async def resize(mesh, **config):
    info = await mesh.bus.jetstream.stream_info(TRACE_STREAM)
    await mesh.bus.jetstream.update_stream(info.config.evolve(**config))


async def stored(mesh):
    return b"".join([message.data async for message in read_stream(mesh.bus, TRACE_STREAM)]).decode()


async def test_a_full_stream_refuses_with_503_and_loses_nothing_that_got_200(mesh, serve):
    # As release 0.2.0 made it.
    await resize(mesh, max_bytes=1_000_000, discard=DiscardPolicy.OLD)
    clients = [await serve(gateway=PATIENT), await serve(gateway=PATIENT)]
    assert (await mesh.bus.jetstream.stream_info(TRACE_STREAM)).config.discard == DiscardPolicy.NEW

    async def post(number, *spans):
        return await clients[number % 2].post("/v1/traces", json=request(*spans))

    answers = [await post(n, call(n, f"{n} " * 15_000)) for n in range(30)]
    taken = [n for n, answer in enumerate(answers) if answer.status_code == 200]
    assert 20 < len(taken) < 30
    assert (answers[-1].status_code, "no room" in answers[-1].text) == (503, True)
    assert (await post(0, *map(parent, taken))).status_code == 200
    for n in sorted(set(range(30)) - set(taken)):
        assert [(await post(n, each)).status_code for each in (call(n, f"{n} " * 15_000), parent(n))] == [
            200
        ] * 2
    assert sorted(int(output["output"].split()[0]) for output in await mesh.events("output")) == [*range(30)]


async def test_finished_traces_make_room_but_an_older_one_that_waits_stays(mesh, serve):
    await resize(mesh, max_bytes=50_000)
    client = await serve(gateway=PATIENT)
    await client.post("/v1/traces", json=request(call(0, "waited")))
    for first in range(1, 300, 20):
        finished = [span(1, AGENT, trace=trace(n)) for n in range(first, first + 20)]
        assert (await client.post("/v1/traces", json=request(*finished))).status_code == 200
    await client.post("/v1/traces", json=request(parent(0)))
    assert [output["output"] for output in await mesh.events("output")] == ["r"] * 300 + ["waited"]


async def test_a_timer_goes_once_its_traces_have_finished_and_not_before(mesh, serve, monkeypatch):
    monkeypatch.setattr(assembler, "RECHECK", 0.05)
    # On a virtual clock a gateway takes no timers, so they are first looked at once all is stored.
    mesh.use_virtual_clock(0)
    client = await serve(gateway=PATIENT)
    for spans in ([call(0, "waits")], [call(1, "ends")], [parent(1)]):
        await client.post("/v1/traces", json=request(*spans))
    mesh.clock = None
    await serve(gateway=PATIENT)

    async def timed():
        messages = read_stream(mesh.bus, TRACE_STREAM, "metacognition.traces.timer.*")
        return [json.loads(message.data)["trace_ids"] async for message in messages] == [[trace(0)]]

    await eventually(timed)


async def test_an_exporters_usual_batch_fits_and_a_larger_one_is_counted_logged_and_shown(mesh, serve):
    spans = [
        span(1, {KIND: "LLM", "output.value": "r", "x": "x" * 40_000}, trace=trace(n)) for n in range(512)
    ]
    body = otlp.parse("traces", json.dumps(request(*spans)).encode(), is_json=True).SerializeToString()
    headers = {"content-type": "application/x-protobuf", "content-encoding": "gzip"}
    batch = {"content": gzip.compress(body, 1), "headers": headers}
    assert (await (await serve()).post("/v1/traces", **batch)).status_code == 200
    assert len(await mesh.events("output")) == 512

    strict, refusals = await serve(limits={"request_bytes": 2**20}), REFUSED_REQUESTS.labels("traces", 413)
    before = refusals._value.get()
    with capture_logs() as logs:
        assert (await strict.post("/v1/traces", **batch)).status_code == 413
    assert refusals._value.get() == before + 1
    assert [line["status"] for line in logs if "request_bytes" in line.get("reason", "")] == [413]
    assert [(row["cause"], row["count"]) for row in (await strict.get(SKIPPED)).json()["items"]] == [
        ("too_large", 1)
    ]


def traffic(number, name):
    """A finished run, a run that waits, and one that is skipped, each with a telling span name."""
    named, told = {"agent.name": name}, {"name": f"about {name}'s plans {KEY}"}
    return request(
        span(1, AGENT | named, trace=trace(number)) | told,
        span(2, {KIND: "LLM", "output.value": f"{name} says {KEY}"} | named, 1, trace(number + 1)) | told,
        span(1, AGENT | named | {"output.value": "__REDACTED__"}, trace=trace(number + 2)) | told,
    )


async def test_forget_erases_an_agents_spans_and_skips_and_no_others(mesh, serve):
    client = await serve(*STATEFUL_WORKERS, gateway=PATIENT)
    for number, name in [(0, "frobnitz"), (10, "other")]:
        await client.post("/v1/traces", json=traffic(number, name))
    (row,) = (await client.get(SKIPPED)).json()["items"]
    assert (row["count"], row["example"]) == (2, "about other's plans [masked]")
    assert ("frobnitz says" in (before := await stored(mesh)), KEY in before) == (True, False)

    await controls.forget(mesh.bus, AboutAgent(agent_name="frobnitz"))
    assert ("frobnitz" in (after := await stored(mesh)), "other says" in after) == (False, True)
    assert [row["count"] for row in (await client.get(SKIPPED)).json()["items"]] == [1]


async def test_without_store_text_nothing_stays_of_a_trace_whose_wait_has_ended(mesh, serve):
    client = await serve(store_text=False, gateway={"span_wait": 0.1, "run_wait": 0.1})
    spans = [call(0, "xyzzy") | {"name": "xyzzy"}, span(3, {}, 1, trace(1)) | {"name": "xyzzy"}]
    await client.post("/v1/traces", json=request(*spans))

    async def is_gone():
        return (await client.get(SKIPPED)).json()["items"] and "xyzzy" not in await stored(mesh)

    await eventually(is_gone)
    assert [output["output"] for output in await mesh.events("output")] == ["xyzzy"]


async def test_the_tally_that_the_last_release_stored_still_opens(mesh, serve):
    rows = [["no_content", "shop", "chat", 3, 4e9]]
    await mesh.bus.jetstream.publish("metacognition.traces.tally.spans", json.dumps(rows).encode())
    (row,) = (await (await serve()).get(SKIPPED)).json()["items"]
    assert (row["service"], row["example"], row["count"]) == ("shop", "chat", 3)
