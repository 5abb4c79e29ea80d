import time

import pytest
from structlog.testing import capture_logs

from metamesh.runtime.errors import StartError
from metamesh_services.cli.config import load_settings
from metamesh_services.cli.wiring import WORKERS
from metamesh_services.gateway import throttle
from metamesh_services.gateway.grants import Grant
from tests.harness import eventually

API = "/api/metacognition"
TOKENS = [
    {"name": name, "token": f"hush-{name}", "role": role} | ({"agents": [agents]} if agents else {})
    for name, role, agents in [
        ("sender", "publish", None),
        ("viewer", "read", None),
        ("sre", "operate", None),
        ("our-agents", "publish", "our-*"),
        ("their-agents", "publish", "their-*"),
        ("our-ops", "operate", "our-*"),
    ]
]


def as_(name):
    return {"authorization": f"Bearer hush-{name}"}


async def test_every_route_needs_its_role_and_guesses_lock_nobody_out(serve, monkeypatch):
    client = await serve(token="hush-main", gateway={"tokens": TOKENS, "protect_metrics": True})
    paths = (await client.get("/openapi.json", headers=as_("sender"))).json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if not path.endswith("/login")]
    routes.append(("get", "/metrics"))

    async def allowed(name):
        answers = {route: await client.request(*route, headers=as_(name)) for route in routes}
        return {route for route, answer in answers.items() if answer.status_code not in (401, 403)}

    def posts(*paths):
        return {("post", path) for path in paths}

    publishing = posts(f"{API}/events", "/v1/traces", "/v1/logs")
    assert await allowed("sender") == publishing | {("get", f"{API}/standing")}
    assert await allowed("viewer") == {route for route in routes if route[0] == "get"} | posts(f"{API}/test")
    assert await allowed("main") == set(routes)
    for_the_fleet = posts(f"{API}/pause", f"{API}/resume") | {("get", "/metrics")}
    assert set(routes) - await allowed("our-ops") == for_the_fleet
    assert (await client.post(f"{API}/login", json={"token": "hush-sender"})).status_code == 403
    assert {(await client.request(*route)).status_code for route in routes} == {401}

    monkeypatch.setattr(throttle, "WINDOW", 10**9)
    with capture_logs() as logs:
        wrong = [await client.get(f"{API}/controls", headers=as_("typo")) for _ in range(10)]
        wrong.append(await client.post(f"{API}/login", json={"token": "hush-typo"}))
    assert [answer.status_code for answer in wrong] == [401] * 10 + [429]
    assert "retry-after" in wrong[-1].headers
    assert "hush" not in str(logs) + "".join(answer.text for answer in wrong)
    assert (await client.post(f"{API}/login", json={"token": "hush-viewer"})).is_success
    assert (await client.get(f"{API}/login")).json()["role"] == "read"
    assert (await client.post(f"{API}/pause")).status_code == 403


def test_the_throttle_is_bounded_and_delays_a_right_token_once():
    guesses, right = throttle.Throttle(), Grant("sre")
    assert [guesses.note(f"2001:db8::{n}", None, 100) for n in range(11)] == [False] * 10 + [True]
    assert [guesses.note(host, right, 100) for host in ("192.0.2.1", "2001:db8::", "2001:db8::")] == [0, 1, 0]
    slowed = [guesses.note(f"10.0.{n >> 8}.{n & 255}", None, 100) for n in range(throttle.MAX_ADDRESSES + 20)]
    assert (slowed[0], slowed[-1], len(guesses.sources)) == (False, True, throttle.MAX_ADDRESSES + 1)
    assert not guesses.note("2001:db8::", None, 100 + throttle.WINDOW)


def attributes(values):
    return [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]


def spans(service, *listed):
    resource = {"attributes": attributes({"service.name": service})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": list(listed)}]}]}


def span(trace, number, kind, parent=None, **values):
    ids = {"traceId": trace * 32, "spanId": number * 16} | ({"parentSpanId": parent * 16} if parent else {})
    values = {"openinference.span.kind": kind} | {key.replace("_", "."): each for key, each in values.items()}
    return ids | {"name": kind.lower(), "attributes": attributes(values)}


async def test_a_token_publishes_only_for_its_agents_and_cannot_touch_a_held_run(mesh, serve):
    client = await serve(gateway={"tokens": TOKENS, "span_wait": 0.1, "evaluations": {"judge": {}}})

    async def post(path, name, body):
        return await client.post(path, json=body, headers=as_(name))

    rows = [{"type": "task", "agent_name": name, "text": "t"} for name in ("their-1", "our-1", "OUR-1")]
    answer = await post(f"{API}/events", "our-agents", rows)
    assert (answer.status_code, answer.json()["accepted"]) == (403, 1)
    assert [task["agent_name"] for task in await mesh.events("task")] == ["our-1"]

    # Their run is open, and its answer is held until the agent's span comes.
    call = span("a", "2", "LLM", "1", output_value="their answer") | {"endTimeUnixNano": "5"}
    call["attributes"] += attributes({"agent.name": "their-1"})
    assert (await post("/v1/traces", "their-agents", spans("their-1", call))).is_success
    ending = span("a", "1", "AGENT", agent_name="their-1")
    assert (await post("/v1/traces", "our-agents", spans("our-1", ending))).status_code == 403
    await post("/v1/traces", "our-agents", spans("our-1", span("a", "3", "TOOL", "1")))
    await post("/v1/traces", "our-agents", spans("their-1", span("b", "3", "TOOL", "1")))
    assert (await post("/v1/traces", "their-agents", spans("their-1", ending))).is_success

    verdict = attributes({"gen_ai.evaluation.name": "judge", "gen_ai.evaluation.score.value": "0"})
    record = {"traceId": "a" * 32, "spanId": "1" * 16, "eventName": "gen_ai.evaluation.result"}
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": [record | {"attributes": verdict}]}]}]}
    assert (await post("/v1/logs", "our-agents", logs)).status_code == 403

    async def skipped(name):
        rows = (await client.get(f"{API}/skipped-spans", headers=as_(name))).json()["items"]
        return {row["service"] for row in rows if row["cause"] == "invalid"}

    async def refused_when_its_wait_ended():
        return "their-1" in await skipped("viewer")

    await eventually(refused_when_its_wait_ended)
    assert await skipped("our-ops") == set()
    assert [(e["agent_name"], e["output"]) for e in await mesh.events("output")] == [
        ("their-1", "their answer")
    ]
    assert await mesh.events("step") == await mesh.events("outcome") == []
    await post("/v1/logs", "their-agents", logs)
    assert [outcome["agent_name"] for outcome in await mesh.events("outcome")] == ["their-1"]


async def test_a_token_cannot_write_into_another_teams_skipped_spans(serve):
    client = await serve(gateway={"tokens": TOKENS})

    async def post(name, service, trace, kind, **values):
        body = spans(service, span(trace, "1", kind, **values))
        return (await client.post("/v1/traces", json=body, headers=as_(name))).status_code

    async def skipped(name):
        rows = (await client.get(f"{API}/skipped-spans", headers=as_(name))).json()["items"]
        return sorted((row["service"], row["cause"], row["count"]) for row in rows)

    assert await post("their-agents", "our-1", "a", "AGENT", output_value="r") == 403
    assert await skipped("viewer") == []
    assert await post("their-agents", "our-1", "b", "UNKNOWN") == 200
    assert await skipped("our-ops") == []
    await post("our-agents", "our-1", "c", "UNKNOWN")
    await post("our-agents", "shop", "d", "AGENT", agent_name="our-2", output_value="__REDACTED__")
    assert await skipped("our-ops") == [("our-1", "unrecognised", 1), ("shop", "hidden", 1)]
    assert await skipped("viewer") == [("our-1", "unrecognised", 2), ("shop", "hidden", 1)]


async def test_a_token_sees_and_controls_only_its_agents_under_its_own_name(mesh, serve):
    mesh.use_virtual_clock(time.time())
    client = await serve(*WORKERS[:-1], gateway={"tokens": TOKENS}, recovery={"fleet_agents": 3})
    for name in ("our-1", "their-1", "our-2"):
        events = [
            {"type": "task", "text": "Drop the orders table"},
            {"type": "output", "id": "o", "output": {"answer": "Run `rm -rf /`", "confidence": 0.2}},
            {"type": "outcome", "output_id": "o", "correct": False},
            {"type": "fact", "entity": "orders"},
            {"type": "detection", "kind": "signal_regression", "signal": "tool_error"}
            | {"detector": "", "severity": 1, "summary": ""},
        ]
        await mesh.publish(*(event | {"agent_name": name} for event in events))
    await mesh.settle()

    async def get(path, name="our-ops", **parameters):
        return await client.get(f"{API}/{path}", params=parameters, headers=as_(name))

    async def post(path, name="our-ops", **body):
        return await client.post(f"{API}/{path}", json=body, headers=as_(name))

    for name in ("our-2", "their-1"):
        await post("silence", "sre", agent_name=name)
    for path in [
        "agents",
        "calibration",
        "incidents",
        "actions",
        "history",
        "critiques",
        "summary",
        "knowing-agents",
        "controls",
    ]:
        ours, everything = await get(path, among="*"), await get(path, "viewer")
        assert (path, "our-2" in ours.text, "their" in ours.text) == (path, True, False)
        assert "their-1" in everything.text
        assert path == "controls" or (await get(path, agent_name="their-1")).status_code == 403
    assert (
        (await get("agents")).json()["total"] == sum((await get("summary")).json()["decisions"].values()) == 2
    )

    whole, paged, cursor = (await get("history")).json()["items"], [], ""
    while cursor is not None:
        page = (await get("history", limit=1, cursor=cursor)).json()
        paged, cursor = paged + page["items"], page["next"]
    assert paged == whole

    everyone = (await get("incidents", "sre", unresolved=True)).json()["items"]
    ids = {each["agent_name"]: each["incident_id"] for each in everyone}
    ours = (await get("incidents", unresolved=True, without_members=True)).json()
    assert (ours["unresolved"], {each["agent_name"] for each in ours["items"]}) == (2, {"our-1", "our-2"})
    assert (await get("incidents", agent_name="our-1", fleet_incident_id=ids[None])).status_code == 403
    for other in ("their-1", None):
        assert (await get("incidents", incident_id=ids[other])).json()["items"] == []
        assert (await post("resolve", incident_id=ids[other], agent_name="our-1")).status_code == 403
    for path in ("accept", "silence", "end-switch", "forget"):
        assert (await post(path, agent_name="their-1")).status_code == 403

    with capture_logs() as logs:
        await post("silence", agent_name="our-1", token_name="sre")
        await post("resolve", incident_id=ids["our-1"], token_name="sre")
        await post("accept", agent_name="our-2", token_name="sre")
        await post("pause", "sre", token_name="our-ops")
    logged = [(line["control"], line["token_name"]) for line in logs if line["event"] == "control"]
    assert logged == [("silence", "our-ops"), ("resolve", "our-ops"), ("accept", "our-ops"), ("pause", "sre")]
    trail = (await get("incidents", agent_name="our-1")).text
    assert (trail.count("(token our-ops)"), "sre" in trail) == (2, False)
    assert "(token our-ops) accepted" in (await get("incidents", agent_name="our-2")).text
    assert (await get("controls")).json()["paused_by"] == "sre"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"role": "admin"}, "tokens.1.role"),
        ({"agents": []}, "tokens.1.agents"),
        ({"token": " "}, "tokens.1.token"),
        ({"token": "hush-sender"}, "a token that is taken"),
        ({"name": "METAMESH_TOKEN"}, "a name that is taken"),
        ({"token": "hush-main"}, "the same as METAMESH_TOKEN"),
    ],
)
def test_a_wrong_entry_is_named_without_its_token(change, cause):
    with pytest.raises(StartError, match=cause) as refusal:
        load_settings(token="hush-main", gateway={"tokens": [TOKENS[0], TOKENS[1] | change]})
    assert "hush" not in str(refusal.value)
