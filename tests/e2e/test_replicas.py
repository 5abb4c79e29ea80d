from collections import Counter

from metamesh.questions.watchdog import AGENTS
from tests.harness import eventually

PIPELINE = ("scorer", "watchdog", "recovery")
AGENT_COUNT, OUTPUTS = 30, 120


def output(agent, number):
    # Every other agent collapses, each at its own moment, so that the kill falls among detections.
    confidence = 0.5 if agent % 2 and number >= 50 + agent else 0.9
    return {"type": "output", "agent_name": f"a{agent}", "output": {"confidence": confidence}}


async def test_a_replica_killed_mid_stream_loses_no_event_and_repeats_no_action(mesh):
    quick = {"METAMESH_DELIVERY__ACK_WAIT": "2", "METAMESH_DELIVERY__BATCH": "100"}
    victim, _ = [await mesh.spawn(*PIPELINE, **quick) for _ in range(2)]
    heard = await mesh.bus.client.subscribe("metacognition.detection")
    await mesh.publish(*[output(agent, number) for number in range(OUTPUTS) for agent in range(AGENT_COUNT)])
    await eventually(lambda: heard.pending_msgs)
    victim.kill()
    await heard.unsubscribe()
    await mesh.settle()

    assert [row.events for row in (await mesh.ask(AGENTS)).agents] == [OUTPUTS] * AGENT_COUNT
    assert len({event["id"] for event in await mesh.events("confidence")}) == AGENT_COUNT * OUTPUTS
    collapsed = Counter(f"a{agent}" for agent in range(1, AGENT_COUNT, 2))
    for event_type in ("detection", "action"):
        names = {event["id"]: event["agent_name"] for event in await mesh.events(event_type)}
        assert Counter(names.values()) == collapsed
