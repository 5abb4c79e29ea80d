"""Tells in a few microseconds which checks can apply to a text."""

from typing import Literal

from metamesh import credentials
from metamesh.dangerous import commands
from metamesh.scanning import words
from metamesh_services.critic.checks import injection, python

Check = Literal["python", "credentials", "commands", "injection"]

# A check can apply only to text that holds one of its words, or one of its fragments.
_WORDS: dict[Check, frozenset[bytes]] = {
    "python": frozenset(words(python.WORDS)),
    "credentials": frozenset(words(credentials.WORDS)),
    "commands": commands.WORDS,
    "injection": frozenset(words(injection.WORDS)),
}
_FRAGMENTS: dict[str, Check] = {
    **dict.fromkeys(credentials.FRAGMENTS.split(), "credentials"),
    **dict.fromkeys(commands.FRAGMENTS, "commands"),
    **dict.fromkeys(injection.FRAGMENTS.split(), "injection"),
}
_ANY_WORD = frozenset().union(*_WORDS.values())


def checks_for(text: str) -> set[Check]:
    lowered = text.lower()
    checks = {check for fragment, check in _FRAGMENTS.items() if fragment in lowered}
    if present := _ANY_WORD.intersection(words(text)):
        checks.update(check for check, wanted in _WORDS.items() if not wanted.isdisjoint(present))
    return checks
