"""How far several answers to one task agree. Each function takes the output first, then the samples."""

from collections.abc import Callable, Sequence
from enum import Enum
from itertools import combinations
from typing import Any

from metamesh.confidence.prose import find_claims
from metamesh.confidence.replies import Fields, as_mapping, split_json
from metamesh.confidence.wording import Wording, similarity, wording

Agreement = Callable[[Sequence[Any]], float]

_WORKING = frozenset({"reasoning", "explanation", "rationale", "thought", "thoughts", "thinking"})
_FENCES = ("", "``````", "```json```")


def bare_answer(output: Any, fields: Fields) -> Any:
    """`output` as plain data, without what it says about its own confidence."""
    if isinstance(output, Enum):
        return bare_answer(output.value, fields)
    if isinstance(output, str):
        objects, prose = split_json(output)
        if len(objects) == 1 and ("".join(prose.split()) in _FENCES or any(map(fields.covers, objects[0]))):
            return bare_answer(objects[0], fields)
        for claim in sorted(find_claims(output), key=lambda claim: -claim.start):
            output = output[: claim.start].rstrip(" \n,;(") + output[claim.end :]
        return output
    if isinstance(output, list | tuple) and not hasattr(output, "_asdict"):
        return [_inner(item, fields) for item in output]
    if (mapping := as_mapping(output)) is not None:
        return {key: _inner(value, fields) for key, value in mapping.items() if not fields.covers(key)}
    return output


def _inner(value: Any, fields: Fields) -> Any:
    return value if isinstance(value, str) else bare_answer(value, fields)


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
    return wording(str(answer))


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
