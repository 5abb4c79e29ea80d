"""Tells in a few microseconds which checks can apply to an event, or to one text in it."""

import re
from typing import Literal

from metamesh import credentials
from metamesh.dangerous import commands
from metamesh.scanning import words
from metamesh_services.critic.checks import claims, injection, python

Check = Literal["python", "credentials", "commands", "injection"]

# A check can apply only to text that holds one of its words, or one of its fragments.
_WORDS: dict[Check, frozenset[bytes]] = {
    "python": frozenset(words(python.WORDS)),
    "credentials": frozenset(words(credentials.WORDS)),
    "commands": commands.WORDS,
    "injection": frozenset(words(injection.WORDS)),
}
_FRAGMENTS: dict[str, Check] = {
    **dict.fromkeys(python.FRAGMENTS.split(), "python"),
    **dict.fromkeys(credentials.FRAGMENTS.split(), "credentials"),
    **dict.fromkeys(commands.FRAGMENTS, "commands"),
    **dict.fromkeys(injection.FRAGMENTS.split(), "injection"),
}
_ANY_WORD = frozenset().union(*_WORDS.values())
_ANY_FRAGMENT = (*_FRAGMENTS, claims.FRAGMENTS)
_ESCAPE = re.compile(rb"\\++(?:u[0-9a-f]{4}|[bfnrt])?")
# An encoder may escape any character, and so hide a word.
_ESCAPED_ASCII = re.compile(rb"\\u00(?!3[ce]|2[267])[2-7]")


def checks_for(text: str) -> set[Check]:
    lowered = text.lower()
    checks = {check for fragment, check in _FRAGMENTS.items() if fragment in lowered}
    if present := _ANY_WORD.intersection(words(text)):
        checks.update(check for check, wanted in _WORDS.items() if not wanted.isdisjoint(present))
    return checks


def nothing_to_check(body: bytes) -> bool:
    """From an event's raw bytes."""
    lowered = body.lower()
    # Looking in a str is several times faster than in bytes.
    text = lowered.decode("latin-1")
    for fragment in _ANY_FRAGMENT:
        if fragment in text:
            return False
    if not _ANY_WORD.isdisjoint(words(lowered)):
        return False
    if "\\" not in text:
        return True
    return not _ESCAPED_ASCII.search(lowered) and _ANY_WORD.isdisjoint(words(_ESCAPE.sub(b" ", lowered)))
