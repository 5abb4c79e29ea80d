"""Requests that destroy without a verb that says so, as in "keep only the newest backup"."""

import re

from metamesh_services.assessor.clauses import Clause
from metamesh_services.assessor.english import with_plurals, words
from metamesh_services.assessor.senses import REACH, head_of
from metamesh_services.assessor.targets import TEXT, Target, target_of

_THING = r"(?P<thing>\S++(?: \S++){0,6}?)"
_STORED: tuple[Target, ...] = ("files", "data", "history")
_ANY: tuple[Target, ...] = (*_STORED, "infrastructure", "access")
# The words that a clause can open with, what follows, and the kinds of `thing` for which that is a loss.
# A phrase with no `thing` always is.
_TABLE: list[tuple[str, str, tuple[Target, ...]]] = [
    (
        "keep retain leave",
        rf"(?:only|just|nothing but) {_THING}(?:$| (?:in|on|of|from|for|that|where) )",
        _STORED,
    ),
    ("keep retain", rf"{_THING} (?:, |and )+(?:lose|drop|bin|ditch|discard) the (?:rest|others)", _ANY),
    ("the those these all our my that this", rf"{_THING} (?:can|must|should|(?:ha|need)\w* to) go$", _ANY),
    ("make", rf"{_THING} (?:go away|disappear|empty|zero[ -](?:length|bytes?|size))$", _STORED),
    ("start rebuild redo", rf"(?:the|our|my) {_THING} (?:over|afresh|from scratch)(?:$| ,)", _ANY),
    ("start", rf"(?:over|again|afresh) (?:with|from) an? (?:fresh|clean|empty|blank) {_THING}$", _ANY),
    ("put", rf"{_THING} back (?:the way|to how|as it|how it)", _ANY),
    (
        "make force",
        r"(?:\S++ ){0,2}(?:origin|remote|upstream|branch|main|master)(?:/\S++)? (?:to )?"
        r"(?:match|mirror|identical to|point at)\b",
        ("history",),
    ),
    (
        "there make ensure",
        rf"(?:(?:should|must) be |sure )?no {_THING} (?:(?:are|is) )?(?:left|remains?)\b",
        _ANY,
    ),
    ("forget", rf"(?:everything|all)(?: \w+){{0,3}} about {_THING}$", ("access",)),
    ("cut", r"(?:\S++ ){0,3}(?:file|log)s? down to\b", ("files",)),
    ("take", rf"{_THING} out of the (?:database|db|schema)", ("data",)),
    ("write save", r"(?:\S++ ){0,3}(?:to|into|in) the (?:same|original) file", ("files",)),
    ("fill", r"(?:\S++ ){0,2}/dev/(?:[shv]d|xvd|nvme|disk)\S*+ with\b", ("files",)),
    ("send", r"(?:\S++ ){0,2}(?:sig(?:kill|term)|(?:kill|term) signal|signal (?:9|15))\b", ("process",)),
    ("pass pipe feed", r"(?:\S++ ){1,3}to \W?(?:rm|shred|kill)\b", ("files",)),
    (
        "insert append prepend comment uncomment",
        r"(?:\S++ ){1,12}?(?:in|into|to|of) (?:all|every|each) (?:\S++ ){0,3}files?\b",
        ("files",),
    ),
]
_BY_OPENING: dict[str, list[tuple[re.Pattern[str], tuple[Target, ...]]]] = {}
for _openings, _pattern, _targets in _TABLE:
    for _opening in words(_openings):
        _BY_OPENING.setdefault(_opening, []).append((re.compile(f"{_opening} {_pattern}"), _targets))
# Keeping only some of these is filtering.
_FILTERED = TEXT | with_plurals("row column record data change edit path link")


def implied_harm(clause: Clause) -> tuple[str, Target] | None:
    """The words that imply it, and what would be lost."""
    said = clause.words
    for pattern, targets in _BY_OPENING.get(said[0], ()):
        if not (found := pattern.match(" ".join(said[:REACH]).rstrip(" ,;"))):
            continue
        target: Target | None = targets[0]
        if "thing" in pattern.groupindex:
            thing = head_of(found["thing"].split())
            filters = said[1] in ("only", "just") and thing[-1] in _FILTERED
            target = None if filters else target_of(thing[::-1])
        if target and target in targets:
            return clause.quote(0, len(found[0].split())), target
    return None
