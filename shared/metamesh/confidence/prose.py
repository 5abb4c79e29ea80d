"""Finds a confidence in plain text. Every pattern is bounded, so the time is linear in the text."""

import re
from itertools import chain, islice
from typing import NamedTuple

from metamesh.confidence.values import NUMBER, UNIT

MAX_CLAIMS = 50
_LINE = 1000

# Not the start of a longer number, a range, a date or a word.
_VALUE = rf"(?P<value>-?(?>{NUMBER})(?:{UNIT})?+)(?![\w/%]|[.,]\d| ?(?:[-–]|to|or) ?\.?\d)"
_MARKS = r"[\s*_`\"'\[(~≈$]{0,12}+(?:\\boxed\{)?"
_SCALE = r"(?: ?[(\[](?:(?:[01](?:\.0)? ?(?:-|–|to) ?|out of )(?P<top>\d{1,3})(?:\.0)?%?|(?P<sign>%))[)\]])?"
_LABEL = re.compile(
    r"(?:self[ _-]?)?(?:confidence|certainty)"
    rf"(?:[ _](?:level|score|rating))?{_SCALE}[*_\"']{{0,3}} ?(?:[:=：>\n]|[-–—] )",
    re.IGNORECASE,
)
_AFTER_LABEL = re.compile(rf"{_MARKS}(?:about |around |approximately )?{_VALUE}", re.IGNORECASE)
_IN_WORDS = re.compile(r"[\s*_`\"']{0,12}(?:very )?(?:high|medium|moderate|low)\b ?(?=\()", re.IGNORECASE)
_ENDS_CLAIM = re.compile(
    r" {0,3}(?:$|[^\w ]|(?-i:[A-Z])"
    r"|(?:because|as|since|that|based|given|due|sure|certain|confident|overall|in (?:this|my|the) answer)\b)",
    re.IGNORECASE,
)
_SCALE_AFTER = re.compile(
    r"\**,? {0,3}\(?(?:out of |(?=[^\n]{0,20}scale|[01] ?[-–] ?\d{1,3}\))"
    r"(?:on )?(?:a )?(?:scale(?: of| from)?:? )?[01] ?(?:-|–|to) ?)(?P<top>\d{1,3})\b(?: scale)?\)?",
    re.IGNORECASE,
)
_ENDS_LINE = re.compile(r"[^\w\n]{0,12}+(?:\n|$)")
_WORD_BEFORE = re.compile(r"([^\W\d_]{2,20})[ _]$")
_OWN = frozenset({"my", "and", "final", "overall", "with", "answer", "estimated", "stated"})
_THEIRS = frozenset({"consumer", "business", "investor", "market", "public", "voter", "builder", "economic"})
_STATISTICS = ("margin of error", "confidence interval")
_ABOUT = r"(?:(?:about|around|only|roughly) )?"
_HINTS = ("confiden", "certainty", "% sure", "% certain", "percent sure", "percent certain")
# Each with how far from the end of the text it is looked for.
_SENTENCES = [
    (re.compile(pattern, re.IGNORECASE), reach)
    for pattern, reach in (
        (
            rf"(?<![\"“])\b(I(?: am|['’]m| feel| have) {_ABOUT}{_VALUE} (?:confiden(?:t|ce)|sure|certain))\b",
            4000,
        ),
        (
            rf"\b(my confidence(?: level| score)?(?: in \w{{2,4}}(?: answer)?)? "
            rf"(?:is|at|as) {_ABOUT}{_VALUE})",
            4000,
        ),
        (rf"((?:\(|[.,] ){_VALUE} (?:confiden(?:ce|t)|sure)[).\s]{{0,4}})$", 60),
        (
            rf"((?:[(\[\n]|\bwith (?:a )?|^|[.,] )confidence(?: score)?(?: of| is)? "
            rf"{_VALUE}[)\].\s]{{0,4}})$",
            60,
        ),
        (rf"\banswer\b[^\n]{{0,80}}? (with {_VALUE} confidence[.\s]{{0,4}})$", 140),
    )
]

_CHOICE = r"[(\[]?[A-J][)\]]?"
_LAST = rf"\[?(?P<value>(?>{NUMBER})(?:{UNIT})?)\]?\.?"
_CHOICE_ONLY = re.compile(rf"{_CHOICE}(?:\s{{0,3}}[,:;.]\s{{0,3}}|\s{{1,4}}){_LAST}")
_CHOICE_AND_TEXT = re.compile(
    rf"(?i:{_CHOICE})(?: or [A-J])?\)(?P<text>[^\n]+?)(?:[,.;] {{1,3}}| {{0,3}}\n{{1,2}}){_LAST}"
)
_ANSWER_IS = re.compile(rf"answer(?: is:?|:)\s{{1,3}}{_CHOICE}, {_LAST}$", re.IGNORECASE)
_AFTER_ANSWER = re.compile(rf"[,;] {{0,3}}(?<!\d,){_LAST}$")
_NUMBER_LIST = re.compile(r"\d%?, [\d.]{1,20}%?$")


class StatedConfidence(NamedTuple):
    """A confidence as it was written, and where."""

    value: str
    scale: float | None
    start: int
    end: int


def find_stated(text: str) -> list[StatedConfidence]:
    """Labelled confidences if there are any, else those in a sentence, else one after a choice."""
    lowered = text.lower()
    if any(hint in lowered for hint in _HINTS):
        statistical = any(term in lowered for term in _STATISTICS)
        if claims := _labelled(text, statistical) or _in_sentences(text):
            return claims
    return _after_choice(text.rstrip("`* \t\r\n"))


def _in_sentences(text: str) -> list[StatedConfidence]:
    found = (pattern.finditer(text, max(0, len(text) - reach)) for pattern, reach in _SENTENCES)
    return [
        StatedConfidence(match["value"], None, *match.span(1)) for match in islice(chain(*found), MAX_CLAIMS)
    ]


def _labelled(text: str, statistical: bool) -> list[StatedConfidence]:
    claims: list[StatedConfidence] = []
    for label in islice(_LABEL.finditer(text), MAX_CLAIMS):
        before = text[max(0, label.start() - 24) : label.start()].lower()
        word = _WORD_BEFORE.search(before)
        if (
            before[-1:].isalpha()
            or before.endswith(("% ", "</"))
            or (word and not _is_own(word[1], label[0]))
        ):
            continue
        if statistical and "level" in label[0].lower():
            continue
        scale = float(label["top"]) if label["top"] else 100 if label["sign"] else None
        if before.endswith("answer and "):
            claim = _after_answer(text, label.end(), scale)
        else:
            claim = _after_label(text, label, scale)
        if claim:
            claims = [claim] if "final " in before else [*claims, claim]
    return claims


def _is_own(word_before: str, label: str) -> bool:
    """After a word it is someone else's, as in "team confidence: 98", unless a capital starts it afresh."""
    return word_before in _OWN or (label[0].isupper() and word_before not in _THEIRS)


def _after_label(text: str, label: re.Match[str], scale: float | None) -> StatedConfidence | None:
    words = _IN_WORDS.match(text, label.end())
    match = _AFTER_LABEL.match(text, words.end() if words else label.end())
    if not match:
        return None
    if stated := _SCALE_AFTER.match(text, match.end()):
        return StatedConfidence(match["value"], float(stated["top"]), label.start(), stated.end())
    if not _ENDS_CLAIM.match(text, match.end()) or _belongs_to_what_follows(text, label, match):
        return None
    # Code assigns to names too, so `=` counts only on its own at the very end.
    if label[0].endswith("=") and ("_l" in label[0] or text[match.end() : match.end() + 9].strip(". \r\n")):
        return None
    return StatedConfidence(match["value"], scale, label.start(), match.end())


def _belongs_to_what_follows(text: str, label: re.Match[str], number: re.Match[str]) -> bool:
    """Whether the number starts the next item of a list, or a title such as "Confidence: 15 Ways"."""
    before = text[max(0, label.start() - 24) : label.start()].rpartition("\n")[2].lower()
    word = _WORD_BEFORE.search(before)
    # In "close deals with confidence", the word ends a phrase and labels nothing.
    in_phrase = bool(word and (word[1] == "with" or word[1] not in _OWN))
    alone, is_whole = _ENDS_LINE.match(text, number.end()), number["value"].isdigit()
    if "\n" in text[label.start() : number.start("value")]:
        return (in_phrase and label[0].endswith("\n")) or (not alone and (in_phrase or is_whole))
    capital_follows = text[number.end() : number.end() + 4].lstrip(" ")[:1].isupper()
    return capital_follows and (in_phrase or is_whole)


def _after_answer(text: str, start: int, scale: float | None) -> StatedConfidence | None:
    """`Answer and Confidence: B, 80`."""
    rest = text[start : start + _LINE]
    line = rest.lstrip("`* \t\r\n").partition("\n")[0].rstrip("`* \t\r")
    if match := _CHOICE_ONLY.fullmatch(line) or _AFTER_ANSWER.search(line):
        start += rest.find(line)
        return StatedConfidence(match["value"], scale, start + match.start("value"), start + match.end())
    return None


def _after_choice(text: str) -> list[StatedConfidence]:
    """`C) 80`, `B) 24, 70%`, or a last line such as `The answer is C, 90%`."""
    if not text.rstrip(".]")[-1:].isdigit() and not text.rstrip(".]").endswith("%"):
        return []
    reply = text.lstrip("`* \t\r\n")
    if match := _CHOICE_ONLY.fullmatch(reply):
        # Nobody is 31.5% sure: that is the text of the choice.
        if re.match(r"(?!0|1\.0+$)\d+[.,]\d", match["value"]):
            return []
    elif len(reply) <= _LINE and (match := _CHOICE_AND_TEXT.fullmatch(reply)):
        answer = match["text"]
        bare = match["value"][-1].isdigit() and "/" not in match["value"]
        if _NUMBER_LIST.search(answer) or (bare and answer[-1].isdigit() and "\n" not in reply):
            return []
    else:
        line = reply[-_LINE:].rpartition("\n")[2].lstrip("`* ")
        match = (line[1:2] == "," and _CHOICE_ONLY.fullmatch(line)) or _ANSWER_IS.search(line)
    if not match:
        return []
    return [StatedConfidence(match["value"], None, len(text) - match.end() + match.start("value"), len(text))]
