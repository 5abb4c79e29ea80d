"""Agents whose trouble has one cause make one fleet incident, and one page.

A cause is a signal on a model, beginning at about one time. An incident reports to the group of its signal
and model at every step. Reporting the same again changes nothing.
"""

import json

from metamesh.events import DetectionKind, RecoveryAction
from metamesh.events.codec import digest
from metamesh.events.mesh import SHIFTS
from metamesh.runtime.settings import HOUR
from metamesh_services.recovery import causes, paging
from metamesh_services.recovery.case import GROUP, Case
from metamesh_services.recovery.ladder import due_rung
from metamesh_services.recovery.records import Group, IncidentRecord, Member, Outage
from metamesh_services.recovery.wording import span

MAX_AGENTS_LISTED = 1000
# A quiet agent's trouble may have begun this many of its events before it shows, and this long at most. The
# gap between events is known only from the few bad ones, and is often three times too short.
GAPS, MAX_SLACK = 8, 2 * HOUR


def enrol(case: Case, incident: IncidentRecord, now: float) -> None:
    """Give the incident its group, once it is something that a person could be paged for."""
    if incident.group or incident.state == "resolved" or case.silenced(now):
        return
    if now - incident.confirmed_at > case.settings.expires_after or (source := incident.source).release:
        return
    # In a large fleet some runs are always stuck. Only those that nothing helped show a pattern.
    if source.run_id and due_rung(case, incident) != RecoveryAction.ESCALATE:
        return
    # A warning is nothing to page for, unless many agents on one model shift together: that is the provider.
    is_shift = incident.kind is DetectionKind.BEHAVIOUR_SHIFT and incident.model
    if case.policy(source).ladder or is_shift:
        scope, signal = ("runs", None) if source.run_id else ("agents", source.signal or source.kind)
        incident.group, incident.joined_at = json.dumps([scope, incident.model, incident.mode, signal]), now


def member_of(case: Case, key: str, incident: IncidentRecord, now: float) -> Member:
    began, count = causes.began(incident.source), incident.source.evidence.get("recent_count")
    gap = (incident.detected_at - began) / count if began and isinstance(count, int) and count > 0 else 0.0
    is_fresh = now - incident.confirmed_at <= case.settings.expires_after
    is_escalating = due_rung(case, incident) == RecoveryAction.ESCALATE or incident.withheld == "approval"
    return Member(
        agent_name=incident.source.agent_name,
        kind=incident.kind,
        joined_at=incident.joined_at,
        began=began,
        slack=min(MAX_SLACK, max(0.0, GAPS * gap)),
        active=not incident.closed and incident.mode == json.loads(key)[2],
        receivers=paging.receivers_for(case.settings, incident),
        awaits_approval=incident.mode == "approve"
        and due_rung(case, incident) == RecoveryAction.SWITCH_MODEL
        and not incident.is_approved,
        needs_page=is_escalating and is_fresh and incident.page is None,
        is_escalated=incident.state == "escalated" and not incident.fleet_id,
        has_paged=incident.state == "escalated" and incident.page != "waiting" and not incident.fleet_id,
        # A switch ends by its own experiment, and a shift by its verdict.
        last_bad=None
        if incident.switched or incident.kind in SHIFTS
        else max(incident.borne_out_at, incident.detected_at),
    )


def on_report(fleet: Case, key: str, group: Group, id: str, member: Member, now: float) -> None:
    window, known = fleet.settings.fleet_window, group.members.get(id)
    if not (known or member.active):
        return
    group.members[id] = member
    near = (name for name, outage in group.outages.items() if outage.covers(member, window))
    member.fleet_id = (known and known.fleet_id) or (next(near, None) if member.active else None)
    if member.fleet_id:
        _update(fleet, group, id, member, now)
    elif member.active:
        alike = {n: m for n, m in group.members.items() if not m.fleet_id and m.is_near(member, window)}
        names = {each.agent_name for each in alike.values()}
        # Quiet agents show one outage an hour apart. Only the first is to page.
        is_dated = bool(member.began and json.loads(key)[1])
        is_told = any(
            m.is_escalated and m.active and m.agent_name != member.agent_name for m in alike.values()
        )
        if len(names) >= fleet.settings.fleet_agents or (member.needs_page and is_dated and is_told):
            _open(fleet, key, group, alike, now)
    _tidy(fleet, key, group, now)


def cleared(fleet: Case, group: Group) -> list[str]:
    """The members that have shown nothing since long before most of the others recovered.

    A quiet agent would take a day to show that a provider's outage is over.
    """
    return [
        id
        for id, member in group.members.items()
        if (outage := group.outages.get(member.fleet_id or "")) and outage.recovered > len(outage.agents) / 2
        if member.last_bad and member.last_bad < outage.first_recovered_at - fleet.settings.fleet_window
    ]


def label(fleet: Case, key: str, group: Group, incident: IncidentRecord) -> None:
    """Tell an incident which fleet incident, if any, now covers it."""
    member = group.members.get(incident.id)
    if member and (record := fleet.incidents.get(member.fleet_id or "")):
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
    scope, model, _, *signal = json.loads(key)
    trouble = "have stuck runs that no action helped" if scope == "runs" else "changed together"
    what = f", in {signal[0]}" if signal and signal[0] else ""
    return f"{count:,} agents {f'on {model}' if model else 'that name no model'} {trouble}{what}."


def _open(fleet: Case, key: str, group: Group, members: dict[str, Member], now: float) -> None:
    _, model, mode, *signal = json.loads(key)
    record = IncidentRecord(
        id=digest(key, min(members), now).hex()[:16],
        kind=min(members.values(), key=lambda each: each.joined_at).kind,
        mode=mode,
        summary="",
        model=model,
        signal=next(iter(signal), None),
        opened_at=now,
        updated_at=now,
        group=key,
        paged_by={id: each.receivers for id, each in members.items() if each.has_paged and each.active},
    )
    first = min(each.start for each in members.values())
    group.outages[record.id] = Outage(first=first, last=first)
    fleet.incidents[record.id] = record
    fleet.index.live[record.id] = record.position
    record.summary = _summary(key, len({each.agent_name for each in members.values()}))
    record.log(now, "note", record.summary, incidents=list(members)[:50])
    fleet.announce(record, record.summary, now)
    for id, member in members.items():
        member.fleet_id = record.id
        _update(fleet, group, id, member, now)
    if record.paged_by:
        # With no event of its own, as that would be a second page for whoever follows the events.
        record.state = "escalated"
        record.log(now, "note", f"A person has been paged for this by incident {min(record.paged_by)}.")
    else:
        _escalate(fleet, record, record.summary, now)


def _escalate(fleet: Case, record: IncidentRecord, why: str, now: float) -> None:
    fleet.move(record, "escalated", why, now)
    paging.request(fleet, record, now)


def _update(fleet: Case, group: Group, id: str, member: Member, now: float) -> None:
    record, outage = fleet.incidents[member.fleet_id or ""], group.outages[member.fleet_id or ""]
    if member.agent_name not in outage.agents:
        outage.agents.add(member.agent_name)
        record.agent_count, record.updated_at = record.agent_count + 1, now
        record.summary = _summary(record.group or "", record.agent_count)
        if len(record.agents) < MAX_AGENTS_LISTED:
            record.agents.append(member.agent_name)
    for receiver in member.receivers:
        if len(team := record.teams.setdefault(receiver, {})) < MAX_AGENTS_LISTED:
            team[member.agent_name] = id
    outage.take(member, now)
    if record.mode == "approve":
        is_waiting = any(m.awaits_approval and m.fleet_id == record.id for m in group.members.values())
        record.advice = f"To let its agents switch, run: metamesh approve {record.id}" if is_waiting else None
    paging.include(fleet, record, member.receivers, now)
    if record.paged_by and member.needs_page:
        # Each receiver must have an open page for as long as one of its agents needs a person.
        paged = {
            n: names for n, names in record.paged_by.items() if n in group.members and group.members[n].active
        }
        told = {name for names in paged.values() for name in names}
        is_told = told.issuperset(member.receivers) or record.notifications.keys() >= set(member.receivers)
        if not (paged and is_told):
            record.paged_by = paged
            _escalate(fleet, record, f"{member.agent_name} needs a person too", now)


def _tidy(fleet: Case, key: str, group: Group, now: float) -> None:
    """A member that is over still counts for a window, as does a fleet incident, for stragglers to join."""
    window = fleet.settings.fleet_window
    over = {id: m.joined_at + window + m.slack for id, m in group.members.items() if not m.active}
    for id in [id for id, until in over.items() if until <= now or group.members[id].fleet_id]:
        del group.members[id], over[id]
    needed = {member.fleet_id for member in group.members.values()}
    ends = [outage.last_joined_at + window for id, outage in group.outages.items() if id not in needed]
    fleet.set_timer(GROUP, key, max(now, min([*over.values(), *ends])) if over or ends else None)


def expire(fleet: Case, groups: dict[str, Group], now: float) -> None:
    window = fleet.settings.fleet_window
    for key, group in groups.items():
        needed = {member.fleet_id for member in group.members.values() if member.active}
        for id, outage in list(group.outages.items()):
            if id not in needed and now >= outage.last_joined_at + window:
                why = f"no agent is affected any more, and none has joined for {span(window)}"
                resolve(fleet, group, fleet.incidents[id], why, now)
        _tidy(fleet, key, group, now)


def forget(fleet: Case, groups: dict[str, Group], agent_name: str, now: float) -> None:
    for key, group in groups.items():
        group.members = {id: m for id, m in group.members.items() if m.agent_name != agent_name}
        for outage in group.outages.values():
            outage.agents.discard(agent_name)
        _tidy(fleet, key, group, now)
    for record in fleet.incidents.values():
        record.agents = [name for name in record.agents if name != agent_name]
        for team in record.teams.values():
            team.pop(agent_name, None)


def resolve(fleet: Case, group: Group, record: IncidentRecord, why: str, now: float) -> None:
    fleet.move(record, "resolved", why, now)
    record.closed = True
    fleet.index.live = {slot: at for slot, at in fleet.index.live.items() if at != record.position}
    fleet.index.closed.append(record.position)
    group.members = {id: each for id, each in group.members.items() if each.fleet_id != record.id}
    del group.outages[record.id]
