"""What a detector is given, and what it answers."""

from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self, TypeVar

from msgspec import Struct

from metamesh.events import DetectionKind
from metamesh_services.watchdog.settings import ClassicSettings

S_co = TypeVar("S_co", covariant=True)

WINDOW = 256
# A baseline of fewer values says too little to judge by.
WARM_UP = 20


class Past(Protocol[S_co]):
    """The values since the last change, without the one being judged. `seen` includes those in `window`."""

    @property
    def seen(self) -> S_co: ...

    @property
    def window(self) -> bytes: ...

    @property
    def baseline(self) -> S_co:
        """`seen`, or during an episode or an open question what came before it."""

    @property
    def open_kind(self) -> DetectionKind | None:
        """Of the episode, if there is one."""

    @property
    def since_hint(self) -> int:
        """How many values have come since another signal changed. `WINDOW` if none has of late."""


class Sensitivity(Struct, frozen=True, gc=False):
    """`false_alarms` is this series' share of the budget, per 100,000 healthy values."""

    false_alarms: float
    classic: ClassicSettings


class Change(NamedTuple):
    """The newest `length` values, the one judged included, are unlike those before."""

    length: int
    direction: Literal["worse", "better"] | None = None
    evidence: dict[str, Any] | None = None


class Detector(Struct, tag_field="detector", omit_defaults=True, gc=False):
    """Its fields are stored by name, so each needs a default. Its `tag` names it, there and in detections."""

    # In place of the signal's own.
    KIND: ClassVar[DetectionKind | None] = None

    @property
    def name(self) -> str:
        return str(self.__struct_config__.tag)

    def update(self, value: bytes, past: Past[Any], sensitivity: Sensitivity) -> Change | None:
        raise NotImplementedError

    def restarted(self) -> Self:
        """With no evidence of a change. Override this to keep what is known of the agent's habits."""
        return type(self)()

    def relearning(self) -> Self:
        """For when a change has become the baseline."""
        return self
