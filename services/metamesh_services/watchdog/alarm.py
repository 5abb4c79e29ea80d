"""A change in one series, before it is tied to an event."""

from dataclasses import dataclass
from typing import Any, Generic

from metamesh.events import DetectionKind
from metamesh_services.watchdog.scales import S

RETURN_TRIAL = "return_trial"


@dataclass(slots=True)
class Alarm(Generic[S]):
    """`after` counts the newest values, which show the change."""

    kind: DetectionKind
    detector: str
    before: S
    after: S
    evidence: dict[str, Any] | None = None
    # Its episode has not begun: another series, or the traffic, may yet prove to be the cause.
    is_proposal: bool = False
