"""The one life cycle of any signal on one model: warm-up, alarm, trial, return and accept."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any, Generic

from msgspec import Struct, field

from metamesh.events import DetectionKind
from metamesh.events.mesh import SHIFTS
from metamesh_services.watchdog.alarm import RETURN_TRIAL, Alarm
from metamesh_services.watchdog.detectors.base import WARM_UP, WINDOW, Change, Detector, Sensitivity
from metamesh_services.watchdog.histogram import SETTLED
from metamesh_services.watchdog.return_test import ReturnTest
from metamesh_services.watchdog.scales import S
from metamesh_services.watchdog.signals import DETECTORS, Signal
from metamesh_services.watchdog.strata import TASK, Strata

if TYPE_CHECKING:
    StoredDetector = Detector
else:
    StoredDetector = reduce(or_, DETECTORS)

LEARN_SHIFT_AFTER, REVIEW_EVERY = 100, 16
# Fewer values than this cannot show that a second change is a return.
MIN_RETURN = 10


class Episode(Struct, Generic[S], omit_defaults=True, gc=False):
    """`baseline` is frozen for as long as this lasts."""

    baseline: S
    kind: DetectionKind
    test: ReturnTest = field(default_factory=ReturnTest)
    since: float = 0.0
    # Another signal changed with this one, and so can tell whether the cause is still there.
    follows_hint: bool = False
    # It is no news: a shift that was reported and learned before, or a return to above the baseline.
    is_known: bool = False

    @property
    def is_regression(self) -> bool:
        return self.kind not in SHIFTS


class Track(Struct, Generic[S], omit_defaults=True, gc=False):
    """`seen` counts the values since the last change, with the newest of them in `window`."""

    seen: S
    detectors: list[StoredDetector]
    window: bytes = b""
    episode: Episode[S] | None = None
    # The baseline before the last shift, which a model may come back to after a switch.
    former: S | None = None
    has_changed: bool = False
    # How many of the first values stand for the primary's baseline.
    borrowed: int = 0
    # Which period of its model this is, and how many values that period has brought and had set aside.
    period: float = 0.0
    taken: int = 0
    set_aside: int = 0
    # When another signal last changed, and how many values have come since.
    hinted_at: float = 0.0
    since_hint: int = WINDOW
    # The baseline again, split by the kind of task and by each label.
    strata: dict[str, Strata[S]] = {}
    # As stored, so many of the window's first bytes are in a field of their own.
    detached: int = 0

    @classmethod
    def start(cls, signal: Signal, period: float = 0.0) -> "Track[Any]":
        return cls(signal.scale.sample(), [detector() for detector in signal.detectors], period=period)

    @property
    def baseline(self) -> S:
        return self.episode.baseline if self.episode else self.seen

    @property
    def open_kind(self) -> DetectionKind | None:
        return self.episode.kind if self.episode else None

    @property
    def is_warm(self) -> bool:
        return self.has_changed or self.seen.size - self.borrowed >= WARM_UP

    def stratum(self, segment: int) -> S | None:
        by_label = (strata.seen for name, strata in self.strata.items() if name != TASK)
        return next((seen[segment] for seen in by_label if segment in seen), None)

    def newest(self, length: int) -> bytes:
        return self.window[-length * self.seen.WIDTH :] if length else b""

    def add(
        self,
        value: bytes,
        signal: Signal,
        sensitivity: Sensitivity,
        depth: int = 0,
        other: S | None = None,
        tags: dict[str, int] | None = None,
    ) -> Alarm[S] | None:
        """Take a value that belongs before the newest `depth`.

        `other` is the model that was just switched from, if this value could still be one of its.
        """
        episode, scale, verdict, found = self.episode, signal.scale, None, None
        if episode and (not depth or episode.test.on_trial):
            odds = scale.return_odds(value, episode.baseline, self.seen)
            verdict = episode.test.add(odds, scale.return_evidence)
        for detector in self.detectors:
            if (change := detector.update(value, self, sensitivity)) and not found:
                found = detector, change
        self.count(value, depth, tags)
        if episode is None:
            return found and self._on_change(*found, signal, other)
        if verdict == "back":
            self._end(episode)
            return None
        alarm = found and self._on_change(*found, signal, None)
        if alarm or not self.episode:
            return alarm
        if verdict == "still_bad":
            after = scale.sample().plus(self.newest(episode.test.steps))
            return Alarm(episode.kind, RETURN_TRIAL, episode.baseline, after)
        return self._review(episode, signal) if signal.shift else None

    def count(self, value: bytes, depth: int, tags: dict[str, int] | None) -> None:
        """Take a value without judging it."""
        window, seen, width = self.window, self.seen, len(value)
        if (tags or self.strata) and not self.episode:
            self._tag(value, depth, tags or {})
        if depth:
            place = max(0, len(window) - depth * width)
            window = window[:place] + value + window[place:]
        else:
            window += value
        seen.add(value)
        if len(window) > seen.KEPT * width:
            if seen.is_settled(oldest := window[:width]):
                seen.add(oldest, -1)
            window = window[width:]
        self.window = window
        self.taken += 1
        if self.since_hint < WINDOW:
            self.since_hint += 1

    def _tag(self, value: bytes, depth: int, tags: dict[str, int]) -> None:
        known, sample = self.strata, type(self.seen)
        for dimension, tag in tags.items():
            strata = known.get(dimension) or known.setdefault(dimension, Strata())
            strata.add(tag, value, depth, self.window, sample)
        for dimension in known.keys() - tags.keys() if len(known) > len(tags) else ():
            known[dimension].add(0, value, depth, self.window, sample)
            if not any(known[dimension].tags):
                del known[dimension]

    def _on_change(
        self, detector: Detector, change: Change, signal: Signal, other: S | None
    ) -> Alarm[S] | None:
        scale, episode, values = signal.scale, self.episode, self.newest(change.length)
        before, after = self.seen.minus(values), scale.sample().plus(values)
        if detector.KIND is DetectionKind.TRAFFIC_SHIFT:
            return Alarm(detector.KIND, detector.name, before, after, change.evidence)
        if change.direction == "better":
            self._on_rise(values, after, signal)
            return None
        if (
            other
            and before.size > self.taken
            and after.size + 4 >= self.taken
            and scale.evidence(after, other) < 0
        ):
            # All that came since the switch was still the other model's.
            self.restart(before)
            self.taken = 0
            return None
        if (
            other
            and after.size <= self.taken
            and scale.evidence(before, other) < 0 < before.size < self.taken
        ):
            # What it took for its baseline was still the other model's.
            self.restart(scale.sample(), values)
            return None
        if episode:
            before = episode.baseline
        has_fallen = scale.has_fallen(after, before, is_sure=change.direction == "worse" and not episode)
        if has_fallen is None and not detector.KIND:
            return None
        kind = detector.KIND or (signal.regression if has_fallen else signal.shift)
        if kind and (not episode or (kind != episode.kind and (detector.KIND or not episode.is_regression))):
            return Alarm(kind, detector.name, before, after, change.evidence, is_proposal=True)
        if episode and (has_fallen or after.size >= MIN_RETURN):
            # A change within an episode is no news, but may be its end.
            self.restart(scale.sample(), values)
            if not has_fallen and scale.evidence(after, before) < 0:
                self._end(episode)
        return None

    def _on_rise(self, values: bytes, after: S, signal: Signal) -> None:
        episode = self.episode
        if episode and not (signal.shift and signal.scale.is_higher(after, episode.baseline)):
            self._end(episode, values)
            return
        self.restart(signal.scale.sample(), values)
        self.has_changed, self.strata = True, {}
        if episode and signal.shift:
            self.episode = Episode(episode.baseline, signal.shift, since=episode.since, is_known=True)

    def begin(self, alarm: Alarm[S]) -> None:
        """Open the episode that `alarm` proposed."""
        values = self.newest(alarm.after.size)
        self._untag(values)
        self.restart(type(self.seen)(), values)
        self.episode = Episode(alarm.before, alarm.kind, follows_hint=self.since_hint < WINDOW)
        self.former, self.has_changed = None, True

    def disown(self, length: int) -> None:
        """The newest values show a change that is another series', so they do not join this baseline."""
        values = self.newest(min(length, self.seen.size - 1))
        self._untag(values)
        self.restart(self.seen.minus(values))
        self.has_changed = True

    def _untag(self, values: bytes) -> None:
        for strata in self.strata.values():
            strata.remove(values)

    def restart(self, earlier: S, window: bytes = b"") -> None:
        """Start a new baseline from these values, with no evidence of a change."""
        self.seen, self.window = earlier.plus(window), window
        self.forget_evidence()

    def forget_evidence(self) -> None:
        self.detectors = [detector.restarted() for detector in self.detectors]

    def _review(self, episode: Episode[S], signal: Signal) -> Alarm[S] | None:
        seen, scale = self.seen, signal.scale
        if episode.test.on_trial or self.taken % REVIEW_EVERY or seen.size < REVIEW_EVERY or not signal.shift:
            return None
        if scale.evidence(seen, episode.baseline) < 0:
            self._end(episode)
        elif scale.is_regression(seen, episode.baseline, episode.is_regression):
            if not episode.is_regression:
                episode.kind, episode.is_known = signal.regression, False
                return Alarm(episode.kind, "bayes_factor", episode.baseline, seen.plus(b""))
        elif episode.is_regression:
            episode.kind = signal.shift
        elif seen.size >= LEARN_SHIFT_AFTER and (episode.is_known or self.taken >= LEARN_SHIFT_AFTER):
            self._learn()
            self.former = episode.baseline
        return None

    def _end(self, episode: Episode[S], values: bytes = b"") -> None:
        self.restart(episode.baseline, values or self.newest(5))
        self.episode, self.former, self.since_hint = None, None, WINDOW

    def backfill(self, value: bytes) -> bool:
        """Take a value from before the window. Once there has been a change, its side of it is unknown."""
        if is_learning := not self.has_changed and self.seen.size < SETTLED:
            self.seen.add(value)
        return is_learning

    def hint(self, time: float, values_since: int) -> None:
        """Another signal changed at this time."""
        self.hinted_at, self.since_hint = time, min(values_since, WINDOW)
        if self.episode and self.seen.size <= values_since + 64:
            self.episode.follows_hint = True

    def fail_trial(self) -> Alarm[S] | None:
        """The signal that changed with this one is as it was then, so there is no need to wait."""
        episode = self.episode
        if not (episode and episode.is_regression and episode.follows_hint and episode.test.on_trial):
            return None
        episode.test = ReturnTest()
        return Alarm(episode.kind, RETURN_TRIAL, episode.baseline, self.seen.plus(b""), {"inferred": True})

    def resume(self, period: float, signal: Signal) -> None:
        """Its model is back in use, and is judged on new values only."""
        self.period, self.taken, self.set_aside = period, 0, 0
        self.restart(self.seen)
        if not self.episode and self.former and signal.shift and self.seen.size < SETTLED:
            self.episode = Episode(self.former, signal.shift, since=period, is_known=True)
        if self.episode:
            self.episode.test = ReturnTest(on_trial=True)

    def retry(self) -> None:
        """Its incident has closed as idle, so a regression that new values bear out is news again."""
        if self.episode and self.episode.is_regression:
            self.episode.test = ReturnTest(on_trial=True)

    def accept(self) -> None:
        """What came since the change is the baseline. If none was seen yet, what comes next is."""
        if not self.episode:
            self.restart(type(self.seen)())
            self.has_changed, self.borrowed = False, 0
        self._learn()

    def _learn(self) -> None:
        self.episode, self.former, self.strata, self.since_hint = None, None, {}, WINDOW
        self.detectors = [detector.relearning() for detector in self.detectors]
