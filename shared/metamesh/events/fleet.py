"""Events that agents publish."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import Field, OnErrorOmit, model_validator

from metamesh.events.base import MAX_MEASURES, Event, Id, Label, Lenient, Name, Number, Unit, Wire
from metamesh.events.features import FEATURES, NOVEL

Key = Annotated[Id, Field(min_length=1)]
Amount = Annotated[Number, Field(ge=0)]
Tokens = Annotated[int, Field(ge=0, le=2**53)]
Measures = Annotated[dict[OnErrorOmit[Name], OnErrorOmit[Number]], Field(max_length=MAX_MEASURES)]
KnowledgeBoundary = Literal["within_knowledge", "edge_of_knowledge", "outside_knowledge"]
Gate = Literal["present", "gather_more", "signal_uncertainty"]
Fault = Literal["empty", "refusal", "truncated", "malformed", "garbled", "canned"]
Garbling = Literal["repetition", "stray_script", "leaked_tool_call"]
# A byte for each feature, in hexadecimal.
Fingerprint = Annotated[str, Field(pattern=f"^[0-9a-f]{{{2 * len(FEATURES)}}}$")]

UNSPECIFIED_PROTOCOL = "unspecified"


class Task(Event):
    """What an agent was asked to do. One that `continues` a conversation may refer to earlier turns."""

    type: Literal["task"] = "task"
    text: str
    continues: Annotated[bool, Lenient] | None = None


class Finding(Wire):
    content: str = ""
    relevance_score: Unit | None = None


class Workspace(Wire):
    """What an agent had gathered when it answered."""

    findings: list[Finding] = Field(default_factory=list)
    memory_hits: list[Any] | Annotated[int, Field(ge=0)] = 0
    confidence: Unit | None = None
    confidence_trend: list[Unit] | None = None
    iteration_count: Annotated[int, Field(ge=0)] | None = None
    contradictions: list[str] | None = None


class Output(Event):
    """An agent's answer, with whatever can show how sure it was."""

    type: Literal["output"] = "output"
    output: Any
    task: str | None = None
    samples: list[Any] | None = None
    logprobs: Any = None
    workspace: Workspace | None = None
    protocol: Label | None = None
    latency_ms: Annotated[Amount, Lenient] | None = None
    input_tokens: Annotated[Tokens, Lenient] | None = None
    output_tokens: Annotated[Tokens, Lenient] | None = None
    # The part of `input_tokens` that came from a cache.
    cached_input_tokens: Annotated[Tokens, Lenient] | None = None
    # In US dollars.
    cost: Annotated[Amount, Lenient] | None = None
    finish_reason: Annotated[Label, Lenient] | None = None
    measures: Annotated[Measures, Lenient] | None = None


class Step(Event):
    """One tool call within a run."""

    type: Literal["step"] = "step"
    run_id: Key
    index: Annotated[int, Field(ge=-(2**53), le=2**53)] | None = None
    tool: Id
    args: Any = None
    observation: Any = None
    error: bool | str | None = None
    confidence: Unit | None = None
    status: Literal["started", "finished"] = "finished"


class RunEnd(Event):
    """The end of a run."""

    type: Literal["run_end"] = "run_end"
    run_id: Key
    success: bool
    strategy: Label | None = None
    summary_quality: Number | None = None
    # Why it failed, such as `429`.
    error: Annotated[Label, Lenient] | None = None


class Outcome(Event):
    """How an output turned out: right or wrong, or a score. `trace_id` can stand in for `output_id`."""

    type: Literal["outcome"] = "outcome"
    output_id: Key | None = None
    correct: bool | None = None
    score: Annotated[Unit, Lenient] | None = None
    name: Annotated[Name, Lenient] | None = None
    # Only on the mesh's own grades. A `question_id` means that the output was picked for that question.
    graded_by: Annotated[Literal["judge", "person"], Lenient] | None = None
    question_id: Annotated[Id, Lenient] | None = None
    output_sequence: Annotated[int, Field(ge=0, lt=2**48), Lenient] | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.output_id or self.trace_id):
            raise ValueError("output_id is required, or a trace_id in its place")
        if self.correct is None and self.score is None:
            raise ValueError("correct is required, or a score from 0 to 1 in its place")
        return self


class Fact(Event):
    """Something an agent has stored. A later event with the same `fact_id` replaces it."""

    type: Literal["fact"] = "fact"
    entity: Key
    kind: Label | None = None
    fact_id: Id | None = None
    worth: Number | None = None
    confidence: Unit | None = None
    valid_to: datetime | None = None


class Recall(Event):
    """One lookup in an agent's memory."""

    type: Literal["recall"] = "recall"
    topic: Key
    hit: bool
    latency_ms: Amount | None = None


class Measured(Wire):
    """What the scorer measured of an output. It holds no text."""

    faults: list[Fault] = Field(default_factory=list)
    garbling: Garbling | None = None
    latency_ms: Amount | None = None
    tokens: Tokens | None = None
    input_tokens: Tokens | None = None
    cached_input_tokens: Tokens | None = None
    # As the output says, or else at its model's list price.
    cost: Amount | None = None
    # Of a conversation's later turn: whether its task objects to the answer before.
    pushback: bool | None = None
    measures: Measures | None = None
    fingerprint: Fingerprint | None = None
    task_kind: Annotated[int, Field(ge=1, le=NOVEL)] | None = None


class Confidence(Event):
    """How sure an agent was of one output. Null means unknown, not zero."""

    type: Literal["confidence"] = "confidence"
    confidence: Unit | None
    protocol_name: Label | None = None
    uncertainty_targets: list[str] | None = None
    capability_boundary: bool | None = None
    metadata: dict[str, Any] | None = None
    output_id: Id | None = None
    cause_id: Id | None = None
    calibrated_confidence: Unit | None = None
    knowledge_boundary: KnowledgeBoundary | None = None
    gate: Gate | None = None
    output_sequence: Annotated[int, Lenient] | None = None
    measurement: Annotated[Measured, Lenient] | None = None

    @property
    def protocol(self) -> str:
        """The protocol that this value is counted under."""
        return self.protocol_name or UNSPECIFIED_PROTOCOL


class ActionResult(Event):
    """What an agent did about an action."""

    type: Literal["action_result"] = "action_result"
    action_id: Key
    status: Literal["applied", "declined", "failed"]
    # Of a switch: the share of traffic that the agent moves. With it, each output's `model` is believed.
    share: Annotated[Unit, Lenient] | None = None
    detail: str | None = None
