"""Events that only workers publish and read. They are not part of the public contract."""

from typing import Any, Literal

from metamesh.events.base import Event, Id, Wire
from metamesh.events.fleet import Fault, Workspace
from metamesh.events.mesh import DetectionKind

NoGrade = Literal["abstained", "timeout", "error", "over_budget", "gone"]
SwitchStatus = Literal["open", "leaning", "better", "no_better", "recovering", "primary_back"]
HealthStatus = Literal["unwell", "well", "unknown", "ended", "idle"]


class Rating(Event):
    """A slow protocol's score, on its way to the agent's owner. Its id and time are the output's."""

    type: Literal["internal.rating"] = "internal.rating"
    protocol: str | None
    confidence: float | None
    metadata: dict[str, Any]
    uncertainty_targets: tuple[str, ...]
    capability_boundary: bool
    workspace: Workspace | None
    # Why the output is unfit to present, if it is.
    fault: Fault | None


class GraceOver(Event):
    """The scorer's timer for outcomes that wait. As an event, it has a place in the agent's order."""

    type: Literal["internal.grace_over"] = "internal.grace_over"
    until: float


class Subject(Wire):
    """What a detection was about: one run, or one of the watchdog's series."""

    kind: DetectionKind
    protocol_name: str | None = None
    run_id: Id | None = None
    signal: str | None = None
    labels: dict[str, str] | None = None


class Health(Event):
    """The watchdog's word on whether what a detection reported is still so.

    `unknown` means too little evidence either way, as just after a change of model. `idle` means that the
    agent has sent nothing more of it for a long time.
    """

    type: Literal["internal.health"] = "internal.health"
    about: Subject
    status: HealthStatus
    reason: str = ""
    # Enough events have come since the last action or change of model to judge by.
    is_tested: bool = False
    # The timestamp of the latest event that bore the trouble out, which is old in a backlog. 0 with no news.
    evidence_at: float = 0.0


class Follow(Event):
    """Asks for `Health` on a detection that the watchdog did not raise itself.

    With `is_retry` an operator has resolved its incident, and a trouble that goes on is to be detected anew.
    """

    type: Literal["internal.follow"] = "internal.follow"
    about: Subject
    is_retry: bool = False


class SwitchReport(Event):
    """How the fallback `model` of a standing switch compares with the primary."""

    type: Literal["internal.switch_report"] = "internal.switch_report"
    status: SwitchStatus
    reason: str
    # Grades have shown that the fallback is good enough.
    is_verified: bool
    # The primary still gets a share of the traffic, so that its recovery would show.
    has_control: bool


class Filed(Event):
    """Recovery tells the watchdog which incident a detection has opened or joined."""

    type: Literal["internal.filed"] = "internal.filed"
    detection_id: str
    incident_id: str


class Relearn(Event):
    """An operator has accepted replies of another shape, so the scorer is to learn that shape."""

    type: Literal["internal.relearn"] = "internal.relearn"


class GradeRequest(Event):
    """Asks the judge to grade the output at this place in the stream. Routine work gets less budget."""

    type: Literal["internal.grade_request"] = "internal.grade_request"
    output_sequence: int
    question_id: str | None = None
    is_routine: bool = True


class Ungraded(Event):
    """The judge's answer to a question's request, when it has no grade."""

    type: Literal["internal.ungraded"] = "internal.ungraded"
    output_sequence: int
    question_id: str
    result: NoGrade
