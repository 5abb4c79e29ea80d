"""One model's share of correct outcomes: its baseline, and the episodes in which it is under it."""

from dataclasses import dataclass, field
from math import log, sqrt

from metamesh.events import DetectionKind
from metamesh_services.watchdog.alarm import Alarm
from metamesh_services.watchdog.comeback import Comeback
from metamesh_services.watchdog.streaks import Streaks

WINDOW = 256
# Past this the baseline learns only improvements, so that a slow decline cannot become the norm.
BASELINE = 2000
WARM_UP = 20
# The drops that it looks for, as factors on the odds of being right, and the weight of each.
DROPS = ((1 / 2, 0.3), (1 / 4, 0.6), (1 / 12, 0.1))
# The evidence that is passed about once in N healthy outcomes is N times this. Found by simulation.
CALIBRATION = 1.5
# The log of the evidence that ends an episode.
BACK = 11.0
# A change in confidence is rare and says where to look, so this many outcomes after it face a lower bar,
# which a harmless change passes once in 100 / false_alarms_per_100k times at most.
SUSPECT_FOR, SUSPECT_BAR = 64, 100
# Outcomes lag their outputs, so the drop may begin some way in: by this many outcomes on average.
LAG = 8


def _rate(right: int, size: int) -> float:
    return (right + 0.5) / (size + 1)


def _lowered(rate: float, factor: float) -> float:
    return rate * factor / (1 - rate + rate * factor)


@dataclass(slots=True)
class Drop:
    """The baseline, frozen for as long as accuracy is under it."""

    right: int
    size: int
    comeback: Comeback = field(default_factory=Comeback)
    since: float = 0.0
    # Whether confidence changed with it, and so can tell whether its cause is still there.
    shows_in_confidence: bool = False


@dataclass(slots=True)
class AccuracyTrack:
    """`right` of `size` outcomes since the last change were correct, counting those in `window`."""

    right: int = 0
    size: int = 0
    window: bytes = b""
    # A Shiryaev-Roberts sum for each of DROPS.
    sums: list[float] = field(default_factory=lambda: [0.0] * len(DROPS))
    episode: Drop | None = None
    turn: float = 0.0
    set_aside: int = 0
    has_changed: bool = False
    # When confidence last changed, and how many outcomes have come since.
    suspected_at: float = 0.0
    suspects: int = WINDOW
    streaks: Streaks = field(default_factory=Streaks)

    @property
    def baseline(self) -> float | None:
        right, size = (self.episode.right, self.episode.size) if self.episode else (self.right, self.size)
        return right / size if size else None

    @property
    def recent(self) -> float | None:
        window = self.window[-100:]
        return sum(window) / len(window) if window else None

    def add(self, correct: bool, false_alarms_per_100k: float) -> Alarm | None:
        rate, leaving = _rate(self.right, self.size), self.window[:1]
        if len(self.window) >= WINDOW and self.size >= BASELINE:
            self.right, self.size = self.right - leaving[0], self.size - 1
        self.right, self.size = self.right + correct, self.size + 1
        self.window = self.window[1 - WINDOW :] + correct.to_bytes()
        self.suspects = min(self.suspects + 1, WINDOW)
        if self.episode:
            return self._follow(self.episode, correct, rate)
        if self.size <= WARM_UP:
            return None
        evidence = 0.0
        for index, (factor, weight) in enumerate(DROPS):
            self.sums[index] = (
                (self.sums[index] + 1) * (factor if correct else 1) / (1 - rate + rate * factor)
            )
            evidence += weight * self.sums[index]
        self.streaks.add(correct - rate)
        needed = CALIBRATION * 100_000 / false_alarms_per_100k
        if evidence >= needed and evidence >= needed**self.streaks.spread:
            return self._drop("shiryaev_roberts")
        if self.suspects <= SUSPECT_FOR and self._suspicion() >= max(10, SUSPECT_BAR / false_alarms_per_100k):
            return self._drop("after_confidence_change")
        if correct and len(self.window) == WINDOW:
            self._learn_improvement(rate)
        return None

    def suspect(self, changed_at: float, outcomes_since: int) -> None:
        """Confidence changed at this time."""
        self.suspected_at, self.suspects = changed_at, outcomes_since
        if self.episode and self.size <= outcomes_since + SUSPECT_FOR:
            self.episode.shows_in_confidence = True

    def fail_trial(self) -> Alarm | None:
        """Confidence is as it was during the drop, so there is no need to wait for outcomes."""
        episode = self.episode
        if not (episode and episode.shows_in_confidence and episode.comeback.on_trial):
            return None
        episode.comeback = Comeback()
        was, now = episode.right / episode.size, self.right / self.size
        summary = (
            f"The model came back with the confidence that it had while {now:.0%} of its outcomes were "
            f"correct, against {was:.0%} before."
        )
        return _alarm("return_trial", episode, self.right, self.size)._replace(summary=summary)

    def _suspicion(self) -> float:
        """The Bayes factor for a drop that began with the change in confidence, or soon after."""
        since = self.window[-self.suspects :]
        if self.size - len(since) < WARM_UP:
            return 0.0
        right, size = self.right - sum(since), self.size - len(since)
        # The baseline is only an estimate, so take it a standard error lower.
        rate = _rate(right, size)
        rate = max(rate / 2, rate - sqrt(rate * (1 - rate) / size))
        evidence, not_yet = 0.0, 1.0
        for correct in since:
            evidence = (evidence + not_yet / LAG) * (1 / 4 if correct else 1) / (1 - rate + rate / 4)
            not_yet *= 1 - 1 / LAG
        return evidence

    def backfill(self, correct: bool) -> None:
        """Take an outcome from before the window. Once there has been a change, its side is unknown."""
        if not self.has_changed and self.size < BASELINE:
            self.right, self.size = self.right + correct, self.size + 1

    def resume(self, turn: float) -> None:
        """Its model is back in use, and is judged on new outcomes only."""
        self.turn, self.set_aside, self.window = turn, 0, b""
        if self.episode:
            self.episode.comeback = Comeback(on_trial=True)

    def accept(self) -> None:
        """What came since the change is the baseline. If none was seen yet, what comes next is."""
        if not self.episode:
            self._restart(0, 0, b"")
        self.episode, self.suspects = None, WINDOW

    def is_far_under(self, rate: float) -> bool:
        """Whether it is surely ten points or more under `rate`."""
        own = _rate(self.right, self.size)
        return own + 2.5 * sqrt(own * (1 - own) / max(self.size, 1)) < rate - 0.1

    def _restart(self, right: int, size: int, window: bytes) -> None:
        self.right, self.size, self.window = right + sum(window), size + len(window), window
        self.sums, self.has_changed = [0.0] * len(DROPS), True
        self.streaks.unlearn_latest()

    def _learn_improvement(self, rate: float) -> None:
        if self.window.count(1) / WINDOW > rate + 4.5 * sqrt(rate * (1 - rate) / WINDOW):
            self._restart(0, 0, self.window)

    def _drop(self, detector: str) -> Alarm:
        def fit(right: int, size: int) -> float:
            return right * log(_rate(right, size)) + (size - right) * log(1 - _rate(right, size))

        def split(length: int) -> tuple[bool, float]:
            right, earlier = self.window.count(1, -length), self.size - length
            fell = right / length < (self.right - right) / earlier
            return fell, fit(right, length) + fit(self.right - right, earlier)

        after = self.window[-max(range(1, min(len(self.window), self.size - WARM_UP) + 1), key=split) :]
        self.episode = Drop(self.right - sum(after), self.size - len(after))
        self.episode.shows_in_confidence = self.suspects < WINDOW
        self._restart(0, 0, after)
        return _alarm(detector, self.episode, self.right, self.size)

    def _follow(self, episode: Drop, correct: bool, rate: float) -> Alarm | None:
        good = _rate(episode.right, episode.size)
        # The few outcomes that raise an alarm overstate the drop, so at first assume a middling one.
        trust = self.size / (self.size + 20)
        bad = min(trust * rate + (1 - trust) * _lowered(good, 1 / 4), _lowered(good, 1 / 2))
        verdict = episode.comeback.add(log(good / bad if correct else (1 - good) / (1 - bad)), BACK)
        if verdict == "back":
            self.episode = None
            self.suspects = WINDOW
            self._restart(episode.right, episode.size, self.window[-min(episode.comeback.steps, 10) :])
        elif verdict == "still_bad":
            trial = self.window[-episode.comeback.steps :]
            return _alarm("return_trial", episode, sum(trial), len(trial))
        return None


def _alarm(detector: str, baseline: Drop, right: int, size: int) -> Alarm:
    was, now = baseline.right / baseline.size, right / size
    opening = (
        "Accuracy is still low since the model came back" if detector == "return_trial" else "Accuracy fell"
    )
    count = f"{right} of the last {size} outcomes were correct"
    summary = f"{opening}: {count} ({now:.0%}), against {was:.0%} before."
    evidence = {
        "baseline_accuracy": round(was, 4),
        "recent_accuracy": round(now, 4),
        "baseline_count": baseline.size,
        "recent_count": size,
    }
    return Alarm(DetectionKind.ACCURACY_REGRESSION, detector, 0.5 + was - now, summary, evidence, size)
