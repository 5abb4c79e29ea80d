"""One model's confidence under one protocol: its baseline, and the episodes in which it leaves it."""

from dataclasses import dataclass, field
from math import log

from metamesh.confidence.regression import halves_apart
from metamesh.events import DetectionKind
from metamesh_services.watchdog.alarm import Alarm
from metamesh_services.watchdog.comeback import Comeback
from metamesh_services.watchdog.histogram import BIN_OF, CENTRES, Histogram
from metamesh_services.watchdog.plain_drops import NEAR, SLIDE_UNTIL, collapse, late_collapse, rebound, slide
from metamesh_services.watchdog.regime import BASELINE, MIN_BEFORE, Regime
from metamesh_services.watchdog.settings import WatchdogSettings

WARM_UP = 20
LEARN_SHIFT_AFTER = 100
# The log of the evidence that ends an episode: ten values at the least.
BACK = 12.0
REVIEW_EVERY = 16
# The drop in the mean, and in standard errors, that makes a change a regression: at once, and on review.
FELL, CLEARLY_FELL = (0.02, 1.5), (0.04, 3.0)
UNCLEAR_UNTIL = 24


@dataclass(slots=True)
class Episode:
    """`baseline` is frozen for as long as this lasts."""

    baseline: Histogram
    regressed: bool
    comeback: Comeback = field(default_factory=Comeback)
    since: float = 0.0


@dataclass(slots=True)
class ConfidenceTrack:
    regime: Regime = field(default_factory=Regime)
    episode: Episode | None = None
    # The baseline before the last shift, which a model may come back to after a switch.
    former: Histogram | None = None
    # Which turn of its model this is, and how many values that turn has brought and had set aside.
    turn: float = 0.0
    taken: int = 0
    set_aside: int = 0
    has_changed: bool = False
    # Unrounded values, kept only for the classic rule.
    classic: list[float] = field(default_factory=list)
    changed_at: float = 0.0

    @property
    def baseline(self) -> Histogram:
        return self.episode.baseline if self.episode else self.regime.seen

    @property
    def is_warm(self) -> bool:
        return self.has_changed or self.regime.seen.size >= WARM_UP

    @property
    def has_just_failed_trial(self) -> bool:
        comeback = self.episode.comeback if self.episode else None
        return comeback is not None and comeback.failed_at == comeback.steps

    def add(
        self, value: float, settings: WatchdogSettings, depth: int = 0, other: Histogram | None = None
    ) -> Alarm | None:
        """Take a value that belongs before the newest `depth`.

        `other` is the model that was just switched from, if this value could still be one of its.
        """
        percent, regime, episode = round(value * 100), self.regime, self.episode
        if depth and self.has_changed and depth >= len(regime.window):
            # It may be from before the last change, and would then look like another.
            return None
        self.taken += 1
        verdict = None
        if episode and (not depth or episode.comeback.on_trial):
            index = BIN_OF[percent]
            verdict = episode.comeback.add(
                log(episode.baseline.share(index) / regime.seen.share(index)), BACK
            )
        evidence = regime.add(percent, depth)
        if settings.classic.enabled:
            self.classic.insert(max(0, len(self.classic) - depth), value)
            del self.classic[: -settings.classic.window_n]
        if episode is None:
            if depth and regime.seen.size <= SLIDE_UNTIL and (length := late_collapse(regime, depth)):
                return self._change("collapse", length, other)
            return self._look(evidence, settings, other)
        if verdict == "back":
            self._end(episode)
            return None
        if episode.regressed and (length := rebound(regime, episode.baseline)):
            self._rebound(episode, regime.window[-length:])
            return None
        if verdict == "still_bad" and episode.regressed:
            after = Histogram.of(regime.window[-episode.comeback.steps :])
            return _alarm("return_trial", episode.baseline, after, regressed=True)
        return self._look(evidence, settings, None) or self._review()

    def backfill(self, values: list[float], settings: WatchdogSettings) -> Alarm | None:
        """Take values from before the window, and weigh the window anew."""
        learned = sum(self.regime.backfill(round(value * 100)) for value in values)
        return self._look(self.regime.reconsider(), settings, None) if learned and not self.episode else None

    def resume(self, turn: float) -> None:
        """Its model is back in use, and is judged on new values only."""
        self.turn, self.taken, self.set_aside, self.classic = turn, 0, 0, []
        self.regime = self.regime.successor(self.regime.seen)
        if not self.episode and self.former and self.regime.seen.size < BASELINE:
            self.episode = Episode(self.former, regressed=False, since=turn)
        if self.episode:
            self.episode.comeback = Comeback(on_trial=True)

    def accept(self) -> None:
        """What came since the change is the baseline. If none was seen yet, what comes next is."""
        if not self.episode:
            self.regime, self.has_changed = self.regime.successor(Histogram()), False
        self.episode, self.former, self.classic = None, None, []

    def _look(self, evidence: float, settings: WatchdogSettings, other: Histogram | None) -> Alarm | None:
        regime, classic = self.regime, settings.classic
        if (
            classic.enabled
            and len(self.classic) == classic.window_n <= len(regime.window)
            and (means := halves_apart(self.classic, classic.drop_threshold))
        ):
            alarm = self._change("classic", classic.window_n - classic.window_n // 2, other)
            halves = {"older_mean": round(means[0], 4), "newer_mean": round(means[1], 4)}
            return alarm and alarm._replace(evidence=alarm.evidence | halves)
        if length := collapse(regime):
            return self._change("collapse", length, other)
        if length := slide(regime):
            return self._change("slide", length, other)
        if not regime.is_enough(evidence, settings.false_alarms_per_100k):
            return None
        length = regime.change_length()
        return None if self._is_unclear(length) else self._change("bayes_factor", length, other)

    def _is_unclear(self, length: int) -> bool:
        """Whether a few more values must tell a regression from a shift, or either from a return."""
        values = self.regime.window[-length:]
        before, after = self.regime.seen.minus(values), Histogram.of(values)
        if self.episode and length < MIN_BEFORE and not after.is_below(self.episode.baseline, *FELL):
            return True
        return (
            length < UNCLEAR_UNTIL
            and after.is_below(before, FELL[0], 0)
            and not after.is_below(before, *FELL)
        )

    def _change(self, detector: str, length: int, other: Histogram | None) -> Alarm | None:
        regime, episode = self.regime, self.episode
        values = regime.window[-length:]
        before, after = regime.seen.minus(values), Histogram.of(values)
        if other and before.size > self.taken and length + 4 >= self.taken and after.fits(other):
            # All that came since the switch was still the other model's.
            self.regime, self.taken = regime.successor(before), 0
            return None
        self.regime, self.classic = regime.successor(Histogram(), values), []
        if other and regime.seen.size <= self.taken and before.fits(other):
            # What it took for its baseline was still the other model's.
            return None
        self.has_changed = True
        regressed = detector != "bayes_factor" or after.is_below(before, *FELL)
        if episode and length >= MIN_BEFORE and after.fits(episode.baseline):
            self._end(episode)
            return None
        if episode and (episode.regressed or not regressed or not after.is_below(episode.baseline, *FELL)):
            return None
        self.episode, self.former = Episode(episode.baseline if episode else before, regressed), None
        return _alarm(detector, self.episode.baseline, after, regressed)

    def _review(self) -> Alarm | None:
        """More values tell better than the first few what kind of change it was."""
        episode, seen = self.episode, self.regime.seen
        if not episode or episode.comeback.on_trial or self.taken % REVIEW_EVERY or seen.size < REVIEW_EVERY:
            return None
        if seen.fits(episode.baseline):
            self._end(episode)
        elif episode.regressed:
            # Back at its old level in a new shape, it is a mere shift.
            slack = 0.01 if seen.size >= LEARN_SHIFT_AFTER else 0.0
            episode.regressed = seen.mean < episode.baseline.mean - slack
        elif seen.is_below(episode.baseline, *CLEARLY_FELL):
            episode.regressed = True
            return _alarm("bayes_factor", episode.baseline, seen, regressed=True)
        elif seen.size >= LEARN_SHIFT_AFTER:
            self.episode, self.former = None, episode.baseline
        return None

    def _rebound(self, episode: Episode, values: bytes) -> None:
        if Histogram.of(values).mean <= episode.baseline.mean + NEAR:
            self._end(episode)
            return
        # Higher than before is learned like a shift, but is no news.
        self.regime = self.regime.successor(Histogram(), values)
        episode.regressed, episode.comeback = False, Comeback()

    def _end(self, episode: Episode) -> None:
        self.regime = self.regime.successor(episode.baseline, self.regime.window[-5:])
        self.episode, self.former, self.classic = None, None, self.classic[-5:]


def _alarm(detector: str, before: Histogram, after: Histogram, regressed: bool) -> Alarm:
    moves = [
        (now / after.size, was / before.size) for now, was in zip(after.counts, before.counts, strict=True)
    ]
    distance = sum(abs(now - was) for now, was in moves) / 2
    (now, was), centre = max(zip(moves, CENTRES, strict=True), key=lambda move: abs(move[0][0] - move[0][1]))
    means = f"from {before.mean:.2f} to {after.mean:.2f} over the last {after.size} outputs"
    shape = f"values near {centre / 100:g} went from {was:.0%} to {now:.0%} of all"
    evidence = {
        "baseline_mean": round(before.mean, 4),
        "recent_mean": round(after.mean, 4),
        "baseline_count": before.size,
        "recent_count": after.size,
        "distance": round(distance, 3),
    }
    if not regressed:
        summary = f"Confidence changed its pattern: {shape}, and the mean {means}."
        return Alarm(DetectionKind.CONFIDENCE_SHIFT, detector, distance / 2, summary, evidence, after.size)
    summary = f"Confidence fell {means}; {shape}."
    if detector == "return_trial":
        summary = f"Confidence is still off since the model came back: it went {means}."
    severity = 0.4 + 1.5 * (before.mean - after.mean)
    return Alarm(DetectionKind.CONFIDENCE_REGRESSION, detector, severity, summary, evidence, after.size)
