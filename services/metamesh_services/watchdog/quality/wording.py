"""A question and its verdict, in words."""

from collections.abc import Collection

from metamesh_services.watchdog.quality.estimate import MIN_GRADES
from metamesh_services.watchdog.quality.question import AT_ONCE, Finding, QualityQuestion
from metamesh_services.watchdog.signals import Key

_FAILURES = {
    "over_budget": "its budget for today is spent (judge.daily_budget)",
    "timeout": "it does not answer in time",
    "error": "its calls fail",
}


def subject(question: QualityQuestion) -> str:
    """What is being judged, as the start of a sentence."""
    name = repr(question.change.name)
    return {
        "release": f"Version {name}",
        "model": f"Model {name}",
        "switch": f"The fallback {name}",
        "pushback": "The agent, since its users began to object,",
        "rollback": "The agent after its rollback",
    }.get(question.change.cause, "The changed behaviour")


def reference(question: QualityQuestion) -> str:
    if question.change.cause == "switch" and question.before.first:
        return "the primary"
    version = question.before.version
    return f"version {version!r}" if version else "the baseline"


def _bound(value: float) -> str:
    """Grading stops once the interval leaves out zero, so a bound is often too near it for two places."""
    return f"{value:+z.2f}" if abs(value) >= 0.005 or not value else f"{value:+.1g}"


def _figures(found: Finding) -> str:
    estimate, (low, high) = found.estimate, found.interval
    return (
        f"{Key.named(found.measure, None).title} went from {estimate.before:.2f} to {estimate.after:.2f}, "
        f"a change of {estimate.difference:+z.2f} (between {_bound(low)} and {_bound(high)}), "
        f"in {sum(estimate.counts):,} graded outputs."
    )


def verdict(question: QualityQuestion, found: Finding | None, why: str = "") -> str:
    own, other = subject(question), reference(question)
    opening = {
        "worse": f"{own} is worse than {other}.",
        "better": f"{own} is better than {other}.",
        "no_worse": f"{own} is no worse than {other}.",
    }.get(question.verdict or "", f"{own} could not be shown to be worse or no worse than {other}.")
    if question.verdict == "worse" and why:
        return f"{opening} {why}"
    return " ".join(filter(None, [opening, found and _figures(found), why]))


def what_would_settle(question: QualityQuestion, judges: Collection[str]) -> str:
    by_hand = (
        "grade its outputs in the console's review queue, publish outcomes for them, or accept the change"
    )
    shared = {place.stratum for place in question.before.places()}
    comparable = sum(place.stratum in shared for place in question.after.places())
    if not (question.can_be_settled() or question.is_concurrent):
        return "Too few outputs from before the change are known to compare with. Accept it if it is meant."
    if question.verdict == "unknown":
        return f"The judge has graded all that it may. To settle it, {by_hand}."
    if question.failures_in_a_row >= AT_ONCE:
        cause = _FAILURES.get(question.last_failure or "", "its calls fail")
        return f"The judge cannot grade, as {cause}. Mend that, {by_hand}."
    if not judges and question.last_failure == "abstained":
        return f"The judge has abstained on every output. To settle it, {by_hand}."
    if not judges:
        return f"No judge has graded this agent. Configure one, {by_hand}."
    if comparable < MIN_GRADES and not question.pending:
        return "It needs more outputs, on tasks like those that it is compared with."
    return "The judge is grading outputs from both sides."
