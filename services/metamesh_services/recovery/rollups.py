"""What recovery keeps for the report: a brief record of each incident, and counts of what its actions did.

Both go on the day of the incident's first detection. A fleet incident has no record of its own: the report
puts it together from its members, so that tokens and `forget` need no special case.
"""

from datetime import datetime
from typing import Any

from metamesh.clipping import clip
from metamesh.events import Action, Incident, RecoveryAction
from metamesh.events.base import epoch, moment
from metamesh.events.mesh import SHIFTS
from metamesh.questions.base import Page
from metamesh.questions.rollups import AgentRollups, PastIncident, RollupsRequest, TakenAction
from metamesh.runtime.clock import MAX_LAG
from metamesh.runtime.pipeline.transaction import Transaction
from metamesh.runtime.rollups import Day, Rollups, day_of, newest_records
from metamesh_services.recovery import causes
from metamesh_services.recovery.case import Case
from metamesh_services.recovery.records import IncidentRecord

# Further incidents are only counted. Stuck runs get less room, so that they crowd out no regression.
LISTED_PER_DAY, LISTED_WITH_RUNS = 12, 4
MAX_ACTIONS, MAX_SUMMARY = 10, 300
# The watchdog also calls a signal well when it has given up the old baseline, which is no recovery.
_RELEARNING = "new baseline"


def _is_adjustment(action: TakenAction) -> bool:
    """Whether it only changes the share of a standing switch, or ends it."""
    return "." in action.id


def _actions(record: IncidentRecord, earlier: list[TakenAction], has_recovered: bool) -> list[TakenAction]:
    """A long timeline loses its middle, so this adds to the actions that were recorded `earlier`."""
    found = {each.id: each.model_dump() | {"then": None} for each in earlier}
    for entry in record.timeline:
        if entry.what == "action" and entry.id and entry.id not in found:
            # An adjustment of a switch has a reason, which also says what it does.
            summary = entry.detail.get("reason") or entry.summary
            found[entry.id] = {
                "id": entry.id,
                "action": entry.detail.get("action", ""),
                "summary": clip(summary, MAX_SUMMARY),
                "time": entry.time,
                "is_shadow": entry.detail.get("mode") == "shadow",
            }
        # One replica that applies it outweighs another that does not.
        elif entry.what == "result" and entry.id in found and found[entry.id].get("result") != "applied":
            found[entry.id]["result"] = entry.detail.get("status")
    taken = sorted((TakenAction(**each) for each in found.values()), key=lambda each: each.time)
    steps = [each for each in taken if not _is_adjustment(each)][:MAX_ACTIONS]
    for place, step in enumerate(steps):
        if step.result == "applied" and step.action != RecoveryAction.ESCALATE:
            then = "next_action" if steps[place + 1 :] else "recovered" if has_recovered else None
            steps[place] = step.model_copy(update={"then": then})
    return sorted(steps + list(filter(_is_adjustment, taken))[-1:], key=lambda each: each.time)


def summarise(record: IncidentRecord, earlier: PastIncident | None) -> PastIncident:
    source, detected_at = record.source, record.first_detected_at
    ends = [e for e in record.timeline if e.what == "state" and e.detail.get("state") == "resolved"]
    end = ends[-1] if ends and record.state == "resolved" else None
    has_recovered = (
        end is not None
        and all(record.statuses.get(slot) == "well" for slot in record.slots)
        and record.kind not in SHIFTS
        and _RELEARNING not in record.reason
    )
    # Events that were published long after the fact say nothing of how long recovery took.
    is_timed = has_recovered and record.opened_at - detected_at <= MAX_LAG
    began = causes.began(source)
    to_detect = max(0.0, detected_at - began) if began else None
    return PastIncident(
        incident_id=record.id,
        agents=[source.agent_name],
        kind=record.kind,
        signal=source.signal and clip(source.signal, MAX_SUMMARY),
        summary=clip(record.summary, MAX_SUMMARY),
        state=record.state,
        detected_at=moment(detected_at),
        resolved_at=end and end.time,
        ending=end and clip(end.summary.removeprefix("resolved: "), MAX_SUMMARY),
        seconds_to_detect=earlier.seconds_to_detect if earlier else to_detect,
        seconds_to_recover=max(0.0, epoch(end.time) - detected_at) if end and is_timed else None,
        fleet_incident_id=record.fleet_id,
        actions=_actions(record, earlier.actions if earlier else [], has_recovered),
    )


def _count_actions(day: Day, incident: PastIncident, count: int) -> None:
    for each in incident.actions:
        if not _is_adjustment(each):
            fate = "shadow" if each.is_shadow else each.then or each.result or "unanswered"
            day.add(f"action:{each.action}:{fate}", count=count)
    day.sums = {name: pair for name, pair in day.sums.items() if pair[0]}


async def note_step(rollups: Rollups, tx: Transaction[Any], case: Case, now: float) -> None:
    resolved = {e.incident_id for e in case.events if isinstance(e, Incident) and e.state == "resolved"}
    for record in case.incidents.values():
        if not record.detection or record.stands_for:
            continue
        if is_new := not record.first_detected_at:
            record.first_detected_at = record.detected_at or record.opened_at
        day = await rollups.day(tx, record.first_detected_at)
        stored, room = (
            day.records.get(record.id),
            LISTED_WITH_RUNS if record.source.run_id else LISTED_PER_DAY,
        )
        earlier = PastIncident.model_validate_json(stored) if stored else None
        if is_new:
            day.add("incidents")
        if earlier:
            _count_actions(day, earlier, -1)
        if earlier or (is_new and len(day.records) < room):
            _count_actions(day, incident := summarise(record, earlier), 1)
            day.records[record.id] = incident.model_dump_json(exclude_defaults=True).encode()
        elif record.id in resolved:
            _count_actions(day, summarise(record, None), 1)
    for event in case.events:
        # Recovery does not follow what comes of an action on a single output.
        if isinstance(event, Action) and not event.incident_id:
            fate = "shadow" if event.mode == "shadow" else "on_output"
            (await rollups.day(tx, now)).add(f"action:{event.action}:{fate}")


async def answer(rollups: Rollups, request: RollupsRequest) -> Page[AgentRollups]:
    def was_open(_: int, incident: dict[str, Any]) -> bool:
        end = incident.get("resolved_at")
        return not end or day_of(epoch(datetime.fromisoformat(end))) >= request.first_day

    return await rollups.page(
        request, lambda days: {"incidents": newest_records(days, request.last_day, was_open)}
    )
