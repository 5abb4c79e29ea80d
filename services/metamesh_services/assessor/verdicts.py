"""What holds for every verdict, whether the rules or a model gave it."""

from bisect import bisect_right
from itertools import accumulate

from metamesh.clipping import clip
from metamesh.events.mesh import Approach, Signal
from metamesh_services.assessor.plans import STOCK_STEPS
from metamesh_services.assessor.settings import AssessorSettings
from metamesh_services.assessor.topics import SPECIALISTS

# The most subtasks, or jobs in a plan, that a verdict lists, and their characters in all.
MAX_ITEMS, MAX_LISTED = 100, 15_000
# Characters of a reason, a question or a step.
MAX_SENTENCE = 300

RESTATE = "What exactly should be done, and to what? Please say it in one or two plain English sentences."
BY_MODEL = "The model's opinion"


def at_most(items: list[str]) -> list[str]:
    """What does not fit is not dropped in silence: the last entry says where it starts."""
    sizes = list(accumulate(map(len, items)))
    fit = min(bisect_right(sizes, MAX_LISTED), MAX_ITEMS)
    rest = [f"The rest of the task, from “{clip(item, 80)}” on" for item in items[fit : fit + 1]]
    return [clip(item, MAX_LISTED) for item in items[:fit]] + rest


def escalate_if_unsure(verdict: Approach, settings: AssessorSettings) -> Approach:
    if verdict.decision != "direct" or verdict.confidence >= settings.escalate_below:
        return verdict
    reason = f"{verdict.reason} A confidence of {verdict.confidence:.2f} is too low to go ahead."
    changes = {"decision": "ask_first", "escalated": True, "clarification": RESTATE, "reason": reason}
    return verdict.model_copy(update=changes)


def without_text(verdict: Approach) -> Approach:
    """The verdict with nothing in it that may quote the task."""
    parts = [f"Part {number} of the task" for number, _ in enumerate(verdict.subtasks or (), 1)]
    steps = [step if step in STOCK_STEPS else "Do what the task asks." for step in verdict.plan or ()]
    known = verdict.delegate_to is None or verdict.delegate_to in SPECIALISTS.values()
    return verdict.model_copy(
        update={
            "signals": {name: Signal(score=signal.score) for name, signal in verdict.signals.items()},
            "reason": f"{BY_MODEL}." if verdict.reason.startswith(BY_MODEL) else verdict.reason,
            "clarification": verdict.clarification and RESTATE,
            "subtasks": parts or None,
            "plan": list(dict.fromkeys(steps)) or None,
            "delegate_to": verdict.delegate_to if known else "specialist",
        }
    )
