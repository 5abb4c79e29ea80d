"""Events as a worker receives them, and the events that follow from them."""

from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar
from zlib import crc32

from metamesh.events.base import Event, moment
from metamesh.events.codec import digest
from metamesh.events.fleet import Confidence, Outcome
from metamesh.events.mesh import Critique, Measurement

E = TypeVar("E", bound=Event)
E_co = TypeVar("E_co", bound=Event, covariant=True)


class Cause(NamedTuple):
    """Enough of an event to derive others from it. A plain tuple, so that a timer can store it."""

    event_type: str
    id: str
    agent_name: str
    time: float
    cause_id: str
    run_id: str | None = None
    model: str | None = None
    agent_version: str | None = None
    trace_id: str | None = None
    labels: dict[str, str] | None = None

    def derive(self, model: type[E], /, *what: object, **fields: Any) -> E:
        """An event whose id is a hash of this cause and `what` it is, so a repeat gets the same id."""
        inherited = {
            "id": digest(self.event_type, self.agent_name, self.id, model.__name__, *what).hex(),
            "agent_name": self.agent_name,
            "timestamp": moment(self.time),
            "cause_id": self.cause_id,
            "run_id": self.run_id,
            "model": self.model,
            "agent_version": self.agent_version,
            "trace_id": self.trace_id,
            "labels": self.labels,
        }
        event: E = model.__pydantic_validator__.validate_python(inherited | fields)
        return event


class Position(NamedTuple):
    """A place in a stream. `part` tells apart the events that the scorer passes on for one message."""

    sequence: int = 0
    stored_at: float = 0.0
    part: int = 0

    def covers(self, other: "Position") -> bool:
        """Whether `other` is no later. A new stream starts its numbers again, but not its times."""
        return self >= other and self.stored_at >= other.stored_at


# What the gateway makes of traces is published under this name, as a worker's events are under its own.
TRACES = "traces"
# An event's marks say which user, conversation or run, and which task, it shares with recent ones.
NO_MARKS = b""


class Answered(NamedTuple):
    """What the scorer remembers of the output that an outcome is about.

    `sequence` is 0 for an output that an earlier release counted. `labels` holds a `label_mark` for each.
    """

    sequence: int
    time: float
    model: str | None = None
    agent_version: str | None = None
    task_kind: int | None = None
    labels: bytes = b""
    marks: bytes = NO_MARKS


MARK_BYTES = 3


def label_mark(label: str, value: str) -> bytes:
    """A short hash, so that remembering an output costs the same whatever its labels say."""
    return crc32(f"{label}\0{value}".encode()).to_bytes(4)[:MARK_BYTES]


@dataclass(slots=True, eq=False)
class Delivery(Generic[E_co]):
    """An event off the bus, with its credentials masked.

    `id` and `time` are always set, and `time` is never far in the future.
    """

    event: E_co
    id: str
    time: float
    sequence: int = 0
    stored_at: float = 0.0
    body: bytes = b""
    # Its `Nats-Msg-Id`, which starts with the name of any worker that emitted it.
    message_id: str = ""
    # The event as it was published, if it held a credential. Only the critic reads this, to report the leak.
    unmasked: E_co | None = None
    # Of an event that the scorer has passed on: its turn among the agent's events, and an outcome's output.
    turn: Position | None = None
    output: Answered | None = None
    marks: bytes = NO_MARKS
    refusal: str | None = None

    @property
    def cause(self) -> Cause:
        event = self.event
        return Cause(
            event.type,
            self.id,
            event.agent_name,
            self.time,
            # Quicker than a failed `getattr`, which pydantic handles in Python.
            event.__dict__.get("cause_id") or self.id,
            event.run_id,
            event.model,
            event.agent_version,
            event.trace_id,
            event.labels,
        )

    @property
    def identity(self) -> tuple[str, ...]:
        """What makes two deliveries the same. A confidence or an outcome counts once for its output."""
        event: Event = self.event
        if type(event) is Confidence and event.output_id:
            return ("confidence.output", event.agent_name, event.protocol, event.output_id)
        if type(event) is Measurement:
            return ("measurement.output", event.agent_name, event.output_id)
        if type(event) is Outcome:
            about = event.output_id or f"trace {event.trace_id}"
            verdict = "score" if event.correct is None else "correct"
            return ("outcome.output", event.agent_name, event.name or verdict, about)
        # The rules and the model each publish a critique, and an output needs refining only once.
        if type(event) is Critique and any(issue.severity == "high" for issue in event.issues):
            return ("critique.output", event.agent_name, event.output_id)
        return (event.type, event.agent_name, self.id)

    def is_from(self, worker: str) -> bool:
        return self.message_id.startswith(f"{worker}.")

    def refuse(self, reason: str) -> None:
        """Make this a dead letter. It is not marked as seen, so it can be requeued."""
        self.refusal = reason
