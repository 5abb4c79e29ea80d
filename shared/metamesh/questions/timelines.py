"""What an incident's timeline says: when its trouble began and ended, and what came of its switch."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from metamesh.events.base import epoch, moment
from metamesh.questions.controls import Asker
from metamesh.questions.recovery import INCIDENTS, IncidentRow, IncidentsRequest


async def members_of(asker: Asker, fleet: IncidentRow, most: int = 1000) -> list[IncidentRow]:
    """One incident for each agent of a fleet incident. Pages are read until there are `most` or more."""
    found: list[IncidentRow] = []
    cursor: str | None = ""
    while cursor is not None and len(found) < most:
        request = IncidentsRequest(fleet_incident_id=fleet.incident_id, cursor=cursor or None)
        page = await asker.ask(INCIDENTS, request)
        found, cursor = found + page.items, page.next
    return found


def evidence_of(incident: IncidentRow) -> dict[str, Any]:
    """The evidence of the detection that the incident is named after."""
    own = (e for e in incident.timeline if e.what == "detection" and e.summary == incident.summary)
    return next((entry.detail.get("evidence") or {} for entry in own), {})


def began_at(incident: IncidentRow, members: Sequence[IncidentRow] = ()) -> datetime:
    """When the change began, before it was detected. A fleet incident begins with its first member."""
    if members:
        return min(map(began_at, members))
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        since = epoch(datetime.fromisoformat(evidence_of(incident)["since"]))
        return min(moment(max(since, 0)), incident.opened_at)
    return incident.opened_at


def ended_at(incident: IncidentRow) -> datetime | None:
    if incident.state != "resolved":
        return None
    times = [entry.time for entry in incident.timeline if entry.detail.get("state") == "resolved"]
    return max(times, default=incident.updated_at)


def switch_was_ended(incident: IncidentRow) -> bool:
    """Whether the last order about its switch sent the agent back to the primary."""
    orders = [e for e in incident.timeline if e.what == "action" and e.detail["action"] == "switch_model"]
    return bool(orders) and not orders[-1].detail["params"].get("model")


def switch_status(incident: IncidentRow) -> str | None:
    """`applied`, `failed`, `declined`, `not confirmed` or `shadow`. None if no switch was ordered."""
    orders = [e for e in incident.timeline if e.what == "action" and e.detail.get("params", {}).get("model")]
    if not orders:
        return None
    if orders[-1].detail.get("mode") == "shadow":
        return "shadow"
    # A change of share has the first order's id with a suffix, and only follows an applied switch.
    first, _, is_change_of_share = (orders[-1].id or "").partition(".")
    reports: list[str] = [
        e.detail["status"] for e in incident.timeline if e.what == "result" and e.id == first
    ]
    # One replica that declines does not undo another's report.
    if decisive := [status for status in reports if status != "declined"]:
        return decisive[-1]
    return "applied" if is_change_of_share else "declined" if reports else "not confirmed"
