"""Improving an output with feedback, until it is good enough or gets no better."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, Literal

from metamesh.agent.calling import call, check_runnable, resolved
from metamesh.agent.enrichment import EnrichedAgent, EnrichedRun, run_enriched
from metamesh.agent.plain import as_text
from metamesh.confidence.enriched import ConfidenceProtocol

ExitReason = Literal["passed", "confident", "stagnant", "max_iterations"]

SELF_EVAL_THRESHOLD = 0.85


@dataclass(frozen=True)
class Evaluation:
    """An evaluator's verdict. `score` is from 0 to 1, and `feedback` goes to the next try."""

    passed: bool = False
    score: float | None = None
    feedback: str = ""

    def __post_init__(self) -> None:
        if self.score is not None and not 0 <= self.score <= 1:
            raise ValueError(f"an evaluation's score must be from 0 to 1, not {self.score}")


Evaluator = Callable[[Any], Evaluation | bool | float | Awaitable[Evaluation | bool | float]]


@dataclass(frozen=True)
class Iteration:
    output: Any
    evaluation: Evaluation
    enriched: EnrichedRun[Any] | None


@dataclass(frozen=True)
class RefinementResult:
    """`output` and `score` are those of the best iteration, which need not be the last."""

    output: Any
    score: float | None
    exit_reason: ExitReason
    iterations: tuple[Iteration, ...]


def ask_again(task: Any, output: Any, feedback: str) -> str:
    return (
        f"{as_text(task)}\n\nYour previous answer:\n{as_text(output)}\n\n"
        f"Feedback on it:\n{feedback or 'It is not good enough yet.'}\n\nGive an improved answer."
    )


@dataclass(frozen=True)
class RefinementLoop:
    """Scores each try with `evaluator`, or with the agent's own confidence if `agent_self_eval`.

    It is stagnant when an output comes again, or `patience` tries in a row beat the best score by
    less than `min_improvement`. `revise` makes the next input from the task, output and feedback.
    """

    agent: Any
    _: KW_ONLY
    evaluator: Evaluator | None = None
    agent_self_eval: bool = False
    protocol: ConfidenceProtocol | None = None
    confidence_threshold: float | None = None
    max_iterations: int = 5
    patience: int = 2
    min_improvement: float = 0.01
    revise: Callable[[Any, Any, str], Any] = ask_again

    def __post_init__(self) -> None:
        check_runnable(self.agent)
        if (self.evaluator is not None) == bool(self.agent_self_eval):
            raise ValueError("give either an evaluator or agent_self_eval=True, and not both")
        if self.agent_self_eval and not self._has_protocol:
            raise ValueError("agent_self_eval needs a protocol, here or on an EnrichedAgent")
        if self.confidence_threshold is not None and not 0 <= self.confidence_threshold <= 1:
            raise ValueError(f"confidence_threshold must be from 0 to 1, not {self.confidence_threshold}")
        if self.max_iterations < 1 or self.patience < 1:
            raise ValueError("max_iterations and patience must be at least 1")

    @property
    def _has_protocol(self) -> bool:
        return bool(self.protocol or (isinstance(self.agent, EnrichedAgent) and self.agent.protocol))

    async def run(self, task: Any, /, **kwargs: Any) -> RefinementResult:
        """`kwargs` go to the agent on every try."""
        tries = [await self._try(task, kwargs)]
        while not (reason := self._exit_reason(tries)):
            revised = self.revise(task, tries[-1].output, tries[-1].evaluation.feedback)
            tries.append(await self._try(revised, kwargs))
        best = tries[-1] if reason in ("passed", "confident") else max(reversed(tries), key=_rank)
        return RefinementResult(best.output, best.evaluation.score, reason, tuple(tries))

    async def _try(self, prompt: Any, kwargs: dict[str, Any]) -> Iteration:
        if not (self._has_protocol or isinstance(self.agent, EnrichedAgent)):
            output = (await call(self.agent, prompt, **kwargs)).output
            return Iteration(output, await self._evaluate(output), None)
        enriched = await run_enriched(self.agent, prompt, protocol=self.protocol, **kwargs)
        evaluation = _own_view(enriched) if self.agent_self_eval else await self._evaluate(enriched.output)
        return Iteration(enriched.output, evaluation, enriched)

    async def _evaluate(self, output: Any) -> Evaluation:
        assert self.evaluator is not None
        verdict = await resolved(self.evaluator(output))
        if isinstance(verdict, Evaluation):
            return verdict
        if isinstance(verdict, bool):
            return Evaluation(passed=verdict)
        if isinstance(verdict, Real):
            return Evaluation(score=float(verdict))
        raise TypeError(f"an evaluator returns an Evaluation, a bool or a score, not {type(verdict)}")

    def _exit_reason(self, tries: Sequence[Iteration]) -> ExitReason | None:
        last, threshold = tries[-1], self.confidence_threshold
        if threshold is None and self.agent_self_eval:
            threshold = SELF_EVAL_THRESHOLD
        if last.evaluation.passed:
            return "passed"
        # Trying again gives an agent no tool or knowledge that it lacks.
        if self.agent_self_eval and last.enriched and last.enriched.capability_boundary:
            return "stagnant"
        if threshold is not None and _rank(last) >= threshold:
            return "confident"
        if self._stagnant(tries):
            return "stagnant"
        return "max_iterations" if len(tries) >= self.max_iterations else None

    def _stagnant(self, tries: Sequence[Iteration]) -> bool:
        latest = as_text(tries[-1].output)
        if any(as_text(earlier.output) == latest for earlier in tries[:-1]):
            return True
        before, recent = tries[: -self.patience], tries[-self.patience :]
        if not before or any(each.evaluation.score is None for each in recent):
            return False
        return round(max(map(_rank, recent)) - max(map(_rank, before)), 9) < self.min_improvement


def _rank(iteration: Iteration) -> float:
    return -1.0 if iteration.evaluation.score is None else iteration.evaluation.score


def _own_view(enriched: EnrichedRun[Any]) -> Evaluation:
    doubts = "; ".join(enriched.uncertainty_targets)
    feedback = f"You were unsure of: {doubts}. Settle that." if doubts else "Check it, and fix what is wrong."
    return Evaluation(score=enriched.confidence, feedback=feedback)
