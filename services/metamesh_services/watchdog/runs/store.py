"""Runs in Redis: for each agent, a hash of its runs and a count of them. Each run has one timer.

A run is a msgpack map. Its attempts and started steps are arrays, to which a later format may append.
"""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any

import msgpack
from msgspec.structs import astuple

from metamesh.events.cause import Cause
from metamesh.runtime.shard import Reads
from metamesh.runtime.transaction import Transaction
from metamesh_services.watchdog.runs.attempt import Attempt, Call, Result
from metamesh_services.watchdog.runs.fingerprint import Tally
from metamesh_services.watchdog.runs.run import Run, Started
from metamesh_services.watchdog.runs.settings import RunSettings

RUNS, COUNTS = "runs", "run_counts"
TIMER = "run:"
_ATTEMPT = attrgetter(
    "index",
    "time",
    "sequence",
    "call",
    "result",
    "checksum",
    "gist",
    "words",
    "confidence",
    "paired",
    "reported",
    "frame",
    "fields",
)


def encode(run: Run, timer: float) -> bytes:
    fields = {
        "attempts": [_ATTEMPT(attempt) for attempt in run.attempts],
        "started": [(s.index, s.call, s.cause, s.due, s.stalled) for s in run.started],
        "steps": run.steps,
        "touched": run.touched,
        "held": run.held,
        "ended": run.ended,
        "closed": run.closed,
        "was_stuck": run.was_stuck,
        "errors_in_a_row": run.errors_in_a_row,
        "last": run.last,
        "tally": run.last and astuple(run.tally),
        "uncounted_until": run.uncounted_until,
        "dangers": run.dangers,
        "notice_requests": run.notice_requests,
        "timer": timer,
    }
    return msgpack.packb({name: value for name, value in fields.items() if value})


def decode(packed: bytes) -> tuple[Run, float]:
    """The run, and the time its timer is set to."""
    fields = msgpack.unpackb(packed, use_list=False)
    held, last = fields.get("held"), fields.get("last")
    run = Run(
        [Attempt(a[0], a[1], a[2], Call(*a[3]), Result(a[4]), *a[5:]) for a in fields.get("attempts", ())],
        [Started(s[0], Call(*s[1]), Cause(*s[2]), *s[3:]) for s in fields.get("started", ())],
        fields.get("steps", 0),
        fields.get("touched", 0.0),
        (held[0], Cause(*held[1])) if held else None,
        fields.get("ended"),
        fields.get("closed", False),
        fields.get("was_stuck", False),
        fields.get("errors_in_a_row", 0),
        (Cause(*last[0]), last[1]) if last else None,
        Tally(*fields.get("tally", ())),
        fields.get("uncounted_until", 0),
        fields.get("dangers", ()),
        list(fields.get("notice_requests", ())),
    )
    return run, fields.get("timer", 0.0)


def reads(run_ids: Iterable[str]) -> Reads:
    return {RUNS: set(run_ids), COUNTS: ("open", "ended")}


class AgentRuns:
    """The runs that one transaction loaded. Change them, and then `save`."""

    def __init__(self, tx: Transaction[Any]) -> None:
        self._tx = tx
        self.runs: dict[str, Run] = {}
        self._timers: dict[str, float] = {}
        for run_id, packed in tx.loaded[RUNS].items():
            self.runs[run_id], self._timers[run_id] = decode(packed)
        self._counted = (int(tx.loaded[COUNTS].get("open", 0)), int(tx.loaded[COUNTS].get("ended", 0)))
        self.open, self.ended = self._counted

    def _count(self, run: Run | None, change: int) -> None:
        if run and run.ended:
            self.ended += change
        elif run:
            self.open += change

    def pop(self, run_id: str) -> Run | None:
        run = self.runs.pop(run_id, None)
        self._count(run, -1)
        return run

    def put(self, run_id: str, run: Run) -> None:
        self.pop(run_id)
        self.runs[run_id] = run
        self._count(run, 1)

    def save(self, settings: RunSettings) -> None:
        tx, packed = self._tx, {}
        for run_id, run in self.runs.items():
            due = run.next_wake(settings)
            if due != self._timers.get(run_id) or TIMER + run_id in tx.timers:
                tx.set_timer(TIMER + run_id, due)
            packed[run_id] = encode(run, due)
        tx.put(RUNS, packed)
        gone = self._timers.keys() - self.runs.keys()
        tx.write_many("HDEL", RUNS, gone)
        for run_id in gone:
            tx.cancel_timer(TIMER + run_id)
        if self.open or self.ended:
            # Written every time, so that it expires with the runs that it counts.
            tx.put(COUNTS, {"open": self.open, "ended": self.ended})
        elif any(self._counted):
            tx.write("UNLINK", COUNTS)
