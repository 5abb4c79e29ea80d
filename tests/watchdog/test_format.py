"""`format_1.json` is the state of an agent that regressed in both signals and is on its fallback."""

import json
from base64 import b64decode
from pathlib import Path

import msgpack

from tests.watchdog.watched import START, Watched, results


def test_state_that_a_later_release_extended_still_opens():
    def extended(value):
        if not isinstance(value, dict) or not any(
            name in value for name in ("tracks", "seen", "clock", "kind")
        ):
            return {key: extended(each) for key, each in value.items()} if isinstance(value, dict) else value
        return {key: extended(each) for key, each in value.items()} | {"a_later_field": [1]}

    watched = Watched()
    watched.say([0.9] * 30 + [0.5] * 5)
    watched.learn(results(1.0, 50) + [False] * 10)
    expected, stored = watched.row, watched.hashes["state"]
    for name, packed in stored.items():
        stored[name] = msgpack.packb(extended(msgpack.unpackb(packed, strict_map_key=False)))
    stored["0 a_later_signal "] = b"?"
    assert watched.row == expected


def test_state_of_the_first_format_opens_and_goes_on():
    stored = json.loads(Path(__file__).with_name("format_1.json").read_text())
    watched = Watched()
    watched.hashes["state"] = {name: b64decode(value) for name, value in stored.items()}
    watched.clock.set_to(START + 200)
    watched.sequence = 200
    row = watched.row
    assert (row.events, row.state, row.model, row.confidence) == (75, "healthy", "spare", 0.7)
    watched.say([0.7], ids=["25"], model="spare")
    assert watched.row.accuracy == 1.0
    watched.switch("")
    row = watched.row
    assert (row.state, row.baseline_confidence, row.baseline_accuracy) == ("regressed", 0.9, 1.0)
    watched.say([0.9] * 10, model="main")
    assert watched.health() == "well"
