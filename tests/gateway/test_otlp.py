"""The OTLP routes, on real servers."""

import asyncio
import json
from pathlib import Path

import pytest
from google.rpc.status_pb2 import Status

from metamesh.events.codec import BadEventError
from metamesh_services.gateway.traces import otlp
from tests.harness import eventually

TRACE = "5b8efff798038103d269b633813fc60c"
KIND = "openinference.span.kind"
AGENT = {KIND: "AGENT", "agent.name": "a", "input.value": "q", "output.value": "r"}
SHOP = {"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]}


def pairs(attributes):
    return [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]


def request(*spans):
    return {"resourceSpans": [{"resource": SHOP, "scopeSpans": [{"spans": list(spans)}]}]}


def ids(number, trace=TRACE):
    return {"traceId": trace.upper(), "spanId": f"{number:016x}" if number else ""}


def span(number, attributes, parent=None, trace=TRACE):
    above = {"parentSpanId": f"{parent:016x}"} if parent else {}
    return (
        ids(number, trace)
        | above
        | {"endTimeUnixNano": "1700000000500000000", "attributes": pairs(attributes)}
    )


def logs(number, *events):
    records = [
        ids(number) | {"eventName": name, "body": {"kvlistValue": {"values": pairs(body)}}}
        for name, body in events
    ]
    return {"resourceLogs": [{"resource": SHOP, "scopeLogs": [{"logRecords": records}]}]}


async def test_json_has_hex_ids_a_retry_repeats_nothing_and_a_bad_span_costs_only_itself(mesh, serve):
    client = await serve(limits={"event_bytes": 2000})
    large = AGENT | {"agent.name": "b", "output.value": "x" * 2000}
    body = request(span(1, AGENT) | {"unknown": 1}, span(2, large), span(0, {KIND: "TOOL"}), span(0, {}))
    for _ in range(2):
        answer = await client.post("/v1/traces", json=body)
        assert (answer.status_code, answer.json()["partialSuccess"]["rejectedSpans"]) == (200, "2")
    (output,) = await mesh.events("output")
    assert (output["id"], output["timestamp"]) == (f"{TRACE}-{1:016x}", "2023-11-14T22:13:20.500000Z")
    assert len(await mesh.events("run_end")) == 2
    assert (await client.post("/v1/traces", json={})).json() == {}
    for stream in ("METAMESH", "METAMESH_TRACES"):
        await mesh.bus.jetstream.delete_stream(stream)
        assert [(await client.post("/v1/traces", json=body)).status_code for _ in range(2)] == [503, 200]


async def test_an_error_is_a_status_in_the_requests_encoding(serve):
    client = await serve(token="secret", gateway={"events_per_request": 1})
    protobuf = {"content-type": "application/x-protobuf"}
    answer = await client.post("/v1/logs", content=b"", headers=protobuf)
    assert (answer.status_code, Status.FromString(answer.content).code) == (401, 16)
    client.headers["authorization"] = "Bearer secret"
    answer = await client.post("/v1/traces", content=b"\xff\xff", headers=protobuf)
    assert (answer.status_code, answer.headers["content-type"]) == (400, protobuf["content-type"])
    assert "not an OTLP request" in Status.FromString(answer.content).message
    answer = await client.post("/v1/traces", json=request({}, {}))
    assert (answer.status_code, "events_per_request" in answer.json()["message"]) == (413, True)
    assert (await client.post("/v1/traces", content=b"{}")).json()["error"][
        "code"
    ] == "unsupported_media_type"


@pytest.mark.parametrize(
    "body",
    [
        b"[]",
        b'{"resourceSpans": 1}',
        b'{"resourceSpans": ' + b"[" * 10_000,
        json.dumps(request({"attributes": [{"value": {"doubleValue": 10**400}}]})).encode(),
    ],
    ids=range(4),
)
def test_what_is_not_a_trace_request_is_refused(body):
    with pytest.raises(BadEventError):
        otlp.parse("traces", body, is_json=True)


async def test_replicas_that_get_one_runs_spans_at_once_give_one_run(mesh, serve):
    clients = [await serve(), await serve()]
    spans = [span(n, {KIND: "TOOL", "tool.name": "t"}, 1) for n in range(3, 9)]
    spans += [span(2, {KIND: "LLM", "output.value": "r"}, 1), span(1, {KIND: "AGENT", "agent.name": "a"})]
    await asyncio.gather(*(clients[n % 2].post("/v1/traces", json=request(s)) for n, s in enumerate(spans)))
    found = [await mesh.events(kind) for kind in ("step", "output", "run_end")]
    assert [[event["agent_name"] for event in each] for each in found] == [["a"] * 6, ["a"], ["a"]]


async def test_a_run_with_more_text_than_a_message_holds_is_still_one_run(mesh, serve):
    client = await serve()
    nodes = [span(n, {KIND: "CHAIN", "output.value": "x" * 200_000}, 3) for n in range(4, 12)]
    inner = [*nodes, span(3, {KIND: "CHAIN"}, 1), span(2, {KIND: "LLM", "output.value": "r"}, 3)]
    for spans in (inner, [span(1, {KIND: "AGENT", "agent.name": "a"})]):
        await client.post("/v1/traces", json=request(*spans))
    assert [(each["agent_name"], each["output"]) for each in await mesh.events("output")] == [("a", "r")]


async def test_a_span_whose_parent_never_comes_outlives_its_replica_and_skips_are_told(mesh, serve):
    quick = {"gateway": {"span_wait": 0.3}, "delivery": {"ack_wait": 1}}
    first = await serve(**quick)
    await first.post(
        "/v1/traces", json=request(span(2, {KIND: "LLM", "output.value": "r"}, 1), span(3, {KIND: "LLM"}, 1))
    )
    await mesh.stop(mesh.hosts[0])
    second = await serve(**quick)
    (output,) = await eventually(lambda: mesh.events("output"))
    assert (output["agent_name"], output["output"]) == ("shop", "r")

    answer = await second.post("/v1/traces", json=request(span(1, {}, trace="ab" * 16)))
    assert "No span gave an event" in answer.json()["partialSuccess"]["errorMessage"]

    async def told():
        rows = (await second.get("/api/metacognition/skipped-spans")).json()["items"]
        return {(row["service"], row["cause"], row["count"]) for row in rows} == {
            ("shop", "no_content", 1),
            ("shop", "unrecognised", 1),
        }

    await eventually(told)
    assert "content capture" in " ".join((await mesh.command("status", COLUMNS="300")).stdout.split())


@pytest.mark.parametrize("logs_first", [False, True])
async def test_content_and_evaluations_may_come_as_logs(mesh, serve, logs_first):
    client = await serve(gateway={"evaluations": {"judge": {}}})
    content = logs(
        2,
        ("gen_ai.user.message", {"content": "old"}),
        ("gen_ai.user.message", {"content": "q"}),
        ("gen_ai.choice", {"message": '{"content": "r"}', "finish_reason": "stop"}),
        ("app.started", {}),
    )
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "a"}
    posts = [
        ("/v1/traces", request(span(2, {"gen_ai.operation.name": "chat"}, 1), span(1, agent))),
        ("/v1/logs", content),
    ]
    score = {"gen_ai.evaluation.name": "judge", "gen_ai.evaluation.score.value": "0.25"}
    for path, body in [
        *posts[:: -1 if logs_first else 1],
        ("/v1/logs", logs(2, ("gen_ai.evaluation.result", score))),
    ]:
        assert (await client.post(path, json=body)).json() == {}
    (output,), (outcome,) = await mesh.events("output"), await mesh.events("outcome")
    assert [output[name] for name in ("agent_name", "task", "output", "finish_reason")] == [
        "a",
        "q",
        "r",
        "stop",
    ]
    fields = ("agent_name", "output_id", "name", "score", "correct")
    assert [outcome[name] for name in fields] == ["a", output["id"], "judge", 0.25, False]


async def test_span_events_are_read_a_wrapped_loop_is_seen_and_a_pause_is_no_error(mesh, serve):
    client = await serve("scorer", "watchdog")
    for case in Path(__file__).with_name("cases").iterdir():
        await client.post("/v1/traces", json=json.loads(case.read_text()))
    await mesh.settle()
    detections = await eventually(lambda: mesh.events("detection"))
    assert [(each["agent_name"], each["kind"]) for each in detections] == [("otlp-tool-envelope", "loop")]
    confidences = {each["agent_name"]: each["confidence"] for each in await mesh.events("confidence")}
    assert confidences["otlp-span-events"] == 0.8
    assert all(end["success"] for end in await mesh.events("run_end"))
