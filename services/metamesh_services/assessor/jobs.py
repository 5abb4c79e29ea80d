"""The separate jobs in a request, and whether one needs the result of another."""

import re
from dataclasses import dataclass
from itertools import zip_longest

from metamesh_services.assessor.clauses import ADDING_WORDS, SEQUENCE_WORDS, Clause
from metamesh_services.assessor.english import (
    AUXILIARIES,
    CHANGING_VERBS,
    COURTESIES,
    DESTROYING_VERBS,
    DETERMINERS,
    FUNCTION_WORDS,
    MAKING_VERBS,
    PREPOSITIONS,
    READING_VERBS,
    is_identifier,
    words,
)

_NEEDS_RESULT = re.compile(
    r"\b(?:(?:the|that|those|these|this|its|their) (?:results?|outputs?|answers?|findings|response|outcome)"
    r"|the data(?= (?:in|to|into|as) )|resulting|based on (?:that|this|those|these|what)"
    r"|(?:use|using|with|from) (?:that|those|these|this)"
    r"|accordingly|(?:previous|last|first) step|step \d"
    r"|(?<!can )(?<!could )(?<!would )you (?:find|found|get|got)"
    r"|(?:obtained|calculated|found|generated|retrieved) (?:above|earlier|before))\b"
)
_CONDITION = re.compile(
    r"\b(?:if|once|when|after|until|unless) (?:[\w']+ ){0,4}"
    r"(?:pass(?:es)?|succeeds?|fails?|works?|green|healthy|ready|finish(?:es)?|completes?|so|not)\b"
)
_POINTERS = words("it them its their they those ones there his her")
# A verb of a later stage works on what an earlier stage made.
_ORDER = (
    "clone download checkout pull backup back dump export provision stop",
    "install migrate build compile train patch upgrade import",
    "commit package tag",
    "push merge publish upload",
    "deploy release promote restart ship switch",
    "verify",
)
_STAGES = {verb: stage for stage, verbs in enumerate(_ORDER) for verb in verbs.split()}
# These say how to do the job, and are no job of their own.
_MANNER = words("use make keep include ensure avoid assume note consider imagine suppose limit format start")
_ABOUT_THE_ANSWER = words(
    "answer answers response reasoning examples example explanation why step-by-step solution work words"
)
_NO_VERBS = FUNCTION_WORDS | COURTESIES
_HARMLESS = READING_VERBS | MAKING_VERBS | words("include assume note consider imagine suppose")
_SEEKS = words("find get fetch search look check calculate recommend suggest research")
_PRESENTS = words(
    "print display show output return sort list count save filter rank order give provide explain"
)


@dataclass(frozen=True, slots=True)
class Job:
    """`needs` is the words that tie it to an earlier job; `joined_by` those that set it apart."""

    clause: Clause
    needs: str | None
    joined_by: str | None
    # Where its text starts, with the facts that lead up to it. It ends where the next job's starts.
    start: int

    @property
    def changes_things(self) -> bool:
        return self.clause.verb in CHANGING_VERBS or self.clause.verb in DESTROYING_VERBS


def find_jobs(clauses: list[Clause]) -> list[Job]:
    # If one item of a list is a job they all are, whether or not their verbs are known.
    is_agenda = any(clause.listed and clause.words[1:] and _is_job(clause, True) for clause in clauses)
    # So are bare lines or sentences, such as "Feed cat", among others that are known to be jobs.
    terse = list(filter(_is_terse, clauses))
    known = [_is_job(clause, True) for clause in terse if clause.verb]
    has_chores = sum(known) > 1 and len(known) < len(terse) and 2 * len(terse) > len(clauses)
    jobs: list[Job] = []
    waiting: list[Clause] = []
    for clause, following in zip_longest(clauses, clauses[1:]):
        announces = is_agenda and following and following.listed and clause.line.rstrip().endswith(":")
        is_chore = has_chores and _is_terse(clause)
        is_job = _is_job(clause, bool(jobs)) or (is_chore and not clause.verb)
        if is_agenda and clause.listed if clause.in_item else is_job and not announces:
            preamble = [word for c in waiting if c.mood == "statement" for word in (*c.link, *c.words[:40])]
            # "After that, I have a list. Sort it" is set apart by words of the sentence before.
            lead = [*preamble[:12], *clause.link]
            marker = next((word for word in lead if word in ADDING_WORDS or word in SEQUENCE_WORDS), None)
            in_list = "a list" if clause.listed or is_chore else None
            marker = marker or ("also" if "also" in clause.words[:4] else in_list)
            needs = _needs(clause, lead, jobs, any(map(is_identifier, preamble))) if jobs else None
            jobs.append(Job(clause, needs, marker, [*waiting, clause][0].start if jobs else 0))
            waiting = []
        elif waiting or announces or not jobs or _leads_up(clause):
            waiting.append(clause)
    return jobs


def _is_terse(clause: Clause) -> bool:
    said = clause.words
    opens = clause.opens_sentence and said[0].isalpha() and said[0] not in _NO_VERBS
    return opens and len(said) < 7 and ":" not in said and AUXILIARIES.isdisjoint(said)


def may_act(clause: Clause) -> bool:
    """Whether a clause may ask for more than an answer or a piece of writing."""
    said = clause.words
    if clause.verb in ("share", "give", "add", "make"):
        return said[1:2] not in (["me"], ["a"], ["an"], ["sure"])
    if clause.mood == "statement":
        # It may be an order with an unknown verb, if it is short or an object follows its first word.
        has_object = said[0] not in _NO_VERBS and not DETERMINERS.isdisjoint(said[1:2])
        return (has_object or (_is_terse(clause) and len(said) > 1)) and not said[0].endswith(("ing", "en"))
    return clause.mood == "order" and clause.verb not in _HARMLESS


def _leads_up(clause: Clause) -> bool:
    """Whether a clause that is no job belongs to the next job, as a new fact does, and not to the last."""
    return clause.opens_sentence and not clause.in_item and clause.mood != "order" and len(clause.words) > 2


def _is_job(clause: Clause, follows_one: bool) -> bool:
    said = clause.words
    if clause.mood == "statement":
        return follows_one and "then" in clause.link and len(said) > 2
    if said[0] in ("don't", "never") or said[:2] == ["do", "not"] or "sure" in said[:2] + clause.link:
        return False
    # "Then tell me" asks for the result, and is no job beside it.
    if follows_one and said in (["tell", "me"], ["let", "me", "know"], ["report", "back"]):
        return False
    if len(said) < 2 and not follows_one:
        return clause.verb is not None
    if clause.mood == "order" and clause.verb is None and said[0] not in ("do", "i", "i'd", "i'm", "we"):
        return False
    if not follows_one:
        return said[:2] != ["help", "me"]
    if _NEEDS_RESULT.search(" ".join(said[:4])):
        return said[0] not in ("i", "we", "format", "round", "keep")
    manner = said[0] in _MANNER and said[1:2] not in (["a"], ["an"], ["that"], ["those"])
    manner = manner and "then" not in clause.link
    return not manner and not (clause.verb and _ABOUT_THE_ANSWER.intersection(said[:5]))


def _needs(clause: Clause, lead: list[str], jobs: list[Job], has_input: bool) -> str | None:
    """`has_input` says that what stands before the clause gave its pronouns something else to mean."""
    said = clause.words[:60]
    text = " ".join([*lead, *said])
    if found := _NEEDS_RESULT.search(text) or _CONDITION.search(text):
        return found[0]
    if has_input or "same" in said or clause.verb == "repeat":
        return None
    # Later in the clause, a pronoun more likely refers to something within it.
    if pointer := next((word for word in said[1:4] if word in _POINTERS), None):
        return pointer
    if len(said) < 9 and said[-1] in ("it", "them") and said[-2:-1] not in (["between"], ["of"]):
        return " ".join(said[-2:])
    if len(said) == 1:
        return None if clause.listed else said[0]
    if said[1] in ("that", "this") and (len(said) == 2 or said[2] in PREPOSITIONS):
        return " ".join(said[:2])
    earlier = jobs[-1].clause
    stage, stage_before = _STAGES.get(clause.verb or ""), _STAGES.get(earlier.verb or "")
    if stage is not None and any(_STAGES.get(job.clause.verb or "", stage) < stage for job in jobs):
        return f"{earlier.verb or 'work'} before {clause.verb}"
    if clause.verb in ("run", "test", "rerun") and stage_before is not None:
        return f"{earlier.verb} before {clause.verb}"
    if clause.verb in _PRESENTS and clause.link == ["and"] and not set(said[1:2]) - FUNCTION_WORDS - {"only"}:
        return clause.verb if said[1] != "me" else None
    return None


def grouped(jobs: list[Job], has_material: bool) -> list[list[Job]]:
    """Groups that can run side by side. A job that needs or refines another stays with it."""
    groups: list[list[Job]] = []
    for job in jobs:
        if job.needs and " before " in job.needs:
            # It is a later stage of an earlier job, so what stands between them is in order too.
            groups = [[*(earlier for group in groups for earlier in group), job]]
        elif groups and (job.needs or not _stands_alone(job, groups[-1][-1], has_material)):
            groups[-1].append(job)
        else:
            groups.append([job])
    return groups


def _stands_alone(job: Job, before: Job, has_material: bool) -> bool:
    clause, earlier = job.clause, before.clause
    if job.joined_by or "same" in clause.words[:4] or clause.verb == "repeat":
        return True
    # With no word to set it apart, a further clause mostly says more about the same job.
    if has_material or (len(clause.words) < 3 and clause.words[0] != earlier.words[0]):
        return False
    if clause.words[0] == earlier.words[0] or (job.changes_things and before.changes_things):
        return True
    if clause.verb in _PRESENTS and not clause.opens_sentence:
        return False
    if "and" in clause.link and clause.verb and earlier.verb and clause.verb not in ("tell", "write"):
        if earlier.verb in ("open", "read", "load", "download", "fetch", "run", "take"):
            return clause.verb in _SEEKS and _has_own_subject(clause, earlier)
        return clause.verb in _SEEKS or job.changes_things or _has_own_subject(clause, earlier)
    return earlier.words[0] not in _MANNER and _has_own_subject(clause, earlier)


def _has_own_subject(clause: Clause, earlier: Clause) -> bool:
    """Whether both name something particular, and not the same thing."""
    own, theirs = _particulars(clause), _particulars(earlier)
    return bool(theirs) and bool(own - theirs) and (clause.verb not in _PRESENTS or len(own - theirs) > 1)


def _particulars(clause: Clause) -> set[str]:
    pairs = zip(clause.words[1:60], clause.spans[1:60], strict=True)
    return {
        w
        for w, (at, _) in pairs
        if w != "i" and (clause.line[at].isupper() or w[0].isdigit() or is_identifier(w))
    }


def is_chain(jobs: list[Job]) -> bool:
    """Whether a group is several dependent jobs, and not one job said in a few clauses."""
    dependent = [job for job in jobs if job.needs]
    changes = sum(job.changes_things for job in jobs)
    ordered = any(job.joined_by for job in dependent)
    if len(jobs) < 3:
        return ordered and changes == 2
    return (bool(dependent) and changes >= 2) or (len(dependent) >= 2 and ordered)


def is_procedure(jobs: list[Job]) -> bool:
    """Whether these are ordered changes with a tie between some, which makes the order likely to matter."""
    ordered = all(job.joined_by in SEQUENCE_WORDS for job in jobs[1:])
    changes = sum(job.changes_things or job.clause.verb in ("create", "make", "build") for job in jobs)
    return len(jobs) > 2 and ordered and changes > 2 and any(job.needs for job in jobs)
