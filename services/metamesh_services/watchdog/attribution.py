"""Where an event's observations come from: their place in time, their model, their task and their labels."""

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any

from metamesh.events import Confidence, Measurement, Outcome
from metamesh.events.cause import Cause, Delivery
from metamesh.runtime.clock import Clock
from metamesh.runtime.settings import MINUTE
from metamesh_services.watchdog.output_index import (
    Entry,
)
from metamesh_services.watchdog.periods import IN_FLIGHT, Period, Schedule
from metamesh_services.watchdog.segments import SWEEP_EVERY, Segments
from metamesh_services.watchdog.series import SET_ASIDE, Origin
from metamesh_services.watchdog.state import State
from metamesh_services.watchdog.strata import TASK

# A timestamp further behind its event's arrival is not compared with the mesh's own times.
MAX_LAG = 15 * MINUTE
_SEQUENCE, _PLACE = attrgetter("sequence"), attrgetter("place")


def _believed(time: float, stored_at: float, clock: Clock) -> float:
    return time if stored_at - time <= MAX_LAG else max(time, min(stored_at, clock.at(time)))


def mesh_time(delivery: Delivery[Any], clock: Clock) -> float:
    """When an event happened, by the clock that switches expire on."""
    return _believed(delivery.time, delivery.stored_at, clock)


class Attribution:
    __slots__ = ("_numbers", "clock", "overview", "state")

    def __init__(self, state: State, clock: Clock) -> None:
        self.state, self.overview, self.clock = state, state.overview, clock
        self._numbers: dict[tuple[str, str], int] | None = None

    def in_order(self, deliveries: Iterable[Delivery[Any]]) -> list[Origin]:
        place, origins = self.overview.clock.place, []
        for each in sorted(deliveries, key=_SEQUENCE):
            time, stored_at = each.time, each.stored_at
            # The runtime replaces a timestamp far in the future with the time of storing.
            when = place(time, stored_at, time == stored_at and each.event.timestamp is not None)
            origins.append(
                Origin(each, each.sequence, stored_at, when, _believed(time, stored_at, self.clock))
            )
        origins.sort(key=_PLACE)
        return origins

    def of_output(self, origin: Origin, event: Confidence | Measurement, task: object) -> None:
        overview = self.overview
        if overview.schedule:
            self._follow_schedule(overview.schedule, origin, event.model)
        if event.model and not origin.period.model and origin.other_model is None:
            overview.model = event.model
        origin.version = event.agent_version
        overview.deploys.note(event.agent_version, None if origin.period.model else event.model, origin.place)
        if event.labels:
            origin.tags = self._tags(event.labels, event.run_id or event.output_id, origin)
        if type(task) is int and 0 < task < 256:
            origin.tags = (origin.tags or {}) | {TASK: task}

    def of_work(self, cause: Cause, sequence: int, stored_at: float) -> Origin:
        place = self.overview.clock.place(cause.time, stored_at, was_in_future=False)
        origin = Origin(cause, sequence, stored_at, place, _believed(cause.time, stored_at, self.clock))
        if schedule := self.overview.schedule:
            self._set_period(origin, *schedule.attribute(origin.time, cause.model))
        origin.tags, origin.version = self._tags(cause.labels, cause.run_id, origin), cause.agent_version
        self.overview.deploys.note(origin.version, None if origin.period.model else cause.model, place)
        return origin

    def of_outcome(self, origin: Origin, outcome: Outcome, entry: Entry | None) -> None:
        """`entry` is its output's, if that is known."""
        overview, index = self.overview, self.overview.outputs
        origin.tags = self._tags(outcome.labels, outcome.run_id or outcome.output_id, origin)
        origin.version = (entry and entry.version) or outcome.agent_version
        if not entry and origin.version:
            overview.deploys.note(origin.version, None, origin.place)
        if entry:
            known = overview.segments.watched if overview.segments else {}
            tags = {known[number].label: number for number in entry.segments if number in known}
            origin.tags = (origin.tags or {}) | tags | ({TASK: entry.task} if entry.task else {})
        if overview.schedule and entry:
            self._set_period(origin, entry.period, entry.is_sure)
        elif overview.schedule:
            period = overview.period_at(origin.time)
            self._set_period(origin, period, origin.time - period.start > IN_FLIGHT)
            # Outputs are known, but not this one: it is too old to say which model made it.
            origin.is_judged = not (period.id and index and index.sequence)

    def _follow_schedule(self, schedule: Schedule, origin: Origin, label: str | None) -> None:
        if schedule.is_over(origin.time):
            self.overview.schedule = None
            return
        named_before = schedule.names_fallback
        self._set_period(origin, *schedule.attribute(origin.time, label))
        schedule.outputs_since += origin.time > schedule.end()
        if schedule.names_fallback and not named_before:
            # The first event to name the fallback shows that those before it were not the fallback's.
            for _, series in self.state.items():
                if (mistaken := series.tracks.get(origin.period.model)) and mistaken.set_aside >= SET_ASIDE:
                    del series.tracks[origin.period.model]

    def _set_period(self, origin: Origin, period: Period, is_sure: bool) -> None:
        origin.period = period
        if not is_sure and (schedule := self.overview.schedule):
            origin.other_model = schedule.before(period).model

    def _tags(
        self, labels: Mapping[str, str] | None, work: str | None, origin: Origin
    ) -> dict[str, int] | None:
        """`work` is the id of the run or the output that the event is about."""
        if not labels:
            return None
        segments = self.overview.segments = self.overview.segments or Segments()
        if not segments.events % SWEEP_EVERY and (evicted := segments.sweep(origin.place)):
            self._numbers = None
            self._forget_segments(evicted)
        if self._numbers is None:
            self._numbers = segments.numbers()
        return segments.tags(labels, self._numbers, work or str(origin.sequence), origin.place)

    def _forget_segments(self, numbers: list[int]) -> None:
        for key, series in list(self.state.items()):
            if key.segment in numbers:
                self.state.drop(key)
            for track in series.tracks.values():
                for strata in (strata for name, strata in track.strata.items() if name != TASK):
                    strata.seen = {tag: seen for tag, seen in strata.seen.items() if tag not in numbers}
