"""deploy/nats/nats.conf on a real server: what the `agent` user can and cannot do."""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import nats
import pytest

from metamesh import Client
from metamesh.events import Action
from metamesh.events.codec import FLEET_TYPES, MESH_TYPES
from metamesh.events.subjects import agent_subject, event_subject
from tests.deploy.processes import Compose
from tests.harness import TestMesh, eventually

CONTROLS = ["pause", "resume", "silence", "resolve", "end_switch", "accept", "accepted", "forget.watchdog"]
OFF_LIMITS = [
    *map(event_subject, MESH_TYPES),
    *(f"metacognition.ask.{control}" for control in CONTROLS),
    "metacognition.work.scorer",
    "$JS.API.STREAM.PURGE.METAMESH",
    "$JS.API.CONSUMER.CREATE.METAMESH",
    "$JS.API.CONSUMER.MSG.NEXT.METAMESH.watchdog-confidence",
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
    return Compose(tmp_path)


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


async def test_the_client_publishes_asks_and_hears_its_actions(mesh, compose, caplog):
    await mesh.start("assessor", "critic", "recovery", "selfmodel")
    async with Client("gpt-4.1 *béta*", nats_url=compose.nats_url("agent")) as client:
        client.fact("billing", fact_id="1")
        assert await client.flush(30)
        await mesh.settle()
        assert (await client.coverage("billing")).fact_count == 1
        assert (await client.assess("Say hello")).decision
        assert await client.recurring_issues() == []
        await mesh.bus.publish([action_for("gpt-4.1 *béta*")])
        assert (await client.next_action(30)).action == "retry"
    assert "refused" not in caplog.text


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
    assert heard.count("metacognition.action") == 1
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
