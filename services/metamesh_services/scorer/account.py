"""What the scorer knows of one agent: joins confidences to outcomes, whichever comes first."""

from dataclasses import dataclass, field

from metamesh.questions.scorer import Promise
from metamesh_services.scorer.faults.habits import Habits
from metamesh_services.scorer.output_table import (
    EARLY_OUTCOME,
    NULL,
    UNKNOWN,
    UNSCORED,
    Entry,
    OutputTable,
    Place,
    in_steps,
)
from metamesh_services.scorer.series import Series
from metamesh_services.scorer.tasks import TaskKinds

# Pairs of protocol and model. One more pushes out the pair that has gone longest unused.
MAX_SERIES = 32
# An early outcome counts as unmatched one to two of these later, in seconds. It can still match after that.
GRACE = 60
_FIRST_SERIES, _SERIES_IDS = UNSCORED + 1, 2**16


@dataclass(slots=True)
class Account:
    table: OutputTable
    # The one used last is last.
    series: list[Series] = field(default_factory=list)
    next_series: int = _FIRST_SERIES
    # The protocol that last gave the scorer a value.
    last_protocol: str | None = None
    # Outcomes that have found no output so far.
    unmatched: int = 0
    # Those of them still within their grace, by the period in which they came.
    waiting: dict[int, int] = field(default_factory=dict)
    habits: Habits = field(default_factory=Habits)
    outputs_before_change: int = 0
    # Loaded only for outputs that have a task.
    task_kinds: TaskKinds | None = None
    dropped: list[Series] = field(default_factory=list)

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

    def was_scored(self, place: Place, now: float, protocol: str) -> bool:
        found = (self._by_id(entry.series) for entry in self.table.find(place, now))
        return any(series and series.protocol == protocol for series in found)

    def record(
        self,
        place: Place,
        now: float,
        protocol: str,
        model: str | None,
        confidence: float | None,
        calibrated: float | None,
    ) -> None:
        """One confidence counts for each output and protocol, whether the agent or the scorer gave it."""
        outcome, known = UNKNOWN, False
        for entry in self.table.find(place, now):
            outcome = entry.outcome
            if entry.series == EARLY_OUTCOME:
                self._release(place, entry)
                continue
            known = True
            if confidence is None or ((other := self._by_id(entry.series)) and other.protocol == protocol):
                return
        if not known:
            self.table.outputs += 1
        if confidence is None:
            self.table.add(place, now, UNSCORED, NULL, NULL, outcome)
            return
        series = self._use(protocol, model)
        claimed, mapped = in_steps(confidence), in_steps(calibrated)
        self.table.add(place, now, series.id, claimed, mapped, outcome)
        if outcome != UNKNOWN:
            series.add(claimed, mapped, outcome)

    def resolve(self, place: Place, now: float, correct: bool) -> None:
        """The first outcome for an output stands."""
        entries = self.table.find(place, now)
        if not entries:
            self.table.add(place, now, EARLY_OUTCOME, NULL, NULL, correct)
            self.unmatched += 1
            period = int(now // GRACE)
            self.waiting[period] = self.waiting.get(period, 0) + 1
        for entry in entries:
            if entry.outcome == UNKNOWN:
                self.table.replace(place, entry, entry._replace(outcome=correct))
                if series := self._by_id(entry.series):
                    outdated = self.table.number_of(entry) <= self.outputs_before_change
                    series.add(entry.confidence, entry.calibrated, correct, outdated)

    def grace_ends(self) -> float | None:
        return (min(self.waiting) + 2) * GRACE if self.waiting else None

    def give_up(self, now: float) -> int:
        """End the grace of the outcomes that have waited long enough, and count them."""
        return sum(self.waiting.pop(period) for period in list(self.waiting) if (period + 2) * GRACE <= now)

    def _release(self, place: Place, early: Entry) -> None:
        self.table.replace(place, early, None)
        self.unmatched -= 1
        period = early.time // GRACE
        if (count := self.waiting.pop(period, 0)) > 1:
            self.waiting[period] = count - 1

    def _by_id(self, series_id: int) -> Series | None:
        return next((series for series in reversed(self.series) if series.id == series_id), None)

    def _by_name(self, protocol: str, model: str | None) -> Series | None:
        for series in reversed(self.series):
            if series.protocol == protocol and series.model == model:
                return series
        return None

    def _use(self, protocol: str, model: str | None) -> Series:
        for index in range(len(self.series) - 1, -1, -1):
            if self.series[index].protocol == protocol and self.series[index].model == model:
                series = self.series.pop(index)
                break
        else:
            if len(self.series) >= MAX_SERIES:
                self.dropped.append(self.series.pop(0))
            series = Series(self._new_id(), protocol, model)
        self.series.append(series)
        return series

    def _new_id(self) -> int:
        while True:
            series_id = self.next_series
            self.next_series = max((series_id + 1) % _SERIES_IDS, _FIRST_SERIES)
            if self._by_id(series_id) is None:
                return series_id
