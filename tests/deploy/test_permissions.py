"""deploy/nats/nats.conf on a real server: what the `agent` user can and cannot do."""

import json
import re
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import nats
import pytest

from metamesh import Client
from metamesh.events import Action
from metamesh.events.codec import FLEET_TYPES, MESH_TYPES
from metamesh.events.subjects import agent_subject, event_subject
from metamesh.questions import recovery
from metamesh.questions.base import AGENTS_QUESTIONS
from tests.deploy.files import DEPLOY, ROOT
from tests.deploy.processes import Compose
from tests.harness import TestMesh, eventually

CONTROLS = [
    "pause",
    "resume",
    "silence",
    "resolve",
    "end_switch",
    "accept",
    "accepted",
    "grade",
    "forget.watchdog",
]
OFF_LIMITS = [
    *map(event_subject, MESH_TYPES),
    *(f"metacognition.ask.{control}" for control in CONTROLS),
    "metacognition.ask.review",
    "metacognition.internal.grade_request",
    "metacognition.internal.ungraded",
    "metacognition.work.scorer",
    "metacognition.work.judge",
    "$JS.API.STREAM.PURGE.METAMESH",
    "$JS.API.CONSUMER.CREATE.METAMESH",
    "$JS.API.CONSUMER.MSG.NEXT.METAMESH_WORK.scorer-deferred",
    "$JS.ACK.METAMESH.watchdog-confidence.1.1.1.0.0",
    agent_subject("other"),
]
TASK = json.dumps({"agent_name": "a", "text": "Say hello"}).encode()


def action_for(agent_name):
    expires_at = datetime.now(UTC) + timedelta(minutes=5)
    return Action(
        agent_name=agent_name, id="1", action="retry", detection_id="d", reason="r", expires_at=expires_at
    )


@pytest.fixture
def compose(tmp_path):
    """With the guide's user for one agent added to the shipped file."""
    [user] = re.findall(r"```text\n(\{\n  user: .*?)```", (ROOT / "docs/deployment.md").read_text(), re.S)
    user = user.replace("$SUPPORT_BOT_PASSWORD", "own")
    config = tmp_path / "nats.conf"
    config.write_text((DEPLOY / "nats/nats.conf").read_text().replace("users: [\n", f"users: [\n{user}"))
    compose = Compose(tmp_path)
    command = compose.services["nats"]["command"]
    command[command.index("-c") + 1] = str(config)
    compose.own_url = f"nats://support-bot:own@127.0.0.1:{compose.ports['nats']}"
    return compose


@pytest.fixture
async def mesh(compose, redis, tmp_path):
    with compose.nats():
        async with TestMesh(SimpleNamespace(url=compose.nats_url("mesh")), redis, tmp_path) as mesh:
            yield mesh


@pytest.fixture
async def agent(mesh, compose):
    """A plain connection, as in any language. `refusals` holds the server's complaints."""
    refusals = []

    async def refused(error):
        refusals.append(str(error).lower())

    connection = await nats.connect(compose.nats_url("agent"), error_cb=refused)
    connection.refusals = refusals
    yield connection
    await connection.close()


async def overhear(connection, subject):
    heard = []

    async def note(message):
        heard.append(message.subject)

    await connection.subscribe(subject, cb=note)
    # nats-py writes a flush's ping ahead of what it has buffered, so only the second proves anything.
    await connection.flush()
    await connection.flush()
    return heard


async def test_an_agent_can_publish_every_fleet_event_and_gets_a_receipt(mesh, agent):
    for event_type in FLEET_TYPES:
        receipt = await agent.jetstream().publish(event_subject(event_type), TASK, timeout=20)
        assert receipt.stream == "METAMESH"
        await agent.publish(event_subject(event_type), TASK)

    async def all_stored():
        return (await mesh.bus.jetstream.stream_info("METAMESH")).state.messages == 2 * len(FLEET_TYPES)

    await eventually(all_stored)


@pytest.mark.parametrize(
    ("user", "name", "inbox"),
    [
        ("agent", "gpt-4.1 *béta*", "_INBOX"),
        ("agent", "gpt-4.1 *béta*", "_INBOX.beta"),
        ("own", "support-bot", "_SUPPORT_BOT"),
    ],
)
async def test_the_client_publishes_asks_and_hears_its_actions(mesh, compose, caplog, user, name, inbox):
    await mesh.start("assessor", "scorer", "critic", "recovery", "selfmodel")
    url = compose.own_url if user == "own" else compose.nats_url(user)
    async with Client(name, nats_url=url, inbox_prefix=inbox) as client:
        client.fact("billing", fact_id="1")
        assert await client.flush(30)
        await mesh.settle()
        assert (await client.coverage("billing")).fact_count == 1
        assert (await client.assess("Say hello")).decision
        assert await client.recurring_issues() == []
        assert (await client.gate({"self_confidence": 0.9}, 30)).confidence == 0.9
        await mesh.bus.publish([action_for(name)])
        assert (await client.next_action(30)).action == "retry"
    assert "refused" not in caplog.text


async def test_an_agent_with_its_own_user_can_ask_only_about_itself(mesh, compose):
    await mesh.start("assessor", "scorer", "critic", "recovery", "selfmodel")
    refusals = []

    async def refused(error):
        refusals.append(error)

    def about(name):
        return json.dumps({"agent_name": name, "entity": "billing", "text": "Hi", "output": "Hi"}).encode()

    async with await nats.connect(compose.own_url, inbox_prefix="_SUPPORT_BOT", error_cb=refused) as own:
        for question in AGENTS_QUESTIONS:
            subject = f"metacognition.own.support-bot.{question}"
            assert "error" not in json.loads((await own.request(subject, about("support-bot"), 20)).data)
            assert b"only about itself" in (await own.request(subject, about("other"), 20)).data
            await own.publish(f"metacognition.ask.{question}", about("other"))
            await own.publish(f"metacognition.own.other.{question}", about("other"))
        await eventually(lambda: len(refusals) == 2 * len(AGENTS_QUESTIONS))

        await own.publish("metacognition.action", action_for("other").model_dump_json().encode())
        await own.publish("metacognition.own.support-bot.pause", b"{}")
        await own.request("metacognition.task", TASK, 20)
    assert await mesh.events("action") == []
    assert not (await mesh.ask(recovery.CONTROLS)).paused


async def test_an_agent_cannot_publish_what_the_mesh_emits_nor_use_controls_or_jetstream(mesh, agent):
    heard = await overhear(mesh.bus.client, ">")
    for subject in OFF_LIMITS:
        await agent.publish(subject, action_for("other").model_dump_json().encode())
    await agent.publish("metacognition.task", TASK)

    await eventually(lambda: "metacognition.task" in heard and len(agent.refusals) == len(OFF_LIMITS))
    assert not set(heard) & set(OFF_LIMITS)


async def test_an_agents_reply_subject_does_not_reach_the_mesh(mesh, agent):
    await mesh.start("assessor")
    heard = await overhear(mesh.bus.client, ">")
    for subject in OFF_LIMITS:
        await agent.publish("metacognition.recall", TASK, reply=subject)
        await agent.publish("metacognition.ask.assess", TASK, reply=subject)
    await agent.request("metacognition.ask.assess", TASK, timeout=20)
    await agent.request("metacognition.fact", TASK, timeout=20)
    await mesh.bus.publish([action_for("last")])

    await eventually(lambda: agent_subject("last") in heard)
    assert len(await mesh.events("action")) == 1
    assert set(heard) & set(OFF_LIMITS) == {"metacognition.action"}
    # The server itself refuses an acknowledgement's subject as a reply. The others were all answered.
    assert len(await mesh.events("recall")) == len(OFF_LIMITS) - 1


async def test_a_reply_sent_to_another_agent_is_not_taken_for_an_action(mesh, agent, compose):
    await mesh.start("scorer")
    forged = action_for("other").model_dump(mode="json") | {"action": "abort", "id": "forged"}
    heard = await overhear(agent, agent_subject("other"))
    async with Client("other", nats_url=compose.nats_url("agent")) as other:
        assert await other.ready(30)
        body = json.dumps(forged | {"output": forged}).encode()
        await agent.publish("metacognition.ask.score", body, reply=agent_subject("other"))
        await eventually(lambda: heard)
        await mesh.bus.publish([action_for("other")])
        assert (await other.next_action(30)).action == "retry"


async def test_an_agent_cannot_read_the_fleets_events(agent):
    await agent.subscribe("metacognition.output")
    await eventually(lambda: any("subscription" in refusal for refusal in agent.refusals))


async def test_nobody_connects_without_a_password(mesh, compose):
    async def ignore(_):
        pass

    with pytest.raises(nats.errors.Error, match="Authorization"):
        await nats.connect(
            f"nats://127.0.0.1:{compose.ports['nats']}", allow_reconnect=False, error_cb=ignore
        )
