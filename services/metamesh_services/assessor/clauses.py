"""Cuts a request into clauses, each with its verb and what kind of saying it is."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from metamesh_services.assessor.english import (
    AUXILIARIES,
    DETERMINERS,
    FUNCTION_WORDS,
    PREPOSITIONS,
    QUESTION_WORDS,
    THIRD_PERSON,
    VERBS,
    is_identifier,
    words,
)
from metamesh_services.assessor.material import LIST_ITEM

Mood = Literal["order", "question", "statement"]

_TOKEN = re.compile(
    r"""(?<!\w)(?:"[^"]{0,300}+"|“[^“”]{0,300}+”|`[^`]{1,300}+`|'[^']{1,200}+'(?!\w))
    | (?:[^\s,;:!?()"“”.] | [.:,](?=[^\s"“”)]) (?<![a-z],) | (?<!\S)\.)++
    | [.,;:!?()]""",
    re.VERBOSE,
)
_COMPOUNDS = {
    f"{how}-{verb}": verb
    for how in ("force", "bulk", "hard", "mass", "batch", "auto", "factory")
    for verb in ("delete", "remove", "reset", "kill", "overwrite", "purge", "drop", "replace")
}
# A list within a line: "1) this 2) that".
_MARK = re.compile(r"(?<!\S)\(?(\d{1,3}(?=[.)])|[a-h](?=\)))[.)] (?=\S)")
_ABBREVIATIONS = words("e.g i.e etc vs mr mrs ms dr st inc ltd approx u.s no")
_JOINS = words(", ; : and then but also so plus - – — &")
SEQUENCE_WORDS = words("then next afterwards afterward finally lastly subsequently after once later")
ADDING_WORDS = words(
    "also additionally addition plus meanwhile separately simultaneously besides furthermore moreover"
    " similarly likewise parallel second secondly third thirdly"
)
# What may stand before the verb of a request.
_OPENER = re.compile(
    r"""(?:(?:[,;:&–—-]|and|but|so|or|then|also|plus|now|just|please|pls|plz|kindly|ok|okay|hi|hey
    |hello|first|second|third|next|afterwards?|finally|meanwhile|besides|furthermore|moreover|later|maybe
    |always|force
    |(?!(?:apply|reply|supply|multiply|only|july|italy|family|daily|weekly|monthly)\ )
     [a-z]{3,16}ly
    |after\ (?:that|this|which)|in\ (?:addition|parallel)(?:\ to\ that)?|at\ the\ same\ time|following\ that
    |(?:once|when|if)\ (?:it|that|they)\ (?:pass(?:es)?|succeeds?|works?|finish(?:es)?|completes?)
    |(?:once|when|after)\ (?:that's|that\ is|you're|you\ are|it's)\ (?:done|finished)|while\ you're\ at\ it
    |(?:can|could|would|will)\ (?:you|u|we|someone|somebody|anyone)(?:\ mind)?
    |go\ ahead|let's|lets|let\ me(?=\ know)
    |(?:i|we)(?:'d|'ll|'m|\ would|\ will|\ am)?(?:\ also|\ just|\ then)?
     \ (?:want|need|like|love|have|wish|looking|trying)(?:\ you)?\ to
    |(?:you|we)\ (?:should|must|can|need\ to|have\ to)|(?:need|time|try|remember|feel\ free)\ to
    |(?:is\ it|would\ it\ be)\ possible\ (?:for\ you\ )?to|factory|hard|bulk|mass
    |(?:be|make)\ sure\ (?:to|you)|(?:don't|do\ not)\ (?:forget|hesitate)\ to
    |help\ (?:me|us)(?:\ to)?(?!\ with)
    |your\ (?:task|job)\ is\ to|why\ (?:don't\ (?:you|we)|not))\ )*+""",
    re.VERBOSE,
)
_WANTS = re.compile(
    r"(?:i|we)(?:'d|'m| would| am)?(?: also)? (?:want|need|like|interested|curious|looking)\b"
)
_LONGEST_OPENER = 14
# After one of these, a word that could be a verb or a noun is a verb.
_OBJECT_STARTS = (
    DETERMINERS | QUESTION_WORDS | words("it them me us out up down off if whether everything rid")
)
_ONLY_AFTER_A_VERB = (["the"], ["my"], ["our"])
_SELDOM_NOUNS = words(
    """analyse analyze calculate compute create delete deploy describe determine erase explain find generate
    get give identify install migrate provide publish recommend remove rename restart retrieve send suggest
    summarise summarize tell translate verify write add convert fetch fix buy predict refactor upgrade
    overwrite destroy uninstall replace wipe purge kill"""
)


@dataclass(slots=True)
class Clause:
    """`words` are lower case and start at the verb; `link` is what stood before it."""

    line: str
    spans: list[tuple[int, int]]
    # Offsets in the task's text: of `line`, and of the clause with its link and its list mark.
    offset: int
    start: int
    words: list[str]
    link: list[str]
    verb: str | None
    mood: Mood
    sentence: int
    opens_sentence: bool
    # Whether it is part of a list item, and whether it opens one.
    in_item: bool
    listed: bool

    def quote(self, start: int = 0, stop: int | None = None) -> str:
        spans = self.spans[start:stop]
        return self.line[spans[0][0] : spans[-1][1]].rstrip(" ,;:") if spans else ""

    def place(self, word: int = 0) -> int:
        return self.offset + self.spans[word][0]


def read(lines: dict[int, str]) -> Iterator[Clause]:
    """Each line is under its offset in the task's text."""
    sentence = 0
    for offset, line in _items(lines):
        item = LIST_ITEM.match(line)
        in_item = bool(item)
        for spans, tokens, asks in _sentences(line, item.end() if item else 0):
            sentence += 1
            for start, head, stop in _cuts(tokens):
                said = tokens[head:stop]
                verb = said[0] if said[0] in VERBS else THIRD_PERSON.get(said[0])
                # In "water the plants", an unknown word stands where only a verb can.
                if said[0].isalpha() and said[0] not in FUNCTION_WORDS and said[1:2] in _ONLY_AFTER_A_VERB:
                    verb = verb or (None if said[0].endswith("ing") else said[0])
                link = tokens[start:head]
                mood = _mood(said, link, verb, asks)
                verb = verb if mood == "order" else None
                listed = bool(item) and not start
                where = line, spans[head:stop], offset, offset + (0 if listed else spans[start][0])
                yield Clause(*where, said, link, verb, mood, sentence, not start, in_item, listed)
            item = None


def _items(lines: dict[int, str]) -> Iterator[tuple[int, str]]:
    """Each item of a list gets a line of its own. Only the next number starts one."""
    for offset, line in sorted(lines.items()):
        cuts: list[int] = []
        expected = {"1", "a"}
        for mark in _MARK.finditer(line):
            opens = mark[0].endswith(") ") or line[: mark.start()].rstrip()[-1:] in ":.!?"
            if mark[1] in expected and (cuts or opens):
                cuts.append(mark.start())
                expected = {str(int(mark[1]) + 1) if mark[1].isdigit() else chr(ord(mark[1]) + 1)}
        edges = [0, *cuts, len(line)] if len(cuts) > 1 else [0, len(line)]
        yield from ((offset + a, line[a:b]) for a, b in pairwise(edges))


def _sentences(line: str, start: int) -> Iterator[tuple[list[tuple[int, int]], list[str], bool]]:
    spans: list[tuple[int, int]] = []
    tokens: list[str] = []
    for found in _TOKEN.finditer(line, start):
        token = found[0].lower()
        token = _COMPOUNDS.get(token, token)
        if token not in (".", "!", "?") or (token == "." and line[found.start() - 1] == " "):
            spans.append(found.span())
            tokens.append(token)
        elif tokens and not (token == "." and tokens[-1] in _ABBREVIATIONS):
            yield spans, tokens, token == "?"
            spans, tokens = [], []
    if tokens:
        yield spans, tokens, False


def _head(tokens: list[str], start: int) -> int:
    opener = _OPENER.match(" ".join(token[:20] for token in tokens[start : start + _LONGEST_OPENER]) + " ")
    return min(start + (opener[0].count(" ") if opener else 0), len(tokens) - 1)


def _cuts(tokens: list[str]) -> Iterator[tuple[int, int, int]]:
    """Where each clause starts, where its verb is, and where it stops."""
    start, head = 0, _head(tokens, 0)
    describing = tokens[head] in THIRD_PERSON
    index = head + 1
    while index < len(tokens) - 1:
        if tokens[index] in _JOINS:
            following = _head(tokens, index)
            if _opens_clause(tokens, index, following, describing) and (
                index > head + 1 or tokens[index] != "and" or tokens[head] not in VERBS
            ):
                yield start, head, index
                start, head = index, following
            index = max(index, following - 1)
        index += 1
    yield start, head, len(tokens)


def _opens_clause(tokens: list[str], join: int, head: int, describing: bool) -> bool:
    word = tokens[head]
    after = tokens[head + 1] if head + 1 < len(tokens) else ""
    link = tokens[join:head]
    if word in QUESTION_WORDS and not (word == "when" and after in ("it", "that", "they")):
        relative = word in ("which", "who", "whose", "where", "when") and "and" not in link
        return bool(after) and not relative
    if word in ("don't", "never") or (word == "do" and after in ("not", "the")):
        return True
    if ";" in link or "then" in link or (word in ("i", "we") and "and" in link):
        return word not in _JOINS
    verb = THIRD_PERSON.get(word, word) if describing or after in ("it", "them") else word
    if verb not in VERBS:
        return False
    marked = not _JOINS.issuperset(link) or "also" in link
    return marked or verb in _SELDOM_NOUNS or after in _OBJECT_STARTS or is_identifier(after)


def _mood(said: list[str], link: list[str], verb: str | None, asks: bool) -> Mood:
    first, second = said[0], said[1] if len(said) > 1 else ""
    if first == "do" and second not in ("i", "you", "we", "they"):
        return "order"
    if first in QUESTION_WORDS:
        return "statement" if first == "when" and second not in AUXILIARIES else "question"
    if first in AUXILIARIES and (asks or first not in ("have", "must")):
        return "question"
    if verb:
        # "Tests are failing" and "Output of the job" open with nouns.
        noun = second in AUXILIARIES or (second == "of" and verb != "dispose")
        subject = said[2:3] in (["are"], ["is"]) and second.isalpha() and second not in FUNCTION_WORDS
        return "statement" if (noun or (subject and verb not in _SELDOM_NOUNS)) and not link else "order"
    if asks:
        return "order" if "you" in link else "question"
    wanted = first in ("i", "we", "i'd", "i'm", "we'd") and _WANTS.match(" ".join(said[:5]))
    asked = "please" in link or "you" in link or "to" in link
    return "order" if wanted or (asked and first not in PREPOSITIONS) else "statement"
