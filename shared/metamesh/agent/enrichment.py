"""Enriched runs: an agent's usual output, with how sure it was."""

import secrets
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, TypeVar

from pydantic import Field

from metamesh.agent import messages
from metamesh.agent.calling import call, check_runnable, resolved
from metamesh.agent.config import MetacognitionConfig
from metamesh.agent.handover import HeldRun, handing_over
from metamesh.agent.labels import labelled
from metamesh.agent.publisher import Publisher
from metamesh.agent.warnings import log
from metamesh.confidence.enriched import (
    NO_PROTOCOL,
    ConfidenceProtocol,
    EnrichedOutput,
    ScoringContext,
    enrich,
)
from metamesh.confidence.structured import StructuredOutputProtocol

T = TypeVar("T")


class EnrichedRun(EnrichedOutput[T], Generic[T]):
    """An `EnrichedOutput` with the id that an outcome needs, and the conversation, tagged."""

    output_id: str
    run_id: str | None = None
    model: str | None = None
    messages: list[Any] = Field(default_factory=list, exclude=True, repr=False)


Hook = Callable[[EnrichedRun[Any]], Awaitable[object] | object]


class MetacognitionHook:
    """Publishes a confidence event for each enriched result that it is called with."""

    def __init__(self, client: Publisher) -> None:
        self.client = client

    def __call__(self, enriched: EnrichedOutput[Any]) -> str:
        known = {}
        if isinstance(enriched, EnrichedRun):
            # With this id, JetStream keeps one event however many hooks publish it.
            known = {"id": f"{enriched.output_id}.confidence", "output_id": enriched.output_id}
            known |= {name: value for name in ("run_id", "model") if (value := getattr(enriched, name))}
        return self.client.confidence(
            enriched.confidence,
            protocol_name=enriched.protocol_name,
            uncertainty_targets=enriched.uncertainty_targets,
            capability_boundary=enriched.capability_boundary,
            metadata=enriched.metadata,
            **known,
        )


@dataclass(frozen=True)
class EnrichedAgent:
    """An agent with its protocol, hooks and config set once."""

    agent: Any
    _: KW_ONLY
    protocol: ConfidenceProtocol | None = None
    hooks: Sequence[Hook] = ()
    config: MetacognitionConfig | None = None

    def __post_init__(self) -> None:
        check_runnable(self.agent)
        if self.protocol is not None:
            _check_protocol(self.protocol)

    async def run(self, /, *args: Any, **kwargs: Any) -> Any:
        """The agent's output alone: nothing is scored, and no hook is called."""
        return (await call(self.agent, *args, **kwargs)).output

    async def run_enriched(self, /, *args: Any, **kwargs: Any) -> EnrichedRun[Any]:
        return await run_enriched(self, *args, **kwargs)


async def run_enriched(
    agent: Any,
    /,
    *args: Any,
    protocol: ConfidenceProtocol | None = None,
    hooks: Sequence[Hook] = (),
    config: MetacognitionConfig | Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> EnrichedRun[Any]:
    """Run `agent` with the other arguments, and score its output. Only the agent's own errors are raised.

    With no protocol, the confidence is the one that the output states, if it states one. A `config` that
    is a mapping, as LangChain's is, goes to the agent.
    """
    if isinstance(config, Mapping):
        kwargs["config"], config = config, None
    while isinstance(agent, EnrichedAgent):
        protocol, config = protocol or agent.protocol, config or agent.config
        hooks, agent = (*agent.hooks, *hooks), agent.agent
    protocol = protocol or StructuredOutputProtocol()
    _check_protocol(protocol)

    async def rerun() -> Any:
        with handing_over(sampling=True):
            return (await call(agent, *args, **kwargs)).output

    with handing_over() as handover:
        answer = await call(agent, *args, **kwargs)
        # A protocol may run an agent of its own, which is not this output's run.
        handover.open = False
        if handover.held and not _gave(handover.held, answer.output, hooks):
            handover.release()
        last_reply = next((m for m in reversed(answer.new) if messages.role(m) == "other"), None)
        context = ScoringContext(task=answer.task, logprobs=messages.logprobs(last_reply), rerun=rerun)
        floor = (config or MetacognitionConfig()).confidence_floor
        scored = await enrich(protocol, answer.output, context, confidence_floor=floor)
        for message in answer.new:
            messages.tag(message, scored.confidence)
        held = handover.held
        enriched: EnrichedRun[Any] = EnrichedRun(
            **{name: getattr(scored, name) for name in EnrichedOutput.model_fields},
            output_id=held.output_id if held else secrets.token_hex(12),
            run_id=held.run_id if held else None,
            model=held.model if held else None,
            messages=answer.history,
        )
        if held:
            with labelled(held.labels):
                MetacognitionHook(held.client)(enriched)
            handover.release(NO_PROTOCOL)
    for hook in () if handover.sampling else hooks:
        try:
            await resolved(hook(enriched))
        except Exception:
            log.exception("metamesh: a hook of an enriched run failed")
    return enriched


def _check_protocol(protocol: object) -> None:
    if isinstance(protocol, type) or not hasattr(protocol, "enrich"):
        raise TypeError(f"protocol must be an instance such as StructuredOutputProtocol(), not {protocol!r}")


def _gave(held: HeldRun, output: Any, hooks: Sequence[Hook]) -> bool:
    """Whether `output` is that run's answer, and not something that another agent made of it."""
    names = {hook.client.agent_name for hook in hooks if isinstance(hook, MetacognitionHook)}
    if names:
        return held.client.agent_name in names
    return held.output is output or (isinstance(output, str) and held.output == output)
