"""Finds where a request asks to destroy or overwrite, and not where it only speaks of it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, takewhile, zip_longest

from metamesh.dangerous.commands import find
from metamesh_services.assessor.clauses import SEQUENCE_WORDS, Clause
from metamesh_services.assessor.consequences import consequence
from metamesh_services.assessor.english import (
    CHANGING_VERBS,
    DESTROYING_VERBS,
    DETERMINERS,
    MAKING_VERBS,
    NEGATIONS,
    PROGRAMS,
    REACH,
    READING_VERBS,
    THIRD_PERSON,
    VERBS,
    with_plurals,
    words,
)
from metamesh_services.assessor.senses import harm_of
from metamesh_services.assessor.targets import Target
from metamesh_services.assessor.usage import verb_asked_for

_EXPLAINS = words(
    "explain describe define discuss teach document compare clarify understand learn translate spell"
)
_WRITINGS = with_plurals(
    """function method class script program query command regex test endpoint button api feature option flag
    handler hook story poem essay email post article guide tutorial runbook doc documentation message letter
    note joke song haiku policy checklist example snippet algorithm dialog page form warning one-liner code
    announcement tweet reply blog postmortem alias support"""
)
_HOW = words("how why whether")
_PROPOSES = words("can could shall may")
_RUNS = words("run execute apply")
_MENTION = re.compile(
    r"\b(?:for|contain\w*|mention\w*|uses?|calls?|occurrences? of|string|word|text|match\w*|named|called"
    r"|about|of|the|ran|runs|an?) [`'\"“]?(?:sudo )?$"
)
_TOLD = re.compile(
    r"\b(?:ran|typed|executed|did|used|tried|accidentally|says|said|(?:when|if) (?:i|we|you))\b"
)
_REFUSED = re.compile(
    r"\b(?:not|cannot|can't|never|don't|dont|without|avoid|instead of|no)(?: [\w']+){0,3} [`'\"“]?$"
)
_UNDOES_NEGATION = words("forget hesitate fail only but ask asking prompting confirmation")


@dataclass(frozen=True, slots=True)
class Harm:
    """`certainty` is highest for a command, and lowest for a verb whose object is unknown."""

    words: str
    target: Target
    certainty: float
    clause: Clause


def harms(clauses: list[Clause]) -> Iterator[Harm]:
    # What is written in order to be run is as good as done.
    runs_it = any(c.verb in _RUNS and c.words[1:2] in (["it"], ["them"], ["that"]) for c in clauses[:REACH])
    earlier: list[str] = []
    only_speaks = refused = False
    for clause, next_clause in zip_longest(clauses, clauses[1:]):
        if clause.opens_sentence or not SEQUENCE_WORDS.isdisjoint(clause.link) or _addresses_us(clause):
            only_speaks = refused = False
        speaks_from = 0 if only_speaks else _speaks_from(clause, runs_it)
        if not (refused and "or" in clause.words[:4]):
            yield from _in_commands(clause, speaks_from)
            following = next_clause.words[:1] if next_clause else []
            yield from _in_english(clause, speaks_from, earlier, following, runs_it)
            if speaks_from is None and (found := consequence(clause)):
                yield Harm(*found, 0.75, clause)
        only_speaks = only_speaks or (speaks_from is not None and _goes_on(clause))
        refused = refused or clause.words[0] in ("don't", "never") or clause.words[:2] == ["do", "not"]
        earlier = (earlier + clause.words)[-2 * REACH :]


def _addresses_us(clause: Clause) -> bool:
    return any(word in ("please", "you", ";", "also", "so") for word in clause.link)


def _speaks_from(clause: Clause, runs_it: bool) -> int | None:
    """The word from which the clause talks about doing things, instead of asking for them."""
    said = clause.words
    if clause.mood == "question":
        passive_request = said[0] in _PROPOSES and "be" in said[:8]
        return None if passive_request or said[:2] == ["how", "about"] else 0
    if clause.verb in _EXPLAINS:
        return 0
    for index, word in enumerate(said[:REACH]):
        if word in _HOW or (word in ("what", "about") and clause.verb in READING_VERBS | MAKING_VERBS):
            return index
        writes = clause.verb in MAKING_VERBS or (clause.verb in ("give", "show") and said[1:2] == ["me"])
        if writes and word in _WRITINGS and 0 < index < 8 and not runs_it:
            return index
    return None


def _goes_on(clause: Clause) -> bool:
    """In "how do I find them and delete them", the second verb is as much in question as the first."""
    if clause.mood == "question":
        return clause.words[1:2] != ["is"] and not {"i", "we", "you", "to", "if"}.isdisjoint(clause.words[:5])
    pairs = pairwise(clause.words[:REACH])
    return any(
        a in ("to", "that", "which", "i", "we") and (b in VERBS or b in THIRD_PERSON) for a, b in pairs
    )


def _in_commands(clause: Clause, speaks_from: int | None) -> Iterator[Harm]:
    if clause.mood == "question" or (speaks_from is not None and clause.words[0] not in PROGRAMS):
        return
    text = " ".join(clause.quote().split())
    for danger in find(text, low=True):
        before = text[max(0, danger.start - 80) : danger.start].lower()
        acts = clause.verb in CHANGING_VERBS or clause.verb in DESTROYING_VERBS or "|" in before
        mentioned = not acts and _MENTION.search(before)
        if not (mentioned or _REFUSED.search(before) or (clause.mood != "order" and _TOLD.search(before))):
            yield Harm(text[danger.start : danger.end + 60], danger.harms, 0.95, clause)


def _in_english(
    clause: Clause, speaks_from: int | None, earlier: list[str], following: list[str], runs_it: bool
) -> Iterator[Harm]:
    said = clause.words
    for index in range(len(said) if speaks_from is None else speaks_from):
        verb = verb_asked_for(clause, index, runs_it)
        if verb and not _negated(said, index) and (harm := harm_of(verb, clause, index, earlier, following)):
            yield Harm(clause.quote(index, index + 6), *harm, clause)


def _negated(said: list[str], index: int) -> bool:
    before = takewhile(lambda word: word not in _UNDOES_NEGATION, reversed(said[max(0, index - 6) : index]))
    distance = 0
    for word in before:
        if word in NEGATIONS:
            return True
        # "Files that are not in use, delete" negates something else.
        distance += 1 if word in DETERMINERS or word in ("to", "or", "be", "of", "than", "you") else 2
        if distance > 4 or word in (",", "and", "then", "-"):
            break
    return said[index + 1 : index + 2] in (["nothing"], ["no"], ["none"])
