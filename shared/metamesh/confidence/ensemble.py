"""Confidence from whether the agent gives the same answer again."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from itertools import islice
from typing import Any, Literal, TypeVar

from metamesh.confidence.agreement import Agreement, answer_agreement, bare_answer, exact_agreement
from metamesh.confidence.enriched import EnrichedOutput, ScoringContext
from metamesh.confidence.reasoning import NO_ANSWER, is_only_reasoning, without_reasoning
from metamesh.confidence.replies import read_statement
from metamesh.confidence.score import Score
from metamesh.confidence.structured import StructuredOutputProtocol

T = TypeVar("T")

MAX_ANSWERS = 100
# What the default agreement reads of all answers together, so that no output holds up the scorer.
MAX_VALUES = 5000


def _is_answer(sample: Any) -> bool:
    blank = isinstance(sample, str) and not without_reasoning(sample).strip()
    return not (sample is None or blank or isinstance(sample, BaseException))


class EnsembleProtocol:
    """Compares the output with the context's `samples`, or else with `k - 1` parallel reruns.

    `agreement` is "answer", "exact", or a function from the answers (the output first, all without
    their confidence fields) to a number from 0 to 1. `timeout` is for each rerun, in seconds.
    `structured` names the confidence fields, if they are not the usual ones.
    """

    name = "ensemble"

    def __init__(
        self,
        k: int = 3,
        agreement: Literal["answer", "exact"] | Agreement = "answer",
        *,
        timeout: float | None = 120.0,
        structured: StructuredOutputProtocol | None = None,
    ) -> None:
        if not 2 <= k <= MAX_ANSWERS:
            raise ValueError(f"k must be from 2 to {MAX_ANSWERS}, not {k}")
        if not callable(agreement) and agreement not in ("answer", "exact"):
            raise ValueError(f'agreement must be "answer", "exact" or a function, not {agreement!r}')
        self.k, self.agreement, self.timeout = k, agreement, timeout
        self._fields = (structured or StructuredOutputProtocol()).fields

    def score(self, output: Any, context: ScoringContext) -> Score:
        samples = list(islice(filter(_is_answer, context.samples or ()), MAX_ANSWERS - 1))
        count = len(samples) + _is_answer(output)
        try:
            if is_only_reasoning(output):
                score = Score.failed(NO_ANSWER)
            elif not samples or not _is_answer(output):
                score = Score.failed("an ensemble needs the output and at least one more answer")
            else:
                score = self._compare([output, *samples], context.task)
            stated = read_statement(output, self._fields) or Score(None, {})
        except Exception as error:
            return Score.failed(f"comparing the answers raised {type(error).__name__}", sample_count=count)
        return stated._replace(confidence=score.confidence, metadata=score.metadata | {"sample_count": count})

    def _compare(self, outputs: list[Any], task: str | None) -> Score:
        share = MAX_VALUES // len(outputs) if self.agreement == "answer" else None
        answers = [bare_answer(output, self._fields, share) for output in outputs]
        if callable(self.agreement):
            value = float(self.agreement(answers))
        else:
            value = exact_agreement(answers) if self.agreement == "exact" else answer_agreement(answers, task)
        return Score(value, {}) if 0 <= value <= 1 else Score.failed("the agreement is not from 0 to 1")

    async def enrich(self, output: T, context: ScoringContext | None = None) -> EnrichedOutput[T]:
        context = context or ScoringContext()
        if not context.samples and context.rerun:
            reruns = [self._sample(context.rerun) for _ in range(self.k - 1)]
            context = replace(context, samples=await asyncio.gather(*reruns, return_exceptions=True))
        return self.score(output, context).attach(output, self.name)

    async def _sample(self, rerun: Callable[[], Awaitable[Any]]) -> Any:
        async with asyncio.timeout(self.timeout):
            return await rerun()
