"""What the scorer knows of one agent. It joins each outcome to its output, whichever comes first."""

from dataclasses import dataclass, field

import msgspec
from msgspec import Struct

from metamesh.events import Event
from metamesh.events.cause import Answered, label_mark
from metamesh.questions.scorer import Promise
from metamesh.runtime.pipeline.feed import Entry
from metamesh_services.scorer.faults.canned import Replies
from metamesh_services.scorer.faults.habits import Habits
from metamesh_services.scorer.output_table import Kept, OutputTable, Place, in_steps, place_of_trace
from metamesh_services.scorer.pushback import Conversations
from metamesh_services.scorer.series import Series
from metamesh_services.scorer.sources import Sources
from metamesh_services.scorer.tasks import TaskKinds

# Pairs of protocol and model, and of model and version. One more pushes out the one longest unused.
MAX_SERIES = MAX_MAKERS = 32
# How many seconds an outcome waits for its output before the watchdog gets it without. It counts as
# unmatched after one to two of these, and can still calibrate after that.
GRACE, MAX_HELD = 60, 256
FIRST_SERIES, MAX_VERSIONS = 2, 4


class Held(Struct, array_like=True, gc=False):
    """An outcome that waits for the output at `place`."""

    place: Place
    until: float
    entry: Entry


class Traffic(Struct, gc=False):
    """What the agent has lately been asked and has answered, as hashes."""

    sources: Sources = msgspec.field(default_factory=Sources)
    conversations: Conversations = msgspec.field(default_factory=Conversations)
    replies: Replies = msgspec.field(default_factory=Replies)


@dataclass(slots=True)
class Account:
    table: OutputTable = field(default_factory=OutputTable)
    # The one used last is last.
    series: list[Series] = field(default_factory=list)
    next_series: int = FIRST_SERIES
    # The protocol that last gave the scorer a value.
    last_protocol: str | None = None
    # Outcomes that have found no output so far.
    unmatched: int = 0
    # Those of them still within their grace, by the period in which they came.
    waiting: dict[int, int] = field(default_factory=dict)
    held: list[Held] = field(default_factory=list)
    # The number of each model and version. The one used last is last.
    makers: dict[tuple[str | None, str | None], int] = field(default_factory=dict)
    # By version, or "" for none. The one used last is last.
    habits: dict[str, Habits] = field(default_factory=dict)
    outputs_before_change: int = 0
    task_kinds: TaskKinds = field(default_factory=TaskKinds)
    traffic: Traffic = field(default_factory=Traffic)
    # Each series' outcomes, by its id.
    histories: dict[int, bytes] = field(default_factory=dict)
    # As of the last checkpoint: the histories, and the count of tasks.
    stored: tuple[dict[int, bytes], int] = ({}, 0)
    has_new_outcomes: bool = False

    def habits_of(self, version: str | None) -> Habits:
        if (habits := self.habits.pop(name := version or "", None)) is None:
            habits = next(reversed(self.habits.values())).for_release() if self.habits else Habits()
            if len(self.habits) >= MAX_VERSIONS:
                del self.habits[next(iter(self.habits))]
        return self.habits.setdefault(name, habits)

    def calibrate(self, protocol: str, model: str | None, confidence: float | None) -> float | None:
        series = self._by_name(protocol, model)
        return series.map(confidence) if series and series.map and confidence is not None else None

    def promise(self, protocol: str, model: str | None, max_error: float | None) -> Promise | None:
        if max_error is None:
            return None
        return (self._by_name(protocol, model) or Series(0, protocol, model)).promise(max_error)

    def withdraw_promises(self) -> None:
        """From now on only the outcomes of later outputs count towards one."""
        self.outputs_before_change = self.table.outputs
        for series in self.series:
            series.withdraw()

    def note_output(self, place: Place, now: float, event: Event, sequence: int) -> Kept:
        """`event` is the output, or a confidence that names it."""
        table = self.table
        if not (kept := table.find(place, now)) or not kept.has_output:
            table.outputs += 1
            if kept:
                self._matched(kept)
            kept = kept or table.add(place, now)
            kept.has_output, kept.ordinal, kept.time = True, table.outputs, now
        if not kept.is_measured:
            kept.sequence, kept.maker = sequence, self._maker(event.model, event.agent_version)
            kept.labels = (
                b"".join([label_mark(*pair) for pair in event.labels.items()]) if event.labels else b""
            )
        if event.trace_id:
            trace = table.find(of_trace := place_of_trace(event.trace_id), now) or table.add(of_trace, now)
            if trace.correct is not None:
                self._matched(trace)
                self._settle(kept, trace.correct)
            trace.output, trace.correct, trace.ordinal = place, None, table.outputs
        return kept

    def record(self, kept: Kept, protocol: str, model: str | None, confidence: float | None) -> bool:
        """Return whether it is the first of its protocol, whether the agent or the scorer gave that."""
        for series_id, _, _ in kept.scores:
            if (other := self._by_id(series_id)) and other.protocol == protocol:
                return False
        if confidence is not None:
            calibrated, series = self.calibrate(protocol, model, confidence), self._use(protocol, model)
            kept.scores.append((series.id, in_steps(confidence), in_steps(calibrated)))
            if kept.correct is not None:
                series.add(*kept.scores[-1][1:], kept.correct)
        return True

    def resolve(self, place: Place, now: float, correct: bool | None) -> Answered | None:
        """Take an outcome, and return its output if that is known. An output's first `correct` stands."""
        kept = self.table.find(place, now)
        if kept and kept.output:
            kept = self.table.find(place := kept.output, now)
        if kept and kept.has_output:
            self._settle(kept, correct)
            return self.answered(kept)
        if not kept and correct is not None:
            self.table.add(place, now).correct = correct
            self.unmatched += 1
            period = int(now // GRACE)
            self.waiting[period] = self.waiting.get(period, 0) + 1
        return None

    def answered(self, kept: Kept) -> Answered:
        model, version = next(
            (each for each, number in self.makers.items() if number == kept.maker), (None, None)
        )
        return Answered(kept.sequence, kept.time, model, version, kept.task_kind, kept.labels, kept.marks)

    def _settle(self, kept: Kept, correct: bool | None) -> None:
        if correct is None or kept.correct is not None:
            return
        kept.correct = correct
        for series_id, stated, calibrated in kept.scores:
            if series := self._by_id(series_id):
                series.add(stated, calibrated, correct, outdated=kept.ordinal <= self.outputs_before_change)

    def _matched(self, early: Kept) -> None:
        self.unmatched -= 1
        if (count := self.waiting.pop(period := int(early.time // GRACE), 0)) > 1:
            self.waiting[period] = count - 1

    def give_up(self, now: float) -> int:
        """End the grace of the outcomes that have waited long enough, and count them."""
        return sum(self.waiting.pop(period) for period in list(self.waiting) if (period + 2) * GRACE <= now)

    def next_deadline(self, after: float = 0.0) -> float | None:
        ends = [(min(self.waiting) + 2) * GRACE] if self.waiting else []
        return min([*ends, *(each.until for each in self.held if each.until > after)], default=None)

    def _maker(self, model: str | None, version: str | None) -> int:
        if not (model or version):
            return 0
        if (number := self.makers.pop((model, version), None)) is None:
            # No number is used again while an output still has it.
            number = max([self.table.outputs, *self.makers.values()]) + 1
            if len(self.makers) >= MAX_MAKERS:
                del self.makers[next(iter(self.makers))]
        self.makers[model, version] = number
        return number

    def _by_id(self, series_id: int) -> Series | None:
        return next((series for series in reversed(self.series) if series.id == series_id), None)

    def _by_name(self, protocol: str, model: str | None) -> Series | None:
        for series in reversed(self.series):
            if series.protocol == protocol and series.model == model:
                return series
        return None

    def _use(self, protocol: str, model: str | None) -> Series:
        if (series := self._by_name(protocol, model)) is None:
            if len(self.series) >= MAX_SERIES:
                self.histories.pop(self.series.pop(0).id, None)
            self.series.append(series := Series(self.next_series, protocol, model))
            self.next_series += 1
        elif series is not self.series[-1]:
            self.series = [*(each for each in self.series if each is not series), series]
        return series

    def refit(self, window: int, min_outcomes: int, max_error: float | None) -> bool:
        """Fit the maps that are due, and test any `max_error` that is new. Return whether it did either."""
        changed = False
        for series in self.series:
            if series.is_due(min_outcomes):
                self.histories[series.id] = series.learn(
                    self.histories.get(series.id, b""), window, min_outcomes
                )
                series.certificate, changed = None, True
            if max_error and series.needs_certifying(max_error):
                series.certify(self.histories.get(series.id, b""), window, max_error)
                changed = True
        return changed
