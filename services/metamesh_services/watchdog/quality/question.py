"""One question of quality: which outputs to grade next, and what their grades say so far."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import NamedTuple

from msgspec import Struct, field

from metamesh.events.mesh import QuestionCause, VerdictName
from metamesh.runtime.settings import HOUR
from metamesh_services.watchdog.quality.estimate import MIN_GRADES, Estimate, Grades, compare, corrected
from metamesh_services.watchdog.quality.experiment import Experiment
from metamesh_services.watchdog.quality.sides import Place, Recent, Side
from metamesh_services.watchdog.series.profile import Profile
from metamesh_services.watchdog.series.timeline import Moment

PEOPLE = "score:review"
# The chance that an interval ever misses the truth. `worse` pages, so it must be far surer when nothing else
# shows that the agent has changed: there are many such questions, and nearly all are about nothing.
ERROR, ERROR_IF_SUSPECTED, ERROR_IF_UNCHANGED = 0.1, 0.004, 0.0004
# A suspicion that has faded is dropped at these log odds of a large drop.
DROP_SUSPICION = -2.2
# Grading goes on to this many on each side if that may show the change to be better.
BETTER_WITHIN = 60
# So many outputs are with the judge at once. After as many failures in a row, it gets only a probe.
AT_ONCE, PROBE_EVERY = 16, HOUR


class Change(Struct, omit_defaults=True, gc=False):
    """What a question is about. `name` is that of the version or the model."""

    cause: QuestionCause
    since: Moment
    name: str | None = None
    segment: int = 0
    # Whether the answers are known to be written differently.
    is_seen: bool = False
    detection_id: str | None = None
    incident_id: str | None = None


class Finding(NamedTuple):
    """`verdict` is None while the grades do not tell."""

    verdict: VerdictName | None
    measure: str
    estimate: Estimate
    interval: tuple[float, float]


class QualityQuestion(Struct, omit_defaults=True):
    id: str
    change: Change
    before: Side
    after: Side
    # By the mesh's clock: when it was opened, and when it is given up.
    opened_at: float
    until: float = 0.0
    # For a release whose `before` is from long ago: the outputs just before it. They have no part in the
    # verdict, but show whether a fall had already happened.
    run_up: Side | None = None
    # Nobody is told of it unless it finds news: it is a suspicion, or a second look at a known regression.
    is_silent: bool = False
    # Both sides are still growing, as under a switch.
    is_concurrent: bool = False
    verdict: VerdictName | None = None
    summary: str = ""
    verdicts: int = 0
    # It was settled, accepted or given up. `unknown` leaves it open to people and to the user's own outcomes.
    is_closed: bool = False
    # Sequences: with the judge, tried by it in vain, and shown to people.
    pending: list[int] = []
    failed: list[int] = []
    reviewed: list[int] = []
    calls: int = 0
    asked_at: float = 0.0
    failures_in_a_row: int = 0
    last_failure: str | None = None
    # For a suspicion: how many times stronger than it takes to open one it is now, and has been at most.
    strength: float = 0.0
    peak: float = 1.0
    # For a release: whether its JSON keys have been compared.
    has_keys: bool = False
    # For a release, until it is known whether it writes differently: the answers before it, and its own.
    styles: tuple[Profile, Profile] | None = None

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.before, self.after

    @property
    def graded_sides(self) -> tuple[Side, ...]:
        return (*self.sides, self.run_up) if self.run_up else self.sides

    @property
    def is_judged(self) -> bool:
        return self.calls > len(self.pending) + len(self.failed)

    def graded(self, measure: str) -> tuple[Grades, Grades]:
        return self.before.graded(measure), self.after.graded(measure)

    def ungraded(self, done: Collection[int], first: Collection[int] = ()) -> Iterator[tuple[Side, Place]]:
        """Those that are not `done`, in the order that keeps the sides alike in size and in strata."""
        places = [sorted(side.places(), key=lambda each: each.sequence not in first) for side in self.sides]
        shared = {place.stratum for place in places[0]} & {place.stratum for place in places[1]}
        taken = [Counter(p.stratum for p in each if p.sequence in done) for each in places]
        old, new = ([p for p in each if p.sequence not in done and p.stratum in shared] for each in places)
        while True:
            lacking = taken[1] - taken[0]
            if match := next((place for place in old if place.stratum in lacking), None):
                old.remove(match)
                taken[0][match.stratum] += 1
                yield self.before, match
            elif new:
                taken[1][new[0].stratum] += 1
                yield self.after, new.pop(0)
            else:
                return

    def for_judge(
        self, measures: Collection[str], budget: int, asked: Collection[int], now: float
    ) -> list[int]:
        """The sequences of the outputs that the judge is to grade now. It is already `asked` for some."""
        at_once = AT_ONCE if self.failures_in_a_row < AT_ONCE else int(now - self.asked_at >= PROBE_EVERY)
        room = min(at_once - len(self.pending), budget - self.calls)
        if self.verdict or self.is_closed or room <= 0:
            return []
        done = {*self._tried(measures), *self.pending, *asked}
        waiting = chain(self._ungraded_run_up(done, budget), (place for _, place in self.ungraded(done)))
        chosen = [place.sequence for place in islice(waiting, room)]
        self.pending, self.calls = self.pending + chosen, self.calls + len(chosen)
        return chosen

    def _tried(self, measures: Collection[str]) -> set[int]:
        """The outputs that the judge has graded, or failed to."""
        graded = (side.graded(name) for name in measures for side in self.graded_sides)
        return set(self.failed).union(*graded)

    def _ungraded_run_up(self, done: Collection[int], budget: int) -> list[Place]:
        """It may take a quarter of the budget at most, as the verdict needs the rest."""
        room = budget // 4 - self.calls
        if not self.run_up or room <= 0:
            return []
        return [place for place in self.run_up.places() if place.sequence not in done][:room]

    def estimates(self, judges: Collection[str]) -> dict[str, Estimate]:
        """By measure. Once people have graded enough, the judge only helps to estimate their view."""
        measures = self.before.grades.keys() & self.after.grades.keys()
        found = {name: each for name in sorted(measures) if (each := compare(*self.graded(name)))}
        if (people := found.get(PEOPLE)) and people.is_usable and (own := found.keys() & set(judges)):
            helped = {name: corrected(self.graded(name), self.graded(PEOPLE)) or people for name in own}
            best = min(sorted(helped), key=lambda name: helped[name].variance)
            found = {n: e for n, e in found.items() if n not in (*own, PEOPLE)} | {best: helped[best]}
        return found

    def finding(self, judges: Collection[str]) -> Finding | None:
        """It is worse if any measure says so, and no worse if all say so that have been graded much."""
        if not (estimates := self.estimates(judges)):
            return None
        most = max(min(each.counts) for each in estimates.values())
        usable = {name: each for name, each in estimates.items() if each.is_usable} or estimates
        findings = [self.finding_in(name, each, len(usable)) for name, each in usable.items()]
        telling = [
            each for each in findings if each.verdict == "worse" or 2 * min(each.estimate.counts) >= most
        ]
        order = ("worse", None, "no_worse", "better")
        return min(telling, key=lambda each: (order.index(each.verdict), each.estimate.difference))

    def finding_in(self, measure: str, estimate: Estimate, measures: int) -> Finding:
        unseen = ERROR_IF_SUSPECTED * self.peak if self.change.cause == "suspicion" else ERROR_IF_UNCHANGED
        error = ERROR if self.change.is_seen else min(ERROR, unseen)
        strict, interval = estimate.interval(error / measures), estimate.interval(ERROR)
        has_faded = self.change.cause == "suspicion" and self.strength < 1
        is_groundless = has_faded and estimate.log_odds_of_large_drop < DROP_SUSPICION
        low, may_be_better = interval[0], estimate.difference > estimate.large_drop
        if not estimate.is_usable:
            return Finding(None, measure, estimate, interval)
        if strict[1] < 0:
            return Finding("worse", measure, estimate, strict)
        if low > 0:
            return Finding("better", measure, estimate, interval)
        # A large gain is worth a few more grades, to tell people of it.
        is_worth_more = may_be_better and not self.is_silent and min(estimate.counts) < BETTER_WITHIN
        if (low > -estimate.large_drop and not is_worth_more) or is_groundless:
            return Finding("no_worse", measure, estimate, interval)
        return Finding(None, measure, estimate, interval)

    def is_exhausted(self, judges: Collection[str], budget: int) -> bool:
        """Whether the judge has graded all that it may, or all that it can."""
        if self.pending or self.failures_in_a_row >= AT_ONCE or not (self.calls or self.after.is_full):
            return False
        if self.calls >= budget:
            return True
        is_full = self.after.is_full and (self.before.is_full or not self.is_concurrent)
        return is_full and next(self.ungraded(self._tried(judges)), None) is None

    def can_be_settled(self) -> bool:
        return max([self.before.size, *map(self.before.count, self.before.grades)]) >= MIN_GRADES


class Quality(Struct, omit_defaults=True):
    """What the watchdog knows of whether one agent has got worse."""

    recent: Recent = field(default_factory=Recent)
    # The latest question, open or not.
    question: QualityQuestion | None = None
    # While that is silent: the one before it, which people can still see and review.
    shelved: QualityQuestion | None = None
    # While a switch stands: its experiment, and the question of its fallback against the primary.
    experiment: Experiment | None = None
    trial: QualityQuestion | None = None
    # A change of the primary that is unverified or worse. While there is one, each new question keeps the
    # last one's `before`, which is the last that was good.
    doubt: Change | None = None
    # The series in which a verdict of `worse` has opened an episode: its signal's name, and its segment.
    convicted: tuple[str, int] | None = None
    # The measures that the judge has been seen to grade.
    judges: list[str] = []
    # The model period and the timestamp of the latest output, and how many have come since the last verdict.
    period: float = 0.0
    stamp: float = 0.0
    outputs_since: int = 0
    # How many more calls silent questions have made than they have earned.
    debt: float = 0.0
    # The sources of the latest outputs and grades that were taken for questions.
    output_marks: bytes = b""
    grade_marks: bytes = b""

    @property
    def questions(self) -> list[QualityQuestion]:
        return [each for each in (self.trial, self.question) if each]

    @property
    def open_questions(self) -> list[QualityQuestion]:
        return [each for each in self.questions if not (each.is_closed or each.verdict)]

    @property
    def shown(self) -> QualityQuestion | None:
        return self.trial or (self.shelved if self.question and self.question.is_silent else self.question)
