"""When an incident is next checked: at its next deadline, or when the watchdog gives notice of a change.

So an incident to which nothing happens costs one check in each `close_idle_after`.
"""

from collections.abc import Iterator

from metamesh.events.mesh import ABOUT_A_RUN
from metamesh.questions.notices import NoticeRequest
from metamesh_services.recovery.case import CHECK, Case
from metamesh_services.recovery.checks import PATIENCE, events_needed, has_evidence
from metamesh_services.recovery.records import IncidentRecord, health_request


def schedule(case: Case, incident: IncidentRecord, now: float, agent_life: float) -> None:
    if incident.closed:
        return
    switch, soon = case.state.switch, now + case.settings.check_every
    if incident.state == "resolved" and switch and now < switch.until:
        case.set_timer(CHECK, incident.checks, switch.until)
        return
    # One that has passed with no check since is still owed its check.
    deadlines = (time for time in _deadlines(case, incident, now) if time > incident.checked_at)
    due = min((time if time > now else soon for time in deadlines), default=soon)
    # The agent's keys expire unless they are written.
    due = min(due, now + agent_life / 2)
    case.set_timer(CHECK, incident.checks, due)
    if incident.kind in ABOUT_A_RUN and not incident.source.run_id:
        return
    for place, slot in enumerate(incident.checks.split("\n") if due > soon else ()):
        request = NoticeRequest(
            agent_name=case.agent_name,
            about=health_request(case.agent_name, slot),
            timer=f"{CHECK} {incident.checks}",
            status=incident.statuses.get(slot, "unwell"),
            since=now,
            events=None if place else _events_awaited(case, incident),
            not_before=soon,
            until=due,
        )
        case.notice_requests.append(request)


def _deadlines(case: Case, incident: IncidentRecord, now: float) -> Iterator[float]:
    """The times at which a check could decide otherwise, though the watchdog's answer stayed the same."""
    settings, switch, wait = case.settings, case.state.switch, case.policy(incident.source).wait
    soon = now + settings.check_every
    yield incident.last_event_at + settings.close_idle_after
    yield case.state.silenced_until
    if incident.state == "resolved":
        yield switch.until + wait if switch and incident.trying_primary else soon
        return
    if incident.switched and switch:
        yield switch.until
    if incident.acted_at is not None and incident.state != "escalated":
        yield from (incident.acted_at + wait, incident.acted_at + wait * PATIENCE)
    if incident.withheld == "cooldown":
        running = case.state.cooldowns.get(incident.cooldown_key)
        yield max(soon, running.start + running.length if running else 0.0)
    elif incident.withheld == "cap":
        # On a grid, so that many incidents try again in one batch.
        pause = 2 * settings.check_every
        yield (now // pause + 1) * pause
    # No notice tells of a `resume` that was cut short, or of an agent that the watchdog has yet to see.
    if incident.withheld == "paused" or (incident.events == 0 and "unknown" in incident.statuses.values()):
        yield max(soon, now + (now - incident.updated_at))


def _events_awaited(case: Case, incident: IncidentRecord) -> int | None:
    """The count of events that could change the next check's decision."""
    if incident.state == "resolved" or (incident.result == "applied" and incident.state != "escalated"):
        if incident.events_before is None:
            return 0
        return None if has_evidence(incident) else events_needed(incident)
    is_from_backlog = incident.opened_at - incident.confirmed_at > case.settings.expires_after
    if incident.withheld == "stale" or is_from_backlog:
        return 0 if incident.events is None else incident.events + 1
    return None
