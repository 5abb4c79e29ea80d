"""Whether a tool or a retriever returned nothing. Prose is read only in English."""

import re
from contextlib import suppress
from itertools import islice
from typing import Any

from pydantic_core import from_json

# A longer text has something in it.
LONGEST, MAX_FIELDS, MAX_DEPTH = 300, 32, 3

_SAYS_NOTHING = re.compile(
    r"^\W*(?:none|null|nil|empty)?\W*$|\bnothing (?:\w+ )?(?:found|match|relevant)|\bfound nothing"
    r"|(?:\b(?:no|0|zero)|(?:not|n't) (?:find|match|return) any) (?:\w+ ){0,3}?"
    r"(?:results?|match(?:es)?|hits|documents?|rows|records?|items|entries|passages|chunks|data|found)\b"
)
# A good result has these empty.
_ASIDES = re.compile(r"error|warning|meta|tags|filter", re.IGNORECASE)


def _lists(value: Any, depth: int = 0) -> list[list[Any]]:
    if isinstance(value, list):
        # A vector store gives a list for each query.
        return value if value == [[]] else [value]
    if not isinstance(value, dict) or depth >= MAX_DEPTH:
        return []
    fields = (each for name, each in islice(value.items(), MAX_FIELDS) if not _ASIDES.search(name))
    return [found for each in fields for found in _lists(each, depth + 1)]


def is_empty(observation: Any) -> bool:
    if isinstance(observation, str):
        if len(observation) > LONGEST:
            return False
        with suppress(ValueError):
            if isinstance(parsed := from_json(observation), list | dict):
                return is_empty(parsed)
        return bool(_SAYS_NOTHING.search(observation.lower()))
    if isinstance(observation, dict) and len(observation) <= 1 and not _lists(observation):
        return all(each is None or is_empty(each) for each in observation.values())
    return bool(lists := _lists(observation)) and not any(lists)
