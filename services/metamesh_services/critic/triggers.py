"""Tells in a few microseconds which checks can apply to a text."""

from typing import Literal

from metamesh import credentials
from metamesh.dangerous import commands
from metamesh.scanning import Fragments, spaced, words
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
_BY_WORD = {
    f" {word.decode()} ": {check for check, wanted in _WORDS.items() if word in wanted}
    for word in frozenset().union(*_WORDS.values())
}
_ANY_FRAGMENT, _ANY_WORD = Fragments(_FRAGMENTS), Fragments(_BY_WORD)


def checks_for(text: str) -> set[Check]:
    checks = {_FRAGMENTS[fragment] for fragment in _ANY_FRAGMENT.within(text.lower())}
    return checks.union(*[_BY_WORD[word] for word in _ANY_WORD.within(spaced(text))])
