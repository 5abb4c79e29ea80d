"""The JSON in a reply, and the traits by which its shape is known."""

import json
import re
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple
from zlib import crc32

from pydantic_core import from_json

MAX_KEYS = 32

# The traits that are not keys. A key's trait is its hash.
IS_JSON, IS_STRICT, STANDS_ALONE, PUNCTUATED = -1, -2, -3, -4

_OPENS = re.compile(r"(?:```(?i:json)?\s{0,20})?(?=\{\s{0,200}(?:[\"}]|$)|\[\s{0,200}[\"{\[\]\d-])")
_OBJECT = re.compile(r"\{\s{0,200}\"")
_NOT_JSON = re.compile(r"[^\s\d\[\]{},:.+\-truefalsnE]")
_decode = json.JSONDecoder(strict=False).raw_decode


class Found(NamedTuple):
    value: Any
    # Raw line breaks and LaTeX's backslashes in strings are not strict.
    strict: bool = True
    # No prose is around it.
    alone: bool = True


def _unescaped(text: str) -> str:
    return text.replace("\\\\", "").replace('\\"', "").replace("\\", "")


def _parse(text: str) -> tuple[Any, str, bool] | None:
    """The value that opens `text`, what follows it, and whether it is strict JSON."""
    try:
        return from_json(text), "", True
    except ValueError:
        pass
    for attempt in (text, _unescaped(text)):
        try:
            value, end = _decode(attempt)
        except (ValueError, RecursionError):
            continue
        return value, attempt[end:].lstrip(), False
    return None


def find_json(text: str) -> Found | None:
    first = _OPENS.match(text)
    if not (start := first or _OBJECT.search(text)):
        return None
    body = text[start.end() if first else start.start() :].removesuffix("```").rstrip()
    if not (parsed := _parse(body)):
        return None
    value, left, strict = parsed
    # Prose can open with a citation such as [1], and a stray brace can close an object too soon.
    if left and (isinstance(value, list) or left[0] in ',"}]'):
        return None
    return Found(value, strict, bool(first) and not left)


def opens_object(text: str) -> bool:
    first = _OPENS.match(text)
    return bool(first and _OBJECT.search(text, first.end(), first.end() + 40))


def is_open(text: str) -> bool:
    """Of text with no whole JSON: whether it is JSON that was never closed."""
    if not (first := _OPENS.match(text)) or text.endswith("```"):
        return False
    pieces = _unescaped(text[first.end() :]).split('"')
    bare, in_string = "".join(pieces[::2]), len(pieces) % 2 == 0
    if text.endswith("}") and bare.count("{") <= 1:
        return False
    if text[first.end()] == "[" and _NOT_JSON.search(bare):
        return False
    return in_string or bare.count("{") + bare.count("[") > bare.count("}") + bare.count("]")


@lru_cache(maxsize=4096)
def _hashed(key: str) -> int:
    return crc32(key.encode(errors="replace"))


def traits(found: Found) -> set[int]:
    """The keys are an object's and those one level down, or those of a list's first object."""
    value, prefix = found.value, ""
    if isinstance(value, list):
        value, prefix = value[0] if value else None, "[]"
    keys = []
    if isinstance(value, dict):
        keys = [prefix + key[:100] for key in islice(value, MAX_KEYS)]
        for key, inner in islice(value.items(), MAX_KEYS):
            if isinstance(inner, dict):
                keys += [f"{prefix}{key[:100]}.{each[:100]}" for each in islice(inner, MAX_KEYS - len(keys))]
    shown = {IS_JSON, *map(_hashed, keys)}
    if found.strict:
        shown.add(IS_STRICT)
    if found.alone:
        shown.add(STANDS_ALONE)
    return shown
