"""All that the watchdog knows of one agent."""

import struct
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field, msgpack

from metamesh.events import DetectionKind, Event
from metamesh.events.cause import Position
from metamesh.events.fleet import Fault
from metamesh.events.internal import GradeRequest
from metamesh_services.watchdog.detections.followed import Followed
from metamesh_services.watchdog.diagnosis.deploys import Deploys
from metamesh_services.watchdog.diagnosis.freshness import Freshness
from metamesh_services.watchdog.diagnosis.periods import FIRST_PERIOD, PRIMARY, Period, Schedule
from metamesh_services.watchdog.diagnosis.segments import Segments
from metamesh_services.watchdog.quality.question import Quality
from metamesh_services.watchdog.runs.run import Run
from metamesh_services.watchdog.series.series import Series
from metamesh_services.watchdog.series.states import Episode
from metamesh_services.watchdog.series.timeline import Log, Moment, points
from metamesh_services.watchdog.signals import FAULTLESS, FAULTS, SIGNALS, TABLE, Key

CHART_PAGES, MOST_UNPRUNED = 16, 500
# Time, and the confidence in ten-thousandths.
CHART_POINT = struct.Struct("<dH")
_FAULTLESS = Key(FAULTLESS.name)
_READ_SERIES = {s.name: msgpack.Decoder(Series[s.scale.sample]).decode for s in TABLE}  # type: ignore[name-defined]
_read_run = msgpack.Decoder(Run).decode
# Higher is worse.
_RANKS = {
    None: 0,
    DetectionKind.CONFIDENCE_SHIFT: 1,
    DetectionKind.BEHAVIOUR_SHIFT: 1,
    DetectionKind.SIGNAL_LOST: 2,
}


def rank_of(kind: DetectionKind | None) -> int:
    return _RANKS.get(kind, 3)


class Overview(Struct, omit_defaults=True, gc=False):
    """What belongs to no one series or run."""

    # Of the latest event that was counted. The scorer may pass one on twice, but never out of turn.
    turn: Position = Position()
    log: Log = field(default_factory=Log)
    # The primary, as its latest output names it.
    model: str | None = None
    # The protocol that last gave a value.
    protocol: str | None = None
    # The protocols that have had a null since their first value. Only they have a series of nulls.
    with_nulls: list[str] = []
    # The faults that it has had. Only they have a series of their own.
    faults: list[Fault] = []
    # How many members each family of signals has.
    members: dict[str, int] = {}
    # The weights of the series that share one budget and can raise a false alarm: those that have varied.
    spending: float = 0.0
    names_outputs: bool = False
    open_runs: int = 0
    # Whether it has ever sent a step, and then the kind of task of its latest runs that have none, by hash.
    has_steps: bool = False
    stepless: dict[int, int] = {}
    # By signal: the tool or the error of each of its latest failures.
    culprits: dict[str, list[str]] = {}
    deploys: Deploys = field(default_factory=Deploys)
    quality: Quality = field(default_factory=Quality)
    freshness: Freshness = field(default_factory=Freshness)
    # When its latest output came, by the mesh's clock.
    heard_at: float = 0.0
    # Whether its latest work came as a trace.
    is_traced: bool = False
    schedule: Schedule | None = None
    # When results were applied whose action has not been seen, by the action's id.
    early_results: dict[str, float] = {}
    segments: Segments | None = None
    # For each model and segment, the ordinal at which confidence or behaviour last changed.
    hints: dict[str, dict[int, float]] = {}
    behaviour_shifted: Moment = Moment()
    # The ordinal of the last change of traffic.
    traffic_shifted: float = 0.0
    followed: list[Followed] = []
    # What its outputs were unsure of, and how often.
    targets: dict[str, int] = {}
    # As of the last checkpoint: how bad each series' episode is on each model, and the worst of those.
    ranks: dict[str, dict[str, int]] = {}
    rank: int = 0
    # When an operator last accepted a change.
    accepted_at: float = 0.0
    # Until this time, an outcome may be of an output that only an earlier format's index knows.
    former_index_until: float = 0.0

    def period_at(self, time: float) -> Period:
        return self.schedule.at(time) if self.schedule else FIRST_PERIOD

    def primary_at(self, time: float) -> Period:
        return self.schedule.primary_at(time) if self.schedule else FIRST_PERIOD

    @property
    def has_open_question(self) -> bool:
        """Whether the primary has changed, and nothing yet says how good it is."""
        question = self.quality.question
        if not question or question.is_closed or question.is_silent:
            return False
        return not self.deploys.is_retired(question.after.version)

    def is_unverified(self, now: float) -> bool:
        """The same, or that of the fallback while a switch stands."""
        if self.period_at(now).model:
            return not (self.quality.experiment and self.quality.experiment.is_verified)
        return self.has_open_question


def field_of(key: tuple[str, str, int]) -> str:
    return f"{key[2]} {key[0]} {key[1]}"


class Agent:
    """A series or a run stays as it is stored, in `packed` or `packed_runs`, until it is first used."""

    def __init__(self, name: str, overview: Overview | None = None) -> None:
        self.name, self.overview = name, overview or Overview()
        self.series: dict[tuple[str, str, int], Series[Any]] = {}
        self.packed: dict[str, bytes] = {}
        self.runs: dict[str, Run] = {}
        self.packed_runs: dict[str, bytes] = {}
        # A hash of each field that is in Redis, so that a checkpoint writes only those that differ.
        self.stored: dict[str, int] = {}
        self.forgotten_runs: set[str] = set()
        # Waiting for the worker: events to emit, and for the chart each protocol's page of confidences.
        self.findings: list[Event] = []
        self.requests: list[GradeRequest] = []
        self.has_new_grades = False
        self.pages: dict[str, bytes] = {}

    def get(self, key: tuple[str, str, int]) -> Series[Any] | None:
        series = self.series.get(key)
        if series is None and (packed := self.packed.pop(field_of(key), None)):
            series = self.series[key] = _READ_SERIES[key[0]](packed)
            wanted = SIGNALS[key[0]].detectors
            for track in series.tracks.values():
                # A release may have added a detector.
                if len(track.detectors) != len(wanted):
                    kept = {type(detector): detector for detector in track.detectors}
                    track.detectors = [kept.get(detector) or detector() for detector in wanted]
        elif series is None and key[0] in FAULTS and key[0] not in self.overview.faults and not key[2]:
            return self.get(_FAULTLESS)
        return series

    def note_fault(self, fault: Fault) -> None:
        """Call it before the fault is observed. At the first of its kind, its series goes its own way."""
        if fault not in self.overview.faults:
            self.overview.faults.append(fault)
            if shared := self.get(_FAULTLESS):
                self.series[Key(fault)] = _READ_SERIES[fault](msgpack.encode(shared))

    def drop(self, key: Key) -> None:
        self.series.pop(key, None)
        self.packed.pop(field_of(key), None)

    def stored_keys(self) -> set[Key]:
        found = {Key(*key) for key in self.series}
        for name in self.packed:
            if (parts := name.split(" ", 2))[1] in SIGNALS:
                found.add(Key(parts[1], parts[2], int(parts[0])))
        return found

    def series_keys(self) -> list[Key]:
        found = self.stored_keys()
        if _FAULTLESS in found:
            found = found - {_FAULTLESS} | {Key(fault) for fault in FAULTS}
        return sorted(found)

    def items(self, like: Key | None = None) -> Iterator[tuple[Key, Series[Any]]]:
        """Every series, or those of the same signal as `like`."""
        for key in self.series_keys():
            if (like is None or key[:2] == like[:2]) and (series := self.get(key)):
                yield key, series

    def primary_episodes(self) -> Iterator[Episode[Any]]:
        for _, series in self.items():
            if (track := series.tracks.get(PRIMARY)) and track.episode:
                yield track.episode

    def note(self, time: float, sequence: int) -> Moment:
        """Number an event."""
        self.prune_log(after=MOST_UNPRUNED)
        return self.overview.log.add(time, sequence)

    def prune_log(self, after: int) -> None:
        """If it has grown by that many events. This decodes every series, so it is not done for each."""
        if (log := self.overview.log).growth >= after:
            log.prune(series.timeline for key in self.stored_keys() if (series := self.get(key)))

    @property
    def pruned_log(self) -> Log:
        """For an event that may have left it: the answer must not depend on when the last checkpoint was."""
        self.prune_log(after=0)
        return self.overview.log

    def keep_page(self, protocol: str, number: int, page: bytes) -> None:
        """For the chart, which shows more confidences one by one than a timeline keeps."""
        moment = self.overview.log.moment
        packed = [
            CHART_POINT.pack(moment(each.ordinal).time, round(each.value * 10_000)) for each in points(page)
        ]
        self.pages[f"{number % CHART_PAGES} {protocol}"] = b"".join(packed)

    def run(self, run_id: str) -> Run | None:
        if packed := self.packed_runs.pop(run_id, None):
            self.runs[run_id] = _read_run(packed)
        return self.runs.get(run_id)

    def put_run(self, run_id: str, run: Run | None) -> None:
        """Replace a run, or with None forget it."""
        before = self.run(run_id)
        self.overview.open_runs += bool(run and not run.ended) - bool(before and not before.ended)
        if run:
            self.runs[run_id] = run
        elif before:
            del self.runs[run_id]
            self.forgotten_runs.add(run_id)

    @property
    def ended_runs(self) -> int:
        return len(self.runs) + len(self.packed_runs) - self.overview.open_runs
