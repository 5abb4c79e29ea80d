"""Confidence from the probabilities of the output's tokens."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from numbers import Real
from typing import Any, TypeVar

from metamesh.confidence.enriched import EnrichedOutput, ScoringContext
from metamesh.confidence.reasoning import NO_ANSWER, is_only_reasoning, without_reasoning
from metamesh.confidence.score import Score

T = TypeVar("T")

# What OpenAI sends for a token whose probability it did not work out.
_UNKNOWN = -9999.0
# Some servers round a certain token to just above zero.
_ROUNDING = 1e-4


def _field(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, dict | Mapping) else getattr(holder, name, None)


def _after_reasoning(tokens: Sequence[Any], texts: Any) -> Sequence[Any]:
    """Bare numbers do not say where the reasoning ends, so all of those count."""
    if not isinstance(texts, list) or len(texts) != len(tokens) or not all(type(t) is str for t in texts):
        return tokens
    whole = "".join(texts)
    if is_only_reasoning(whole):
        raise ValueError(NO_ANSWER)
    skipped = len(whole) - len(without_reasoning(whole))
    return tokens[bisect_right(list(accumulate(map(len, texts))), skipped) :] if skipped else tokens


def _numbers(logprobs: Any) -> list[float]:
    tokens = logprobs.tolist() if hasattr(logprobs, "tolist") else logprobs
    if not isinstance(tokens, list | tuple):
        tokens = _field(logprobs, "content") or _field(logprobs, "token_logprobs")
    if not isinstance(tokens, list | tuple):
        raise ValueError("logprobs must be a list of numbers or OpenAI's logprobs object")
    numbers, texts = [], _field(logprobs, "tokens")
    if texts is None and tokens and _field(tokens[0], "token") is not None:
        texts = [_field(token, "token") for token in tokens]
    for token in _after_reasoning(tokens, texts):
        if token is None:
            continue
        value: Any = token if isinstance(token, float | int | Real) else _field(token, "logprob")
        if isinstance(value, bool) or not isinstance(value, float | int | Real):
            raise ValueError("a log probability is not a number")
        if value < -1e30 or not value <= _ROUNDING:
            raise ValueError("a log probability is above 0 or not finite")
        if value != _UNKNOWN:
            numbers.append(min(float(value), 0.0))
    if not numbers:
        raise ValueError("logprobs has no tokens")
    return numbers


class LogprobProtocol:
    """The geometric mean of the tokens' probabilities, which does not fall with length."""

    name = "logprob"

    def score(self, output: Any, context: ScoringContext | None = None) -> Score:
        if context is None or context.logprobs is None:
            return Score.failed("the output came with no logprobs")
        if is_only_reasoning(output):
            return Score.failed(NO_ANSWER)
        try:
            numbers = _numbers(context.logprobs)
        except ValueError as error:
            return Score.failed(str(error))
        return Score(math.exp(math.fsum(numbers) / len(numbers)), {"token_count": len(numbers)})

    async def enrich(self, output: T, context: ScoringContext | None = None) -> EnrichedOutput[T]:
        return self.score(output, context).attach(output, self.name)
