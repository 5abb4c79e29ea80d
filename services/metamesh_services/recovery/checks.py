"""A check: what the watchdog's answer means for an incident."""

from collections.abc import Mapping, Sequence

from metamesh.clipping import clip
from metamesh.events import DetectionKind
from metamesh.events.base import epoch
from metamesh.events.codec import digest
from metamesh.questions.watchdog import Health
from metamesh_services.recovery.case import Case
from metamesh_services.recovery.incidents import (
    close,
    is_on_applied_switch,
    open_incident,
    resolve,
    start_rung,
    switch_again,
)
from metamesh_services.recovery.records import IncidentRecord
from metamesh_services.recovery.wording import MAX_TEXT, span

# An action that was applied is judged on at least this many later events, of an agent or of a run.
AGENT_EVIDENCE, RUN_EVIDENCE = 10, 2
# In waits: how long a rung lasts when that evidence does not come.
PATIENCE = 6


def on_check(case: Case, incident: IncidentRecord, answers: Mapping[str, Health | None], now: float) -> None:
    """`answers` are by slot, the incident's own first. One is None when the watchdog did not answer."""
    health = _together(list(answers.values()))
    status = health.status if health else None
    if health:
        _count_events(case, incident, health, now)
        # The watchdog would not report a symptom again whose events never paused.
        heard = [answer.heard_at for answer in answers.values() if answer and answer.status != "well"]
        incident.last_event_at = max([incident.last_event_at, *heard])
    elif None not in incident.statuses.values():
        # Events may have come until the watchdog fell silent.
        incident.last_event_at = now
    incident.statuses = {slot: answer.status if answer else None for slot, answer in answers.items()}
    incident.checked_at = case.touched[incident.id] = now
    idle = now >= incident.last_event_at + case.settings.close_idle_after
    if incident.state == "resolved":
        _follow_primary(case, incident, status, idle, now)
    elif health and status in ("well", "ended"):
        usual = "the signal is back to normal" if status == "well" else "the work has ended"
        resolve(case, incident, clip(health.reason, MAX_TEXT) or usual, now)
    elif idle:
        resolve(case, incident, f"no event for {span(case.settings.close_idle_after)}", now)
    elif status == "unwell" and switch_again(case, incident, now):
        incident.confirmed_at = now
    elif why := _why_climb(case, incident, status, now):
        incident.log(now, "note", why, reason=clip(health.reason, MAX_TEXT) if health else None)
        start_rung(incident, incident.rung + 1)
        incident.confirmed_at = now


def _together(answers: Sequence[Health | None]) -> Health | None:
    """The first answer, unless it is well and a symptom is not."""
    lead = answers[0]
    if lead is None or lead.status != "well":
        return lead
    if None in answers:
        return None
    others = [answer for answer in answers if answer and answer.status != "well"]
    worst = min(others, key=lambda answer: answer.status != "unwell", default=lead)
    return lead.model_copy(update=worst.model_dump(include={"status", "reason", "heard_at"}))


def _count_events(case: Case, incident: IncidentRecord, health: Health, now: float) -> None:
    settings = case.settings
    grew = incident.events is not None and health.events > incident.events
    incident.events = health.events
    if incident.events_before is None or incident.events_before > health.events:
        incident.events_before = health.events
    # The count says that events came, and only a check soon after them says when.
    just_grew = grew and (incident.withheld == "stale" or now - incident.checked_at <= settings.expires_after)
    incident.last_event_at = max(incident.last_event_at, now if just_grew else health.heard_at)
    if health.status != "unwell":
        return
    if incident.kind == DetectionKind.STALL:
        confirmed_at = now
    elif grew and now - incident.opened_at >= settings.expires_after:
        # Old timestamps that keep coming for this long are a wrong clock rather than a backlog.
        confirmed_at = incident.last_event_at
    else:
        confirmed_at = epoch(health.last_seen) if health.last_seen else 0.0
    incident.confirmed_at = max(incident.confirmed_at, min(confirmed_at, now))


def events_needed(incident: IncidentRecord) -> int:
    """The count of events at which there is enough to judge by."""
    if incident.kind == DetectionKind.STALL:
        return 0
    return (incident.events_before or 0) + (RUN_EVIDENCE if incident.source.run_id else AGENT_EVIDENCE)


def has_evidence(incident: IncidentRecord) -> bool:
    return (incident.events or 0) >= events_needed(incident)


def _why_climb(case: Case, incident: IncidentRecord, status: str | None, now: float) -> str | None:
    if incident.acted_at is None or incident.state == "escalated":
        return None
    wait, waited = case.policy(incident.source).wait, now - incident.acted_at
    applied = incident.result == "applied"
    if status == "unwell":
        if incident.result and not applied:
            return f"Still unwell, and the agent reported the action as {incident.result}."
        if now >= incident.acted_at + wait and not applied:
            return f"Still unwell after {span(waited)}, with no word that the action was applied."
        if now >= incident.acted_at + wait * (1 if has_evidence(incident) else PATIENCE):
            return f"Still unwell {span(waited)} after the action."
    # A quiet agent is slow to prove its fallback, and that is nothing to wake a person for.
    elif now >= incident.acted_at + wait * PATIENCE and not (
        status == "unknown" and is_on_applied_switch(case, incident)
    ):
        cause = "no sign of recovery" if status else "no answer from the watchdog"
        return f"After {span(waited)} there is {cause}."
    return None


def _follow_primary(case: Case, incident: IncidentRecord, status: str | None, idle: bool, now: float) -> None:
    switch = case.state.switch
    if switch and now < switch.until:
        incident.trying_primary = False
    elif not (switch and switch.applied) or (idle and incident.trying_primary):
        close(case, incident, now)
    elif not incident.trying_primary:
        incident.trying_primary, incident.last_event_at = True, now
        incident.events_before = incident.events if status else None
        incident.log(now, "note", "The switch has ended: trying the primary again.")
    elif status == "unwell" and has_evidence(incident):
        again = open_incident(case, incident.source, digest(incident.id).hex()[:16], now)
        again.symptoms, again.detected_at = incident.symptoms, now
        again.confirmed_at = case.touched[again.id] = now
    elif (
        status == "well"
        and has_evidence(incident)
        and now >= switch.until + case.policy(incident.source).wait
    ):
        incident.log(now, "note", "The primary is well again.")
        close(case, incident, now)
