"""Cuts a task's text into steps or subtasks. The rules choose only where to cut, so no work can be lost."""

import re
from itertools import pairwise

from metamesh_services.assessor.material import LIST_ITEM
from metamesh_services.assessor.verdicts import MAX_LISTED

# All that is ever left out, beside a list's marks: what joins one piece to the next.
_JOIN_BEFORE = re.compile(r"(?:[\s,;]|(?:and|then|also|as well as|[&–—-])(?=[\s,]))*+", re.I)
_JOIN_AFTER = re.compile(r"(?:,? and|(?<!\\)[,;]|(?<=\w)\.)\Z")


def pieces(text: str, edges: list[int]) -> list[str]:
    """The text between each two edges."""
    cut = (text[start:stop].strip() for start, stop in pairwise(edges))
    marks = (LIST_ITEM.match(piece) or _JOIN_BEFORE.match(piece) for piece in cut)
    return [_JOIN_AFTER.sub("", mark.string[mark.end() :]) or mark.string for mark in marks if mark]


def subtasks(text: str, edges: list[int]) -> list[str]:
    """Each piece, with the text before the first edge and after the last, which holds for them all."""
    before, after = text[: edges[0]], text[edges[-1] :]
    return [before + piece + after for piece in pieces(text, edges)]


def fits(text: str, edges: list[int]) -> bool:
    """Whether the subtasks can all be listed, though each repeats the text that they share."""
    return len(text) + (len(edges) - 2) * (edges[0] + len(text) - edges[-1]) <= MAX_LISTED
