"""A check: what the watchdog's latest word means for an incident, and when to look at it again.

It is checked when the watchdog reports on it, and at its deadlines. Time alone resolves nothing.
"""

from collections.abc import Iterator

from metamesh.clipping import clip
from metamesh.events import DetectionKind
from metamesh.events.base import moment
from metamesh.events.codec import digest
from metamesh.events.internal import Follow, Health
from metamesh_services.recovery.case import CHECK, Case
from metamesh_services.recovery.incidents import is_on_applied_switch, resolve, switch_again
from metamesh_services.recovery.records import IncidentRecord, slot_of, subject_in
from metamesh_services.recovery.wording import MAX_TEXT, span

# In waits: how long a rung lasts when too few events come to judge it by.
PATIENCE = 6


def on_health(case: Case, incident: IncidentRecord, health: Health, now: float) -> None:
    slot = slot_of(health.about)
    incident.statuses[slot] = health.status
    if is_lead := slot == slot_of(incident.source):
        incident.is_tested = health.is_tested
    if is_lead or health.status == "unwell":
        incident.reason = clip(health.reason, MAX_TEXT)
    if health.status == "unwell" and health.evidence_at > incident.borne_out_at:
        # Old timestamps that keep coming for this long are a wrong clock rather than a backlog.
        patience, incident.borne_out_at = case.settings.expires_after, health.evidence_at
        is_wrong_clock = now - health.evidence_at > patience and now - incident.opened_at >= patience
        is_wrong_clock &= incident.opened_at - incident.detected_at > patience
        incident.confirmed_at = max(
            incident.confirmed_at, now if is_wrong_clock else min(health.evidence_at, now)
        )
    check(case, incident, now)


def _status(incident: IncidentRecord) -> str:
    """That of its own subject, unless that is over and a symptom is not."""
    lead, *symptoms = (incident.statuses.get(slot, "unwell") or "unknown" for slot in incident.slots)
    if lead in ("unwell", "unknown"):
        return lead
    return next((each for each in ("unwell", "unknown", "idle") if each in symptoms), lead)


def check(case: Case, incident: IncidentRecord, now: float) -> None:
    status, incident.checked_at = _status(incident), now
    status = "unknown" if status == "unwell" and not case.is_watched else status
    case.touch(incident)
    if status == "unwell" and incident.kind == DetectionKind.STALL:
        incident.confirmed_at = now
    if incident.closed:
        return
    if status in ("well", "ended"):
        usual = "the signal is back to normal" if status == "well" else "the work has ended"
        is_alone = len(incident.slots) == 1
        resolve(case, incident, incident.reason if incident.reason and is_alone else usual, now)
    elif status == "idle":
        resolve(case, incident, f"no event for {span(case.settings.close_idle_after)}", now)
    elif not (status == "unwell" and switch_again(case, incident, now)) and (
        why := _why_climb(case, incident, status, now)
    ):
        incident.log(now, "note", why, reason=incident.reason or None)
        incident.start_rung(incident.rung + 1)
        incident.confirmed_at = now


def _why_climb(case: Case, incident: IncidentRecord, status: str, now: float) -> str | None:
    if incident.acted_at is None or incident.state == "escalated":
        return None
    # However long its experiment takes, only that can say that a switch has failed.
    if case.is_watched and is_on_applied_switch(case, incident):
        return None
    wait, waited = case.policy(incident.source).wait, now - incident.acted_at
    applied, is_tested = (
        incident.result == "applied",
        incident.is_tested or incident.kind == DetectionKind.STALL,
    )
    if status == "unwell":
        # After a moment, in which another of the agent's replicas may yet apply it.
        if incident.result and not applied and now >= incident.result_at + case.settings.check_every:
            return f"Still regressed, and the agent reported the action as {incident.result}."
        if now >= incident.acted_at + wait and not applied:
            return f"Still regressed after {span(waited)}, with no word that the action was applied."
        if now >= incident.acted_at + wait * (1 if is_tested else PATIENCE):
            return f"Still regressed {span(waited)} after the action."
    elif now >= incident.acted_at + wait * PATIENCE:
        cause = "no sign of recovery" if case.is_watched else "no answer from the watchdog"
        return f"After {span(waited)} there is {cause}."
    return None


def schedule(case: Case, incident: IncidentRecord, now: float, agent_life: float) -> None:
    """Set the incident's timer, and see that the watchdog reports on it."""
    if incident.closed:
        return
    if not incident.is_followed:
        incident.is_followed = True
        for slot in incident.slots:
            id, about = digest(incident.id, slot, now).hex(), subject_in(slot)
            case.events.append(Follow(id=id, agent_name=case.agent_name, timestamp=moment(now), about=about))
    # One that has passed with no check since is still owed its check.
    owed = (time for time in _deadlines(case, incident, now) if time > incident.checked_at)
    # The agent's keys expire unless they are written.
    due = min(
        [now + agent_life / 2, *(time if time > now else now + case.settings.check_every for time in owed)]
    )
    case.set_timer(CHECK, incident.checks, due)


def _deadlines(case: Case, incident: IncidentRecord, now: float) -> Iterator[float]:
    """The times at which a check could decide otherwise, with no new word from the watchdog."""
    settings, switch, wait = case.settings, case.state.switch, case.policy(incident.source).wait
    soon = now + settings.check_every
    yield case.state.silenced_until
    if incident.switched and switch:
        yield switch.until
    if incident.acted_at is not None and incident.state != "escalated":
        yield from (incident.acted_at + wait, incident.acted_at + wait * PATIENCE)
        if incident.result in ("declined", "failed"):
            yield incident.result_at + settings.check_every
    if incident.withheld == "cooldown":
        running = case.state.cooldowns.get(incident.cooldown_key)
        yield max(soon, running.start + running.length if running else 0.0)
    elif incident.withheld == "delay":
        yield incident.opened_at + case.policy(incident.source).delay
    elif incident.withheld == "cap":
        # On a grid, so that many incidents try again in one batch.
        pause = 2 * settings.check_every
        yield (now // pause + 1) * pause
    elif incident.withheld == "paused":
        # In case a `resume` is cut short before it has checked every incident.
        yield max(soon, now + (now - incident.updated_at))
