import signal

import httpx
from typer.testing import CliRunner

from metamesh.runtime.errors import StartError
from metamesh_services.cli.main import app
from tests.harness import eventually

SETTINGS = """
[recovery]
fallback_model = "{0}"

[[gateway.tokens]]
name = "team"
token = "hush-{0}"
role = "read"
"""


async def test_a_running_process_follows_its_file_and_keeps_the_last_good_one(mesh, tmp_path):
    def mount(version, text):
        """As the kubelet does it: the file is a link through a folder's link, and that one is swapped."""
        (tmp_path / version).mkdir()
        (tmp_path / version / "metamesh.toml").write_text(text)
        (tmp_path / "..next").symlink_to(version)
        (tmp_path / "..next").rename(tmp_path / "..data")

    mount("1", SETTINGS.format("old"))
    (path := tmp_path / "metamesh.toml").symlink_to("..data/metamesh.toml")
    process = await mesh.spawn("gateway", "recovery", METAMESH_CONFIG=str(path))

    async def logged(words, times=1):
        await eventually(lambda: process.log.read_text().count(words) == times)

    async with httpx.AsyncClient(base_url=process.url, verify=False) as client:

        async def admitted():
            offers = {"": {}} | {name: {"authorization": f"Bearer hush-{name}"} for name in ("old", "new")}
            url = "/api/metacognition/controls"
            return [name for name, each in offers.items() if (await client.get(url, headers=each)).is_success]

        assert await admitted() == ["old"]
        mount("2", SETTINGS.format("new") + "[limits]\nagents = 5\n")
        await logged('["limits.agents"]')
        assert await admitted() == ["new"]

        path.write_text(SETTINGS.format("old").replace("read", "reed"))
        await logged("gateway.tokens.0.role")
        assert await admitted() == ["new"]
        assert "\nmetamesh_settings_refused 1.0" in (await client.get("/metrics")).text
        fell = {"type": "detection", "kind": "accuracy_regression", "detector": "", "severity": 1}
        await mesh.publish(fell | {"agent_name": "a", "summary": ""})
        assert (await eventually(lambda: mesh.events("action")))[0]["params"]["model"] == "new"
        process.send_signal(signal.SIGHUP)
        await logged("gateway.tokens.0.role", times=2)

        path.write_text("")
        await logged("is now empty")
        assert await admitted() == ["new"]
        process.send_signal(signal.SIGHUP)
        await logged("reloaded the settings", times=2)
        assert await admitted() == []
        assert "\nmetamesh_settings_refused 0.0" in (await client.get("/metrics")).text
    assert "hush" not in process.log.read_text()


def test_check_says_what_a_file_holds_or_what_is_wrong(tmp_path, monkeypatch):
    monkeypatch.setattr("metamesh.runtime.logs.configure_logs", lambda _: None)
    (path := tmp_path / "metamesh.toml").write_text(SETTINGS.format("a"))
    result = CliRunner().invoke(app, ["check", str(path)])
    assert (result.exit_code, result.stdout) == (
        0,
        "The settings are valid: 0 rules, 0 receivers, 1 token.\n",
    )
    assert "the token team has under 16 characters" in result.stderr
    path.write_text("[recovery]\nmood = 1\n")
    error = CliRunner().invoke(app, ["check", str(path)]).exception
    assert isinstance(error, StartError)
    assert "recovery.mood: no such setting" in str(error)
