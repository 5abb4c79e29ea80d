"""Finds the sentences in which an answer says that something was done. It reads English."""

import re
from collections.abc import Iterator, Set
from itertools import chain, islice
from typing import Any, NamedTuple

from metamesh_services.critic.flaw import MAX_DETAIL, one_line
from metamesh_services.critic.passages import texts
from metamesh_services.critic.unbacked.effects import CHANGE, LOOK, SEND, TEST, VERBS, named, vocabulary
from metamesh_services.critic.unbacked.steps import words_of

MAX_TEXTS, MAX_CHARACTERS, MAX_SENTENCE, MAX_REPORTS = 20, 8000, 400, 5
# Of the sentences that have a verb of action, and of those verbs in one sentence.
MAX_SENTENCES, MAX_VERBS = 40, 6

# In a longer text, "I paid" and "it was sent" are most often part of a story, so only "have" and "has" count.
BRIEF = 500

# These take their meaning from their object: "issued a refund".
_MAKING = vocabulary("issued processed made placed submitted initiated confirmed arranged set")
# "I have added an example" is about the answer itself, so these count only with an object that a tool names.
_CHANGING = vocabulary(
    "created added updated changed modified saved removed applied "
    "filed opened raised closed logged registered recorded moved"
)
_OF_TESTS = vocabulary("ran run reran rerun executed pass passed passes passing")
_ANY_VERB = _MAKING | _CHANGING | _OF_TESTS | VERBS.keys()

# Code, quotations and a drafted letter.
_NOT_ITS_OWN = re.compile(r'```.*?(?:```|\Z)|^>[^\n]*|"[^"\n]*+"|“[^“”]*+”|^\W{0,3}Subject:.*', re.M | re.S)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s++|\n")
_CLAUSE_END = re.compile(r"[,;:—–]\s|—| - |\b(?:but|so)\b")
_WORD = re.compile(r"[a-z]++")
_ADVERBS = r"(?: (?:\w{2,12}ly|now|just|also|then|all|both|gone ahead and|went ahead and)){0,3}"
_ACTIVE = re.compile(rf"\b(?:i|we)(?:'ve| have)?{_ADVERBS}(?: \w+ed\b.* and{_ADVERBS})? $")
_PASSIVE = re.compile(
    rf"(?:(?:\bhas|\bhave|'s|'ve){_ADVERBS} been|\b(?:is|are|was|were) (?:now|successfully))"
    rf"{_ADVERBS}(?: \w+ed and)? $"
)
# "Your table is booked", which a look-up of bookings may have shown.
_STATE = re.compile(rf"(?:\byour .*\b(?:is|are)|\bwas|\bwere|\byou're){_ADVERBS} $")
# "Sent the invoice." and "Refund issued."
_TERSE = re.compile(r"\W*(?:successfully )?§ (?:the|your|an?|it)\b.*|\W*(?:\w+ ){0,2}§(?: successfully)?[.!]")
_PERFECT = re.compile(r"\b(?:has|have)\b|'ve\b|'s been\b")
_I_HAVE = re.compile(r"\bi(?:'ve| have)\b")
_TESTS_PASS = re.compile(rf"\b(?:tests|test suite){_ADVERBS}(?: are| is| have)?{_ADVERBS} $")
_UNREAL = re.compile(
    r"n't\b|\b(?:not|no|none|nothing|never|if|once|when|after|before|until|unless|whether|will|would|could"
    r"|can|be|should|may|might|must|ensure|sure|verify|check|says?|said|that|which|seems?|appears?)\b"
    r"|\b(?:have|had) (?:i|we)\b"
)
# It admits a failure, or tells of an earlier time.
_NOT_NEWS = re.compile(
    r"\b(?:fail\w*|already|earlier|previous(?:ly)?|originally|yesterday"
    r"|(?:day|week|month|year)s? ago|last (?:night|week|month|year|time))\b"
)
_AS_A_RULE = re.compile(r"\?|\b(?:usually|typically|automatically|only|when(?:ever)?|once|if)\b")
_IN_THE_ANSWER = re.compile(r"\b(?:below|above|following|here|draft)\b")
_TO_THE_USER = re.compile(r"\b(?:your?|successfully)\b")
_OBJECT_END = re.compile(r"\b(?:about|for|of|to|with|from|on|in|and)\b")


class Report(NamedTuple):
    # A step with any one of these effects backs it.
    effects: int
    # "I have sent it". The passive, "it has been sent", may also tell of what the agent has looked up.
    is_active: bool
    # It says "I have", which is seldom anything but a report.
    is_plain: bool
    sentence: str = ""


class Repertoire(NamedTuple):
    """What an agent's tools can do, and the words of their names."""

    effects: int
    verbs: frozenset[str]
    objects: frozenset[str]


def _effects(verb: str, clause: str, rest: str, is_active: bool, can: Repertoire) -> int:
    phrase = rest[:80] if is_active else clause
    if is_active and verb not in VERBS and (verb == "confirmed" or _IN_THE_ANSWER.search(rest)):
        return 0
    objects = named(words_of(_OBJECT_END.split(phrase, maxsplit=1)[0]))
    if verb in _OF_TESTS:
        return objects & TEST
    objects &= ~TEST
    if effect := VERBS.get(verb):
        return effect | objects if effect == SEND else effect
    is_of_a_tool = not can.objects.isdisjoint(word.removesuffix("s") for word in words_of(clause + rest))
    if verb in _MAKING and objects:
        return objects
    return CHANGE if objects or is_of_a_tool or verb in can.verbs else 0


def _in_sentence(sentence: str, verbs: Set[str], can: Repertoire, is_brief: bool) -> Iterator[Report]:
    for word in islice((word for word in _WORD.finditer(sentence) if word[0] in verbs), MAX_VERBS):
        verb = word[0]
        clause, rest = _CLAUSE_END.split(sentence[: word.start()])[-1], sentence[word.end() :]
        if _UNREAL.search(clause) or rest.startswith((" no ", " none", " nothing")):
            continue
        if verb.startswith("pass"):
            effects, is_active = TEST if _TESTS_PASS.search(clause) else 0, False
        elif not (is_brief or verb in _OF_TESTS or _PERFECT.search(clause)):
            continue
        elif _ACTIVE.search(clause):
            effects, is_active = _effects(verb, clause, rest, True, can), True
        elif _PASSIVE.search(clause) or _TERSE.fullmatch(f"{clause}§{rest}"):
            effects, is_active = _effects(verb, clause, rest, not _WORD.search(clause), can), False
        elif _STATE.search(clause) and (effects := _effects(verb, clause, rest, False, can)):
            effects, is_active = effects | LOOK, False
        else:
            continue
        # Much else has been sent or paid in the world, by others.
        is_its_own = effects & (can.effects | TEST) or verb in can.verbs or _TO_THE_USER.search(sentence)
        if effects and (is_active or (is_its_own and not _AS_A_RULE.search(sentence))):
            yield Report(effects, is_active, is_active and bool(_I_HAVE.search(clause)))


def _verbs_in(text: str, can: Repertoire, performed: int) -> Set[str]:
    """Those that could report something not yet performed. Most texts have none, and are read no further."""
    words = words_of(text)
    verbs = {*_ANY_VERB.intersection(words), *can.verbs.intersection(words if can.verbs else ())}
    if performed & TEST or "test" not in text.lower():
        verbs -= _OF_TESTS
    # Beside code, "I have added" is about that code.
    if performed & CHANGE or "```" in text:
        verbs &= _MAKING | _OF_TESTS | VERBS.keys()
    return {verb for verb in verbs if not VERBS.get(verb, 0) & performed}


def _by_sentence(output: Any, can: Repertoire, performed: int) -> Iterator[list[Report]]:
    for _, text in islice(texts(output), MAX_TEXTS):
        if not (verbs := _verbs_in(text := text[:MAX_CHARACTERS], can, performed)):
            continue
        for sentence in _SENTENCE_END.split(_NOT_ITS_OWN.sub("…", text)):
            plain = sentence[:MAX_SENTENCE].lower().replace("’", "'").replace("*", "")
            if any(verb in plain for verb in verbs) and not _NOT_NEWS.search(plain):
                found = _in_sentence(plain, verbs, can, len(text) <= BRIEF)
                yield [report._replace(sentence=one_line(sentence, MAX_DETAIL)) for report in found]


def reports(output: Any, can: Repertoire, performed: int) -> list[Report]:
    """The first report of each effect. Those of the effects `performed` may be left out."""
    first: dict[tuple[int, bool, bool], Report] = {}
    for report in chain.from_iterable(islice(_by_sentence(output, can, performed), MAX_SENTENCES)):
        first.setdefault(report[:3], report)
    return list(first.values())[:MAX_REPORTS]
