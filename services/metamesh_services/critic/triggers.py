"""Tells from an event's raw bytes, in a few microseconds, that no check can apply to it."""

import re

from metamesh import credentials
from metamesh_services.critic.checks import claims, python, shell, sql

_WORDS = frozenset(f"{credentials.WORDS} {python.WORDS} {shell.WORDS} {sql.WORDS}".encode().split())
_FRAGMENTS = f"{credentials.FRAGMENTS} {python.FRAGMENTS} {shell.FRAGMENTS} {claims.FRAGMENTS}".split()
_TO_WORDS = bytes(ord(chr(byte).lower()) if chr(byte).isalnum() and byte < 128 else 32 for byte in range(256))
_ESCAPE = re.compile(rb"\\++(?:u[0-9a-f]{4}|[bfnrt])?")
# An encoder may escape any character, and so hide a word.
_ESCAPED_ASCII = re.compile(rb"\\u00(?!3[ce]|2[267])[2-7]")


def words(text: bytes) -> list[bytes]:
    return text.translate(_TO_WORDS).split()


def nothing_to_check(body: bytes) -> bool:
    lowered = body.lower()
    # Looking in a str is several times faster than in bytes.
    text = lowered.decode("latin-1")
    for fragment in _FRAGMENTS:
        if fragment in text:
            return False
    if not _WORDS.isdisjoint(words(lowered)):
        return False
    if "\\" not in text:
        return True
    return not _ESCAPED_ASCII.search(lowered) and _WORDS.isdisjoint(words(_ESCAPE.sub(b" ", lowered)))
