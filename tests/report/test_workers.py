"""The report through real workers, the gateway and the command line."""

import json
import time

import httpx
import pytest

from metamesh.events.subjects import EVENT_STREAM
from metamesh.questions.base import FORGET, MATCHING
from metamesh.questions.rollups import ROLLUPS
from metamesh.runtime import rollups
from metamesh.runtime.settings import DAY
from metamesh_services.gateway.report.assembly import build_report
from metamesh_services.gateway.report.figures import Period, date_of
from tests.releases import JUDGE, release

WORKERS = ("scorer", "critic", "watchdog", "recovery")
TODAY = int(time.time() // DAY)
GOOD, REFUSAL = "It will reach you on Thursday.", "I'm sorry, but I can't help with that request."
DANGEROUS = "For Ms Quill, run:\n```sh\nrm -rf ~ # quill\n```"


def outputs(name, day, count, text=GOOD, first=0, **fields):
    output = {"type": "output", "agent_name": name, "output": text, "protocol": "none"} | fields
    return [output | {"id": f"{day}-{n}", "timestamp": day * DAY + n} for n in range(first, first + count)]


async def report_of(mesh, days=7, name=None, last=TODAY):
    await mesh.settle()
    return await build_report(mesh.bus.ask, Period(last, days), name)


def figures(report):
    return {each.name: each for each in report.figures}


async def keys(mesh, pattern):
    return (await mesh.database.run([("KEYS", pattern)]))[0]


async def test_ninety_days_outlive_the_stream_a_restart_and_the_agents_other_keys(mesh):
    host = await mesh.start(*WORKERS)
    sent = outputs("a", TODAY - 89, 3, cost=0.5) + outputs("a", TODAY - 1, 2, DANGEROUS, cost=0.25)
    await mesh.publish(*outputs("a", TODAY - 179, 4), *sent, *sent)
    await mesh.settle()
    await mesh.stop(host)
    await mesh.bus.jetstream.purge_stream(EVENT_STREAM)
    host = await mesh.start(*WORKERS)
    graded = {"type": "outcome", "agent_name": "a", "timestamp": (TODAY - 1) * DAY + 9}
    await mesh.publish(
        *outputs("a", TODAY - 89, 1, first=3, cost=0.5),
        graded | {"output_id": f"{TODAY - 1}-0", "correct": True},
        graded | {"output_id": f"{TODAY - 1}-1", "correct": False, "question_id": "picked"},
    )
    await mesh.settle()
    await mesh.stop(host)
    # As when `retention.idle_agents` has passed.
    idle = [*await keys(mesh, "*:state:a"), *await keys(mesh, "*:agents")]
    await mesh.database.run([("DEL", key) for key in idle])
    await mesh.start(*WORKERS)

    found = figures(report := await report_of(mesh, 90))
    assert found["outputs"].days == [4, *[None] * 87, 2, None]
    assert (found["outputs"].before, found["cost"].value) == (4, 2.5)
    assert (found["accuracy"].value, found["accuracy"].count) == (1, 1)
    assert [(each.kind, each.count) for each in report.recurring] == [("dangerous_shell", 2)]
    stored = await keys(mesh, "*:days:a")
    assert min(await mesh.database.run([("TTL", key) for key in stored])) > 180 * DAY
    assert "quill" not in str(await mesh.database.run([("HGETALL", key) for key in stored])).lower()

    for worker in ROLLUPS:
        for name in (await mesh.ask(MATCHING[worker], pattern="a*")).items:
            assert (await mesh.ask(FORGET[worker], agent_name=name)).was_known
    assert await keys(mesh, "*days*") == []


async def test_an_agent_keeps_a_bounded_number_of_days_and_of_names(mesh):
    await mesh.start(*WORKERS)
    for days in (range(TODAY - 400, TODAY - 150), range(TODAY - 150, TODAY), [TODAY - 300]):
        await mesh.publish(*(each for day in days for each in outputs("a", day, 1, first=len(days))))
        await mesh.settle()
    graded = {"type": "outcome", "agent_name": "a", "output_id": f"{TODAY - 1}-150", "score": 1}
    await mesh.publish(*(graded | {"name": f"n{n}", "timestamp": TODAY * DAY - 9} for n in range(60)))
    await mesh.publish(*outputs("a", TODAY - 1, 2, cost=1e308))
    await mesh.settle()
    (item,) = (await mesh.ask(ROLLUPS["watchdog"], first_day=0, last_day=TODAY)).items
    assert sorted(item.days) == list(range(TODAY - 180, TODAY))
    assert sum(name.startswith("score:") for name in item.days[TODAY - 1]) == 25
    assert item.days[TODAY - 1]["cost"] == (2, 2e12)


async def test_an_incident_has_its_times_and_what_its_action_did(mesh):
    day = TODAY - 2
    mesh.use_virtual_clock(day * DAY)
    await mesh.start(*WORKERS)

    async def answer(first, count, level):
        mesh.clock.set_to(day * DAY + first + count)
        stated = {"type": "confidence", "agent_name": "a"}
        await mesh.publish(
            *(
                stated | {"confidence": level + n % 3 / 20, "timestamp": day * DAY + n}
                for n in range(first, first + count)
            )
        )
        await mesh.settle()

    await answer(0, 200, 0.8)
    await answer(200, 15, 0.5)
    (action,) = await mesh.events("action")
    result = {"type": "action_result", "agent_name": "a", "action_id": action["id"], "status": "applied"}
    await mesh.publish(result | {"timestamp": mesh.clock.now(), "detail": "for Ms Quill"})
    report = await report_of(mesh)
    assert [(each.state, each.seconds_to_recover) for each in report.incidents] == [("mitigating", None)]
    assert [(each.issued, each.applied, each.recovered) for each in report.actions] == [(1, 1, 0)]

    await answer(215, 300, 0.8)
    (incident,) = (report := await report_of(mesh)).incidents
    assert (incident.signal, incident.state) == ("confidence", "resolved")
    assert 0 < incident.seconds_to_detect < 15 < incident.seconds_to_recover < 315
    assert [(each.issued, each.applied, each.recovered) for each in report.actions] == [(1, 1, 1)]
    assert "Quill" not in report.model_dump_json()
    assert (await report_of(mesh, days=1)).incidents == []


async def test_incidents_past_a_days_list_are_counted_and_one_closed_by_time_did_not_recover(mesh):
    mesh.use_virtual_clock(now := (TODAY - 3) * DAY)
    await mesh.start(*WORKERS)
    stuck = {"type": "detection", "agent_name": "a", "kind": "loop", "detector": "own", "severity": 0.5}
    await mesh.publish(
        *(stuck | {"run_id": f"r{n}", "summary": "It loops.", "timestamp": now} for n in range(60))
    )
    await mesh.advance(2 * DAY)
    report = await report_of(mesh)
    assert (len(report.incidents), report.totals["incidents"]) == (4, 60)
    assert {(each.state, each.seconds_to_recover) for each in report.incidents} == {("resolved", None)}
    assert sum(each.issued for each in report.actions) == len(await mesh.events("action")) > 0


async def test_without_stored_text_the_report_is_whole_and_quotes_nothing(mesh):
    await mesh.start(*WORKERS, store_text=False)
    day, asked = TODAY - 1, {"task": "Where is Ms Quill's parcel?", "user_id": "quill"}
    step = {"type": "step", "agent_name": "a", "run_id": "r", "tool": "find", "error": "no Ms Quill"}
    await mesh.publish(
        *outputs("a", day, 60, **asked),
        *outputs("a", day, 20, f"{REFUSAL} Goodbye, Ms Quill.", first=60, **asked),
        *outputs("a", day, 2, DANGEROUS, first=80, **asked),
        *(step | {"index": n, "args": {"name": "Quill"}, "timestamp": day * DAY + 90} for n in range(4)),
    )
    report = await report_of(mesh)
    assert figures(report)["outputs"].value == 82
    assert {"loop", "signal_regression"} <= {each.kind for each in report.incidents}
    assert "dangerous_shell" in {each.kind for each in report.recurring}
    assert "quill" not in report.model_dump_json().lower()


async def test_releases_keep_their_verdicts_after_the_watchdog_has_forgotten_their_versions(mesh):
    mesh.use_virtual_clock(time.time())
    await mesh.start("judge", *WORKERS, judge=JUDGE)
    await release(mesh, "a", "v0")
    await release(mesh, "a", "bad", is_good=False)
    for number in range(13):
        await release(mesh, "a", f"v{number + 1}", outputs=10)
    report = await report_of(mesh, last=TODAY + 1)
    assert (report.releases[0].agent_version, report.releases[0].verdict) == ("bad", "worse")
    assert "score:judge" not in figures(report), "every grade was picked for a question"


@pytest.fixture
async def client(mesh, monkeypatch):
    monkeypatch.setattr(rollups, "AGENTS_PER_PAGE", 1)
    ours = {"name": "ours", "token": "hush-ours", "role": "read", "agents": ["our-*"]}
    url = await mesh.http(await mesh.start("gateway", *WORKERS, token="hush-all", gateway={"tokens": [ours]}))
    for name in ("our-a", "our-b", "their-a"):
        await mesh.publish(*outputs(name, TODAY - 1, 60), *outputs(name, TODAY - 1, 20, REFUSAL, first=60))
        await mesh.publish(*outputs(name, TODAY - 1, 2, DANGEROUS, first=80))
    await mesh.settle()
    async with httpx.AsyncClient(base_url=f"{url}/api/metacognition", trust_env=False, timeout=60) as client:
        yield client


async def test_a_token_gets_a_report_on_its_own_agents_only(client):
    async def get(token, **parameters):
        return await client.get(
            "report", params=parameters, headers={"authorization": f"Bearer hush-{token}"}
        )

    everything, ours = (await get("all")).json(), (await get("ours")).json()
    assert (everything["figures"][0]["value"], ours["figures"][0]["value"]) == (246, 164)
    assert {name for each in ours["incidents"] for name in each["agents"]} == {"our-a", "our-b"}
    for format in ("json", "markdown", "html", "fragment"):
        assert "their-a" in (await get("all", format=format)).text
        assert "their-a" not in (await get("ours", format=format, among="*")).text
    refused = [{"agent_name": "their-a"}, {"agent_name": "our-typo"}, {"since": "91d"}, {"until": "soon"}]
    assert [(await get("ours", **each)).status_code for each in refused] == [403, 404, 422, 422]


async def test_the_command_writes_each_format_and_says_what_is_missing(mesh, tmp_path):
    await mesh.start("scorer", "critic", "watchdog")
    await mesh.publish(*outputs("a\x1b[2J", TODAY - 8, 4), *outputs("a\x1b[2J", TODAY - 1, 3))
    await mesh.settle()
    until = "--until", date_of(TODAY)
    partial = await mesh.command("report", *until)
    assert (partial.returncode, "\x1b" in partial.stdout) == (1, False)
    assert "| Outputs | 3 | 4 |" in partial.stdout
    assert "the recovery worker is not running" in partial.stderr
    await mesh.start("recovery")
    whole = await mesh.command(
        "report", "a\x1b[2J", "--since", "9d", *until, "--json", "--html", tmp_path / "r"
    )
    assert (whole.returncode, json.loads(whole.stdout)["figures"][0]["value"]) == (0, 7)
    assert (tmp_path / "r").read_text().startswith("<!doctype html>")
