"""`format_1.json` is the state of an agent that regressed in both signals and is on its fallback."""

import json
from base64 import b64decode
from pathlib import Path

from tests.watchdog.watched import START, Watched


def test_state_of_the_first_format_opens_and_goes_on():
    stored = json.loads(Path(__file__).with_name("format_1.json").read_text())
    watched = Watched()
    watched.hashes["state"] = {name: b64decode(value) for name, value in stored.items()}
    watched.clock.advance_to(START + 200)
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
