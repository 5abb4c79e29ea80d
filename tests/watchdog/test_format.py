"""`format_1.json` is the state of an agent that regressed in both signals and is on its fallback."""

import json
from base64 import b64decode
from pathlib import Path

from msgspec import msgpack

from metamesh.questions.watchdog import AGENTS
from tests.watchdog.watched import START, Watched, results


def test_state_that_a_later_release_extended_still_opens():
    def extended(value):
        if not isinstance(value, dict) or not any(
            name in value for name in ("tracks", "seen", "log", "kind")
        ):
            return {key: extended(each) for key, each in value.items()} if isinstance(value, dict) else value
        return {key: extended(each) for key, each in value.items()} | {"a_later_field": [1]}

    watched = Watched()
    watched.say([0.9] * 30 + [0.5] * 5)
    watched.learn(results(1.0, 50) + [False] * 10)
    expected, stored = watched.row, watched.hashes["state"]
    for name, packed in stored.items():
        stored[name] = msgpack.encode(extended(msgpack.decode(packed)))
    stored["0 a_later_signal "] = b"?"
    assert watched.row == expected


async def test_state_of_the_first_format_opens_and_goes_on(mesh):
    async def send(*events):
        common = {"agent_name": "a", "timestamp": mesh.clock.now()}
        await mesh.publish(*(common | event for event in events))
        await mesh.advance(1)
        return (await mesh.ask(AGENTS)).agents[0]

    mesh.use_virtual_clock(START + 200)
    store = (await mesh.start("scorer", "watchdog")).workers[1].store
    stored = json.loads(Path(__file__).with_name("format_1.json").read_text())
    fields = [part for name, value in stored.items() for part in (name, b64decode(value))]
    await store.run(
        [("HSET", store.key("a", "state"), *fields), ("ZADD", store.shared_key("a", "agents"), 2**32, "a")]
    )
    row = await send()
    assert (row.events, row.state, row.model, row.confidence) == (75, "regressed", "spare", 0.5)
    confidence = {"type": "confidence", "confidence": 0.7, "model": "spare"}
    assert (await send(confidence)).events == 76
    back = {
        "type": "action",
        "action": "switch_model",
        "detection_id": "d",
        "reason": "",
        "params": {"model": None},
    }
    row = await send(back | {"expires_at": START + 9000})
    assert (row.state, row.baseline_confidence, row.baseline_accuracy) == ("regressed", 0.9, 1.0)
    row = await send(*[confidence | {"confidence": 0.9, "model": "main"}] * 10)
    assert [each.signal for each in row.unwell] == ["accuracy"]
