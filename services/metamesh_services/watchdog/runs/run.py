"""One run's state, and the detections that its steps and its timer lead to. No I/O and no clock."""

import math
from itertools import pairwise
from operator import attrgetter

from msgspec import Struct, field

from metamesh.events import Detection, DetectionKind, RunEnd, Step
from metamesh.events.base import moment
from metamesh.events.cause import Cause, Delivery
from metamesh.events.internal import HealthStatus
from metamesh_services.watchdog.detections.followed import Condition, Followed
from metamesh_services.watchdog.runs.attempt import Attempt, Call, describe, describe_call
from metamesh_services.watchdog.runs.dangers import dangerous
from metamesh_services.watchdog.runs.fingerprint import ToolUse
from metamesh_services.watchdog.runs.patterns import Pattern, find_pattern
from metamesh_services.watchdog.runs.settings import RunSettings

WINDOW = 24
MAX_STARTED = 64
MAX_TRIED = 8
# An episode is over after this many attempts that are no part of it.
PROGRESS = 2
# A pattern with a gap in its indexes waits this many seconds or attempts for the missing steps.
GAP_SECONDS, GAP_ATTEMPTS = 2.0, 6
# How long an ended run is remembered, so that its stragglers start nothing.
ENDED_FOR = 600
# A step stamped this long after the end belongs to a new run under the same id.
REUSED_AFTER = 60

FORGOTTEN = Condition("ended", "the run has ended or was forgotten")

_BY_INDEX = attrgetter("index", "time", "sequence")
_BY_TIME = attrgetter("time", "sequence")


class Started(Struct, array_like=True, gc=False):
    """A step that has not finished."""

    index: int | None
    call: Call
    cause: Cause
    due: float
    stalled: bool = False


class Run(Struct, omit_defaults=True):
    attempts: list[Attempt] = []
    started: list[Started] = []
    steps: int = 0
    touched: float = 0.0
    # When a pattern that waits for missing steps is judged without them, and the step behind it.
    held: tuple[float, Cause] | None = None
    # The time and stream sequence of its `run_end`.
    ended: tuple[float, int] | None = None
    was_stuck: bool = False
    # Its end, or else its latest step, with that event's stream sequence. None once the run is counted.
    last: tuple[Cause, int] | None = None
    tally: ToolUse = field(default_factory=ToolUse)
    # Checksums of the calls that were reported as dangerous.
    dangers: tuple[int, ...] = ()
    # Of its latest output.
    task_kind: int | None = None
    # Those of its latest step.
    marks: bytes = b""
    followed: list[Followed] = []

    def is_reused_by(self, step: Delivery[Step]) -> bool:
        return bool(self.ended and step.event.timestamp and step.time > self.ended[0] + REUSED_AFTER)

    def take(
        self, step: Delivery[Step], now: float, settings: RunSettings, store_text: bool
    ) -> list[Detection]:
        if self.ended:
            return []
        self.touched = max(self.touched, now)
        self.last = step.cause, step.sequence
        call = describe_call(step.event, store_text)
        found = []
        if call.checksum not in self.dangers and (danger := dangerous(step, store_text)):
            self.dangers = (*self.dangers, call.checksum)[-WINDOW:]
            found.append(danger)
        if step.event.status == "finished":
            return found + self._finish(step, call, now, settings)
        # Counted from when it was stored: the agent's clock may be wrong, and this worker behind.
        self._start(step, call, min(now, max(step.time, step.stored_at)) + settings.stall_after)
        return found

    def _start(self, step: Delivery[Step], call: Call, due: float) -> None:
        index = step.event.index
        overtaken = [
            attempt
            for attempt in self.attempts
            if (attempt.time >= step.time and not attempt.paired and _same_step(attempt, index, call))
            or (index is not None and attempt.index == index and attempt.time >= step.time)
            or (index is not None and attempt.index == index and not attempt.paired)
        ]
        if overtaken:
            min(overtaken, key=lambda attempt: attempt.call.checksum != call.checksum).paired = True
            return
        if len(self.attempts) == WINDOW and _precedes(step, self.attempts[0]):
            return
        for other in self.started:
            if _same_step(other, index, call) and other.call.checksum == call.checksum:
                if other.cause.time == step.time and index is not None:
                    return
                if other.stalled or index is not None:
                    # A second try takes the place of the first, which will never finish.
                    self.started.remove(other)
                    break
        if len(self.started) < MAX_STARTED:
            self.started.append(Started(index, call, step.cause, due))

    def _finish(self, step: Delivery[Step], call: Call, now: float, settings: RunSettings) -> list[Detection]:
        event = step.event
        starts = [each for each in self.started if _same_step(each, event.index, call)]
        start = min(starts, key=lambda each: each.call.checksum != call.checksum, default=None)
        # The run is moving again, so whatever had stalled was given up.
        self.started = [each for each in self.started if each is not start and not each.stalled]
        attempt = describe(
            event, start.call if start and event.args is None else call, step.time, step.sequence
        )
        attempt.paired = start is not None
        if event.index is not None and any(_is_copy(attempt, other) for other in self.attempts):
            return []
        self.steps += 1
        self.attempts.append(attempt)
        self.attempts.sort(key=_BY_TIME if any(a.index is None for a in self.attempts) else _BY_INDEX)
        position = next(i for i, each in enumerate(self.attempts) if each is attempt)
        found = self._judge(position, step.cause, now, settings)
        del self.attempts[:-WINDOW]
        return found

    def _judge(self, first: int, cause: Cause, now: float, settings: RunSettings) -> list[Detection]:
        """Look for patterns that end at `first` or later, as a late step may complete an earlier one."""
        attempts = self.attempts
        found: list[Detection] = []
        held, self.held = self.held, None
        if held:
            first = max(0, min(first, len(attempts) - GAP_ATTEMPTS - 1))
        patience = held[0] if held else now + GAP_SECONDS
        for end in range(first + 1, len(attempts) + 1):
            if not (pattern := find_pattern(attempts[:end], settings)):
                continue
            begin = end - pattern.length
            stuck = attempts[begin:end]
            if not any(each.reported for each in attempts[max(0, begin - PROGRESS) : end + PROGRESS]):
                if now < patience and len(attempts) - end < GAP_ATTEMPTS and _has_gap(stuck):
                    self.held = (patience, cause)
                    continue
                found.append(_stuck(cause, pattern, stuck, len(found)))
            for each in stuck:
                each.reported = True
        return found

    def end(self, end: Delivery[RunEnd], now: float, settings: RunSettings) -> list[Detection]:
        found, self.last = self._release(settings), None if self.ended else (end.cause, end.sequence)
        self.ended, self.touched, self.attempts, self.started = (end.time, end.sequence), now, [], []
        return found

    def _release(self, settings: RunSettings) -> list[Detection]:
        return self._judge(len(self.attempts), self.held[1], math.inf, settings) if self.held else []

    def wake(self, now: float, settings: RunSettings) -> list[Detection]:
        """The timer has fired, and every event stored before `now` has been handled."""
        found = self._release(settings) if self.held and self.held[0] <= now else []
        late = [each for each in self.started if not each.stalled and each.due <= now]
        if late and not any(each.stalled for each in self.started):
            found.append(_stall(late, settings.stall_after))
        for each in late:
            each.stalled = True
            self.touched = now
        return found

    def expires(self, settings: RunSettings) -> float:
        # Rounded up, so that most steps leave the timer where it is.
        life = ENDED_FOR if self.ended else settings.forget_after
        return math.ceil((self.touched + life) / (life / 4)) * (life / 4)

    def next_wake(self, settings: RunSettings) -> float:
        due = [each.due for each in self.started if not each.stalled] + ([self.held[0]] if self.held else [])
        return min(due) if due else self.expires(settings)

    def condition(self, kind: DetectionKind) -> Condition:
        stamp = max([each.time for each in self.attempts], default=0.0)
        return Condition(*self._status(kind), self.steps, stamp, self.touched)

    def _status(self, kind: DetectionKind) -> tuple[HealthStatus, str]:
        if self.ended:
            return "ended", "the run has ended"
        if kind is DetectionKind.STALL:
            if any(each.stalled for each in self.started):
                return "unwell", "the step has still not finished"
            return "well", "no step is overdue"
        recent = [each.reported for each in self.attempts[-PROGRESS:]]
        if not any(recent):
            return "well", "its last steps brought something new"
        if recent[-1]:
            return "unwell", "its last step brought nothing new"
        return "unknown", "only one step has brought something new"


def _same_step(other: Attempt | Started, index: int | None, call: Call) -> bool:
    return other.call.tool == call.tool and (index is None or other.index is None or other.index == index)


def _precedes(step: Delivery[Step], attempt: Attempt) -> bool:
    if step.event.index is not None and attempt.index is not None:
        return step.event.index < attempt.index
    return step.time < attempt.time


def _is_copy(new: Attempt, old: Attempt) -> bool:
    """The same step, published again under another id."""
    return (new.index, new.call[:2], new.checksum) == (old.index, old.call[:2], old.checksum)


def _has_gap(attempts: list[Attempt]) -> bool:
    indexes = [attempt.index for attempt in attempts if attempt.index is not None]
    return any(later - earlier > 1 for earlier, later in pairwise(indexes))


def _tried(calls: list[Call]) -> list[str]:
    return list(dict.fromkeys(call.label for call in calls))[-MAX_TRIED:]


def _stuck(cause: Cause, pattern: Pattern, attempts: list[Attempt], number: int) -> Detection:
    tools = list(dict.fromkeys(attempt.call.tool for attempt in attempts))[:MAX_TRIED]
    return cause.derive(
        Detection,
        pattern.kind,
        attempts[-1].sequence if number else "",
        kind=pattern.kind,
        detector=pattern.detector,
        severity=0.7 if pattern.kind is DetectionKind.LOOP else 0.6,
        summary=f"{pattern.summary}: {', '.join(tools)}",
        evidence={
            "tried": _tried([attempt.call for attempt in attempts]),
            "tools": tools,
            "attempts": len(attempts),
            "first_index": attempts[0].index,
            "last_index": attempts[-1].index,
        },
    )


def _stall(late: list[Started], seconds: float) -> Detection:
    first = late[0]
    return first.cause.derive(
        Detection,
        DetectionKind.STALL,
        timestamp=moment(first.due),
        kind=DetectionKind.STALL,
        detector="step_timer",
        severity=0.6,
        summary=f"A call to {first.call.tool} has not finished in {seconds:g} seconds",
        evidence={
            "tried": _tried([each.call for each in late]),
            "tools": list(dict.fromkeys(each.call.tool for each in late))[:MAX_TRIED],
            "index": first.index,
            "seconds": seconds,
        },
    )
