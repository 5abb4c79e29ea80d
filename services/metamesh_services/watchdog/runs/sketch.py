"""Small fingerprints of text, which can be compared but not read."""

import re
from collections.abc import Iterable
from struct import pack
from zlib import crc32

# Texts of up to this many distinct words compare exactly, and longer ones by a sample of that size.
SIZE = 32

# Ideographs have no spaces between them, so each is a word. A decimal number is one too.
WORD = re.compile(r"\d++\.\d++|[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")


def checksum(text: str) -> int:
    return crc32(text.encode(errors="replace"))


def sketch(words: Iterable[str]) -> bytes:
    """The smallest hashes of the distinct `words`."""
    smallest = sorted({crc32(word.encode()) & 0xFFFF for word in words})[:SIZE]
    return pack(f"<{len(smallest)}H", *smallest)


def similarity(first: bytes, second: bytes) -> float:
    """The share of all their words that two texts have in common."""
    if first == second:
        return 1.0
    ours, theirs = set(memoryview(first).cast("H")), set(memoryview(second).cast("H"))
    union = ours | theirs
    if max(len(ours), len(theirs)) == SIZE:
        # A full sketch says nothing of hashes above its last.
        known = min(max(each) for each in (ours, theirs) if len(each) == SIZE)
        union = {value for value in union if value <= known}
    return len(ours & theirs) / len(union)


def word_count(words: bytes) -> int:
    """Distinct words, up to `SIZE`."""
    return len(words) // 2
