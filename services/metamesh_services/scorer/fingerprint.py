"""How an answer is written, as a few small numbers from which its text cannot be read.

Models differ in habits that hardly depend on what is asked: length, layout, punctuation, favourite words,
how they open and close, the shape of their JSON. Words are hashed into buckets and not looked up, so that
the commonest words of any language fill them. In JSON, the opening and closing are also those of the longest
text inside it, since the outside is the schema's and not the model's.

Only the first and last `READ` characters of an answer, and `MAX_NODES` values of a structure, are looked
at, so the cost is flat beyond them. The layout is in `metamesh.events.features`.
"""

import re
import string
from bisect import bisect
from dataclasses import dataclass, field
from itertools import islice
from typing import Any
from zlib import crc32

import msgspec
import numpy as np

from metamesh.events.features import HASHED, RATES, STEPS, TOP

READ, MAX_NODES = 2048, 128
# Words cost the most to count, so fewer characters are read for them.
READ_WORDS = 512
# Longer text is not parsed as JSON.
MAX_JSON = 16_384

_CLASSES = {
    "spaces": b" ",
    "capitals": string.ascii_uppercase.encode(),
    "digits": string.digits.encode(),
    "commas": b",",
    "stops": b".",
    "colons": b":;",
    "quotes": b'"',
    "apostrophes": b"'",
    "brackets": b"()",
    "braces": b"[]{}",
    "backticks": b"`",
    "backslashes": b"\\",
    "equals": b"=",
    "dashes": b"-",
    "operators": b"+*/^<>|",
    "dollars": b"$",
    "exclamations": b"!",
    "questions": b"?",
    # The first byte of each character outside ASCII.
    "foreign": bytes(range(0xC0, 0x100)),
}
_CLASS_OF = bytes(
    next((index for index, name in enumerate(RATES) if byte in _CLASSES[name]), len(RATES))
    for byte in range(256)
)
_UNCLASSED = bytes(byte for byte in range(256) if _CLASS_OF[byte] == len(RATES))
# Where each level starts. For words it is a square root, which evens out the noise of rare and common ones.
_LEVELS = [2 ** ((level + 0.5) / STEPS) - 1 for level in range(TOP)]
_RATE_LEVELS, _USAGE_LEVELS = np.array(_LEVELS), ((np.arange(TOP) + 0.5) / 8) ** 2
_BUCKETS = HASHED["words"]
# Scripts without spaces take three bytes a character. Blanking the first makes each character a word.
_BREAKS = string.punctuation.encode() + string.digits.encode() + bytes(range(0xE0, 0xF0))
_WORDS_ONLY = bytes.maketrans(_BREAKS, b" " * len(_BREAKS))
_BULLET, _NUMBERED = re.compile(r"\n *[-*•] "), re.compile(r"\n[^\d\n]{0,8}+\d\d?[.):、]\D")
_FENCED = re.compile(r"\s{0,8}(?:```\w{0,8}\s{0,8})?(?=[\[{])")
# A stated confidence is a signal of its own.
_STATED = re.compile(r"onfidence([\"'*: =]{1,8})\d[\d.]{0,20}")
_BITS = [bytes(8 * (number >> bit & 1) for bit in range(4)) for number in range(16)]


@dataclass(slots=True)
class _Shape:
    """What a bounded walk over a structure found."""

    texts: list[str] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    numbers: int = 0
    depth: int = 0


def fingerprint(output: Any) -> bytes:
    """One byte for each of `FEATURES`, for any value that JSON can hold."""
    if isinstance(output, str):
        if len(output) <= MAX_JSON and "onfidence" in output:
            output = _STATED.sub(r"onfidence\g<1>0", output)
        shape, length, whole = _walk(_parsed(output)), len(output), ends(output)
    else:
        shape = _walk(output)
        length = sum(map(len, shape.texts)) + sum(map(len, shape.keys))
        whole = ends("\n".join(map(ends, shape.texts)))
    prose = ends(max(shape.texts, key=len, default=""))
    text = "\n" + (whole.replace("\\n", "\n") if shape.depth else whole)
    raw = whole.encode(errors="replace")
    words = words_of(ends(whole, READ_WORDS))
    inner = words_of(prose[:64]) + words_of(prose[-64:]) if shape.depth else words

    classes = np.bincount(np.frombuffer(raw.translate(_CLASS_OF, _UNCLASSED), np.uint8), None, len(RATES))
    counts = (
        length,
        whole.count("\n"),
        text.count("\n\n"),
        len(_BULLET.findall(text)),
        len(_NUMBERED.findall(text)),
        "#" in text and text.count("\n#"),
        # One character is found many times faster than several.
        "*" in text and text.count("**") // 2,
        "`" in text and text.count("```"),
        text.count("\n    "),
        text.count(" \n") + whole[:1].isspace() + whole[-1:].isspace(),
        len(whole) / (1 + text.count(". ") + text.count(".\n") + text.count("。")),
        len(shape.keys),
        shape.depth,
        shape.numbers,
    )
    buckets = np.bincount(np.fromiter(map(crc32, words), np.intp, len(words)) % _BUCKETS, None, _BUCKETS)
    return b"".join(
        (
            bytes([bisect(_LEVELS, count) for count in counts]),
            _levels(_RATE_LEVELS, classes, 1000 / max(1, len(raw))),
            _hashed(raw[:2], b" ".join(inner[:1]), b" ".join(inner[1:2])),
            _hashed(raw[-2:], b" ".join(inner[-1:])),
            _hashed("\n".join(dict.fromkeys(shape.keys)).encode(errors="replace")),
            _levels(_USAGE_LEVELS, buckets, _BUCKETS / max(1, len(words))),
        )
    )


def words_of(text: str) -> list[bytes]:
    return text.lower().encode(errors="replace").translate(_WORDS_ONLY).split()


def ends(text: str, each: int = READ) -> str:
    return text if len(text) <= 2 * each else text[:each] + text[-each:]


def _levels(starts: np.ndarray, counts: np.ndarray, scale: float) -> bytes:
    return bytes(starts.searchsorted(counts * scale, "right").tolist())


def _hashed(*parts: bytes) -> bytes:
    return b"".join([_BITS[crc32(part) % 16] for part in parts])


def _parsed(text: str) -> Any:
    """The structure that a text holds, bare or in a code fence. Otherwise an empty text."""
    if len(text) > MAX_JSON or not (opening := _FENCED.match(text)):
        return ""
    try:
        return msgspec.json.decode(text[opening.end() :].rstrip().removesuffix("```"))
    except (ValueError, RecursionError):
        return ""


def _walk(value: Any) -> _Shape:
    shape, queue = _Shape(), [(value, 1)]
    for node, depth in queue:
        room = MAX_NODES - len(queue)
        if isinstance(node, str):
            shape.texts.append(node)
        elif isinstance(node, dict):
            shape.depth = depth
            shape.keys += [str(key)[:64] for key in islice(node, room)]
            queue += [(child, depth + 1) for child in islice(node.values(), room)]
        elif isinstance(node, list | tuple):
            shape.depth = depth
            queue += [(child, depth + 1) for child in node[:room]]
        elif node is not None:
            shape.numbers += 1
            # Its digits are what was said, such as a confidence, and not how.
            shape.texts.append("0" if isinstance(node, int | float) else str(node))
    return shape
