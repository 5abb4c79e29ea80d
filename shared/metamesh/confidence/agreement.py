"""How far several answers to one task agree. Each function takes the output first, then the samples."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from enum import Enum
from itertools import combinations, islice
from typing import Any, TypeVar

from metamesh.confidence.final import final_answer
from metamesh.confidence.prose import find_stated
from metamesh.confidence.reasoning import without_reasoning
from metamesh.confidence.replies import Fields, as_mapping, split_json
from metamesh.confidence.wording import MAX_LENGTH, Wording, similarity, wording

T = TypeVar("T")
Agreement = Callable[[Sequence[Any]], float]

# Comparing this many characters takes about as long as comparing one more value.
_VALUE_LENGTH = 40

_WORKING = frozenset({"reasoning", "explanation", "rationale", "thought", "thoughts", "thinking"})
_FENCES = ("", "``````", "```json```")


def bare_answer(output: Any, fields: Fields, max_values: int | None = None) -> Any:
    """`output` as plain data, without what it says about its own confidence.

    With `max_values`, each text is reduced to its final answer, and lists and objects are cut once that
    many of their values, or as much text, have been taken.
    """
    room = sys.maxsize if max_values is None else max_values

    def some(values: Iterable[T]) -> list[T]:
        # A level is taken before what is inside it, so that one long list cannot crowd out its neighbours.
        nonlocal room
        taken = list(islice(values, max(room, 0)))
        room -= len(taken)
        return taken

    def bare(value: Any) -> Any:
        nonlocal room
        if isinstance(value, str):
            value = without_reasoning(value)
            if not max_values:
                return value
            kept = (final_answer(value) if room >= 0 else value)[: _VALUE_LENGTH * max(room, 1)]
            room -= min(len(value), MAX_LENGTH) // _VALUE_LENGTH
            return kept
        if value is None or type(value) in (int, float, bool):
            return value
        if isinstance(value, Enum):
            return bare(value.value)
        if isinstance(value, list | tuple) and not hasattr(value, "_asdict"):
            return [bare(item) for item in some(value)]
        if (mapping := as_mapping(value)) is not None:
            pairs = some(pair for pair in mapping.items() if not fields.covers(pair[0]))
            return {key: bare(item) for key, item in pairs}
        return value

    return bare(_without_stated(output, fields) if isinstance(output, str) else output)


def _without_stated(text: str, fields: Fields) -> Any:
    """The JSON object or list that is the answer, or else the text less its stated confidences."""
    text = without_reasoning(text)
    if text.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    objects, prose = split_json(text)
    if len(objects) == 1 and ("".join(prose.split()) in _FENCES or any(map(fields.covers, objects[0]))):
        return objects[0]
    for claim in sorted(find_stated(text), key=lambda claim: -claim.start):
        text = text[: claim.start].rstrip(" \n,;(") + text[claim.end :]
    return text


def exact_agreement(answers: Sequence[Any]) -> float:
    """The share of all pairs that are equal."""
    pairs = list(combinations(answers, 2))
    return sum(one == other for one, other in pairs) / len(pairs)


def answer_agreement(answers: Sequence[Any], task: str | None = None) -> float:
    """The output's mean agreement with each sample, whatever their wording."""
    asked = wording(task or "")
    output, *samples = (_prepared(answer) for answer in answers)
    return sum(_agree(output, sample, asked) for sample in samples) / len(samples)


def _prepared(answer: Any) -> Any:
    if isinstance(answer, dict):
        kept = {key: value for key, value in answer.items() if str(key).lower() not in _WORKING} or answer
        return {key: _prepared(value) for key, value in kept.items()}
    if isinstance(answer, list):
        return [_prepared(item) for item in answer]
    return wording(f"{answer:.12g}" if isinstance(answer, float) else str(answer))


def _agree(one: Any, other: Any, task: Wording) -> float:
    if isinstance(one, Wording) and isinstance(other, Wording):
        return similarity(one, other, task)
    if isinstance(one, dict) and isinstance(other, dict):
        # One field that differs makes another answer, however many fields are the same.
        shared = one.keys() & other.keys()
        if not shared:
            return float(one == other)
        least = min(_agree(one[key], other[key], task) for key in shared)
        return least * len(shared) / len(one.keys() | other.keys())
    if isinstance(one, list) and isinstance(other, list):
        longer = max(len(one), len(other))
        return sum(_agree(a, b, task) for a, b in zip(one, other, strict=False)) / longer if longer else 1.0
    if isinstance(other, dict):
        one, other = other, one
    if isinstance(one, dict) and len(one) == 1:
        return _agree(next(iter(one.values())), other, task)
    return 0.0
