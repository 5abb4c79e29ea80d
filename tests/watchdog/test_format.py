"""`format_1.json` is the state of an agent that regressed in both signals and is on its fallback."""

import json
from base64 import b64decode
from dataclasses import fields
from pathlib import Path

import msgpack

from metamesh_services.watchdog import store
from tests.watchdog.watched import START, Watched, results

# Records are stored as arrays, so these may only be added to, at the end.
RELEASED = """
Confidences events last_seen model has_output_ids order history presence tracks last_stamp
ConfidenceTrack regime episode former turn taken set_aside has_changed classic changed_at
Regime seen window tick factors bursts
Histogram counts size total
Episode baseline regressed comeback since
Presence values nulls run since lost returning time sequence
Outcomes events last_seen order history tracks last_stamp
AccuracyTrack right size window sums episode turn set_aside has_changed suspected_at suspects streaks
Drop right size comeback since shows_in_confidence
Streaks running next in_use earlier
Comeback score on_trial steps failed_at
Order places behind behind_since opening
History newest page_starts page_number
Switches switches turns relabels traced page pages_written outputs_since waiting
Switch action_id model issued expires applied
"""


def test_released_fields_keep_their_places():
    records = {record.__name__: [field.name for field in fields(record)] for record in store.RECORDS}
    for name, *released in map(str.split, RELEASED.strip().splitlines()):
        assert records[name][: len(released)] == released


def test_state_that_a_later_release_extended_still_opens(monkeypatch):
    def story():
        watched = Watched()
        watched.say([0.9] * 30 + [0.5] * 5)
        watched.learn(results(1.0, 50) + [False] * 10)
        watched.switch("spare")
        return watched.agent

    def extended(record):
        return [*(getattr(record, field.name) for field in fields(record)), "new"]

    expected = story()
    monkeypatch.setattr(store, "pack", msgpack.Packer(default=extended).pack)
    assert story() == expected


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
