"""One stream of observations: their history, and a track for each model that gave them."""

from collections import Counter
from typing import Any, Generic

from msgspec import Struct, field

from metamesh.events.cause import Cause, Delivery
from metamesh_services.watchdog.diagnosis.periods import FIRST_PERIOD, PRIMARY, Period
from metamesh_services.watchdog.series.histogram import SETTLED, Histogram
from metamesh_services.watchdog.series.hours import Hours
from metamesh_services.watchdog.series.scales import S
from metamesh_services.watchdog.series.states import Steady, WarmingUp
from metamesh_services.watchdog.series.strata import Strata
from metamesh_services.watchdog.series.timeline import Moment, Timeline, points
from metamesh_services.watchdog.series.track import Track
from metamesh_services.watchdog.signals import Signal

MAX_FALLBACKS, MAX_VERSIONS = 2, 3
# Just after a switch, this many values that could be either model's are counted but not judged.
SET_ASIDE = 8
# How many values of the primary's baseline a fallback's series of failures starts with.
BORROWED = 40
# In squared bins: nearly all of such a sample's values are in one bin.
CONSTANT_VARIANCE = 0.05


class Origin(Struct, gc=False):
    """Where an event's observations come from. `time` is by the mesh's clock, unlike its `moment`."""

    source: Delivery[Any] | Cause
    moment: Moment
    time: float
    period: Period = FIRST_PERIOD
    # While it is not sure that the work was this period's model's: the model before.
    other_model: str | None = None
    # For the kind of task and each label that is watched, which stratum.
    tags: dict[str, int] | None = None
    version: str | None = None
    model: str | None = None
    # False for an event that is only counted.
    is_judged: bool = True
    work_marks: bytes = b""

    @property
    def marks(self) -> bytes:
        if isinstance(source := self.source, Cause):
            return self.work_marks
        return (source.output and source.output.marks) or source.marks

    @property
    def cause(self) -> Cause:
        return self.source if isinstance(self.source, Cause) else self.source.cause


class Series(Struct, Generic[S], omit_defaults=True, gc=False):
    events: int = 0
    # By the mesh's clock.
    last_seen: float = 0.0
    # The latest time that an event claimed, which is old in a backlog.
    last_stamp: float = 0.0
    unit: float = 0.0
    timeline: Timeline = field(default_factory=Timeline)
    tracks: dict[str, Track[S]] = {}
    first_seen: float = 0.0
    spends_budget: bool = False
    # For each `agent_version`, its values since the newest version arrived, and before that.
    versions: dict[str, Histogram] = {}
    earlier_versions: dict[str, Histogram] = {}
    # Only for a signal with a daily cycle.
    hours: Hours | None = None

    def count(self, origin: Origin, long_gap: float) -> None:
        self.events += 1
        if self.events == 1:
            self.first_seen = origin.moment.time
        if origin.time > self.last_seen:
            if origin.time - self.last_seen >= long_gap:
                for track in self.tracks.values():
                    track.retry()
            self.last_seen = origin.time
        if (stamp := origin.moment.time) > self.last_stamp:
            self.last_stamp = stamp

    def level(self, signal: Signal, sample: Any) -> float | None:
        """The typical value. An amount that never varies is exact, where its bin would give 100 as 98.2."""
        scale = signal.scale
        if scale.unit_name == "amount" and sample.size and sample.variance <= CONSTANT_VARIANCE:
            for value, _ in Counter(point.value for point in points(self.timeline.all_points)).most_common():
                if scale.encode(value, self.unit)[0] == round(sample.mean):
                    return value
        return scale.level(sample, self.unit)

    def count_version(self, version: str, value: bytes) -> None:
        if (sample := self.versions.get(version)) is None:
            if version not in self.earlier_versions:
                kept = sorted(
                    (self.earlier_versions | self.versions).items(), key=lambda each: each[0] in self.versions
                )
                self.earlier_versions, self.versions = dict(kept[-MAX_VERSIONS:]), {}
            sample = self.versions[version] = Histogram()
        sample.add(value)
        if sample.size >= 2 * SETTLED:
            self.versions[version] = sample.scaled(SETTLED)

    def track(self, origin: Origin, signal: Signal) -> Track[S]:
        """The track of the origin's model: a new one, or the one that was kept for its return."""
        period = origin.period
        if (track := self.tracks.get(period.model)) is None:
            fallbacks = sorted((each.stint.period, model) for model, each in self.tracks.items() if model)
            if period.model and len(fallbacks) >= MAX_FALLBACKS:
                del self.tracks[fallbacks[0][1]]
            track = self.tracks[period.model] = Track.start(signal, period.id)
            primary: Track[Any] | None = self.tracks.get(PRIMARY)
            if signal.scale.unit_name == "share" and primary and primary.baseline.size:
                # Or a fallback that fails from its first output would have that as its baseline.
                track.state = WarmingUp(borrowed := min(BORROWED, primary.baseline.size))
                track.seen = primary.baseline.scaled(borrowed)
        elif period.id > track.stint.period:
            track.resume(period.id, signal, origin.moment)
        return track

    def without_failures(self: "Series[Any]", signal: Signal) -> "Series[Histogram]":
        """The series of a kind of failure, as it would be had each of these values been a success."""

        def successes(size: int) -> Histogram:
            return Histogram({100: size}, size, 100 * size)

        series = Series[Histogram](self.events, self.last_seen, self.last_stamp, -1.0, self.timeline.zeroed())
        for model, track in self.tracks.items():
            twin = series.tracks[model] = Track.start(signal, track.stint.period)
            twin.seen = successes(track.seen.size + (track.episode.baseline.size if track.episode else 0))
            twin.window, twin.state = (
                bytes([100]) * len(track.window),
                Steady() if track.is_warm else WarmingUp(),
            )
            for name, strata in track.strata.items():
                twin.strata[name] = Strata(
                    strata.tags, {tag: successes(s.size) for tag, s in strata.seen.items()}
                )
        return series

    def admits(self, track: Track[S], origin: Origin) -> bool:
        """Whether a value's model is known, and the value is not from before an episode's trial."""
        if origin.other_model is not None and track.stint.set_aside < SET_ASIDE:
            track.stint.set_aside += 1
            return False
        return not (track.episode and origin.period.id < track.stint.period)

    def other(self, origin: Origin) -> S | None:
        track = None if origin.other_model is None else self.tracks.get(origin.other_model)
        return track.seen if track else None
