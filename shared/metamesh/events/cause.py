"""Events as a worker receives them, and the events that follow from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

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


def _measurement_of(event: Confidence | Measurement) -> tuple[str, ...]:
    """An output's measurement counts once, whether it comes alone or within a confidence."""
    return ("measurement.output", event.agent_name, event.output_id or "")


@dataclass(slots=True, eq=False)
class Delivery(Generic[E_co]):
    """An event off the bus. `id` and `time` are always set, and `time` is never far in the future."""

    event: E_co
    id: str
    time: float
    sequence: int = 0
    stored_at: float = 0.0
    body: bytes = b""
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
            return _measurement_of(event)
        if type(event) is Outcome:
            about = event.output_id or f"trace {event.trace_id}"
            verdict = "score" if event.correct is None else "correct"
            return ("outcome.output", event.agent_name, event.name or verdict, about)
        # The rules and the model each publish a critique, and an output needs refining only once.
        if type(event) is Critique and any(issue.severity == "high" for issue in event.issues):
            return ("critique.output", event.agent_name, event.output_id)
        return (event.type, event.agent_name, self.id)

    @property
    def former_identity(self) -> tuple[str, ...] | None:
        """What format 1 remembered it by, where that was something else."""
        return ("outcome", self.event.agent_name, self.id) if type(self.event) is Outcome else None

    def refuse(self, reason: str) -> None:
        """Make this a dead letter. It is not marked as seen, so it can be requeued."""
        self.refusal = reason


class Carried(Delivery[Confidence]):
    """The measurement within a confidence. It counts apart, as the confidence may lose to the agent's own."""

    __slots__ = ()

    @property
    def identity(self) -> tuple[str, ...]:
        return _measurement_of(self.event)


def carried_by(confidences: Iterable[Delivery[Confidence]]) -> list[Carried]:
    return [
        Carried(each.event, each.id, each.time, each.sequence, each.stored_at)
        for each in confidences
        if each.event.measurement and each.event.output_id
    ]
