"""A signal on one model: its baseline, its detectors, and the moves between its `states`."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any, Generic

from msgspec import Struct, field

from metamesh.events import DetectionKind
from metamesh_services.watchdog.detectors.base import WARM_UP, WINDOW, Change, Detector, Sensitivity
from metamesh_services.watchdog.series import thinning
from metamesh_services.watchdog.series.alarm import RETURN_TRIAL, WITHDRAWN_EXCUSE, Alarm
from metamesh_services.watchdog.series.excuse import Excuse
from metamesh_services.watchdog.series.histogram import SETTLED
from metamesh_services.watchdog.series.scales import S
from metamesh_services.watchdog.series.states import Episode, OnTrial, Steady, WarmingUp
from metamesh_services.watchdog.series.strata import TASK, Strata
from metamesh_services.watchdog.series.timeline import Moment
from metamesh_services.watchdog.signals import DETECTORS, Signal

if TYPE_CHECKING:
    StoredDetector = Detector
else:
    StoredDetector = reduce(or_, DETECTORS)

Found = tuple[Detector, Change]

LEARN_SHIFT_AFTER, REVIEW_EVERY = 100, 16
# Fewer values than this cannot show that a second change is a return.
MIN_RETURN = 10


class Stint(Struct, omit_defaults=True, gc=False):
    """The latest period in which the model was in use, and how many values it brought and had set aside."""

    period: float = 0.0
    taken: int = 0
    set_aside: int = 0


class Track(Struct, Generic[S], omit_defaults=True, gc=False):
    """`seen` counts the values since the last change, with the newest of them in `window`."""

    seen: S
    detectors: list[StoredDetector]
    state: WarmingUp | Steady[S] | Episode[S] | OnTrial[S] = field(default_factory=WarmingUp)
    window: bytes = b""
    # Which sources the newest values repeat.
    marks: bytes = b""
    # The baseline again, split by the kind of task and by each label.
    strata: dict[str, Strata[S]] = {}
    stint: Stint = field(default_factory=Stint)
    # The ordinal at which another signal last changed, and how many values have come since.
    hinted_at: float = 0.0
    since_hint: int = WINDOW
    # While a question is open: the baseline as it was before the change.
    held: S | None = None
    excuse: Excuse[S] | None = None

    @classmethod
    def start(cls, signal: Signal, period: float = 0.0) -> "Track[Any]":
        return cls(signal.scale.sample(), [detector() for detector in signal.detectors], stint=Stint(period))

    @property
    def episode(self) -> Episode[S] | None:
        return self.state if isinstance(self.state, Episode) else None

    @property
    def baseline(self) -> S:
        return self.state.baseline if isinstance(self.state, Episode) else self.held or self.seen

    @property
    def former(self) -> S | None:
        return self.state.former if isinstance(self.state, Steady) else None

    @property
    def open_kind(self) -> DetectionKind | None:
        return self.state.kind if isinstance(self.state, Episode) else None

    @property
    def is_warm(self) -> bool:
        return not isinstance(self.state, WarmingUp)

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
        other: S | None = None,
        tags: dict[str, int] | None = None,
        marks: bytes = b"",
    ) -> Alarm[S] | None:
        """`other` is the model that was just switched from, if this value could still be one of its."""
        episode, scale, result = self.episode, signal.scale, None
        if episode:
            result = episode.weigh(
                scale.return_odds(value, episode.baseline, self.seen), scale.return_evidence
            )
        found = self._detect(value, sensitivity)
        self._count(value, None if episode else tags or {}, marks)
        if episode is None:
            if (excuse := self.excuse) and tags and excuse.is_decided_by(value, tags, self.seen, scale):
                self.excuse, after = None, scale.sample().plus(self.newest(excuse.length))
                if after.size:
                    return Alarm(signal.regression, WITHDRAWN_EXCUSE, excuse.before, after, is_proposal=True)
            found = self._thinned(found, sensitivity) if found and self.marks else found
            return found and self._on_change(*found, signal, other)
        if result == "back":
            self._end(episode)
            return None
        trial_length = 0
        if result and isinstance(episode, OnTrial):
            self.state, trial_length = episode.failed(), episode.steps
        alarm = found and self._on_change(*found, signal, None)
        if alarm or not self.episode:
            return alarm
        if trial_length:
            after = scale.sample().plus(self.newest(trial_length))
            return Alarm(episode.kind, RETURN_TRIAL, episode.baseline, after)
        return self._review(episode, signal) if signal.shift else None

    def _detect(self, value: bytes, sensitivity: Sensitivity) -> Found | None:
        found = None
        for detector in self.detectors:
            if (change := detector.update(value, self, sensitivity)) and not found:
                found = detector, change
        return found

    def _thinned(self, found: Found, sensitivity: Sensitivity) -> Found | None:
        """Judge a change again, on only so many of its values from each source."""
        (detector, change), width = found, self.seen.WIDTH
        marks = thinning.of_newest(self.marks, length := min(change.length, len(self.window) // width))
        places, is_of_traffic = thinning.within_bound(marks), detector.KIND is DetectionKind.TRAFFIC_SHIFT
        if len(places) == length or change.direction == "better" or is_of_traffic:
            return found
        values, again = self.newest(length), None
        tags = self._take_back(values, length)
        for left, place in zip(reversed(range(len(places))), places, strict=True):
            value = values[place * width : (place + 1) * width]
            if (now := self._detect(value, sensitivity)) and not again:
                again = now[0], now[1]._replace(length=now[1].length + left)
            self._count(value, {name: each[place] for name, each in tags.items()}, marks[place])
        return again

    def _take_back(self, values: bytes, length: int) -> dict[str, bytes]:
        """As if the newest values had not come. Return their tags."""
        earlier = self.window[: -len(values)]
        self.restart(self.seen.minus(values))
        self.window, self.marks = earlier, self.marks[: -length * thinning.MARK_BYTES]
        self.stint.taken -= length
        if self.since_hint < WINDOW:
            self.since_hint = max(0, self.since_hint - length)
        return {name: strata.take_back(values) for name, strata in self.strata.items()}

    def _count(self, value: bytes, tags: dict[str, int] | None, marks: bytes) -> None:
        """With `tags` of None, the strata learn nothing."""
        seen, width = self.seen, len(value)
        if tags is not None and (tags or self.strata):
            self._tag(value, tags)
        window = self.window + value
        seen.add(value)
        if len(window) > seen.KEPT * width:
            if seen.is_settled(oldest := window[:width]):
                seen.add(oldest, -1)
            window = window[width:]
        self.window = window
        if marks or self.marks:
            self.marks = thinning.appended(self.marks, marks, seen.KEPT)
        self.stint.taken += 1
        if self.since_hint < WINDOW:
            self.since_hint += 1
        if type(self.state) is WarmingUp and seen.size - self.state.borrowed >= WARM_UP:
            self.state = Steady()

    def _tag(self, value: bytes, tags: dict[str, int]) -> None:
        known, sample = self.strata, type(self.seen)
        for dimension, tag in tags.items():
            strata = known.get(dimension) or known.setdefault(dimension, Strata())
            strata.add(tag, value, self.window, sample)
        for dimension in known.keys() - tags.keys() if len(known) > len(tags) else ():
            known[dimension].add(0, value, self.window, sample)
            if not any(known[dimension].tags):
                del known[dimension]

    def _on_change(
        self, detector: Detector, change: Change, signal: Signal, other: S | None
    ) -> Alarm[S] | None:
        scale, episode, values = signal.scale, self.episode, self.newest(change.length)
        before, after, taken = self.seen.minus(values), scale.sample().plus(values), self.stint.taken
        if detector.KIND is DetectionKind.TRAFFIC_SHIFT:
            return Alarm(detector.KIND, detector.name, before, after, change.evidence)
        if change.direction == "better":
            self._on_rise(values, after, signal)
            return None
        if other and before.size > taken and after.size + 4 >= taken and scale.evidence(after, other) < 0:
            # All that came since the switch was still the other model's.
            self.restart(before)
            self.stint.taken = 0
            return None
        if other and after.size <= taken and scale.evidence(before, other) < 0 < before.size < taken:
            # What it took for its baseline was still the other model's.
            self.restart(scale.sample(), values)
            self.state = WarmingUp() if after.size < WARM_UP else Steady()
            return None
        if episode or self.held:
            before = self.baseline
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
        self.rebase(signal.scale.sample(), values)
        self.strata, self.held = {}, None
        if episode and signal.shift:
            self.state = Episode(episode.baseline, signal.shift, episode.since, is_known=True)

    def begin(self, alarm: Alarm[S]) -> None:
        """Open the episode that `alarm` proposed."""
        values = self.newest(alarm.after.size)
        self._untag(values)
        self.restart(type(self.seen)(), values)
        follows_hint, self.held = self.since_hint < WINDOW, None
        self.state = Episode(alarm.before, alarm.kind, alarm.since, follows_hint, release=alarm.release)

    def hold(self, length: int) -> None:
        """The baseline is to learn nothing from its newest values, or from any that follow."""
        if (
            not (self.held or self.episode)
            and (earlier := self.seen.minus(self.newest(length))).size >= WARM_UP
        ):
            self.held = earlier

    def disown(self, length: int) -> None:
        """The newest values show a change that is another series', so they do not join this baseline."""
        values = self.newest(min(length, self.seen.size - 1))
        self._untag(values)
        self.rebase(self.seen.minus(values))

    def _untag(self, values: bytes) -> None:
        for strata in self.strata.values():
            strata.take_back(values)
            strata.tags = b""

    def restart(self, earlier: S, window: bytes = b"") -> None:
        """Go on from these values, with no evidence of a change."""
        self.seen, self.window = earlier.plus(window), window
        self.detectors = [detector.restarted() for detector in self.detectors]

    def rebase(self, earlier: S, window: bytes = b"") -> None:
        """Restart after a change. However few the values, that is no new warm-up."""
        self.restart(earlier, window)
        if not self.is_warm:
            self.state = Steady()

    def _review(self, episode: Episode[S], signal: Signal) -> Alarm[S] | None:
        seen, scale, taken = self.seen, signal.scale, self.stint.taken
        if (
            isinstance(episode, OnTrial)
            or taken % REVIEW_EVERY
            or seen.size < REVIEW_EVERY
            or not signal.shift
        ):
            return None
        if scale.evidence(seen, episode.baseline) < 0:
            self._end(episode)
        elif scale.is_regression(seen, episode.baseline, episode.is_regression):
            if not episode.is_regression:
                episode.kind, episode.is_known = signal.regression, False
                return Alarm(episode.kind, "bayes_factor", episode.baseline, seen.plus(b""))
        elif episode.is_regression:
            episode.kind = signal.shift
        elif (
            seen.size >= LEARN_SHIFT_AFTER
            and (episode.is_known or taken >= LEARN_SHIFT_AFTER)
            and not episode.is_pinned
        ):
            self._learn(Steady(former=episode.baseline))
        return None

    def _end(self, episode: Episode[S], values: bytes = b"") -> None:
        self.restart(episode.baseline, values or self.newest(5))
        self.state, self.since_hint = Steady(), WINDOW

    def hint(self, ordinal: float, values_since: int) -> None:
        """Another signal changed at this ordinal."""
        self.hinted_at, self.since_hint = ordinal, min(values_since, WINDOW)
        if self.episode and self.seen.size <= values_since + 64:
            self.episode.follows_hint = True

    def fail_trial(self) -> Alarm[S] | None:
        """The signal that changed with this one is as it was then, so there is no need to wait."""
        trial = self.state
        if not (isinstance(trial, OnTrial) and trial.is_regression and trial.follows_hint):
            return None
        self.state, evidence = trial.failed(), {"inferred": True}
        return Alarm(
            trial.kind, RETURN_TRIAL, trial.baseline, self.seen.plus(b""), evidence, since=trial.since
        )

    def resume(self, period: float, signal: Signal, now: Moment) -> None:
        """A switch has ended, or its model is back in use. It is judged on new values only."""
        self.stint = Stint(period)
        self.restart(self.seen)
        self.recall_shift(signal, now)
        if self.episode:
            self.state = self.episode.on_trial()

    def recall_shift(self, signal: Signal, since: Moment) -> None:
        """Watch for a return from the shift that was last learned."""
        if self.former and signal.shift and self.seen.size < SETTLED:
            self.state = Episode(self.former, signal.shift, since, is_known=True)

    def retry(self) -> None:
        """Its incident has closed, so a regression that new values bear out is news again."""
        if self.episode and self.episode.is_regression and not self.episode.is_on_trial:
            self.state = self.episode.on_trial()

    def accept(self) -> None:
        """What came since the change is the baseline. If none was seen yet, what comes next is."""
        if not self.episode:
            self.restart(type(self.seen)())
        former = self.baseline if self.episode and not self.episode.is_regression else None
        self._learn(Steady(former) if self.episode else WarmingUp())

    def _learn(self, state: WarmingUp | Steady[S]) -> None:
        self.state, self.strata, self.since_hint, self.held, self.excuse = state, {}, WINDOW, None, None
        self.detectors = [detector.relearning() for detector in self.detectors]
