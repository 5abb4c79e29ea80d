import json
import re
import socket
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

from metamesh.address import private_url
from tests.harness import METAMESH, eventually


def run(*arguments, stdin=None):
    return subprocess.run([*METAMESH, *arguments], input=stdin, capture_output=True, text=True, timeout=150)


@contextmanager
def up():
    with subprocess.Popen([*METAMESH, "up"], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "metamesh is up" in process.stdout.readline()
            yield process
        finally:
            process.terminate()


def is_closed(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) != 0


async def test_private_servers_keep_their_data_and_never_outlive_the_command(monkeypatch):
    monkeypatch.setenv("METAMESH_PORT", "0")
    with up() as process:
        assert run("publish", stdin="agent_name,confidence\na,0.9\n").returncode == 0
        redis = private_url("redis")
        assert urlsplit(redis).hostname == "127.0.0.1"
        assert "Another mesh is using" in run("up").stderr
        process.kill()
    await eventually(lambda: is_closed(redis))

    with up() as process:
        (agent,) = json.loads(run("status", "--json").stdout)["agents"]
        assert (agent["agent_name"], agent["events"]) == ("a", 1)
        redis = private_url("redis")
    assert process.returncode == 0
    assert is_closed(redis)


def test_the_demo_tells_the_whole_story(monkeypatch):
    monkeypatch.setenv("METAMESH_PORT", "0")
    result = run("demo", "--once")
    assert result.returncode == 0, result.stdout + result.stderr
    story = "\n".join(re.findall(r"(?:detection|action|result|incident) +demo-support .*", result.stdout))
    plot = [
        "confidence_regression",
        "switch_model to sim-backup on 50% of traffic",
        "switch_model applied",
        "switch_model to sim-backup on 95% of traffic",
        "resolved confidence",
    ]
    assert [story.index(words) for words in plot] == sorted(story.index(words) for words in plot)
    assert "escalate" not in result.stdout
    assert "judge that grades their answers is simulated" in result.stdout
    verdicts = re.findall(r"verdict +(demo-\w+) +(\w+)", result.stdout)
    assert ("demo-helpdesk", "worse") in verdicts
    assert [verdict for name, verdict in verdicts if name == "demo-orders"] == ["no_worse"]
    assert "the console is at http://127.0.0.1:" in result.stdout


async def test_on_shared_servers_the_demo_runs_no_judge_and_still_gets_its_verdicts(mesh):
    result = await mesh.command("demo", "--once", METAMESH_PORT="0")
    assert result.returncode == 0, result.stdout + result.stderr
    verdicts = {(each["agent_name"], each["signal"]) for each in await mesh.events("verdict")}
    assert ("demo-orders", "score:simulated") in verdicts
    assert not any(each.get("graded_by") for each in await mesh.events("outcome"))
