"""What a detector says, before it is tied to an event."""

from typing import Any, NamedTuple

from metamesh.events import Detection, DetectionKind
from metamesh.events.base import moment
from metamesh.events.cause import Cause


class Alarm(NamedTuple):
    """About a whole agent. `length` is how many of the newest values show the change."""

    kind: DetectionKind
    detector: str
    severity: float
    summary: str
    evidence: dict[str, Any]
    length: int

    def detection(self, cause: Cause, since: float, protocol: str | None, model: str | None) -> Detection:
        return cause.derive(
            Detection,
            self.kind.value,
            protocol,
            kind=self.kind,
            detector=self.detector,
            severity=round(min(1.0, max(0.0, self.severity)), 3),
            summary=self.summary,
            evidence=self.evidence | {"since": moment(since).isoformat().replace("+00:00", "Z")},
            protocol_name=protocol,
            run_id=None,
            model=model,
        )
