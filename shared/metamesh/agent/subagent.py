"""An agent as another agent's tool."""

from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from metamesh.agent.enrichment import EnrichedAgent
from metamesh.agent.refinement import Evaluator, ExitReason, RefinementLoop
from metamesh.confidence.enriched import ConfidenceProtocol, EnrichedOutput
from metamesh.confidence.structured import StructuredOutputProtocol


class SubAgentResult(BaseModel):
    """The last iteration's output, and with `use_enriched` its enrichment."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)

    output: Any
    iterations: int = 1
    exit_reason: ExitReason | None = None
    confidence: float | None = None
    uncertainty_targets: list[str] = Field(default_factory=list)
    capability_boundary: bool = False
    protocol_name: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class SubAgentTool:
    """Runs `agent` once, or with an `evaluator` or a `confidence_threshold` up to `max_iterations` times."""

    agent: Any
    _: KW_ONLY
    name: str = "sub_agent"
    description: str = "Hand a task to a sub-agent, and get its answer."
    use_enriched: bool = False
    protocol: ConfidenceProtocol | None = None
    evaluator: Evaluator | None = None
    confidence_threshold: float | None = None
    max_iterations: int = 3

    def __post_init__(self) -> None:
        if self.protocol and not self.use_enriched:
            raise ValueError("a protocol needs use_enriched=True")
        if self.confidence_threshold is not None and not (self.use_enriched or self.evaluator):
            raise ValueError("confidence_threshold needs use_enriched=True or an evaluator")
        self._loop()

    async def __call__(self, task: str, /, **kwargs: Any) -> SubAgentResult:
        refined = await self._loop().run(task, **kwargs)
        last = refined.iterations[-1]
        fields = {name: getattr(last.enriched, name) for name in EnrichedOutput.model_fields if last.enriched}
        return SubAgentResult(
            **fields | {"output": last.output},
            iterations=len(refined.iterations),
            exit_reason=refined.exit_reason if self._refines else None,
        )

    def as_tool(self) -> Callable[[str], Awaitable[SubAgentResult]]:
        """A function with this name and description, as pydantic-ai and LangChain take in `tools`."""

        async def tool(task: str) -> SubAgentResult:
            return await self(task)

        tool.__name__ = tool.__qualname__ = self.name
        tool.__doc__ = self.description
        return tool

    @property
    def _refines(self) -> bool:
        return self.evaluator is not None or self.confidence_threshold is not None

    def _loop(self) -> RefinementLoop:
        agent = self.agent if isinstance(self.agent, EnrichedAgent) else EnrichedAgent(self.agent)
        protocol = self.protocol or agent.protocol or StructuredOutputProtocol()
        return RefinementLoop(
            agent if self.use_enriched else agent.agent,
            evaluator=self.evaluator if self._refines else lambda _: True,
            agent_self_eval=self._refines and self.evaluator is None,
            protocol=protocol if self.use_enriched else None,
            confidence_threshold=self.confidence_threshold,
            max_iterations=self.max_iterations,
        )
