"""The one table of signals: which event gives which number, which way is worse, and what watches it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

from metamesh.events import Confidence, Measurement, Outcome
from metamesh.events import DetectionKind as Kind
from metamesh.events.fleet import Fault, Measured
from metamesh.events.mesh import QuestionCause
from metamesh_services.watchdog.detections import wording
from metamesh_services.watchdog.detectors.after_change import AfterChange
from metamesh_services.watchdog.detectors.base import Detector
from metamesh_services.watchdog.detectors.bayes_factor import BayesFactor
from metamesh_services.watchdog.detectors.classic import Classic
from metamesh_services.watchdog.detectors.collapse import Collapse
from metamesh_services.watchdog.detectors.fingerprint import FingerprintDetector
from metamesh_services.watchdog.detectors.habit_shift import HabitShift
from metamesh_services.watchdog.detectors.improvement import Improvement
from metamesh_services.watchdog.detectors.mix import MixShift
from metamesh_services.watchdog.detectors.normal_scores import LargeRise, NormalScores
from metamesh_services.watchdog.detectors.null_run import NullRun
from metamesh_services.watchdog.detectors.rebound import Rebound
from metamesh_services.watchdog.detectors.shiryaev_roberts import Intermittent, RareFailures, ShiryaevRoberts
from metamesh_services.watchdog.detectors.slide import Slide
from metamesh_services.watchdog.observations import (
    Faults,
    FinishedRun,
    Presence,
    RunResult,
    ToolCall,
    ToolsUsed,
)
from metamesh_services.watchdog.runs.fingerprint import RunProfile
from metamesh_services.watchdog.series.alarm import Alarm
from metamesh_services.watchdog.series.profile import Profile
from metamesh_services.watchdog.series.scales import (
    Behaviour,
    Distribution,
    Magnitude,
    Quality,
    Rate,
    Scale,
    Share,
)

_FAILURES = Rate()
FAULTS: tuple[Fault, ...] = get_args(Fault)


@dataclass(frozen=True)
class Signal:
    """`read` gives a number, or None for none, or a number for each name in a family such as `score:<name>`.

    The first of `detectors` that speaks names the detection. `{}` in `title` stands for the name.
    """

    name: str
    source: type
    read: Callable[[Any], Any]
    title: str
    counted: str
    scale: Scale[Any] = _FAILURES
    worse: Literal["higher", "lower", "as_configured"] = "higher"
    detectors: tuple[type[Detector], ...] = (RareFailures, AfterChange, Improvement)
    words: Callable[[Alarm[Any], wording.Levels], wording.Words] = wording.share
    regression: Kind = Kind.SIGNAL_REGRESSION
    # What any other change is called. Without one, only a fall is reported.
    shift: Kind | None = None
    # How much of the budget it gets: of the one for `signal_regression`, by weight; or else of its own.
    weight: float = 1.0
    # A change in it is no proof of worse answers, and opens a question with this cause.
    question: QuestionCause | None = None
    # What its source's `name` is, which a detection gives if most of its failures share one.
    culprit: Literal["tool", "error"] | None = None
    has_daily_cycle: bool = False
    # False for costs and for what tools do, which say nothing of how well a model answers.
    is_of_model: bool = True
    # It is read from the task, so the same words from different people are each evidence.
    is_of_task: bool = False

    @cached_property
    def shares_budget(self) -> bool:
        return self.regression is Kind.SIGNAL_REGRESSION and not self.shift


def _fault(name: Fault, title: str) -> Signal:
    return Signal(name, Faults, lambda of: name in of.found if name in of.known else None, title, "replies")


def _cost(name: str, title: str, read: Callable[[Measured], float | None], unit: float = 1.0) -> Signal:
    scale, detectors = Magnitude(255, LargeRise.TOLERANCE, unit=unit), (LargeRise, Improvement)
    return Signal(
        name,
        Measured,
        read,
        title,
        "replies",
        scale,
        "higher",
        detectors,
        wording.amount,
        weight=0.25,
        is_of_model=False,
    )


def _uncached(output: Measured) -> float | None:
    if output.cached_input_tokens is None or not output.input_tokens:
        return None
    return max(0.0, 1 - output.cached_input_tokens / output.input_tokens)


def _behaviour(name: str, source: type, read: Callable[[Any], bytes | None], sample: type[Profile]) -> Signal:
    return Signal(
        name,
        source,
        read,
        f"The shape of {name}",
        name,
        Behaviour(sample),
        detectors=(FingerprintDetector, MixShift, *[HabitShift] * (sample is Profile)),
        words=wording.behaviour,
        shift=Kind.BEHAVIOUR_SHIFT,
        weight=0.5,
        question="behaviour",
    )


def _fingerprint(output: Measured) -> bytes | None:
    """A reply with a fault has a signal of its own, and says nothing of how the others are written."""
    return bytes.fromhex(output.fingerprint) if output.fingerprint and not output.faults else None


def _score(outcome: Outcome) -> Mapping[str, float] | None:
    number = outcome.correct if outcome.score is None and outcome.name else outcome.score
    return None if number is None else {outcome.name or "unnamed": number}


def _correct(outcome: Outcome) -> bool | None:
    """With a name and no score, it is that name's score."""
    return None if outcome.name and outcome.score is None else outcome.correct


def grades_in(outcome: Outcome) -> dict[str, float]:
    """By the name of each signal that it feeds."""
    scores = {f"score:{name}": float(number) for name, number in (_score(outcome) or {}).items()}
    return scores | ({} if (correct := _correct(outcome)) is None else {"accuracy": float(correct)})


# The signals that say how good the answers are.
QUALITY = ("accuracy", "score")
_FOR_QUALITY = (ShiryaevRoberts, AfterChange, Improvement)

TABLE = (
    CONFIDENCE := Signal(
        "confidence",
        Confidence,
        lambda event: {event.protocol: event.confidence},
        "Confidence",
        "outputs",
        Distribution(),
        "lower",
        (Rebound, Classic, Collapse, Slide, BayesFactor),
        wording.confidence,
        Kind.CONFIDENCE_REGRESSION,
        Kind.CONFIDENCE_SHIFT,
        question="behaviour",
    ),
    MISSING := Signal(
        "missing_confidence",
        Presence,
        lambda presence: {presence.protocol: presence.is_missing},
        "Missing confidences",
        "outputs",
        detectors=(NullRun, Intermittent),
        words=wording.missing,
    ),
    ACCURACY := Signal(
        "accuracy",
        Outcome,
        _correct,
        "Accuracy",
        "outcomes",
        Quality(),
        "lower",
        _FOR_QUALITY,
        wording.accuracy,
        Kind.ACCURACY_REGRESSION,
    ),
    Signal(
        "score", Outcome, _score, "The score {}", "outcomes", Quality(), "lower", _FOR_QUALITY, wording.score
    ),
    _fault("empty", "Empty replies"),
    _fault("refusal", "Refusals"),
    _fault("truncated", "Truncated replies"),
    _fault("malformed", "Replies with malformed JSON"),
    _fault("garbled", "Garbled replies"),
    _fault("canned", "Canned replies"),
    # One series stands for all the faults that an agent has never had, as theirs would be the same.
    FAULTLESS := Signal(
        "faultless", Faults, lambda of: None if len(of.known) == len(FAULTS) else False, "", ""
    ),
    replace(_cost("latency", "Latency in ms", lambda output: output.latency_ms), has_daily_cycle=True),
    # A refusal is short and a repetition long, and each has a signal of its own.
    _cost("tokens", "Tokens in a reply", lambda output: None if output.faults else output.tokens),
    _cost("input_tokens", "Tokens in a prompt", lambda output: output.input_tokens),
    _cost(
        "cost",
        "The cost of a reply in US dollars",
        lambda output: None if output.faults else output.cost,
        1e-5,
    ),
    Signal(
        "cache_miss",
        Measured,
        _uncached,
        "The share of a prompt that misses the cache",
        "replies",
        Share(),
        detectors=(ShiryaevRoberts, Improvement),
        is_of_model=False,
        weight=0.25,
    ),
    Signal(
        "pushback",
        Measured,
        lambda output: output.pushback,
        "Follow-ups that object",
        "follow-ups",
        Share(),
        weight=0.5,
        question="pushback",
        is_of_task=True,
    ),
    Signal(
        "measure",
        Measured,
        lambda output: output.measures,
        "The measure {}",
        "replies",
        Magnitude(128, NormalScores.TOLERANCE, is_relative=True),
        "as_configured",
        (NormalScores, Improvement),
        wording.amount,
    ),
    ANSWERS := _behaviour("answers", Measured, _fingerprint, Profile),
    _behaviour("runs", FinishedRun, lambda run: run.fingerprint or None, RunProfile),
    Signal(
        "tool_error",
        ToolCall,
        lambda call: call.failed,
        "Tool errors",
        "calls",
        weight=0.25,
        culprit="tool",
        is_of_model=False,
    ),
    Signal(
        "empty_result",
        ToolCall,
        lambda call: call.is_empty,
        "Empty results",
        "calls",
        weight=0.25,
        culprit="tool",
        is_of_model=False,
    ),
    Signal("run_failure", RunResult, lambda run: run.failed, "Failed runs", "runs", culprit="error"),
    Signal(
        "no_tools",
        ToolsUsed,
        lambda tools: not tools.any,
        "Runs that call no tool",
        "runs",
        Share(),
        weight=0.5,
    ),
    Signal("stuck_run", FinishedRun, lambda run: not run.fingerprint, "Stuck runs", "runs"),
)

SIGNALS = {signal.name: signal for signal in TABLE}
BY_SOURCE = {source: [s for s in TABLE if s.source is source] for source in {s.source for s in TABLE}}
BY_SOURCE[Measurement] = BY_SOURCE[Measured]
DETECTORS = tuple(dict.fromkeys(detector for signal in TABLE for detector in signal.detectors))
# Each member of these families is a protocol, which detections and questions name apart from the signal.
BY_PROTOCOL = (CONFIDENCE, MISSING)
# For a detection that names no signal.
SIGNAL_OF: dict[str, str] = {
    Kind.CONFIDENCE_REGRESSION: CONFIDENCE.name,
    Kind.CONFIDENCE_SHIFT: CONFIDENCE.name,
    Kind.ACCURACY_REGRESSION: ACCURACY.name,
    Kind.SIGNAL_LOST: MISSING.name,
}


class Key(NamedTuple):
    """Names a series. `member` is of a family, and segment 0 is the whole agent."""

    signal: str
    member: str = ""
    segment: int = 0

    @classmethod
    def named(cls, name: str, protocol: str | None) -> "Key":
        signal, _, member = name.partition(":")
        return cls(signal, protocol or member)

    @property
    def protocol(self) -> str | None:
        return self.member if SIGNALS[self.signal] in BY_PROTOCOL else None

    @property
    def name(self) -> str:
        """As in a detection's `signal`."""
        return f"{self.signal}:{self.member}" if self.member and not self.protocol else self.signal

    @property
    def title(self) -> str:
        return SIGNALS[self.signal].title.format(repr(self.member))
