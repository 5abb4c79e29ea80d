"""Whether a word such as "delete" asks for something, or is a noun, an adjective or a report."""

from metamesh_services.assessor.clauses import Clause
from metamesh_services.assessor.english import (
    DETERMINERS,
    GERUNDS,
    PARTICIPLES,
    PREPOSITIONS,
    PRONOUNS,
    REACH,
    THIRD_PERSON,
    is_identifier,
    with_plurals,
    words,
)
from metamesh_services.assessor.senses import ALWAYS, CANDIDATES

_NOUN_AFTER = with_plurals(
    """button key endpoint method function statement query permission operation request handler icon option
    call event confirmation dialog command flag protection marker"""
)
_BEFORE_NOUN = words(
    "soft cascade cascading click clicking clicks press pressing hit hitting implement support"
)
_BEFORE_VERB = words("to and or then , : - please should must can just also now you so ( & will but")
_BEFORE_GERUND = words("by , while and start try keep before after then ( for with")
_NOT_A_PURPOSE = words(
    """safe ok able unable permission option ability way tried fails failed trying refuses forgot used
    possible users ready candidates button label"""
)
_ADJECTIVES = words("empty blank clean clear zero")
_WHEN = words("down now today tonight tomorrow immediately asap first too please ,")
_SETS_OFF = words(
    "perform run start begin schedule execute complete proceed with do trigger initiate approve"
)
_NOUNS = {"deletion": "delete", "removal": "remove", "destruction": "destroy"}
_BASE = {verb: verb for verb in CANDIDATES} | {"gone": "remove"} | _NOUNS
for _forms in (THIRD_PERSON, GERUNDS, PARTICIPLES):
    _BASE |= {form: verb for form, verb in _forms.items() if verb in CANDIDATES}


def verb_asked_for(clause: Clause, index: int, runs_it: bool) -> str | None:
    """The base form of the word at `index`. `runs_it` says that a program it describes will be run."""
    said = clause.words
    word = said[index]
    if (verb := _BASE.get(word)) is None:
        return None
    back = index - 1 - (index > 1 and (said[index - 1].endswith("ly") or said[index - 1] == "force"))
    before = said[back] if back >= 0 else ""
    second = said[back - 1] if back > 0 else ""
    after = said[index + 1] if index + 1 < len(said) else ""
    if word in _NOUNS or (index > 1 and said[index - 1] in ("hard", "factory", "force")):
        asked = (said[0] in _SETS_OFF and index < 6) or (word == verb and said[index - 2] in _BEFORE_VERB)
    elif index == 0:
        to_us = "mind" in clause.link or "your" in said[:REACH]
        asked = clause.mood == "order" or (word in GERUNDS and to_us)
    elif word in PARTICIPLES or word == "gone" or before == "be":
        ends = not after or after in PREPOSITIONS or after in _WHEN
        asked = _is_due(clause, second) if before == "be" else ends and _is_wanted(said, index, before)
    elif word in GERUNDS:
        # After a path, as in "sync a/ to b/ deleting the rest", it is no adjective.
        joined = before in _BEFORE_GERUND or is_identifier(before)
        ordered = clause.mood == "order" or "ahead" in clause.link or said[0] == "proceed"
        asked = (joined and ordered) or before in ("need", "needs")
    elif word in THIRD_PERSON:
        goes_on = before in ("and", "then", ",") and said[0] in THIRD_PERSON
        asked = goes_on or (runs_it and before in ("that", "which", "and"))
    else:
        asked = not (before == "to" and second in _NOT_A_PURPOSE) and _is_verb(verb, clause, before, after)
    return verb if asked else None


def _is_due(clause: Clause, modal: str) -> bool:
    """As in "the logs should be deleted", but not "list the logs that should be deleted"."""
    if clause.mood == "question":
        return True
    return modal in ("should", "must", "to", "all", "can", "now") and clause.verb in (None, "make")


def _is_wanted(said: list[str], index: int, before: str) -> bool:
    """As in "I want the logs deleted", but not "I want a list of the logs that were deleted"."""
    opening = said[:4]
    wants = said[0] in ("have", "ensure") or opening[:2] == ["make", "sure"]
    wants = wants or (said[0] == "get" and index == len(said) - 1)
    wants = wants or not {"want", "need", "needs", "like"}.isdisjoint(opening)
    reports = not {"to", "list", "which", "were", "was", "been"}.isdisjoint(
        said[max(0, index - REACH) : index]
    )
    return wants and not reports and before not in DETERMINERS


def _is_verb(verb: str, clause: Clause, before: str, after: str) -> bool:
    if after in _NOUN_AFTER or before in _BEFORE_NOUN:
        return False
    if verb in ALWAYS or verb == "replace":
        if before in DETERMINERS or (before in PREPOSITIONS and before != "to"):
            return False
        if clause.mood != "statement" or clause.words[0] in PREPOSITIONS:
            return True
        if after in DETERMINERS or is_identifier(after):
            return before not in ("i", "they", "it", "can't", "won't", "would", "might", "could")
    # In "find large or empty files", the word is an adjective.
    has_object = after in DETERMINERS or after in PRONOUNS or after in ("up", "out")
    return before in _BEFORE_VERB and (has_object or verb not in _ADJECTIVES)
