"""Many agents failing on one model together make one fleet incident.

An incident reports to its group at every step. Reporting the same again changes nothing.
"""

import json
from collections import Counter

from metamesh.events import DetectionKind, RecoveryAction
from metamesh.events.codec import digest
from metamesh_services.recovery import paging
from metamesh_services.recovery.case import GROUP, Case
from metamesh_services.recovery.ladder import due_rung
from metamesh_services.recovery.records import Group, IncidentRecord, Member
from metamesh_services.recovery.wording import span

MAX_AGENTS_LISTED = 1000
# An agent that joins this many windows after the one before is no straggler.
QUIET_WINDOWS = 6


def enrol(case: Case, incident: IncidentRecord, now: float) -> None:
    """Give the incident its group, once it is something that a person could be paged for."""
    if incident.group or incident.state == "resolved" or case.silenced(now):
        return
    if now - incident.confirmed_at > case.settings.expires_after or incident.source.release:
        return
    # In a large fleet some runs are always stuck. Only those that nothing helped show a pattern.
    if incident.source.run_id and due_rung(case, incident) != RecoveryAction.ESCALATE:
        return
    # A warning is nothing to page for, unless many agents on one model shift together: that is the provider.
    is_shift = incident.kind is DetectionKind.BEHAVIOUR_SHIFT and incident.model
    if not (case.policy(incident.source).ladder or is_shift):
        return
    scope = "runs" if incident.source.run_id else "agents"
    incident.group, incident.joined_at = json.dumps([scope, incident.model, incident.mode]), now


def on_report(fleet: Case, key: str, group: Group, incident: IncidentRecord, now: float) -> None:
    window = fleet.settings.fleet_window
    member = Member(
        agent_name=incident.source.agent_name,
        kind=incident.kind,
        joined_at=incident.joined_at,
        active=not incident.closed and incident.mode == json.loads(key)[2],
        receivers=paging.receivers_for(fleet.settings, incident),
    )
    if group.fleet_id:
        if _belongs(fleet, fleet.incidents[group.fleet_id], incident):
            _page_if_new_trouble(fleet, group, member, now)
            _update(fleet, key, group, incident.id, member, now)
        return
    if incident.id in group.members or (member.active and not incident.fleet_id):
        group.members[incident.id] = member
    group.members = {id: m for id, m in group.members.items() if abs(now - m.joined_at) <= window}
    if len({m.agent_name for m in group.members.values()}) >= fleet.settings.fleet_agents:
        _open(fleet, key, group, now)
    elif group.members:
        fleet.set_timer(GROUP, key, now + 2 * window)


def _belongs(fleet: Case, record: IncidentRecord, incident: IncidentRecord) -> bool:
    """Trouble that began well before the fleet's is the agent's own."""
    return incident.joined_at >= record.opened_at - fleet.settings.fleet_window


def _page_if_new_trouble(fleet: Case, group: Group, member: Member, now: float) -> None:
    """A few agents that never recover keep a fleet incident open. It must not hide what comes later."""
    settings, record = fleet.settings, fleet.incidents[group.fleet_id or ""]
    quiet = member.joined_at - group.last_joined_at
    if quiet <= QUIET_WINDOWS * settings.fleet_window:
        return
    if len({m.agent_name for m in group.members.values()}) < settings.fleet_agents:
        record.log(now, "note", f"Another agent has joined, after {span(quiet)} in which none did.")
        paging.request(fleet, record, now + settings.page_delay)


def label(fleet: Case, key: str, group: Group, incident: IncidentRecord) -> None:
    """Tell an incident which fleet incident, if any, now covers it."""
    record = fleet.incidents.get(group.fleet_id or "")
    if record and _belongs(fleet, record, incident):
        if incident.mode == record.mode and incident.fleet_id != record.id:
            incident.fleet_id = record.id
            incident.log(
                max(incident.updated_at, record.opened_at), "note", f"Part of fleet incident {record.id}."
            )
    elif incident.state != "resolved":
        incident.fleet_id = None
    if incident.mode != json.loads(key)[2]:
        incident.group = incident.fleet_id = None


def _summary(key: str, count: int) -> str:
    scope, model, _ = json.loads(key)
    trouble = "have stuck runs that no action helped" if scope == "runs" else "became unwell together"
    return f"{count:,} agents {f'on {model}' if model else 'that name no model'} {trouble}."


def _open(fleet: Case, key: str, group: Group, now: float) -> None:
    _, model, mode = json.loads(key)
    members, group.members = group.members, {}
    record = IncidentRecord(
        id=digest(key, min(members)).hex()[:16],
        kind=Counter(member.kind for member in members.values()).most_common(1)[0][0],
        mode=mode,
        summary="",
        model=model,
        opened_at=now,
        updated_at=now,
        group=key,
    )
    group.fleet_id = record.id
    fleet.incidents[record.id] = record
    fleet.index.live[key] = record.position
    for incident_id, member in members.items():
        _update(fleet, key, group, incident_id, member, now)
    record.log(now, "note", record.summary, incidents=list(members)[:50])
    fleet.announce(record, record.summary, now)
    fleet.move(record, "escalated", record.summary, now)
    paging.request(fleet, record, now)


def _update(fleet: Case, key: str, group: Group, incident_id: str, member: Member, now: float) -> None:
    record = fleet.incidents[group.fleet_id or ""]
    if member.agent_name not in group.agents:
        group.agents.add(member.agent_name)
        record.agent_count, record.updated_at = record.agent_count + 1, now
        record.summary = _summary(key, record.agent_count)
        if len(record.agents) < MAX_AGENTS_LISTED:
            record.agents.append(member.agent_name)
    for receiver in member.receivers:
        if len(team := record.teams.setdefault(receiver, {})) < MAX_AGENTS_LISTED:
            team[member.agent_name] = incident_id
    paging.include(fleet, record, member.receivers, now)
    group.last_joined_at = max(group.last_joined_at, member.joined_at)
    if member.active:
        group.members[incident_id] = member
    else:
        group.members.pop(incident_id, None)
    _end_if_empty(fleet, key, group, now)


def _end_if_empty(fleet: Case, key: str, group: Group, now: float) -> None:
    if not group.members:
        # Staying open for a window lets stragglers join, where they would each have paged.
        fleet.set_timer(GROUP, key, max(now, group.last_joined_at + fleet.settings.fleet_window))


def expire(fleet: Case, groups: dict[str, Group], now: float) -> None:
    window = fleet.settings.fleet_window
    for key, group in groups.items():
        if not group.fleet_id:
            group.members = {id: m for id, m in group.members.items() if abs(now - m.joined_at) <= window}
        elif not group.members and now >= group.last_joined_at + window:
            why = f"no agent is affected any more, and none has joined for {span(window)}"
            resolve(fleet, key, group, why, now)


def forget(fleet: Case, groups: dict[str, Group], agent_name: str, now: float) -> None:
    for key, group in groups.items():
        group.members = {id: m for id, m in group.members.items() if m.agent_name != agent_name}
        group.agents.discard(agent_name)
        if group.fleet_id:
            _end_if_empty(fleet, key, group, now)
    for record in fleet.incidents.values():
        record.agents = [name for name in record.agents if name != agent_name]
        for team in record.teams.values():
            team.pop(agent_name, None)


def resolve(fleet: Case, key: str, group: Group, why: str, now: float) -> None:
    record = fleet.incidents[group.fleet_id or ""]
    fleet.move(record, "resolved", why, now)
    record.closed = True
    fleet.index.live.pop(key, None)
    fleet.index.closed.append(record.position)
    group.fleet_id, group.members, group.agents = None, {}, set()
