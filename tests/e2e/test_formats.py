"""What a release stored opens, whole, in this one.

Each file in `formats/` is a released format's Redis, with the answers that its release gave. Never change
one. A new format adds its own with `python -m tests.e2e.test_formats`.
"""

import asyncio
import base64
import gzip
import json
import re
import tempfile
from pathlib import Path

import pytest
from nats.js.api import AckPolicy, ConsumerConfig

from benchmarks.chaos.workload import DEGRADING, HEALTHY, workload
from metamesh.events.subjects import EVENT_STREAM, WORK_STREAM
from metamesh.questions import assessor, critic, recovery, scorer, selfmodel, watchdog
from metamesh.questions.base import STATEFUL_WORKERS
from metamesh.runtime.database import FORMAT
from metamesh.runtime.reading import consumers_of
from metamesh_services.cli.servers import nats_server, redis_server
from metamesh_services.watchdog.signals import Key
from tests.harness import TestMesh

FORMATS = Path(__file__).with_name("formats")
START = 1_767_225_600
SETTINGS = {"retention": {"idle_agents": "36500d"}, "recovery": {"fallback_model": "spare"}}
QUESTIONS = [
    (watchdog.AGENTS, {}),
    (watchdog.AGENT, {"agent_name": DEGRADING[0]}),
    (scorer.CALIBRATION, {"agent_name": HEALTHY[1]}),
    (assessor.DECISIONS, {}),
    (assessor.ASSESSMENTS, {"limit": 5}),
    (critic.CRITIQUES, {"limit": 5}),
    (recovery.INCIDENTS, {}),
    (recovery.STANDING, {"agent_name": DEGRADING[0]}),
    (recovery.CONTROLS, {}),
    (selfmodel.SELF_MODEL, {"agent_name": "reader"}),
]


def released(number):
    return json.loads(gzip.decompress((FORMATS / f"{number}.json.gz").read_bytes()))


async def answers(mesh):
    return {
        question.name: (await mesh.ask(question, **asked)).model_dump(mode="json")
        for question, asked in QUESTIONS
    }


async def declare(mesh, durables):
    """The consumers that formats 1 and 2 read the streams with."""
    for name, subject in durables.items():
        config = ConsumerConfig(durable_name=name, filter_subject=subject, ack_policy=AckPolicy.EXPLICIT)
        await mesh.bus.jetstream.add_consumer(WORK_STREAM if ".work." in subject else EVENT_STREAM, config)


async def acknowledge(mesh, durable):
    subscription = await mesh.bus.jetstream.pull_subscribe_bind(durable, EVENT_STREAM)
    (message,) = await subscription.fetch(1)
    await message.ack_sync()
    await subscription.unsubscribe()


def differences(now, then, path=""):
    """Later releases may add fields."""
    if isinstance(then, dict):
        return [
            d
            for name, value in then.items()
            for d in differences(now.get(name, ...), value, f"{path}.{name}")
        ]
    if isinstance(then, list) and len(now) == len(then):
        return [d for n, value in enumerate(then) for d in differences(now[n], value, f"{path}[{n}]")]
    return [] if now == (pytest.approx(then) if isinstance(then, float) else then) else [(path, now, then)]


async def unexplained(host, found, then):
    """Formats 1 and 2 showed an agent on a fallback by the fallback's signals, and resolved its incident.

    Now it shows the primary's, so what they showed is looked for where it is kept.
    """
    (worker,) = [each for each in host.workers if each.name == "watchdog"]
    async with worker.turn():
        agent = (await worker.cache.agent(DEGRADING[0])).state
    (shown,) = then["agent"]["signals"]
    fallback = agent.get(Key("confidence", shown["protocol_name"])).tracks["spare"]
    assert fallback.baseline.mean / 100 == pytest.approx(shown["baseline_confidence"], abs=1e-4)
    place = [each["agent_name"] for each in then["agents"]["agents"]].index(DEGRADING[0])
    levels = "state|since|unwell|headline|series|(baseline_|recent_)?(confidence|accuracy|distribution)"
    of_primary = re.compile(rf"(\.agents\.agents\[{place}\]|\.agent(\.signals\[0\])?)\.({levels})")
    return [
        (path, now, was)
        for path, now, was in found
        if not (of_primary.match(path) or (now, was) == ("mitigating", "resolved"))
        if not (path.endswith("signals_watched") and now > was)
    ]


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
async def test_a_released_format_gives_the_same_answers_and_work_goes_on(mesh, number):
    stored = released(number)
    await declare(mesh, stored.get("durables", {}))
    await mesh.database.run(
        [("RESTORE", key, 0, base64.b64decode(dump), "REPLACE") for key, dump in stored["keys"].items()]
    )
    mesh.use_virtual_clock(stored["now"])
    host = await mesh.start(*STATEFUL_WORKERS, **SETTINGS)
    await mesh.publish(*stored["counted"])
    await mesh.settle()
    found = differences(await answers(mesh), stored["answers"])
    assert (found if number >= 3 else await unexplained(host, found, stored["answers"])) == []
    assert [event for event in await mesh.events("confidence") if "cause_id" in event] == []

    (before,) = (await mesh.ask(watchdog.AGENTS, agent_name=HEALTHY[2])).agents
    output = {"type": "output", "agent_name": HEALTHY[2], "output": {"confidence": 0.9}}
    await mesh.publish(output | {"timestamp": stored["now"]})
    await mesh.advance(3600)
    (after,) = (await mesh.ask(watchdog.AGENTS, agent_name=HEALTHY[2])).agents
    assert (after.events, after.state) == (before.events + 1, "healthy")
    assert "escalated" in {event["state"] for event in await mesh.events("incident")}
    assert await mesh.events("deadletter") == []


async def test_each_worker_goes_on_from_where_its_durables_had_got_to(mesh):
    await declare(mesh, released(2)["durables"])
    fact = {"type": "fact", "agent_name": "a", "entity": "orders"}
    confidence = {"type": "confidence", "agent_name": "a", "confidence": 0.9}
    await mesh.publish(
        *[fact, {"type": "recall", "agent_name": "a", "topic": "t", "hit": False}, confidence] * 3
    )
    for durable in ["selfmodel-fact"] * 2 + ["scorer-confidence"] * 3 + ["watchdog-confidence"]:
        await acknowledge(mesh, durable)
    await mesh.start(*STATEFUL_WORKERS)
    await mesh.settle()

    knowledge = await mesh.ask(selfmodel.SELF_MODEL, agent_name="a")
    assert [each.declarations for each in knowledge.confidence_map] == [1]
    assert [each.recall_attempts for each in knowledge.knowledge_gaps] == [3]
    assert [each.events for each in (await mesh.ask(watchdog.AGENTS)).agents] == [2]
    assert not [each for each in await consumers_of(mesh.bus, EVENT_STREAM) if each.config.durable_name]


async def test_a_stream_of_format_1_gains_its_new_subject_and_keeps_its_events_and_its_operators_settings(
    mesh,
):
    jetstream = mesh.bus.jetstream
    config = (await jetstream.stream_info(EVENT_STREAM)).config
    subjects = [subject for subject in config.subjects if subject != "metacognition.measurement"]
    await jetstream.update_stream(
        config.evolve(subjects=subjects, max_msgs=5000, description="metamesh format 1")
    )
    await mesh.publish({"type": "output", "agent_name": "a", "output": "I cannot help.", "protocol": "none"})
    await mesh.start("scorer")
    await mesh.settle()
    assert [event["faults"] for event in await mesh.events("measurement")] == [["refusal"]]
    assert (await jetstream.stream_info(EVENT_STREAM)).config.max_msgs == 5000


async def snapshot(mesh):
    mesh.use_virtual_clock(START)
    await mesh.start(*STATEFUL_WORKERS, **SETTINGS)
    kept = {*HEALTHY[:3], *DEGRADING[:2]}
    for tick, events in enumerate(workload(1)):
        wanted = [e for e in events if e["agent_name"] in kept or e["agent_name"] not in HEALTHY + DEGRADING]
        await mesh.publish(*(counted := [event | {"timestamp": mesh.clock.now()} for event in wanted]))
        await mesh.advance(0.1)
        if tick == 220:
            (switch,) = (await mesh.ask(recovery.STANDING, agent_name=DEGRADING[0])).items
            result = {"type": "action_result", "action_id": switch.id, "status": "applied"}
            await mesh.publish(result | {"agent_name": DEGRADING[0], "timestamp": mesh.clock.now()})
    await mesh.ask(recovery.SILENCE, agent_name=HEALTHY[0], seconds=600)
    (keys,) = await mesh.database.run([("KEYS", "*")])
    dumps = await mesh.database.run([("DUMP", key) for key in keys])
    return {
        "now": mesh.clock.now(),
        "keys": {
            key.decode(): base64.b64encode(dump).decode() for key, dump in zip(keys, dumps, strict=True)
        },
        "counted": counted,
        "answers": await answers(mesh),
    }


async def record(scratch):
    with nats_server(scratch / "nats") as nats, redis_server(scratch / "redis") as redis:
        async with TestMesh(nats, redis, scratch) as mesh:
            stored = json.dumps(await snapshot(mesh))
    with (FORMATS / f"{FORMAT}.json.gz").open("xb") as file:
        file.write(gzip.compress(stored.encode(), mtime=0))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(record(Path(directory)))
