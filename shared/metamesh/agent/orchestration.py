"""Running a plan, and planning the rest again when a subtask's result is doubtful."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from metamesh.agent import messages
from metamesh.agent.calling import call, check_runnable
from metamesh.agent.config import MetacognitionConfig
from metamesh.agent.enrichment import EnrichedRun, run_enriched
from metamesh.agent.plain import as_text, clipped
from metamesh.agent.warnings import log
from metamesh.confidence.enriched import ConfidenceProtocol

# Characters of each earlier result that go into a prompt.
MAX_QUOTED = 4000


@dataclass(frozen=True)
class SubtaskResult:
    subtask: Any
    enriched: EnrichedRun[Any]


@dataclass(frozen=True)
class OrchestrationResult:
    """`output` is the last subtask's, or None if the plan was empty."""

    output: Any
    subtasks: tuple[SubtaskResult, ...]
    redecompositions: int


@dataclass(frozen=True)
class MetaOrchestrator:
    """`planner` turns a prompt into a list of subtasks, and `worker` does them one after another."""

    planner: Any
    worker: Any
    _: KW_ONLY
    protocol: ConfidenceProtocol | None = None
    config: MetacognitionConfig = field(default_factory=MetacognitionConfig)
    share_results: bool = True
    max_subtasks: int = 100

    def __post_init__(self) -> None:
        check_runnable(self.planner)
        check_runnable(self.worker)

    async def run(self, goal: str, /, **kwargs: Any) -> OrchestrationResult:
        """`kwargs` go to the worker."""
        remaining = await self._plan(goal)
        done: list[SubtaskResult] = []
        replans = 0
        while remaining:
            subtask = remaining.pop(0)
            prompt = f"{as_text(subtask)}\n\n{_progress(done)}" if done and self.share_results else subtask
            if not callable(self.worker):
                prompt = as_text(prompt)
            enriched = await run_enriched(
                self.worker, prompt, protocol=self.protocol, config=self.config, **kwargs
            )
            done.append(SubtaskResult(subtask, enriched))
            doubtful = (
                enriched.confidence is not None and enriched.confidence < self.config.redecompose_threshold
            )
            if doubtful and remaining and replans < self.config.max_redecompositions:
                replans += 1
                try:
                    remaining = await self._plan(_replanning(goal, done, remaining))
                except Exception:
                    log.exception("metamesh: planning again failed, so the old plan goes on")
        return OrchestrationResult(done[-1].enriched.output if done else None, tuple(done), replans)

    async def _plan(self, prompt: str) -> list[Any]:
        plan = (await call(self.planner, prompt)).output
        subtasks = plan if isinstance(plan, list | tuple) else messages.field(plan, "subtasks")
        if not isinstance(subtasks, list | tuple):
            raise TypeError(f"a planner returns a list, or an object with `subtasks`, not {type(plan)}")
        if len(subtasks) > self.max_subtasks:
            raise ValueError(
                f"the plan has {len(subtasks):,} subtasks; max_subtasks is {self.max_subtasks:,}"
            )
        return list(subtasks)


def _progress(done: Sequence[SubtaskResult]) -> str:
    lines = [f"- {as_text(r.subtask)}: {as_text(clipped(r.enriched.output, MAX_QUOTED))}" for r in done]
    return "\n".join(["Done so far:", *lines])


def _replanning(goal: str, done: Sequence[SubtaskResult], remaining: Sequence[Any]) -> str:
    last = done[-1].enriched
    doubts = f" It was unsure of: {'; '.join(last.uncertainty_targets)}." if last.uncertainty_targets else ""
    planned = "\n".join(f"- {as_text(subtask)}" for subtask in remaining)
    return (
        f"{goal}\n\n{_progress(done)}\n\nThe last result has a confidence of only {last.confidence:.2f}."
        f"{doubts}\n\nStill planned:\n{planned}\n\n"
        "Plan the remaining work again, in smaller steps. List only what is left to do."
    )
