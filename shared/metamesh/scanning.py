"""Ways to look through a text that are many times faster than a regular expression's search."""

from collections.abc import Iterator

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
