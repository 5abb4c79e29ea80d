"""How one agent's events become observations: in order, each with its model, its task and its labels."""

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any
from zlib import crc32

from metamesh.events import Confidence, Event, Measurement, Outcome
from metamesh.events.cause import Cause, Delivery
from metamesh.events.features import UNFAMILIAR
from metamesh.events.fleet import UNSPECIFIED_PROTOCOL
from metamesh.runtime.clock import Clock
from metamesh.runtime.settings import MINUTE
from metamesh_services.watchdog.output_index import (
    MAX_WAITING,
    MORE_PAGES,
    PAGES,
    WAIT,
    Entry,
    OutputIndex,
    Waiting,
    short,
)
from metamesh_services.watchdog.periods import IN_FLIGHT, Period, Schedule
from metamesh_services.watchdog.segments import SWEEP_EVERY, Segments
from metamesh_services.watchdog.series import SET_ASIDE, Origin
from metamesh_services.watchdog.settings import WatchdogSettings
from metamesh_services.watchdog.signals import CONFIDENCE, MISSING, FinishedRun, Key, Presence
from metamesh_services.watchdog.state import State
from metamesh_services.watchdog.strata import TASK
from metamesh_services.watchdog.watch import Watch

# A timestamp further behind its event's arrival is not compared with the mesh's own times.
MAX_LAG = 15 * MINUTE
# Sets the id of a run apart from those of outputs.
_RUN = "\0run "
_TOOLS = range(UNFAMILIAR + 1, 256)
_SEQUENCE, _PLACE = attrgetter("sequence"), attrgetter("place")


def _believed(time: float, stored_at: float, clock: Clock) -> float:
    return time if stored_at - time <= MAX_LAG else max(time, min(stored_at, clock.at(time)))


def mesh_time(delivery: Delivery[Any], clock: Clock) -> float:
    """When an event happened, by the clock that switches expire on."""
    return _believed(delivery.time, delivery.stored_at, clock)


class Agent:
    __slots__ = ("_clock", "_numbers", "filled", "overview", "pages", "state", "watch")

    def __init__(
        self, state: State, pages: dict[str, bytes], settings: WatchdogSettings, clock: Clock
    ) -> None:
        self.state, self.overview, self._clock = state, state.overview, clock
        self.watch = Watch(state, settings)
        # The full pages of the index of outputs, and those of them that these events have filled.
        self.pages = pages
        self.filled: dict[str, bytes] = {}
        self._numbers: dict[tuple[str, str], int] | None = None

    def _in_order(self, deliveries: Iterable[Delivery[Any]]) -> list[Origin]:
        place, origins = self.overview.clock.place, []
        for each in sorted(deliveries, key=_SEQUENCE):
            time, stored_at = each.time, each.stored_at
            # The runtime replaces a timestamp far in the future with the time of storing.
            when = place(time, stored_at, time == stored_at and each.event.timestamp is not None)
            origins.append(
                Origin(each, each.sequence, stored_at, when, _believed(time, stored_at, self._clock))
            )
        origins.sort(key=_PLACE)
        return origins

    def take_confidences(self, deliveries: list[Delivery[Confidence]]) -> None:
        state, overview, observe = self.state, self.overview, self.watch.observe
        for origin in self._in_order(deliveries):
            assert isinstance(origin.source, Delivery)
            event: Confidence = origin.source.event
            protocol = event.protocol
            if not (state.get((CONFIDENCE.name, protocol, 0)) or self._has_room(origin.source)):
                continue
            self._attribute_output(origin, event, event.metadata and event.metadata.get("task_kind"))
            # The scorer's own come with a measurement, which is indexed in their place.
            if (
                event.output_id
                and not event.cause_id
                and (overview.schedule or origin.tags or origin.version)
            ):
                self._index(event, event.output_id, 0, origin)
            if event.confidence is None:
                self._take_null(protocol, origin)
            else:
                overview.protocol = protocol
                if protocol in overview.with_nulls:
                    observe(Presence(protocol, False), origin)
            observe(event, origin)
        self.watch.finish()

    def _take_null(self, protocol: str, origin: Origin) -> None:
        """Nulls before a protocol's first value say nothing of it, and most never have one after."""
        state, overview = self.state, self.overview
        if not ((series := state.get((CONFIDENCE.name, protocol, 0))) and series.tracks):
            # A null that names no protocol is a gap in the one that last had a value.
            if protocol != UNSPECIFIED_PROTOCOL or overview.protocol is None:
                return
            protocol = overview.protocol
        if protocol not in overview.with_nulls:
            overview.with_nulls.append(protocol)
            for key, confidences in list(state.items(like=Key(CONFIDENCE.name, protocol))):
                state.opened[key._replace(signal=MISSING.name)] = confidences.without_failures(MISSING)
        self.watch.observe(Presence(protocol, True), origin)

    def _has_room(self, delivery: Delivery[Confidence]) -> bool:
        limit = self.watch.settings.protocols_per_agent
        if self.overview.members.get(CONFIDENCE.name, 0) < limit:
            return True
        delivery.refuse(
            f"a new protocol would pass the limit of {limit} for one agent (watchdog.protocols_per_agent)"
        )
        return False

    def take_measurements(self, deliveries: list[Delivery[Measurement]]) -> None:
        for origin in self._in_order(deliveries):
            assert isinstance(origin.source, Delivery)
            event: Measurement = origin.source.event
            self._attribute_output(origin, event, event.task_kind)
            self.watch.observe(event, origin)
            self._index(event, event.output_id, event.output_sequence, origin)
        self.watch.finish()

    def take_work(
        self, source: object, cause: Cause, sequence: int, stored_at: float, tool: str = ""
    ) -> None:
        """An observation of a step or of a run's end. Call `watch.finish` after the last."""
        origin = self._origin_of_work(cause, sequence, stored_at)
        if tool:
            # A call comes before its task is known, and its tool says as much of what was asked.
            origin.tags = (origin.tags or {}) | {TASK: _TOOLS[crc32(tool.encode()) % len(_TOOLS)]}
        self.watch.observe(source, origin)

    def take_run(self, fingerprint: bytes, cause: Cause, sequence: int, stored_at: float) -> None:
        """A run is compared within the kind of task that its output names. A stuck one has no fingerprint."""
        origin, index = self._origin_of_work(cause, sequence, stored_at), self.overview.outputs
        id = short(_RUN + (cause.run_id or ""))
        entry = index.find(id, self.pages) if index else None
        if entry is None and index and index.has_tasks and sequence > index.sequence:
            until = self._clock.at(cause.time) + WAIT
            self._wait(index, Waiting(id, cause, sequence, origin.place, origin.time, until, run=fingerprint))
        else:
            self._take_run(fingerprint, origin, entry)

    def _take_run(self, fingerprint: bytes, origin: Origin, entry: Entry | None) -> None:
        if entry and entry.task:
            origin.tags = (origin.tags or {}) | {TASK: entry.task}
        self.watch.observe(FinishedRun(fingerprint), origin)

    def _origin_of_work(self, cause: Cause, sequence: int, stored_at: float) -> Origin:
        place = self.overview.clock.place(cause.time, stored_at, was_in_future=False)
        origin = Origin(cause, sequence, stored_at, place, _believed(cause.time, stored_at, self._clock))
        if schedule := self.overview.schedule:
            self._set_period(origin, *schedule.attribute(origin.time, cause.model))
        origin.tags, origin.version = self._tags(cause.labels, cause.run_id, origin), cause.agent_version
        self.overview.deploys.note(origin.version, None if origin.period.model else cause.model, place)
        return origin

    def _attribute_output(self, origin: Origin, event: Confidence | Measurement, task: object) -> None:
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

    def _index(self, event: Event, output_id: str, sequence: int, origin: Origin) -> None:
        """Note an output for its outcomes, and take those that came first."""
        overview, tags = self.overview, origin.tags or {}
        index = overview.outputs = overview.outputs or OutputIndex()
        segments = bytes([number for name, number in tags.items() if name != TASK]) if tags else b""
        entry = Entry(
            origin.period, origin.other_model is None, tags.get(TASK, 0), segments, sequence, origin.version
        )
        index.sequence = max(index.sequence, sequence or origin.sequence)
        keep = MORE_PAGES if overview.schedule or segments else PAGES
        names, index.has_tasks = [output_id], bool(entry.task)
        if event.trace_id and index.by_trace:
            names.append(event.trace_id)
        if event.run_id and entry.task:
            names.append(_RUN + event.run_id)
        for name in names:
            if page := index.add(id := short(name), entry, keep):
                self.pages[page[0]] = self.filled[page[0]] = page[1]
            for waiting in [each for each in index.waiting if each.id == id] if index.waiting else ():
                index.waiting.remove(waiting)
                self._release(waiting, entry)

    def take_outcomes(self, deliveries: list[Delivery[Outcome]]) -> None:
        overview, index = self.overview, self.overview.outputs
        for origin in self._in_order(deliveries):
            assert isinstance(origin.source, Delivery)
            event: Outcome = origin.source.event
            if not event.output_id:
                index = overview.outputs = index or OutputIndex()
                index.by_trace = True
            id = short(event.output_id or event.trace_id or "")
            entry = index.find(id, self.pages) if index else None
            if entry is None and index and self._is_worth_waiting(index, origin):
                until = self._clock.at(origin.source.time) + WAIT
                place = origin.source.cause, origin.sequence, origin.place, origin.time, until
                self._wait(index, Waiting(id, *place, event.correct, event.score, event.name))
            else:
                self._take_outcome(event, origin, entry)
        self.watch.finish()

    def _is_worth_waiting(self, index: OutputIndex, origin: Origin) -> bool:
        """Whether its output may yet come, and would tell its model, its labels or its kind of task."""
        has_tags = self.overview.segments or index.has_tasks or len(self.overview.deploys.versions) > 1
        return bool(
            self.overview.period_at(origin.time).id or (has_tags and origin.sequence > index.sequence)
        )

    def _wait(self, index: OutputIndex, waiting: Waiting) -> None:
        index.waiting.append(waiting)
        if len(index.waiting) > MAX_WAITING:
            self._release(index.waiting.pop(0), None)

    def give_up_waiting(self, now: float) -> None:
        index = self.overview.outputs
        while index and index.waiting and index.waiting[0].until <= now:
            self._release(index.waiting.pop(0), None)
        self.watch.finish()

    def _release(self, waiting: Waiting, entry: Entry | None) -> None:
        if entry is None:
            # Its output has not come, and at its own time it would now be too late to be judged.
            waiting.place = max(waiting.place, self.overview.clock.time)
        if waiting.run is not None:
            origin = self._origin_of_work(waiting.cause, waiting.sequence, waiting.until - WAIT)
            origin.place = waiting.place
            self._take_run(waiting.run, origin, entry)
            return
        verdict = {"correct": waiting.correct, "score": waiting.score, "name": waiting.name}
        outcome = waiting.cause.derive(Outcome, output_id=waiting.id.hex(), **verdict)
        stored_at = waiting.until - WAIT
        origin = Origin(waiting.cause, waiting.sequence, stored_at, waiting.place, waiting.time)
        self._take_outcome(outcome, origin, entry)

    def _take_outcome(self, outcome: Outcome, origin: Origin, entry: Entry | None) -> None:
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
        self.watch.observe(outcome, origin)
