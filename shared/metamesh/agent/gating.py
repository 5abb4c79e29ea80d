"""What an agent asks before it shows an answer. Neither question raises, or outlasts its time."""

import asyncio
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ValidationError

from metamesh.agent.link import Link
from metamesh.events.codec import explain
from metamesh.events.fleet import Gate
from metamesh.questions.base import AskError
from metamesh.questions.scorer import MAX_REVIEW, REVIEWED, SCORE, Promise, ReviewRequest, ScoreRequest


@dataclass(frozen=True)
class GateAnswer:
    """`reason` says why the gate is `unknown`. There is a `promise` if the agent has a `max_error`."""

    gate: Gate | Literal["unknown"]
    confidence: float | None = None
    calibrated_confidence: float | None = None
    promise: Promise | None = None
    reason: str | None = None


async def ask_gate(link: Link, fields: dict[str, Any], timeout: float) -> GateAnswer:
    try:
        scored = await link.ask(SCORE, ScoreRequest.model_validate(fields), timeout)
    except ValidationError as error:
        return GateAnswer("unknown", reason=explain(error))
    except AskError as error:
        return GateAnswer("unknown", reason=str(error))
    metadata = scored.metadata or {}
    return GateAnswer(
        scored.gate or "unknown",
        scored.confidence,
        scored.calibrated_confidence,
        Promise.model_validate(metadata["promise"]) if "promise" in metadata else None,
        None if scored.gate else metadata.get("protocol_error", "the output has no confidence"),
    )


async def is_reviewed(link: Link, timeout: float) -> bool:
    """Whether every action about the outputs published so far has come. False if the mesh cannot say."""
    try:
        async with asyncio.timeout(timeout):
            request = ReviewRequest(seconds=min(timeout, MAX_REVIEW))
            return await link.flush(timeout) and (await link.ask(REVIEWED, request, timeout)).reviewed
    except (AskError, TimeoutError):
        return False
