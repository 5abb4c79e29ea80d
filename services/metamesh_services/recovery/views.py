"""Reading recovery's state, for questions and metrics."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from metamesh.events import Action
from metamesh.events.base import epoch, moment
from metamesh.questions.base import AskError, Page, Paged
from metamesh.questions.history import MAX_PAGE_BYTES
from metamesh.questions.recovery import (
    Controls,
    Entry,
    IncidentRow,
    Incidents,
    IncidentsRequest,
    StandingRequest,
    StandingSwitch,
    Switches,
    Trouble,
)
from metamesh.runtime.history import newest_before
from metamesh.runtime.store import Store
from metamesh_services.recovery.links import trace_link
from metamesh_services.recovery.records import AgentState, IncidentIndex, IncidentRecord, id_at
from metamesh_services.recovery.settings import RecoverySettings
from metamesh_services.recovery.store import ACTIONS, FLEET, owner_of, record_key

URGENCY = {"resolved": 0, "mitigating": 1, "open": 2, "escalated": 3}
MEMBERS_PER_PAGE = 50


class Brief(NamedTuple):
    """An unresolved incident."""

    position: str
    agent_name: str
    kind: str
    state: str
    mode: str
    model: str | None
    agent_count: int
    fleet_id: str | None

    @property
    def id(self) -> str:
        return id_at(self.position)

    @property
    def urgency(self) -> str:
        """Sorts the most urgent last, and of those the newest."""
        return f"{URGENCY[self.state]}{self.position}"


async def unresolved(store: Store) -> list[Brief]:
    partitions = await store.run([("HGETALL", key) for key in store.shared_keys("unresolved")])
    pairs = (pair for partition in partitions for pair in partition.items())
    return [Brief(at.decode(), *json.loads(brief)[:7]) for at, brief in pairs]


async def find(store: Store, incident_id: str) -> IncidentRecord | None:
    found = await store.run([("GET", key) for key in store.shared_keys(f"incident:{incident_id}")])
    return next((IncidentRecord.model_validate_json(stored) for stored in found if stored), None)


def row(record: IncidentRecord, trace_url: str | None) -> IncidentRow:
    about = {"agent_name", "run_id", "protocol_name", "signal", "labels"}
    evidence = record.detection.evidence if record.detection else {}
    listed, owner = evidence.get("examples"), {"agent_name": owner_of(record)}
    examples = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    examples = [each | {"trace_link": trace_link(trace_url, each | owner)} for each in examples]
    links = [each["trace_link"] for each in examples if each.get("side") != "before"]
    if record.detection:
        links.append(trace_link(trace_url, dict(record.detection)))
    return IncidentRow(
        incident_id=record.stands_for or record.id,
        opened_at=moment(record.opened_at),
        updated_at=moment(record.updated_at),
        fleet_incident_id=record.fleet_id,
        timeline=record.timeline,
        notes=record.notes,
        examples=examples,
        trace_link=next(filter(None, links), None),
        holds_switch=record.switched and not record.closed,
        awaits_approval=not record.closed
        and (record.withheld == "approval" if record.detection else bool(record.advice)),
        coincides_with=deployed if isinstance(deployed := evidence.get("coincides_with"), dict) else None,
        **record.model_dump(
            include={"kind", "state", "summary", "model", "mode", "agents", "agent_count", "advice"}
        ),
        **(record.detection.model_dump(include=about) if record.detection else {"signal": record.signal}),
    )


async def _indexes(store: Store, names: Sequence[str]) -> list[IncidentIndex]:
    found = await store.run([("HGET", store.key(name, "state"), "ledger") for name in names])
    return [IncidentIndex.model_validate_json(stored or b"{}") for stored in found]


async def _places(store: Store, request: IncidentsRequest) -> list[tuple[str, str]]:
    """The position and key of each incident that may belong on the page."""
    left_out = {brief.position for brief in await unresolved(store)} if request.resolved else set()
    if request.agent_name or request.among is not None:
        names = (
            [request.agent_name]
            if request.agent_name
            else list(filter(request.asks_for, await store.agents()))
        )
        places = [
            (at, record_key(store, name, id_at(at)))
            for name, index in zip(names, await _indexes(store, names), strict=True)
            for at in (*index.live.values(), *index.closed)
        ]
    else:
        keys = store.shared_keys("incidents")
        partitions = await store.run(
            [newest_before(key, request.cursor, request.limit + 1 + len(left_out)) for key in keys]
        )
        places = [
            (at.decode(), prefix + id_at(at.decode()))
            for prefix, positions in zip(store.shared_keys("incident:"), partitions, strict=True)
            for at in positions
        ]
    return [place for place in places if place[0] not in left_out]


async def _page(
    store: Store, places: list[tuple[str, str]], request: Paged, trace_url: str | None
) -> Incidents:
    places = sorted((p for p in places if not request.cursor or p[0] < request.cursor), reverse=True)
    found = await store.run([("GET", key) for _, key in places[: request.limit]])
    items, size, taken = [], 0, 0
    for stored in found:
        incident = row(IncidentRecord.model_validate_json(stored), trace_url) if stored else None
        size += len(incident.model_dump_json().encode()) if incident else 0
        if taken and size > MAX_PAGE_BYTES:
            break
        taken += 1
        items += [incident] if incident else []
    return Incidents(items=items, next=places[taken - 1][0] if taken < len(places) else None)


def _counts(states: Iterable[str]) -> dict[str, int]:
    counted = Counter(states)
    return {"unresolved": counted.total(), "escalated": counted["escalated"]}


async def _unresolved_page(store: Store, request: IncidentsRequest, trace_url: str | None) -> Incidents:
    everything = await unresolved(store)
    fleets = {brief.id for brief in everything if brief.agent_name == FLEET and request.among is None}
    briefs = [
        brief
        for brief in everything
        if request.asks_for(brief.agent_name) and not (request.without_members and brief.fleet_id in fleets)
    ]
    places = [
        (b.urgency if request.order == "urgent" else b.position, record_key(store, b.agent_name, b.id))
        for b in briefs
    ]
    page = await _page(store, places, request, trace_url)
    return page.model_copy(update=_counts(brief.state for brief in briefs))


async def _members_page(store: Store, request: IncidentsRequest, settings: RecoverySettings) -> Incidents:
    fleet = await find(store, request.fleet_incident_id or "")
    if fleet is None or fleet.detection:
        return Incidents(items=[])
    start, end = fleet.opened_at - settings.fleet_window, fleet.updated_at if fleet.closed else math.inf

    def is_member(record: IncidentRecord) -> bool:
        # The first to join are only told of the fleet incident at their next step.
        is_early = not record.fleet_id and record.group == fleet.group and start <= record.joined_at <= end
        return record.fleet_id == fleet.id or is_early

    after = sorted(name for name in fleet.agents if name > (request.cursor or ""))
    names = after[: min(request.limit, MEMBERS_PER_PAGE)]
    keys = [
        record_key(store, name, id_at(at))
        for name, index in zip(names, await _indexes(store, names), strict=True)
        for at in (*index.live.values(), *index.closed)
    ]
    records = map(
        IncidentRecord.model_validate_json, filter(None, await store.run([("GET", key) for key in keys]))
    )
    ranked = sorted(filter(is_member, records), key=lambda each: (URGENCY[each.state], each.position))
    worst = {owner_of(record): record for record in ranked}
    briefs = sorted(await unresolved(store), key=lambda brief: brief.urgency)
    states = {brief.agent_name: brief.state for brief in briefs if brief.fleet_id == fleet.id}
    states |= {name: record.state for name, record in worst.items() if record.state != "resolved"}
    # Without their examples, so that a full page fits in an answer.
    rows = [row(worst[name], settings.trace_url) for name in names if name in worst]
    items = [
        each.model_copy(update={"examples": [], "notes": [], "timeline": _in_brief(each)}) for each in rows
    ]
    page = Incidents(items=items, next=names[-1] if len(after) > len(names) else None)
    return page.model_copy(update=_counts(states.values()))


def _in_brief(incident: IncidentRow) -> list[Entry]:
    """The detection that it is named after, and the latest actions, results and notes."""
    timeline = incident.timeline
    kept = [
        *[e for e in timeline if e.what == "detection" and e.summary == incident.summary][:1],
        *[e for e in timeline if e.what in ("action", "result")][-8:],
        *[e for e in timeline if e.what in ("note", "state")][-4:],
    ]
    return [entry for entry in timeline if entry in kept]


async def incidents(store: Store, request: IncidentsRequest, settings: RecoverySettings) -> Incidents:
    if request.unresolved and request.resolved:
        raise AskError("bad_request", "ask for resolved or for unresolved incidents, not for both")
    if request.incident_id is not None:
        record = await find(store, request.incident_id)
        if not record or not request.asks_for(owner_of(record)):
            return Incidents(items=[])
        is_left_out = request.unresolved if record.state == "resolved" else request.resolved
        return Incidents(items=[] if is_left_out else [row(record, settings.trace_url)])
    if request.fleet_incident_id is not None:
        return await _members_page(store, request, settings)
    if request.unresolved:
        return await _unresolved_page(store, request, settings.trace_url)
    return await _page(store, await _places(store, request), request, settings.trace_url)


async def actions(store: Store, request: Paged) -> Page[Action]:
    return await ACTIONS.page(store, request)


async def standing(store: Store, request: StandingRequest, now: float) -> Page[Action]:
    (stored,) = await store.run([("HGET", store.key(request.agent_name, "state"), "agent")])
    found = list(AgentState.model_validate_json(stored or b"{}").standing.values())
    if request.with_runs:
        found += await _on_work(store, request.agent_name)
        found.sort(key=lambda action: epoch(action.timestamp) if action.timestamp else 0.0)
    return Page(items=[action for action in found if epoch(action.expires_at) > now])


async def _on_work(store: Store, agent_name: str) -> list[Action]:
    """The newest enforced actions on runs and outputs that fit in an answer, oldest first."""
    paused, members = await store.run(
        [("EXISTS", store.fleet_key("paused")), ("ZRANGE", store.key(agent_name, ACTIONS.part), 0, -1, "REV")]
    )
    sizes = accumulate(map(len, members))
    newest = [ACTIONS.read(each) for each, size in zip(members, sizes, strict=True) if size <= MAX_PAGE_BYTES]
    return [] if paused else [a for a in newest[::-1] if a.mode == "enforce" and (a.run_id or a.output_id)]


async def troubled_agents(store: Store, request: Paged) -> Page[str]:
    names = {brief.agent_name for brief in await unresolved(store)} - {FLEET}
    after = sorted(n for n in names if n > (request.cursor or "") and request.agent_name in (None, n))
    return Page(
        items=after[: request.limit], next=after[request.limit - 1] if after[request.limit :] else None
    )


async def troubles(store: Store, request: Paged) -> Page[Trouble]:
    worst: dict[str, Brief] = {}
    for brief in sorted(await unresolved(store), key=lambda each: each.urgency, reverse=True):
        if brief.agent_name != FLEET and request.asks_for(brief.agent_name):
            worst.setdefault(brief.agent_name, brief)
    first = list(worst.values())[: request.limit]
    return Page(items=[Trouble.model_validate(b._asdict() | {"incident_id": b.id}) for b in first])


async def switches(store: Store, request: Paged, now: float) -> Switches:
    if request.agent_name:
        everyone = [request.agent_name]
    else:
        ranges = [("ZRANGE", key, f"({now}", "+inf", "BYSCORE") for key in store.shared_keys("switches")]
        everyone = sorted(name.decode() for partition in await store.run(ranges) for name in partition)
    everyone = list(filter(request.asks_for, everyone))
    after = [name for name in everyone if name > (request.cursor or "")]
    names, items = after[: request.limit], []
    stored = await store.run([("HGET", store.key(name, "state"), "agent") for name in names])
    for name, each in zip(names, stored, strict=True):
        if (switch := AgentState.model_validate_json(each or b"{}").switch) and now < switch.until:
            about = switch.model_dump(include={"model", "applied", "share", "is_verified"}) | {
                "incident_id": switch.incident_id
            }
            items.append(StandingSwitch(agent_name=name, until=moment(switch.until), **about))
    total = len(items) if request.agent_name else len(everyone)
    return Switches(items=items, next=names[-1] if len(after) > len(names) else None, total=total)


async def controls(store: Store, now: float) -> Controls:
    silences = [
        ("ZRANGE", key, f"({now}", "+inf", "BYSCORE", "WITHSCORES") for key in store.shared_keys("silences")
    ]
    paused, *partitions = await store.run([("GET", store.fleet_key("paused")), *silences])
    pairs = (pair for partition in partitions for pair in zip(partition[::2], partition[1::2], strict=True))
    return Controls(
        paused=bool(paused),
        paused_by=(paused or b"")[1:].decode() or None,
        silences={name.decode(): moment(float(until)) for name, until in pairs},
    )
