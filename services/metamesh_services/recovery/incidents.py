"""An incident's life: opened by a detection, joined by others, resolved and closed."""

from metamesh.clipping import clip
from metamesh.events import ActionResult, Detection, RecoveryAction
from metamesh.events.base import moment
from metamesh.events.codec import digest
from metamesh.events.internal import Follow, Health
from metamesh.events.mesh import SHIFTS
from metamesh_services.recovery import causes, switching
from metamesh_services.recovery.case import CHECK, Case
from metamesh_services.recovery.records import IncidentRecord, id_at, slot_of, subject_in
from metamesh_services.recovery.wording import MAX_TEXT

# So that any incident fits in one answer.
DETECTIONS_WITH_EVIDENCE = 10


def live(case: Case, slot: str) -> IncidentRecord | None:
    position = case.index.live.get(slot)
    return case.incidents.get(id_at(position)) if position else None


def on_detection(case: Case, detection: Detection, detected_at: float, now: float) -> IncidentRecord | None:
    """Return the incident that it opened or joined."""
    if detection.evidence.get("on_fallback"):
        # The watchdog withdraws the switch if this makes the fallback no better.
        for holder in switching.holders(case):
            _log_detection(holder, detection, now)
        return None
    incident = live(case, slot_of(detection))
    if case.policy(detection).is_ignored or (incident and incident.source.id == detection.id):
        return None
    if incident is None and (shared := causes.with_same_cause(case, detection, detected_at)):
        incident = shared
        _join(case, incident, detection, detected_at, now)
    elif incident is None:
        incident = open_incident(case, detection, digest(case.agent_name, detection.id).hex()[:16], now)
        incident.detected_at = detected_at
    else:
        _log_detection(incident, detection, now)
        if detection.run_id:
            # The next action must name the step that is stuck now.
            incident.detection = detection
    incident.confirmed_at = max(incident.confirmed_at, detected_at)
    incident.statuses.pop(slot_of(detection), None)
    switch_again(case, incident, now)
    case.touch(incident)
    return incident


def _join(case: Case, incident: IncidentRecord, detection: Detection, detected_at: float, now: float) -> None:
    """Another signal has moved for the same cause."""
    _log_detection(incident, detection, now)
    case.set_timer(CHECK, incident.checks, None)
    symptom, lead = detection, incident.source
    if causes.weight(case, detection) > causes.weight(case, lead):
        case.index.live[slot_of(detection)] = case.index.live.pop(slot_of(lead))
        taken = case.policy(lead).ladder[: incident.rung + 1]
        if case.policy(detection).ladder[: incident.rung + 1] != taken:
            incident.start_rung(0)
        incident.detection, incident.kind, incident.summary = detection, detection.kind, detection.summary
        incident.detected_at, incident.is_tested = detected_at, False
        symptom = lead
        case.announce(incident, detection.summary, now, detection.id)
    others = [slot for slot in incident.symptoms if slot not in (slot_of(symptom), slot_of(incident.source))]
    incident.symptoms = (others + [slot_of(symptom)] * causes.must_return(case, symptom))[
        : causes.MAX_SYMPTOMS
    ]


def _log_detection(incident: IncidentRecord, detection: Detection, now: float) -> None:
    detail = detection.model_dump(include={"detector", "severity", "evidence", "cause_id"})
    detail |= detection.model_dump(include={"kind", "signal", "labels"}, exclude_none=True)
    # The incident has its own examples.
    detail["evidence"].pop("examples", None)
    if sum(entry.what == "detection" for entry in incident.timeline) >= DETECTIONS_WITH_EVIDENCE:
        del detail["evidence"]
    incident.log(now, "detection", detection.summary, detection.id, **detail)


def open_incident(case: Case, detection: Detection, incident_id: str, now: float) -> IncidentRecord:
    incident = case.incidents[incident_id] = IncidentRecord(
        id=incident_id,
        kind=detection.kind,
        mode=case.policy(detection).mode,
        summary=detection.summary,
        model=detection.model,
        opened_at=now,
        updated_at=now,
        checked_at=now,
        detection=detection,
    )
    _log_detection(incident, detection, now)
    case.index.live[slot_of(detection)] = incident.position
    case.announce(incident, detection.summary, now)
    return incident


def on_result(case: Case, incident: IncidentRecord, result: ActionResult, now: float) -> None:
    taken = {entry.id: entry.detail["action"] for entry in incident.timeline if entry.what == "action"}
    # Only the first action of a switch says whether the agent follows it. Its outputs show the rest.
    if result.action_id not in taken or "." in result.action_id or incident.mode in ("shadow", "advise"):
        return
    summary = f"{taken[result.action_id]} {result.status}" + (f": {result.detail}" if result.detail else "")
    # Each of the agent's replicas may report the same.
    if not any(
        e.id == result.action_id and e.detail.get("status") == result.status for e in incident.timeline
    ):
        incident.log(now, "result", clip(summary, MAX_TEXT), result.action_id, status=result.status)
    incident.any_applied |= result.status == "applied"
    switch = case.state.switch
    if switch and result.status != "declined" and result.action_id in switch.action_ids:
        switch.applied = result.status == "applied"
    is_current = incident.acted_at is not None and result.action_id == f"{incident.id}-{incident.actions}"
    # One replica that declines does not undo another's applying it.
    if is_current and not (result.status == "declined" and incident.result):
        incident.result, incident.result_at = result.status, now
        case.touch(incident)


def is_on_applied_switch(case: Case, incident: IncidentRecord) -> bool:
    rungs = case.policy(incident.source).ladder[incident.rung :]
    is_applied = incident.result == "applied" or bool(case.state.switch and case.state.switch.applied)
    return incident.switched and is_applied and rungs[:1] == (RecoveryAction.SWITCH_MODEL,)


def switch_again(case: Case, incident: IncidentRecord, now: float) -> bool:
    """The switch has ended, and the primary has been bad since."""
    switch = case.state.switch
    if incident.acted_at is None or not is_on_applied_switch(case, incident):
        return False
    if switch and (now < switch.until or incident.confirmed_at <= switch.until):
        return False
    incident.log(now, "note", "The switch has ended, and the primary is still bad.")
    incident.start_rung(incident.rung)
    return True


def resolve(case: Case, incident: IncidentRecord, why: str, now: float) -> None:
    case.move(incident, "resolved", why, now)
    incident.closed, incident.advice = True, None
    case.touch(incident)
    if case.index.live.get(slot := slot_of(incident.source)) == incident.position:
        del case.index.live[slot]
        case.index.closed.append(incident.position)
        case.set_timer(CHECK, incident.checks, None)


def close_unproven(case: Case, incident: IncidentRecord, why: str, now: float) -> None:
    """Its own signals have not shown that it is over, so the watchdog is to detect it anew if it is not."""
    resolve(case, incident, why, now)
    for slot in () if incident.source.run_id else incident.slots:
        id, about = digest(incident.id, slot).hex(), subject_in(slot)
        case.events.append(
            Follow(id=id, agent_name=case.agent_name, timestamp=moment(now), about=about, is_retry=True)
        )


def reopen(case: Case, health: Health, now: float) -> None:
    """A regression goes on with no incident, as when the one that it had joined was resolved first."""
    about = health.about
    if health.status != "unwell" or not health.evidence_at or about.run_id or about.kind in SHIFTS:
        return
    if not case.index.of_agent():
        detection = Detection(
            id=health.id,
            agent_name=case.agent_name,
            detector="still_regressed",
            severity=0.5,
            summary=f"The agent is still regressed: {health.reason}.",
            **about.model_dump(exclude={"run_id"}),
        )
        if incident := on_detection(case, detection, health.evidence_at, now):
            incident.is_followed = True
