"""The commands, run as an operator runs them, against a live mesh."""

import json
import subprocess

from metamesh.events.codec import Outgoing
from metamesh.questions.watchdog import AGENTS
from tests.harness import METAMESH

HOSTILE = "[red]b\x1b[2Jéta *.>"


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


async def test_publish_stores_the_good_rows_and_names_the_line_of_a_bad_one(mesh):
    table = "agent_name;confidence\r\na;0,9\r\na;sure\r\na;0,8\r\n"
    result = await mesh.command("publish", "--json", stdin=table)
    assert (result.returncode, lines(result)) == (1, [{"published": 2, "refused": 1}])
    assert "line 3: confidence: 'sure' is not a number" in result.stderr
    await mesh.publish({"type": "internal.follow", "agent_name": "a", "about": {"kind": "loop"}})
    tail = await mesh.command("tail", "--no-follow", "--json")
    assert [event.get("confidence") for event in lines(tail)] == [0.9, 0.8]


async def test_status_shows_replicas_backlog_and_what_is_wrong_with_agent_text_as_text(mesh):
    await mesh.stop(await mesh.start("critic"))
    for _ in range(2):
        await mesh.start("scorer", "watchdog")
    await mesh.publish(*[{"type": "confidence", "agent_name": HOSTILE, "confidence": 0.9}] * 4)
    await mesh.settle()
    (status,) = lines(await mesh.command("status", "--json"))
    workers = {row["worker"]: (row["replicas"], row["backlog"]) for row in status["workers"]}
    assert (workers["watchdog"], workers["critic"]) == ((2, 0), (0, 4))
    assert [agent["agent_name"] for agent in status["agents"]] == [HOSTILE]
    shown = (await mesh.command("status")).stdout
    assert "The critic worker is not running" in shown
    assert r"[red]b\x1b[2Jéta *.>" in shown


async def test_a_dead_letter_is_listed_shown_and_requeued_once_its_cause_is_gone(mesh):
    strict = await mesh.start("scorer", "watchdog", limits={"agents": 1})
    for name in "ab":
        await mesh.publish({"type": "confidence", "agent_name": name, "confidence": 0.9})
    await mesh.bus.send([Outgoing("metacognition.confidence", b"\xff")])
    await mesh.settle()
    letters = {letter["agent_name"]: letter for letter in lines(await mesh.command("deadletters", "--json"))}
    assert "limits.agents" in letters["b"]["reason"]
    assert '"agent_name": "b"' in (await mesh.command("deadletters", "show", letters["b"]["id"])).stdout

    await mesh.stop(strict)
    await mesh.start("scorer", "watchdog")
    result = await mesh.command("deadletters", "requeue", "--all", "--json")
    assert (result.returncode, lines(result)) == (1, [{"requeued": 1, "kept": 1}])
    assert "not UTF-8" in result.stderr
    await mesh.settle()
    assert [(row.agent_name, row.events) for row in (await mesh.ask(AGENTS)).agents] == [("a", 1), ("b", 1)]


def test_a_wrong_setting_stops_the_start_and_is_named(tmp_path, monkeypatch):
    (config := tmp_path / "mesh.toml").write_text('[[recovery.rules]]\nkind = "loop"\nladder = ["pray"]\n')
    monkeypatch.setenv("METAMESH_CONFIG", str(config))
    monkeypatch.setenv("METAMESH_DELIVERY__BATCH", "many")
    result = subprocess.run([*METAMESH, "up"], capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert "recovery.rules.0.ladder" in result.stderr
    assert "delivery.batch" in result.stderr


async def test_a_password_with_a_slash_is_not_repeated(mesh):
    url = mesh.nats.url.replace("://", "://mesh:s3c/ret@")
    result = await mesh.command("status", METAMESH_NATS_URL=url)
    assert result.returncode == 2
    assert "nats://***@" in result.stderr
    assert "s3c" not in result.stderr
