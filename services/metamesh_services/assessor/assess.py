"""Decides how a task should be approached, by rules alone."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

from metamesh.clipping import clip, clip_middle
from metamesh.credentials import masked
from metamesh.events.mesh import Approach, Decision, Signal
from metamesh_services.assessor import cutting, material
from metamesh_services.assessor.ambiguity import unclear
from metamesh_services.assessor.clauses import read
from metamesh_services.assessor.destructive import harms
from metamesh_services.assessor.excerpt import excerpt
from metamesh_services.assessor.fanout import Fanout, fanout
from metamesh_services.assessor.jobs import find_jobs, grouped, is_chain, is_procedure, may_act
from metamesh_services.assessor.language import readability
from metamesh_services.assessor.plans import plan
from metamesh_services.assessor.settings import AssessorSettings
from metamesh_services.assessor.topics import SPECIALISTS, largeness, task_types
from metamesh_services.assessor.verdicts import MAX_ITEMS, MAX_SENTENCE, at_most, escalate_if_unsure

# Destructive intent is sought in all that is read; the other signals in this many clauses and words.
MAX_CLAUSES = 300
MAX_WORDS = 1000
MAX_MATERIAL = 1000
MAX_EVIDENCE = 6
# Below this, what the rules think they see in the words is chance.
READABLE = 0.5
# In a conversation, a name, a number or one word answers a question, and is in no language.
_BARE_ANSWER = re.compile(r"\s*[!-~]{1,60}(?: [A-Z\d#][!-~]{0,60}){0,4}\s*")
TOO_LONG = "The task is too long to list: go through it for the parts that are not named here."


class _Reading:
    """What the rules see in a task's text. Unless it is `whole`, the text is an excerpt."""

    def __init__(self, text: str, whole: bool, continues: bool) -> None:
        parts = material.split(text)
        every = list(read(parts.request))
        self.text, self.whole, self.clauses = parts.text, whole, every[:MAX_CLAUSES]
        self.words = list(islice((word for clause in self.clauses for word in clause.words), MAX_WORDS))
        is_answer = continues and _BARE_ANSWER.fullmatch(text)
        self.readable, self.unread = (1.0, []) if is_answer else readability(self.clauses)
        understood = self.readable >= READABLE or not text.strip()
        self.unclear = unclear(self.clauses, continues or bool(parts.material)) if understood else None
        self.harms = list(islice(harms(every), MAX_ITEMS))
        pasted = "\n".join(parts.material.values())[:MAX_MATERIAL].splitlines()
        self.pasted_harms = list(islice(harms(list(read(dict(enumerate(pasted))))), MAX_EVIDENCE))
        self.jobs = find_jobs(self.clauses) if understood else []
        self.groups = grouped(self.jobs, bool(parts.material))
        self.types = task_types(self.words)
        self.large = largeness(self.jobs[0].clause.words, self.words) if self.jobs else []


def assess(text: str, settings: AssessorSettings, continues: bool = False, masking: bool = False) -> Approach:
    """A task that `continues` a conversation may refer to its earlier turns. `masking` hides credentials."""
    read_part = excerpt(text)
    reading = _Reading(masked(read_part) if masking else read_part, read_part == text, continues)
    apart = _independent(reading)
    decision, confidence, reason, details = _decide(reading, apart)
    if (reading.clauses and reading.readable < READABLE) or (not reading.whole and not reading.harms):
        confidence = min(confidence, 0.5)
    if not reading.whole or len(reading.clauses) == MAX_CLAUSES:
        for listed in filter(None, map(details.get, ("subtasks", "plan"))):
            listed.insert(len(listed) if "subtasks" in details else 1, TOO_LONG)
    verdict = Approach(
        decision=decision,
        confidence=round(confidence, 2),
        reason=reason,
        task_types=list(reading.types) or ["general"],
        signals=_signals(reading, apart),
        escalated=False,
        **details,
    )
    return escalate_if_unsure(verdict, settings)


def _independent(reading: _Reading) -> Fanout | None:
    groups = reading.groups
    markers = [group[0].joined_by for group in groups[1:] if group[0].joined_by]
    if reading.large and not markers:
        return None
    if len(groups) < 2:
        found = filter(None, (fanout(job.clause, reading.clauses) for job in reading.jobs[:3]))
        return next((apart for apart in found if cutting.fits(reading.text, apart.edges)), None)
    edges = [*(group[0].start for group in groups), len(reading.text)]
    first = groups[0][0].clause
    # A list's only heading, such as "On staging:", holds for every item.
    if first.listed and first.start < MAX_SENTENCE and ":\n" not in reading.text[first.start :]:
        edges[0] = first.start
    return Fanout(", ".join(dict.fromkeys(markers)) or "and", edges, 0.8 if markers else 0.65)


def _decide(reading: _Reading, apart: Fanout | None) -> tuple[Decision, float, str, dict[str, Any]]:
    """The first decision that fits, its confidence, its reason, and the field that it comes with."""
    if vague := reading.unclear:
        reason = "The task does not say what to act on, or what result is wanted."
        return "ask_first", vague.score, reason, {"clarification": vague.question}
    if found := reading.harms:
        reason = "The task destroys something or is hard to take back, so prepare for that first."
        steps = plan(_job_texts(reading), (harm.target for harm in found))
        return "plan_with_rollback", max(harm.certainty for harm in found), reason, {"plan": steps}
    is_one_list = len(reading.groups) == 1 and sum(job.clause.listed for job in reading.jobs) > 1
    if is_one_list or any(map(is_chain, reading.groups)) or is_procedure(reading.jobs):
        reason = "The task has several steps that depend on each other."
        return "plan_with_rollback", 0.75, reason, {"plan": plan(_job_texts(reading), ())}
    if apart:
        reason = f"The task has {len(apart.edges) - 1} parts, and none needs the result of another."
        subtasks = _listed(reading, cutting.subtasks(reading.text, apart.edges))
        return "parallelize", apart.certainty, reason, {"subtasks": subtasks}
    specialist = next((SPECIALISTS[name] for name in reading.types if name in SPECIALISTS), None)
    if reading.large and specialist:
        reason = "The task is one large job for a specialist."
        return "delegate", min(0.85, 0.55 + 0.1 * len(reading.large)), reason, {"delegate_to": specialist}
    if reading.readable < READABLE:
        reason = "The rules read English and commands, and could make out too little of this task."
        return "direct", 0.1 + 0.4 * reading.readable, reason, {}
    if reading.pasted_harms:
        reason = "The request is harmless; only the material pasted with it speaks of destroying."
        return "direct", 0.55, reason, {}
    # The rules know only some of the ways in which a change does harm, and none for an unknown verb.
    if any(map(may_act, reading.clauses)) or not reading.jobs:
        confidence, reason = 0.58, "The rules find no risk, but cannot tell all that the task would do."
    else:
        confidence, reason = 0.6 + 0.3 * reading.readable, "Nothing in the task calls for caution."
    return "direct", confidence - 0.2 * _complexity(reading), reason, {}


def _listed(reading: _Reading, pieces: list[str]) -> list[str]:
    """An excerpt has gaps, so its long pieces are shown as shortened and do not pass for the whole text."""
    return at_most(pieces if reading.whole else [clip_middle(piece, MAX_MATERIAL) for piece in pieces])


def _job_texts(reading: _Reading) -> list[str]:
    edges = [0, *(job.start for job in reading.jobs[1:]), len(reading.text)]
    listed = _listed(reading, cutting.pieces(reading.text, edges))
    # A destructive part is named even where it lies beyond what can be listed.
    harmful = (harm.clause.quote() for harm in reading.harms)
    said = "\n".join(listed).replace("’", "'")
    others = [clip(words, MAX_SENTENCE) for words in harmful if words not in said]
    return listed + list(dict.fromkeys(others))[:MAX_EVIDENCE]


def _complexity(reading: _Reading) -> float:
    jobs = max(0, len(reading.jobs) - 1)
    return min(1.0, min(0.4, len(reading.words) / 300) + 0.15 * jobs + 0.3 * len(reading.large))


def _signal(score: float, evidence: Iterable[str]) -> Signal:
    shown = [clip(words, 80) for words in islice(dict.fromkeys(evidence), MAX_EVIDENCE)]
    return Signal(score=round(min(1.0, score), 2), evidence=shown if score else [])


def _signals(reading: _Reading, apart: Fanout | None) -> dict[str, Signal]:
    code = reading.types.get("code", []) + reading.types.get("debugging", [])
    needs = [job.needs for job in reading.jobs if job.needs]
    verbs = [job.clause.words[0] for job in reading.jobs]
    vague, found = reading.unclear, reading.harms
    return {
        "ambiguity": _signal(vague.score, vague.words) if vague else _signal(0, ()),
        "complexity": _signal(_complexity(reading), [*reading.large, *verbs, f"{len(reading.words)} words"]),
        "code": _signal(1 - 0.5 ** len(code), code),
        "destructive": _signal(max((harm.certainty for harm in found), default=0), (h.words for h in found)),
        "destructive_material": _signal(
            0.5 if reading.pasted_harms else 0, (h.words for h in reading.pasted_harms)
        ),
        "independent_subtasks": _signal(apart.certainty, [apart.words]) if apart else _signal(0, ()),
        "dependent_steps": _signal(1 - 0.5 ** len(needs), needs),
        "unreadable": _signal(1 - reading.readable if reading.clauses else 0, reading.unread),
    }
