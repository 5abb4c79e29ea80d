"""Why a span gave no event, in words for the operator."""

from typing import Literal, NamedTuple

Cause = Literal[
    "supporting",
    "unrecognised",
    "no_content",
    "hidden",
    "tool_call",
    "paused",
    "unmapped_evaluation",
    "unplaced_evaluation",
    "invalid",
    "too_large",
]

EXPLANATIONS: dict[Cause, str] = {
    "supporting": "Neither a run nor a step, such as a model call within a run. Nothing is lost.",
    "unrecognised": "Its trace has no agent, model call or tool in a convention that is known here.",
    "no_content": "No answer was recorded. Turn on the instrumentation's content capture, "
    "and export its logs too if it writes content there.",
    "hidden": "The instrumentation redacted the answer.",
    "tool_call": "It ended by asking for a tool or a handoff, not with an answer.",
    "paused": "It waits for approval.",
    "unmapped_evaluation": "Say what this evaluation's scores mean, in gateway.evaluations.",
    "unplaced_evaluation": "This evaluation is not about an answer that was seen.",
    "invalid": "Its event was refused.",
    "too_large": "A whole request was refused as too large, and counts as one here. "
    "Lower the exporter's batch size, or raise limits.request_bytes.",
}


class Skip(NamedTuple):
    """`example` is the span's name, the evaluation's, or what was invalid."""

    cause: Cause
    service: str
    example: str
    agent: str = ""
