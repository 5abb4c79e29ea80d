"""The separate jobs in a request, and whether one needs the result of another."""

import re
from dataclasses import dataclass

from metamesh_services.assessor.clauses import ADDING_WORDS, SEQUENCE_WORDS, Clause
from metamesh_services.assessor.english import (
    CHANGING_VERBS,
    DESTROYING_VERBS,
    FUNCTION_WORDS,
    PREPOSITIONS,
    words,
)

_NEEDS_RESULT = re.compile(
    r"\b(?:(?:the|that|those|these|this|its|their) (?:results?|outputs?|answers?|findings|response|outcome)"
    r"|resulting|based on (?:that|this|those|these|what)|(?:use|using|with|from) (?:that|those|these|this)"
    r"|accordingly|(?:previous|last|first) step|step \d|you (?:find|found|get|got)"
    r"|(?:obtained|calculated|found|generated|retrieved) (?:above|earlier|before))\b"
)
_CONDITION = re.compile(
    r"\b(?:if|once|when|after|until|unless) (?:[\w']+ ){0,4}"
    r"(?:pass(?:es)?|succeeds?|fails?|works?|green|healthy|ready|finish(?:es)?|completes?|so|not)\b"
)
_POINTERS = words("it them its their they those these ones there")
# A verb of a later stage works on what an earlier stage made.
_STAGES = {
    verb: stage
    for stage, verbs in enumerate(
        (
            "clone download checkout pull backup back dump export provision stop",
            "install migrate build compile train patch upgrade import",
            "commit package tag",
            "push merge publish upload",
            "deploy release promote restart ship switch",
            "verify",
        )
    )
    for verb in verbs.split()
}
# These say how to do the job, and are no job of their own.
_MANNER = words("use make keep include ensure avoid assume note consider imagine suppose limit format start")
_ABOUT_THE_ANSWER = words(
    "answer answers response reasoning examples example explanation why step-by-step solution work words"
)
_PRESENTS = words(
    "print display show output return sort list count save filter rank order give provide explain"
)


@dataclass(frozen=True, slots=True)
class Step:
    """`needs` is the words that tie it to an earlier step; `joined_by` those that set it apart."""

    clause: Clause
    needs: str | None
    joined_by: str | None

    @property
    def changes_things(self) -> bool:
        return self.clause.verb in CHANGING_VERBS or self.clause.verb in DESTROYING_VERBS


def find_steps(clauses: list[Clause]) -> list[Step]:
    steps: list[Step] = []
    preamble: list[str] = []
    for number, clause in enumerate(clauses):
        following = clauses[number + 1] if number + 1 < len(clauses) else None
        announces = following is not None and (following.listed and not clause.listed)
        if not _is_job(clause, bool(steps)) or (announces and following and following.verb):
            preamble = [*clause.link, *clause.words] if clause.mood == "statement" else []
            continue
        lead = clause.link if clause.opens_sentence else [*preamble[:12], *clause.link]
        marker = next((word for word in lead if word in ADDING_WORDS or word in SEQUENCE_WORDS), None)
        marker = marker or ("also" if "also" in clause.words[:4] else "a list" if clause.listed else None)
        needs = _needs(clause, lead, steps) if steps else None
        steps.append(Step(clause, needs, marker))
        preamble = []
    return steps


def _is_job(clause: Clause, follows_one: bool) -> bool:
    said = clause.words
    if clause.mood == "statement":
        return follows_one and "then" in clause.link and len(said) > 2
    if said[0] in ("don't", "never") or said[:2] == ["do", "not"] or "sure" in said[:2] + clause.link:
        return False
    if len(said) < 2 and not follows_one:
        return clause.verb is not None
    if clause.mood == "order" and clause.verb is None and said[0] not in ("do", "i", "i'd", "i'm", "we"):
        return False
    if not follows_one:
        return said[:2] != ["help", "me"]
    manner = said[0] in _MANNER and said[1:2] not in (["a"], ["an"], ["that"], ["those"])
    return not manner and not (clause.verb and _ABOUT_THE_ANSWER.intersection(said[:5]))


def _needs(clause: Clause, lead: list[str], steps: list[Step]) -> str | None:
    said = clause.words[:60]
    text = " ".join([*lead, *said])
    if found := _NEEDS_RESULT.search(text) or _CONDITION.search(text):
        return found[0]
    if "same" in said or clause.verb == "repeat":
        return None
    # Later in the clause, a pronoun more likely refers to something within it.
    if pointer := next((word for word in said[1:4] if word in _POINTERS), None):
        return pointer
    if len(said) == 1 or (said[1] in ("that", "this") and (len(said) == 2 or said[2] in PREPOSITIONS)):
        return " ".join(said[:2])
    earlier = steps[-1].clause
    stage, stage_before = _STAGES.get(clause.verb or ""), _STAGES.get(earlier.verb or "")
    if stage is not None and any(_STAGES.get(step.clause.verb or "", stage) < stage for step in steps):
        return f"{earlier.verb or 'work'} before {clause.verb}"
    if clause.verb in ("run", "test", "rerun") and stage_before is not None:
        return f"{earlier.verb} before {clause.verb}"
    if clause.verb in _PRESENTS and clause.link == ["and"] and not set(said[1:2]) - FUNCTION_WORDS - {"only"}:
        return clause.verb if said[1] != "me" else None
    return None
