"""One cause makes one incident, however many signals it moves: refusals also lose confidences."""

from datetime import datetime

from metamesh.events import Detection
from metamesh.events import DetectionKind as Kind
from metamesh.events import RecoveryAction as Do
from metamesh.events.base import epoch
from metamesh.events.mesh import SHIFTS
from metamesh_services.recovery.case import Case
from metamesh_services.recovery.records import IncidentRecord

MAX_SYMPTOMS = 8
# Programs rely on an incident for each of the other kinds, so those do not join one another.
_JOINING = (Kind.SIGNAL_REGRESSION, Kind.BEHAVIOUR_SHIFT)
# These signals are more often a consequence than a cause.
_CONSEQUENCES = ("missing_confidence", "run_failure", "stuck_run", "score", "pushback", "cost")
_QUALITY = {"accuracy", "score"}
_OF_TOOLS = ("tool_error", "empty_result", "measure")


def _family(detection: Detection) -> str:
    return (detection.signal or "").partition(":")[0]


def began(detection: Detection) -> float | None:
    try:
        return epoch(datetime.fromisoformat(detection.evidence["since"]))
    except (KeyError, TypeError, ValueError, OverflowError):
        return None


def with_same_cause(case: Case, detection: Detection, detected_at: float) -> IncidentRecord | None:
    """The unresolved incident whose change began at about the same time."""
    if detection.run_id or (since := began(detection)) is None:
        return None
    for incident in sorted(case.incidents.values(), key=lambda each: each.position):
        other = incident.source
        if incident.state == "resolved" or other.run_id or other.model != detection.model:
            continue
        if (other_since := began(other)) is None or not {incident.kind, detection.kind}.intersection(
            _JOINING
        ):
            continue
        if incident.mode != case.policy(detection).mode:
            continue
        if other.labels and detection.labels and other.labels != detection.labels:
            continue
        # Outcomes come late and a shift is learned soon, so a fall during an open shift has the same cause.
        if incident.kind is Kind.BEHAVIOUR_SHIFT:
            return incident
        # Two measures of quality fall together, but a slow decline gives them no common start.
        is_quality = {_family(detection), _family(other)} == _QUALITY
        if is_quality and detection.release in (None, other.release):
            return incident
        # Under a switch the primary gives few values, and grades are few at any time, so these show late.
        is_late = incident.switched or (_family(detection) == "score" and incident.any_applied)
        if is_late and _family(detection) not in _OF_TOOLS:
            return incident
        # A start is only known to within about the time that it took to detect.
        other_detected_at = incident.detected_at or incident.opened_at
        if abs(since - other_since) <= (detected_at - since) + (other_detected_at - other_since):
            return incident
    return None


def weight(case: Case, detection: Detection) -> tuple[bool, ...]:
    """An incident is named after its weightiest detection, and follows that one's ladder."""
    ladder = case.policy(detection).ladder
    is_cause = _family(detection) not in _CONSEQUENCES
    is_signal = detection.kind is Kind.SIGNAL_REGRESSION
    if not ladder:
        # Of the warnings, only a shift can show that the provider is at fault.
        return False, detection.kind is Kind.BEHAVIOUR_SHIFT
    return (
        True,
        detection.kind not in SHIFTS,
        bool(detection.release),
        is_signal and is_cause,
        Do.SWITCH_MODEL in ladder,
    )


def must_return(case: Case, detection: Detection) -> bool:
    """Whether its incident stays open until it is well. Shifts and warnings keep none open."""
    return detection.kind not in SHIFTS and bool(case.policy(detection).ladder)
