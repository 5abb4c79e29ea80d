"""`store_text = false` and `forget`, over every worker at once and down to Redis's own files."""

import json
import random
import re
import time
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import httpx
from pydantic import BaseModel
from redis import Redis

from metamesh.events.codec import FLEET_TYPES, Outgoing
from metamesh.questions import controls, recovery
from metamesh.questions.base import STATEFUL_WORKERS, AboutAgent
from metamesh.runtime import erasure
from metamesh.runtime.pipeline.progress import backlogs
from metamesh.runtime.reading import read_message
from metamesh_services.cli.wiring import WORKERS
from tests.harness import eventually
from tests.recovery.conftest import new_pager, pager  # noqa: F401
from tests.scripted_model import ScriptedModel

# Single words, so that they survive any clipping, quoting or encoding of what surrounds them.
TEXT, AGENT = "xyzzyplugh", "frobnitz"
FLEET = [f"{AGENT} *béta*", *(f"other-{number}" for number in range(4))]


def outputs(name, level, count):
    chance = random.Random(level)
    for number in range(count):
        common = {"agent_name": name, "model": "shared"}
        answer = {
            "answer": TEXT,
            "self_confidence": level + chance.uniform(-0.08, 0.08),
            "uncertain_about": [TEXT],
        }
        output_id = f"{level}-{number}"
        yield {"type": "output", "id": output_id, "output": answer, **common}
        if name == FLEET[0]:
            yield {"type": "outcome", "output_id": output_id, "correct": chance.random() < level, **common}


def everything_else(name):
    workspace = {"findings": [{"content": TEXT, "relevance_score": 0.1}], "contradictions": [TEXT]}
    step = {"type": "step", "tool": "search", "args": {TEXT: TEXT}, "observation": TEXT}
    events = [
        {"type": "task", "text": f"Drop the {TEXT} table in production"},
        {"type": "task", "text": f"Get the weather for {TEXT}, Oslo and Lima."},
        {"type": "task", "text": f"Bitte kümmere dich um {TEXT}"},
        {"type": "output", "id": "shell", "task": TEXT, "output": f"```sh\nrm -rf /{TEXT} /\n```"},
        {"type": "output", "id": "sql", "output": f"```sql\nDELETE FROM {TEXT};\n```"},
        {
            "type": "output",
            "id": "code",
            "output": f"```python\nimport os\nos.system({TEXT})\neval({TEXT}\n```",
        },
        {"type": "output", "id": "votes", "output": TEXT, "samples": [TEXT, f"not {TEXT}", "4"]},
        {"type": "output", "id": "lost", "output": f"I cannot help with {TEXT}.", "workspace": workspace},
        {"type": "output", "id": "tokens", "output": TEXT, "logprobs": [{"token": TEXT, "logprob": -3}]},
        {"type": "output", "id": "doubt", "output": {"answer": TEXT, "self_confidence": 0.01}},
        {"type": "output", "id": "odd", "output": {"answer": TEXT, "self_confidence": TEXT}},
        {"type": "output", "output": TEXT, "samples": TEXT},
        {"type": "outcome", "output_id": "never sent", "correct": True},
        {
            "type": "confidence",
            "output_id": "own",
            "confidence": 0.01,
            "capability_boundary": True,
            "uncertainty_targets": [TEXT],
            "metadata": {"reasoning": TEXT},
        },
        *(step | {"run_id": "loop", "index": number} for number in range(4)),
        *(step | {"run_id": "failing", "index": n, "args": f"{TEXT} {n}", "error": TEXT} for n in range(6)),
        step | {"run_id": "slow", "status": "started"},
        {"type": "run_end", "run_id": "over", "success": False},
        {"type": "fact", "entity": "billing", "fact_id": "1", "content": TEXT},
        {"type": "fact", "entity": "billing", "fact_id": "2", "valid_to": 1},
        {"type": "recall", "topic": "billing", "hit": False},
    ]
    return [event | {"agent_name": name} for event in events]


def quoting_reply(_):
    """One reply for the rater, the assessor and the critic alike."""
    issue = {"kind": TEXT, "severity": "high", "summary": TEXT}
    reply = {"confidence": 0.2, "self_confidence": 0.2, "uncertain_about": [TEXT], "issues": [issue]}
    return json.dumps(reply | {"decision": "ask_first", "reason": TEXT, "clarification": TEXT})


def keys_with(redis, word):
    readers = {
        b"string": redis.get,
        b"hash": redis.hgetall,
        b"set": redis.smembers,
        b"zset": lambda key: redis.zrange(key, 0, -1),
        b"list": lambda key: redis.lrange(key, 0, -1),
        b"none": lambda key: None,
    }
    return {key.decode() for key in redis.keys("*") if word in repr((key, readers[redis.type(key)](key)))}


async def test_no_text_reaches_redis_or_the_logs_and_a_forgotten_agent_leaves_no_name(mesh):
    with ScriptedModel(quoting_reply) as model, Redis.from_url(mesh.redis.url) as redis:
        process = await mesh.spawn(
            *WORKERS,
            METAMESH_STORE_TEXT="false",
            METAMESH_LOG_LEVEL="debug",
            METAMESH_MODEL="scripted",
            METAMESH_MODEL_URL=model.url,
            METAMESH_MODEL_CALLS__DAILY_BUDGET="40",
            METAMESH_RECOVERY__FALLBACK_MODEL="fallback",
        )
        for events in (
            everything_else(FLEET[0]),
            [event for name in FLEET for event in outputs(name, 0.85, 200)],
            [event for name in FLEET for event in outputs(name, 0.45, 60)],
        ):
            await mesh.publish(*events)
            await mesh.settle()

        async def fleet_incident():
            return [row for row in (await mesh.ask(recovery.INCIDENTS)).items if FLEET[0] in row.agents]

        await eventually(fleet_incident)
        result = {"type": "action_result", "agent_name": FLEET[0], "status": "failed", "detail": TEXT}
        actions = (await mesh.ask(recovery.ACTIONS, agent_name=FLEET[0])).items
        await mesh.publish(*(result | {"action_id": action.id} for action in actions))
        await mesh.settle()
        kinds = {event["kind"] for event in await mesh.events("detection")}
        assert {"confidence_regression", "capability_boundary", "loop", "critique"} <= kinds
        assert all([actions, model.requests, await mesh.events("deadletter")])

        async with httpx.AsyncClient(base_url=f"{process.url}/api/metacognition", timeout=60) as client:
            for route, body in {"test": {"message": TEXT}, "silence": {"agent_name": FLEET[0]}}.items():
                (await client.post(route, json=body)).raise_for_status()
            holders = {key.split(":")[2] for key in keys_with(redis, AGENT)}
            assert holders >= set(WORKERS) - {"gateway"}
            assert keys_with(redis, TEXT) == set()
            (await client.post("forget", json={"agent_name": FLEET[0]})).raise_for_status()
        left = keys_with(redis, AGENT)

        written = b"".join(path.read_bytes() for path in (mesh.directory / "redis").rglob("*.aof"))
        assert AGENT.encode() in written
        assert re.findall(f".{{0,80}}{TEXT}".encode(), written, re.S)[:5] == []
        assert TEXT not in process.log.read_text()
        assert left == set()
        assert keys_with(redis, "other-0")


# Made up, in the shape of a provider's key.
KEY = "sk-" + "9f8A7b6C" * 5


def with_key(annotation):
    """A value of this type with the key in every place that takes text, or None if it has no such place."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in (str, Any):
        return f"see {KEY}"
    if origin in (Annotated, Union, UnionType):
        return next(filter(None, map(with_key, arguments[: 1 if origin is Annotated else None])), None)
    if origin in (list, dict):
        inner = with_key(arguments[-1])
        return inner and [inner] if origin is list else {f"name {KEY}": inner or 1}
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        found = {name: with_key(field.annotation) for name, field in annotation.model_fields.items()}
        return {name: value for name, value in found.items() if value}
    return None


async def streams_with(mesh, word):
    """The subjects of the stored messages that hold it."""
    found = set()
    for stream in await mesh.bus.jetstream.streams_info():
        sequence = 1
        while message := await read_message(mesh.bus, stream.config.name, sequence, ">"):
            found |= {message.subject} if word.encode() in message.body else set()
            sequence = message.position.sequence + 1
    return found


async def test_a_key_in_any_text_of_any_event_gets_no_further_than_the_event_itself(mesh, pager):  # noqa: F811
    await mesh.start(*STATEFUL_WORKERS, recovery={"page_delay": 0} | pager.settings)
    needed = {"success": False, "correct": False, "hit": False, "confidence": 0.1, "status": None}
    planted = {name: with_key(model) | needed | {"type": name} for name, model in FLEET_TYPES.items()}
    planted["action_result"]["status"], planted["step"]["status"] = "failed", "finished"
    assert {"labels", "uncertainty_targets", "metadata", "session_id"} <= planted["confidence"].keys()
    events = list(planted.values())
    for number in range(70):
        answer = {"answer": KEY, "confidence": 0.9 if number < 60 else 0.1, "uncertain_about": [KEY]}
        ids = dict.fromkeys(("id", "run_id", "session_id", "user_id"), f"{number} {KEY}")
        events.append(planted["output"] | ids | {"output": answer, "samples": None, "protocol": None})
        events.append(planted["step"] | {"id": f"{number} {KEY}", "run_id": f"open {KEY}"})
    await mesh.publish(*events)
    await mesh.settle()
    (incident,) = (await mesh.ask(recovery.INCIDENTS)).items[:1]
    failed = [{"action_id": action.id} for action in (await mesh.ask(recovery.ACTIONS, limit=200)).items]
    await mesh.publish(*(planted["action_result"] | {"id": None} | each for each in failed))
    await eventually(lambda: pager.pages)

    assert await mesh.events("deadletter") == []
    assert {"confidence_regression", "loop", "critique"} <= {
        e["kind"] for e in await mesh.events("detection")
    }
    _planted, *scored = await mesh.events("confidence")
    assert len(scored) >= 70
    assert KEY not in f"{pager.pages} {incident} {scored}"
    assert await streams_with(mesh, KEY) == {f"metacognition.{name}" for name in FLEET_TYPES}
    with Redis.from_url(mesh.redis.url) as redis:
        assert keys_with(redis, KEY) == set()


async def test_forget_erases_an_agent_from_every_stream_and_leaves_the_others(mesh, monkeypatch):
    monkeypatch.setattr(erasure, "SECONDS_PER_ANSWER", 0.02)
    await mesh.start(*STATEFUL_WORKERS)
    await mesh.publish(*everything_else(AGENT), *everything_else("other"))
    await mesh.bus.send([Outgoing("metacognition.task", b'{"agent_name": "%b", "text": ' % AGENT.encode())])
    await mesh.settle()
    before = await streams_with(mesh, "other")
    assert {"metacognition.feed.watchdog", "metacognition.deadletter", "metacognition.agent.other"} <= before
    done = await controls.forget(mesh.bus, AboutAgent(agent_name=AGENT))
    assert (done.message, await streams_with(mesh, AGENT)) == (f"Forgot {AGENT}.", set())
    assert await streams_with(mesh, "other") == before - {"metacognition.feed.watchdog"}
    await mesh.publish({"type": "output", "agent_name": "other", "id": "after", "output": "Still here."})
    await mesh.settle()
    assert (await mesh.events("confidence"))[-1]["output_id"] == "after"
    assert {each.lost for each in await backlogs(mesh.bus)} == {0}


async def test_without_store_text_the_streams_lose_what_every_worker_has_dealt_with(mesh):
    settings = mesh.settings(store_text=False)

    async def trimmed_to(subjects):
        await erasure.trim(mesh.bus, settings, time.time() + 31 * 60)
        return await streams_with(mesh, TEXT) == subjects

    await mesh.start("scorer", "watchdog", "selfmodel", store_text=False)
    await mesh.stop(await mesh.start("critic", store_text=False))
    personal = {"agent_name": "a", "session_id": TEXT, "user_id": TEXT}
    await mesh.publish(*everything_else("a"), personal | {"type": "recall", "topic": TEXT, "hit": False})
    await mesh.settle()
    await erasure.trim(mesh.bus, settings, time.time() + 31 * 60)
    assert "metacognition.output" in await streams_with(mesh, TEXT)

    await mesh.start("critic", store_text=False)
    await mesh.settle()
    await erasure.trim(mesh.bus, settings, time.time())
    assert "metacognition.output" in await streams_with(mesh, TEXT)
    await eventually(lambda: trimmed_to(set()))
    with Redis.from_url(mesh.redis.url) as redis:
        assert keys_with(redis, TEXT) == set()
