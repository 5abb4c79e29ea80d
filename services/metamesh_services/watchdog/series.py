"""One stream of observations: their order, their history, and which model each came from."""

from typing import Any, Generic

from msgspec import Struct, field

from metamesh.events.cause import Cause, Delivery
from metamesh_services.watchdog.alarm import Alarm
from metamesh_services.watchdog.detectors.base import Sensitivity
from metamesh_services.watchdog.episode import Track
from metamesh_services.watchdog.histogram import SETTLED, Histogram
from metamesh_services.watchdog.periods import FIRST_PERIOD, PRIMARY, Period
from metamesh_services.watchdog.scales import S
from metamesh_services.watchdog.signals import Signal
from metamesh_services.watchdog.strata import Strata
from metamesh_services.watchdog.timeline import Timeline

MAX_FALLBACKS, MAX_VERSIONS = 2, 3
# Just after a switch, this many values that could be either model's are counted but not judged.
SET_ASIDE = 8
BORROWED = 40
# Up to this many values, a late one has all of them judged again. After that, it takes this many late ones.
YOUNG, OVERTAKEN = 100, 16


class Origin(Struct, gc=False):
    """Where an event's observations come from. `place` orders them, and `time` is by the mesh's clock."""

    source: Delivery[Any] | Cause
    sequence: int
    stored_at: float
    place: float
    time: float
    period: Period = FIRST_PERIOD
    # While it is not sure that the work was this period's model's: the model before.
    other_model: str | None = None
    # For the kind of task and each label that is watched, which stratum.
    tags: dict[str, int] | None = None
    version: str | None = None
    # False for an outcome that is only counted.
    is_judged: bool = True

    @property
    def cause(self) -> Cause:
        cause = self.source if isinstance(self.source, Cause) else self.source.cause
        return cause._replace(time=self.place)


class Series(Struct, Generic[S], omit_defaults=True, gc=False):
    events: int = 0
    last_seen: float = 0.0
    # The latest time that an event claimed. `last_seen` does not believe one that is far behind.
    last_stamp: float = 0.0
    unit: float = 0.0
    timeline: Timeline = field(default_factory=Timeline)
    tracks: dict[str, Track[S]] = {}
    first_seen: float = 0.0
    spends_budget: bool = False
    # For each `agent_version`, its values since the newest version arrived, and before that.
    versions: dict[str, Histogram] = {}
    earlier_versions: dict[str, Histogram] = {}

    def count(self, origin: Origin, long_gap: float) -> None:
        self.events += 1
        if self.events == 1:
            self.first_seen = origin.place
        if origin.time > self.last_seen:
            if origin.time - self.last_seen >= long_gap:
                for track in self.tracks.values():
                    track.retry()
            self.last_seen = origin.time
        if (stamp := origin.source.time) > self.last_stamp:
            self.last_stamp = stamp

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

    def track(self, period: Period, signal: Signal) -> Track[S]:
        """The track of the period's model: a new one, or the one that was kept for its return."""
        track = self.tracks.get(period.model)
        if track is None:
            fallbacks = sorted(
                (each.period, model) for model, each in self.tracks.items() if model != PRIMARY
            )
            if period.model and len(fallbacks) >= MAX_FALLBACKS:
                del self.tracks[fallbacks[0][1]]
            track = self.tracks[period.model] = Track.start(signal, period.id)
            primary: Track[Any] | None = self.tracks.get(PRIMARY)
            if signal.scale.counts_failures and primary and primary.baseline.size:
                # Or a fallback that fails from its first output would have that as its baseline.
                track.borrowed = min(BORROWED, primary.baseline.size)
                track.seen = primary.baseline.scaled(track.borrowed)
        elif period.id > track.period:
            track.resume(period.id, signal)
        return track

    def without_failures(self: "Series[Any]", signal: Signal) -> "Series[Histogram]":
        """The series of a kind of failure, as it would be had each of these values been a success."""

        def successes(size: int) -> Histogram:
            return Histogram({100: size}, size, 100 * size)

        series = Series[Histogram](self.events, self.last_seen, self.last_stamp, -1.0, self.timeline.zeroed())
        for model, track in self.tracks.items():
            twin = series.tracks[model] = Track.start(signal, track.period)
            twin.seen = successes(track.seen.size + (track.episode.baseline.size if track.episode else 0))
            twin.window = bytes([100]) * len(track.window)
            for name, strata in track.strata.items():
                twin.strata[name] = Strata(
                    strata.tags, {tag: successes(s.size) for tag, s in strata.seen.items()}
                )
        return series

    def admits(self, track: Track[S], depth: int, origin: Origin) -> bool:
        """Whether it is known which model a value is from, and on which side of the last change it is."""
        if origin.other_model is not None and track.set_aside < SET_ASIDE:
            track.set_aside += 1
            return False
        if track.episode and origin.period.id < track.period:
            return False
        return not (depth and track.has_changed and depth * track.seen.WIDTH >= len(track.window))

    def other(self, origin: Origin) -> S | None:
        track = None if origin.other_model is None else self.tracks.get(origin.other_model)
        return track.seen if track else None

    def relearn(
        self, model: str, late: list[tuple[bytes, Origin]], signal: Signal, sensitivity: Sensitivity
    ) -> list[tuple[Alarm[S], Origin | None, float]]:
        """Judge the window again, after `late` values that came too late for a place in it.

        They join the baseline, unless they are how the series began: then what was taken for the baseline
        may have been the degraded part, and they are judged first. Each alarm comes with the late
        value that raised it, if one did, and with when its change began.
        """
        old = self.tracks[model]
        if late and (old.period or not self.timeline.reopen([origin.sequence for _, origin in late])):
            if sum(old.backfill(value) for value, _ in late) < OVERTAKEN:
                return []
            late = []
        width, track = old.seen.WIDTH, Track.start(signal, old.period)
        self.tracks[model], track.set_aside, track.borrowed = track, old.set_aside, old.borrowed
        if not late:
            track.seen = old.seen.minus(old.window)
            track.detectors = [detector.restarted() for detector in old.detectors]
        window = [old.window[at : at + width] for at in range(0, len(old.window), width)]
        times = [origin.place for _, origin in late] + self.timeline.times()[-len(window) :]
        alarms = []
        for index, value in enumerate([value for value, _ in late] + window):
            if alarm := track.add(value, signal, sensitivity):
                if alarm.is_proposal:
                    track.begin(alarm)
                since = times[min(max(0, index + 1 - alarm.after.size), len(times) - 1)]
                alarms.append((alarm, late[index][1] if index < len(late) else None, since))
        if not track.has_changed:
            track.strata = old.strata
        return alarms
