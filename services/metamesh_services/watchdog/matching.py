"""Matches outcomes and runs with their outputs, whichever comes first."""

from metamesh.events import Event, Outcome
from metamesh.events.cause import Cause, Delivery
from metamesh_services.watchdog.attribution import Attribution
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
from metamesh_services.watchdog.series import Origin
from metamesh_services.watchdog.signals import FinishedRun
from metamesh_services.watchdog.strata import TASK
from metamesh_services.watchdog.watch import Watch

# Sets the id of a run apart from those of outputs.
_RUN = "\0run "


class Matcher:
    __slots__ = ("_attribution", "filled", "overview", "pages", "watch")

    def __init__(self, attribution: Attribution, watch: Watch, pages: dict[str, bytes]) -> None:
        self._attribution, self.overview, self.watch = attribution, attribution.overview, watch
        # The full pages of the index of outputs, and those of them that these events have filled.
        self.pages = pages
        self.filled: dict[str, bytes] = {}

    def take_output(self, event: Event, output_id: str, sequence: int, origin: Origin) -> None:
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

    def take_outcome(self, delivery: Delivery[Outcome], origin: Origin) -> None:
        event, index = delivery.event, self.overview.outputs
        if not event.output_id:
            index = self.overview.outputs = index or OutputIndex()
            index.by_trace = True
        id = short(event.output_id or event.trace_id or "")
        entry = index.find(id, self.pages) if index else None
        if entry is None and index and self._is_worth_waiting(index, origin):
            place = (
                delivery.cause,
                origin.sequence,
                origin.place,
                origin.time,
                self._attribution.clock.at(delivery.time) + WAIT,
            )
            self._wait(index, Waiting(id, *place, event.correct, event.score, event.name))
        else:
            self._take_outcome(event, origin, entry)

    def _take_outcome(self, outcome: Outcome, origin: Origin, entry: Entry | None) -> None:
        self._attribution.of_outcome(origin, outcome, entry)
        self.watch.observe(outcome, origin)

    def take_run(self, fingerprint: bytes, cause: Cause, sequence: int, stored_at: float) -> None:
        """A run is compared within the kind of task that its output names. A stuck one has no fingerprint."""
        origin, index = self._attribution.of_work(cause, sequence, stored_at), self.overview.outputs
        id = short(_RUN + (cause.run_id or ""))
        entry = index.find(id, self.pages) if index else None
        if entry is None and index and index.has_tasks and sequence > index.sequence:
            until = self._attribution.clock.at(cause.time) + WAIT
            self._wait(index, Waiting(id, cause, sequence, origin.place, origin.time, until, run=fingerprint))
        else:
            self._take_run(fingerprint, origin, entry)

    def _take_run(self, fingerprint: bytes, origin: Origin, entry: Entry | None) -> None:
        if entry and entry.task:
            origin.tags = (origin.tags or {}) | {TASK: entry.task}
        self.watch.observe(FinishedRun(fingerprint), origin)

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
            origin = self._attribution.of_work(waiting.cause, waiting.sequence, waiting.until - WAIT)
            origin.place = waiting.place
            self._take_run(waiting.run, origin, entry)
            return
        verdict = {"correct": waiting.correct, "score": waiting.score, "name": waiting.name}
        outcome = waiting.cause.derive(Outcome, output_id=waiting.id.hex(), **verdict)
        stored_at = waiting.until - WAIT
        origin = Origin(waiting.cause, waiting.sequence, stored_at, waiting.place, waiting.time)
        self._take_outcome(outcome, origin, entry)
