"""Plays simulated events through real workers on a virtual clock, and collects what they emit."""

import json

from metamesh.events.codec import Outgoing
from metamesh.events.subjects import event_subject

WORKERS = ("scorer", "critic", "judge", "watchdog", "recovery")
_KEPT = {
    event_subject(name) for name in ("detection", "verdict", "action", "incident", "critique", "deadletter")
}


class Played:
    def __init__(self, events=()):
        self.events = list(events)

    def of(self, event_type, **fields):
        """Those about single outputs are left out, but for critiques."""
        return [
            each
            for each in self.events
            if each["type"] == event_type
            and fields.items() <= each.items()
            and (event_type == "critique" or not each.get("output_id"))
        ]

    @property
    def switches(self):
        return self.of("action", action="switch_model")

    @property
    def pages(self):
        return self.of("incident", state="escalated")

    @property
    def incidents(self):
        """The last state of each."""
        return {each["incident_id"]: each["state"] for each in self.of("incident")}

    def regressions(self, signal=None):
        found = self.of("detection", kind="signal_regression")
        return [each for each in found if signal in (None, each["signal"], each["signal"].partition(":")[0])]


async def play(host, events, batch=50, played=None):
    played, clock = played or Played(), host.mesh.clock

    def watch(messages):
        played.events += [json.loads(body) for subject, body, _ in messages if subject in _KEPT]

    host.mesh.bus.on_sent = watch
    for first in range(0, len(events), batch):
        some = events[first : first + batch]
        clock.set_to(max(each["timestamp"] for each in some))
        await host.mesh.bus.send([Outgoing(event_subject(e["type"]), json.dumps(e).encode()) for e in some])
        await host.settle()
        await host.fire_timers(clock.now())
    assert not played.of("deadletter"), played.of("deadletter")[0]
    return played
