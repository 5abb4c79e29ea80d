"""Learns, within a run, which fields vary every time and so are no news: an id, a duration or a caption."""

import re
from collections.abc import Hashable, Sequence
from struct import pack
from typing import Any

from metamesh_services.watchdog.runs.sketch import WORD, checksum

MAX_FIELDS = 16
# A result with fewer words than this beside its fields is there to report those fields.
SUBSTANCE = 4

# A number or an id that is the whole value of a JSON key, of a line's label, or of `name=`.
_FIELD = re.compile(
    r"""(?:"([\w .-]{1,40}+)": ?"?|^([\w .-]{1,24}+): |(?<![\w.-])([\w.-]{1,40}+)=)"""
    r"""(?=[\w.:/+-]{0,80}?\d)([\w.:/+-]{1,80}+)(?:(?=["',;}\])\n]|$)|(?(3)(?= )|(?!)))""",
    re.M,
)
# An id that is known by the word before it, as in "(pid 5100)" or "request a1f3".
_NAMED_ID = re.compile(
    r"(\b(?:p?g?id|process|ref|reference|req|request|trace|session|worker|thread|connection)"
    r"""(?: group)?["' :=#]{1,4})"""
    r"((?=[\w-]{0,80}\d)[\w-]{1,80}+|[a-f]{4,80}+\b)"
)
# In a failure, any code may name the try. A short hex id can come out as all digits or all letters.
_ANY_ID = re.compile(r"()(?<![\w.,-])((?=[\w-]{0,80}\d)[\w-]{4,80}+|[a-f]{4,80}+\b)")
# Often too coarse to differ every time, so it is left out and not learned.
_DURATION = re.compile(
    r"(?=\d)(?<![\w.])(?:\d{1,2}:\d\d:\d\d(?:\.\d{1,9})?|(?:\d{1,3} ?m(?:in)? ?)?\d{1,9}(?:[.,]\d{1,9})? ?"
    r"(?:[mµμun]?s(?:ecs?)?|(?:milli|micro)?seconds?))\b"
)
_KEY = re.compile(r'"[\w .-]{1,40}+":')
# A field that counts work done varies every time too.
_PROGRESS = re.compile(
    r"progress|percent|count|total|remaining|left|done|complete|processed|rows|size|bytes|offset|cursor|page"
    r"|position|step|epoch|loss|score|reward|price|value|balance|result|answer|output|text"
)
# Within NEAR characters of a number, one of these says that it is an amount or a place, and no id.
_AMOUNT = re.compile(rf"{_PROGRESS.pattern}|\d(?: of |/)\d|%|\bline \d|\d (?:failed|passed|errors)")
NEAR = 16
_CAPTION = re.compile(r"[^\n(){}\[\];=|<>]{1,400}")
# Prose under one of these names is what the call is for, such as the new text of an edit.
_CONTENT = re.compile(r"new|replace|content|text|body|input|query|path|file", re.I)
_CODE = re.compile(r"[\n(){};=|]| -")


def frame(result: str, failed: bool) -> tuple[int, bytes]:
    """The checksum of a result without its fields' values, and a hash of each value. Zero if it has none."""
    values: list[int] = []

    def take(field: re.Match[str]) -> str:
        name = field[1] or field[2] or field[3]
        if len(values) == MAX_FIELDS or _PROGRESS.search(name):
            return field[0]
        values.append(checksum(field[4]) & 0xFFFF)
        return f'"{name}":'

    def take_id(found: re.Match[str]) -> str:
        around = found.string[max(0, found.start() - NEAR) : found.end() + NEAR]
        if len(values) == MAX_FIELDS or (not found[1] and _AMOUNT.search(around)):
            return found[0]
        values.append(checksum(found[2]) & 0xFFFF)
        return found[1]

    rest, durations = _DURATION.subn(" ", result)
    rest = _NAMED_ID.sub(take_id, rest)
    named, bare = len(values), _FIELD.sub(take, rest) if ":" in rest or "=" in rest else rest
    if failed:
        rest = _ANY_ID.sub(take_id, bare)
    elif _has_substance(bare):
        rest = bare
    elif _has_substance(rest):
        # The result is there to report its other fields, so a change in those is news.
        del values[named:]
    else:
        return 0, b""
    return (checksum(rest), pack(f"<{len(values)}H", *values)) if values or durations else (0, b"")


def _has_substance(text: str) -> bool:
    return len(WORD.findall(_KEY.sub(" ", text))) >= SUBSTANCE


def core(args: Any) -> int:
    """The checksum of a call without the arguments that are a line of prose. Zero unless code is left."""
    if not isinstance(args, dict):
        return 0
    texts = {key: value for key, value in args.items() if isinstance(value, str)}
    code = {key for key, text in texts.items() if key in ("command", "cmd") or _CODE.search(text)}
    captions = {key for key in texts.keys() - code if " " in texts[key] and _CAPTION.fullmatch(texts[key])}
    if not code or len(captions) != 1 or _CONTENT.search(min(captions)):
        return 0
    return checksum(repr(sorted((key, value) for key, value in args.items() if key not in captions)))


def always_varies(values: Sequence[Hashable]) -> bool:
    """Or nearly always: a duration comes out the same now and then."""
    return 3 * len(set(values)) > 2 * len(values)
