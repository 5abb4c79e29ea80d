"""Approving, annotating, counting and exporting an incident, over HTTP and by command."""

import json

from structlog.testing import capture_logs

from metamesh.events.subjects import EVENT_STREAM
from metamesh.questions import recovery
from metamesh_services.gateway.impact import routes, scan
from metamesh_services.recovery import notes
from tests.console.scenes import REFUSAL, seconds_ago
from tests.gateway.test_tokens import API, TOKENS, as_

SECRET = "password=Xk29!fjq0Zp"


async def incident(mesh, name, since=600, **fields):
    """Open an incident about a change that began `since` seconds ago, and return its id."""
    about = {"kind": "signal_regression", "signal": "refusal", "model": name, "summary": "Refusals rose."}
    evidence = {"since": seconds_ago(since)} | fields.pop("evidence", {})
    detection = {
        "type": "detection",
        "agent_name": name,
        "detector": "d",
        "severity": 1,
        "evidence": evidence,
    }
    await mesh.publish(detection | about | fields)
    await mesh.settle()
    return (await mesh.ask(recovery.INCIDENTS, agent_name=name)).items[0].incident_id


def output(name, id, text="It will reach you on Thursday.", ago=60, **fields):
    return {
        "type": "output",
        "agent_name": name,
        "id": id,
        "output": text,
        "timestamp": seconds_ago(ago),
    } | fields


async def get(client, path, id, token=None, **parameters):
    headers = as_(token) if token else {}
    return await client.get(f"{API}/{path}", params={"incident_id": id, **parameters}, headers=headers)


async def test_a_token_approves_only_its_own_agents_switch_and_the_decision_is_audited(mesh, serve):
    client = await serve(
        "recovery", gateway={"tokens": TOKENS}, recovery={"mode": "approve", "fallback_model": "spare"}
    )
    ours, theirs = [await incident(mesh, name) for name in ("our-1", "their-1")]

    async def approve(token, id, **more):
        answer = await client.post(f"{API}/approve", json={"incident_id": id, **more}, headers=as_(token))
        return answer.status_code

    assert [await approve(token, ours) for token in ("viewer", "our-agents")] == [403, 403]
    assert await approve("our-ops", theirs) == 403
    assert (await mesh.ask(recovery.SWITCHES)).items == []
    with capture_logs() as logs:
        assert await approve("our-ops", ours, token_name="sre") == 200
    assert [(e["control"], e["token_name"]) for e in logs if "control" in e] == [("approve", "our-ops")]
    assert "(token our-ops) approved" in (await get(client, "incidents", ours, "viewer")).text
    assert await approve("our-ops", ours) == 404
    assert await approve("sre", theirs, decline=True) == 200
    assert [each.agent_name for each in (await mesh.ask(recovery.SWITCHES)).items] == ["our-1"]


async def test_the_commands_approve_a_fleets_switches_and_say_what_came_of_each(mesh):
    await mesh.start("recovery", recovery={"mode": "approve", "fallback_model": "spare", "fleet_agents": 3})
    for name, since in {"a": 500, "b": 600, "c": 550}.items():
        await incident(mesh, name, since, model="big")
    rows = {each.agent_name: each for each in (await mesh.ask(recovery.INCIDENTS)).items}
    fleet = rows[None].incident_id
    began = rows["b"].timeline[0].detail["evidence"]["since"][:19].replace("T", " ")
    shown = (await mesh.command("incidents", fleet)).stdout
    for words in ("signal refusal", f"since: {began}", "switch: 3 awaiting approval", f"approve {fleet}"):
        assert words in shown

    assert "Approved the switch of 3 agents" in (await mesh.command("approve", fleet)).stdout
    for name, status in {"a": "applied", "b": "failed"}.items():
        action = (await mesh.ask(recovery.STANDING, agent_name=name)).items[-1]
        await mesh.publish(
            {"type": "action_result", "agent_name": name, "action_id": action.id, "status": status}
        )
    await mesh.settle()
    shown = " ".join((await mesh.command("status")).stdout.split())
    assert "1 applied, 1 failed, 1 not confirmed" in shown
    for row in ("a spare applied 50% unverified", "b spare failed 50% -", "c spare not confirmed 50% -"):
        assert row in shown
    await mesh.ask(recovery.END_SWITCH, agent_name="a")
    assert "switch: applied and ended" in (await mesh.command("incidents", "--agent", "a")).stdout
    again = await mesh.command("approve", fleet, "--decline")
    assert (again.returncode, "awaits approval" in again.stderr) == (2, True)


async def test_notes_are_signed_masked_bounded_and_taken_after_the_end(mesh, serve, monkeypatch):
    client = await serve("recovery", gateway={"tokens": TOKENS})
    ours, theirs = [await incident(mesh, name) for name in ("our-1", "their-1")]

    async def note(token, id, text):
        answer = await client.post(f"{API}/note", json={"incident_id": id, "text": text}, headers=as_(token))
        return answer.status_code

    assert [await note("viewer", ours, "x"), await note("our-ops", theirs, "x")] == [403, 403]
    assert [await note("sre", ours, text) for text in (" ", "x" * 1001)] == [422, 422]
    assert await note("sre", "nothing", "x") == 404
    assert await note("our-ops", ours, f"It used {SECRET}") == 200
    await mesh.ask(recovery.RESOLVE, incident_id=ours)
    assert (await mesh.command("note", ours, "[red]Fixed\x1b[2J")).returncode == 0
    monkeypatch.setattr(notes, "MAX_NOTES", 2)
    assert await note("sre", ours, "One too many.") == 400

    shown = (await mesh.command("incidents", ours)).stdout
    assert "our-ops wrote: It used password=" in shown
    assert r"an operator wrote: [red]Fixed\x1b[2J" in shown
    assert "Xk29" not in shown
    assert "too many" not in shown


async def test_an_incident_counts_its_own_outputs_and_exports_the_bad_ones_for_replay(mesh, serve):
    client = await serve("scorer", "recovery", gateway={"tokens": TOKENS})
    refunds = {"labels": {"topic": "refunds"}}

    def ours(id, *text, user, **fields):
        ids = {"user_id": f"person-{user}", "session_id": f"chat-{id}"}
        return output("our-1", id, *text, **refunds | ids | fields)

    await mesh.publish(
        ours("earlier", REFUSAL, user=9, ago=900),
        ours("elsewhere", REFUSAL, user=9, labels={"topic": "billing"}),
        output("their-1", "theirs", REFUSAL, **refunds),
        *[ours("refused", REFUSAL, user=1, task=f"Log in with {SECRET}")] * 2,
        ours("wrong", user=1, trace_id="t"),
        ours("graded", user=2),
        ours("failed", user=2, run_id="r"),
        ours("good", user=3),
        {"type": "outcome", "agent_name": "our-1", "trace_id": "t", "correct": False},
        {"type": "outcome", "agent_name": "our-1", "output_id": "good", "score": 0.9},
        {"type": "run_end", "agent_name": "our-1", "run_id": "r", "success": False},
    )
    id, theirs = await incident(mesh, "our-1", **refunds), await incident(mesh, "their-1")
    await mesh.ask(recovery.RESOLVE, incident_id=id)
    await mesh.publish(
        ours("later", REFUSAL, user=9, ago=0),
        {"type": "outcome", "agent_name": "our-1", "output_id": "graded", "name": "tone", "score": 0.2},
    )
    await mesh.settle()

    counted = await get(client, "impact", id, "our-ops")
    impact = counted.json()
    assert impact["touched"] == {"outputs": 5, "conversations": 5, "users": 3}
    assert (impact["bad"], impact["gaps"]) == ({"outputs": 4, "conversations": 4, "users": 2}, [])
    assert json.loads((await mesh.command("impact", id, "--json")).stdout) == impact

    exported = (await get(client, "export", id, "our-ops")).text
    assert {row["id"]: row["flaws"] for row in map(json.loads, exported.splitlines())} == {
        "refused": ["refusal"],
        "wrong": ["wrong"],
        "graded": ["score:tone"],
        "failed": ["failed_run"],
    }
    assert [word for word in ("Xk29", "person-", "chat-") if word in exported + counted.text] == []
    assert (await mesh.command("export", id)).stdout == exported
    assert (await get(client, "export", id, "viewer", all=True)).text.count("\n") == 5
    for path in ("impact", "export"):
        assert (await get(client, path, theirs, "our-ops")).status_code == 404
        assert (await get(client, path, id, "our-agents")).status_code == 403

    replayed = await mesh.command("replay", "-", "--json", stdin=exported)
    assert replayed.returncode == 0, replayed.stderr
    assert {json.loads(line).get("output_id") for line in replayed.stdout.splitlines()} >= {
        "refused",
        "wrong",
    }


async def test_a_fleet_incident_adds_up_its_agents_and_a_fall_marks_low_confidences(mesh, serve):
    client = await serve("scorer", "recovery", recovery={"fleet_agents": 2})
    for name in "ab":
        answers = {id: {"answer": "42", "self_confidence": level} for id, level in (("x", 0.9), ("y", 0.5))}
        await mesh.publish(*(output(name, id, answer, user_id="same") for id, answer in answers.items()))
        evidence = {"baseline_mean": 0.9, "recent_mean": 0.5}
        await incident(mesh, name, model="big", kind="confidence_regression", signal=None, evidence=evidence)
    (fleet,) = [each for each in (await mesh.ask(recovery.INCIDENTS)).items if not each.agent_name]
    impact = (await get(client, "impact", fleet.incident_id)).json()
    assert impact["touched"] == {"outputs": 4, "conversations": None, "users": 1}
    assert impact["flaws"] == {"low_confidence": 2}


async def test_what_a_scan_cannot_cover_is_said(mesh, serve, monkeypatch):
    client = await serve("scorer", "recovery")
    await mesh.publish(*(output("a", str(n), REFUSAL) for n in range(6)))
    id = await incident(mesh, "a")

    async def counted():
        impact = (await get(client, "impact", id)).json()
        return impact["touched"]["outputs"], " ".join(impact["gaps"]).partition(",")[0]

    assert await counted() == (6, "")
    with monkeypatch.context() as patch:
        patch.setattr(scan, "MAX_OUTPUTS", 4)
        assert await counted() == (4, "The scan stopped at its limit of 4 outputs")
        patch.setattr(routes, "SCAN_SECONDS", 0)
        assert await counted() == (0, "The scan stopped at its limit of 0 seconds")

    last = (await mesh.bus.jetstream.get_last_msg(EVENT_STREAM, "metacognition.output")).seq
    await mesh.bus.jetstream.purge_stream(EVENT_STREAM, seq=last)
    outputs, gap = await counted()
    assert (outputs, "JetStream no longer holds" in gap) == (1, True)
    answer = await get(client, "export", id)
    assert "partial" in answer.headers["content-disposition"]
    assert answer.headers["metamesh-gaps"] == gap
    result = await mesh.command("export", id)
    assert (result.returncode, gap in result.stderr) == (1, True)


async def test_without_store_text_outputs_are_counted_and_never_exported(mesh, serve):
    client = await serve("scorer", "recovery", store_text=False)
    await mesh.publish(output("a", "1", REFUSAL, user_id="someone"))
    id = await incident(mesh, "a")
    impact = (await get(client, "impact", id)).json()
    assert (impact["bad"]["users"], impact["can_export"]) == (1, False)
    assert (await get(client, "export", id)).status_code == 403
    result = await mesh.command("export", id)
    assert (result.returncode, result.stdout) == (2, "")
    assert "store_text is false" in result.stderr
