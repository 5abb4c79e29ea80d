"""Ways to look through a text that are many times faster than a regular expression's search."""

from collections.abc import Iterable, Iterator

from ahocorasick_rs import BytesAhoCorasick, Implementation

_TO_WORDS = bytes(ord(chr(byte).lower()) if chr(byte).isalnum() and byte < 128 else 32 for byte in range(256))


def words(text: str | bytes) -> list[bytes]:
    """Its runs of ASCII letters and digits, in lower case."""
    return (text.encode(errors="replace") if isinstance(text, str) else text).translate(_TO_WORDS).split()


def lowered(text: str) -> str:
    """In lower case, with every character still in its place. Only "İ" would become two."""
    return text.replace("İ", "i").lower()


def places(text: str, fragment: str) -> Iterator[int]:
    at = text.find(fragment)
    while at >= 0:
        yield at
        at = text.find(fragment, at + 1)


class Fragments:
    """Finds which of many fragments a text holds, in one pass over it."""

    def __init__(self, fragments: Iterable[str]) -> None:
        self._fragments = list(fragments)
        patterns = [fragment.encode() for fragment in self._fragments]
        self._automaton = BytesAhoCorasick(patterns, implementation=Implementation.DFA)

    def within(self, text: str | bytes) -> set[str]:
        text = text.encode(errors="replace") if isinstance(text, str) else text
        return {self._fragments[match[0]] for match in self._automaton.find_matches_as_indexes(text, True)}


def spaced(text: str) -> bytes:
    """Its `words`, each with a space on both sides, so that a fragment can be a whole word."""
    return b" %b " % text.encode(errors="replace").translate(_TO_WORDS)
