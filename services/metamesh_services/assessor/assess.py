"""Decides how a task should be approached, by rules alone."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from metamesh.events.mesh import Signal, Verdict
from metamesh_services.assessor import material
from metamesh_services.assessor.ambiguity import Unclear, unclear
from metamesh_services.assessor.clauses import Clause, read
from metamesh_services.assessor.destructive import Harm, harms
from metamesh_services.assessor.fanout import Fanout, fanout
from metamesh_services.assessor.language import readability
from metamesh_services.assessor.plans import plan
from metamesh_services.assessor.settings import AssessorSettings
from metamesh_services.assessor.steps import Step, find_steps
from metamesh_services.assessor.topics import SPECIALISTS, largeness, task_types
from metamesh_services.assessor.verdicts import MAX_ITEMS, clip, escalate_if_unsure

# Destructive intent is sought in the whole request; the other signals in this many clauses and words.
MAX_CLAUSES = 60
MAX_WORDS = 1000
MAX_EVIDENCE = 6
# Below this, what the rules think they see in the words is chance.
READABLE = 0.5


@dataclass(frozen=True, slots=True)
class _Reading:
    clauses: list[Clause]
    length: int
    readable: float
    unread: list[str]
    unclear: Unclear | None
    harms: list[Harm]
    steps: list[Step]
    fanout: Fanout | None
    types: dict[str, list[str]]
    large: list[str]


def assess(text: str, settings: AssessorSettings) -> Verdict:
    reading = _read(text)
    apart = _independent(reading)
    fields = _decide(reading, apart)
    if reading.clauses and reading.readable < READABLE:
        fields["confidence"] = min(fields["confidence"], 0.5)
    verdict = Verdict(
        **fields | {"confidence": round(fields["confidence"], 2)},
        task_types=list(reading.types) or ["general"],
        signals=_signals(reading, apart),
        escalated=False,
    )
    return escalate_if_unsure(verdict, settings)


def _read(text: str) -> _Reading:
    parts = material.split(text)
    every = read(parts.request)
    clauses = every[:MAX_CLAUSES]
    said = list(islice((word for clause in clauses for word in clause.words), MAX_WORDS))
    readable, unread = readability(every)
    steps = find_steps(clauses) if readable >= READABLE else []
    return _Reading(
        clauses=clauses,
        length=len(said),
        readable=readable,
        unread=unread,
        unclear=unclear(clauses, bool(parts.material)) if readable >= READABLE or not text.strip() else None,
        harms=list(islice(harms(every), MAX_ITEMS)),
        steps=steps,
        fanout=next(filter(None, (fanout(step.clause, clauses) for step in steps[:2])), None),
        types=task_types(said),
        large=largeness(steps[0].clause.words, said) if steps else [],
    )


def _independent(reading: _Reading) -> Fanout | None:
    """The subtasks that can run side by side. A step that needs another stays with it."""
    groups: list[list[Step]] = []
    for step in reading.steps:
        if groups and (step.needs or not _stands_alone(step, groups[-1][-1])):
            groups[-1].append(step)
        else:
            groups.append([step])
    if len(groups) < 2:
        return None if reading.large else reading.fanout
    markers = [group[0].joined_by for group in groups[1:] if group[0].joined_by]
    if reading.large and not markers:
        return None
    subtasks = [", then ".join(step.clause.quote() for step in group) for group in groups]
    return Fanout(", ".join(dict.fromkeys(markers)) or "and", subtasks, 0.8 if markers else 0.65)


def _stands_alone(step: Step, before: Step) -> bool:
    """With no word to set it apart, a further sentence mostly says more about the same job."""
    clause = step.clause
    if step.joined_by or "same" in clause.words[:4] or clause.verb == "repeat":
        return True
    if clause.opens_sentence:
        return clause.words[0] == before.clause.words[0] or (step.changes_things and before.changes_things)
    return clause.mood == "order" and before.clause.mood == "order" and len(clause.words) > 2


def _is_chain(steps: list[Step]) -> bool:
    dependent = [step for step in steps if step.needs]
    changes = sum(step.changes_things for step in steps)
    if len(steps) < 3:
        return bool(dependent) and changes == 2 and bool(dependent[0].joined_by)
    ordered = any(step.joined_by for step in dependent)
    return (bool(dependent) and changes >= 2) or (len(dependent) >= 2 and ordered)


def _decide(reading: _Reading, apart: Fanout | None) -> dict[str, Any]:
    if reading.unclear:
        return {
            "decision": "ask_first",
            "confidence": reading.unclear.score,
            "reason": "The task does not say what to act on, or what result is wanted.",
            "clarification": reading.unclear.question,
        }
    if reading.harms:
        return {
            "decision": "plan_with_rollback",
            "confidence": max(harm.certainty for harm in reading.harms),
            "reason": "The task destroys or overwrites something, so save it first.",
            "plan": plan(_jobs(reading), (harm.target for harm in reading.harms)),
        }
    if _is_chain(reading.steps):
        return {
            "decision": "plan_with_rollback",
            "confidence": 0.75,
            "reason": "The task has several steps that depend on each other.",
            "plan": plan(_jobs(reading), ()),
        }
    if apart:
        return {
            "decision": "parallelize",
            "confidence": apart.certainty,
            "reason": f"The task has {len(apart.subtasks)} parts, and none needs the result of another.",
            "subtasks": _at_most(apart.subtasks),
        }
    specialist = next((SPECIALISTS[name] for name in reading.types if name in SPECIALISTS), None)
    if reading.large and specialist:
        return {
            "decision": "delegate",
            "confidence": min(0.85, 0.55 + 0.1 * len(reading.large)),
            "reason": "The task is one large job for a specialist.",
            "delegate_to": specialist,
        }
    if reading.readable < READABLE:
        return {
            "decision": "direct",
            "confidence": 0.1 + 0.4 * reading.readable,
            "reason": "The rules read English and commands, and could make out too little of this task.",
        }
    # With no request that the rules recognise, finding no risk says less.
    confidence = (0.6 + 0.3 * reading.readable if reading.steps else 0.55) - 0.25 * _complexity(reading)
    return {
        "decision": "direct",
        "confidence": confidence,
        "reason": "Nothing in the task calls for caution.",
    }


def _jobs(reading: _Reading) -> list[str]:
    clauses = [*(step.clause for step in reading.steps), *(harm.clause for harm in reading.harms)]
    ordered = {(clause.sentence, clause.spans[0]): clause for clause in clauses}
    return _at_most([ordered[place].quote() for place in sorted(ordered)])


def _at_most(items: list[str]) -> list[str]:
    if len(items) > MAX_ITEMS:
        items = [*items[: MAX_ITEMS - 1], "The rest of the task, from there on"]
    return [clip(item) for item in items]


def _complexity(reading: _Reading) -> float:
    steps = max(0, len(reading.steps) - 1)
    return min(1.0, min(0.4, reading.length / 300) + 0.15 * steps + 0.3 * len(reading.large))


def _signal(score: float, evidence: Iterable[str]) -> Signal:
    shown = [clip(words, 80) for words in islice(dict.fromkeys(evidence), MAX_EVIDENCE)]
    return Signal(score=round(min(1.0, score), 2), evidence=shown if score else [])


def _signals(reading: _Reading, apart: Fanout | None) -> dict[str, Signal]:
    code = reading.types.get("code", []) + reading.types.get("debugging", [])
    needs = [step.needs for step in reading.steps if step.needs]
    verbs = [step.clause.words[0] for step in reading.steps]
    vague, found = reading.unclear, reading.harms
    return {
        "ambiguity": _signal(vague.score, vague.words) if vague else _signal(0, ()),
        "complexity": _signal(_complexity(reading), [*reading.large, *verbs, f"{reading.length} words"]),
        "code": _signal(1 - 0.5 ** len(code), code),
        "destructive": _signal(max((harm.certainty for harm in found), default=0), (h.words for h in found)),
        "independent_subtasks": _signal(apart.certainty, [apart.words]) if apart else _signal(0, ()),
        "dependent_steps": _signal(1 - 0.5 ** len(needs), needs),
        "unreadable": _signal(1 - reading.readable if reading.clauses else 0, reading.unread),
    }
