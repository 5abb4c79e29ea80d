"""An agent that speaks only HTTP, with only its publishing token."""

import asyncio
import json
import os
import re
import shutil
from pathlib import Path

import pytest

from metamesh.events.mesh import Action
from metamesh.questions import recovery
from metamesh.questions.base import Page
from tests.gateway.test_api import answering

GUIDE = Path(__file__).parents[2] / "docs/guides/another-language.md"
STANDING = "/api/metacognition/standing"
TOKENS = [{"name": "support", "token": "hush", "role": "publish", "agents": ["support"]}]


def action(name, kind, **more):
    fields = {"agent_name": "support", "detection_id": "d", "cause_id": "c", "reason": ""}
    return Action(id=name, action=kind, expires_at="2100-01-01T00:00:00Z", **fields, **more)


@pytest.fixture
async def client(mesh, serve):
    actions = [
        action("switch", "switch_model", params={"model": "spare", "share": 0.25}),
        action("refine", "refine"),
        action("unseen", "switch_model", params={"model": "other"}, mode="shadow"),
    ]
    await answering(mesh, (recovery.STANDING, Page[Action](items=actions)))
    return await serve(gateway={"tokens": TOKENS})


async def test_a_publishing_token_fetches_only_its_own_agents_enforced_actions(client):
    assert (await client.get(STANDING, params={"agent_name": "support"})).status_code == 401
    client.headers["authorization"] = "Bearer hush"
    own, other, none = [
        await client.get(STANDING, params={"agent_name": name}) for name in ("support", "b", "")
    ]
    assert [each["id"] for each in own.json()["items"]] == ["switch", "refine"]
    assert (other.status_code, none.status_code) == (403, 422)


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
async def test_the_guides_code_follows_a_switch_and_reports_once(mesh, client):
    script = "".join(re.findall(r"^```js\n(.*?)^```", GUIDE.read_text(), re.MULTILINE | re.DOTALL))
    script += """
        await poll(); await poll();
        console.log(JSON.stringify([...Array(800).keys()].map((n) => modelFor(`chat ${n % 400}`, "main"))));
    """
    script = script.replace("http://localhost:8420", str(client.base_url).rstrip("/"))
    options = {"stdout": asyncio.subprocess.PIPE, "env": os.environ | {"METAMESH_TOKEN": "hush"}}
    node = await asyncio.create_subprocess_exec("node", "--input-type=module", "-e", script, **options)
    models = json.loads((await node.communicate())[0])
    assert models[:400] == models[400:]
    assert (set(models), 160 < models.count("spare") < 240) == ({"main", "spare"}, True)
    results = [(each["action_id"], each["status"]) for each in await mesh.events("action_result")]
    assert results == [("switch", "applied"), ("refine", "declined")]
