"""Reading recovery's state, for questions and metrics."""

import json
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from metamesh.events import Action
from metamesh.events.base import epoch, moment
from metamesh.questions.base import Page, Paged
from metamesh.questions.history import MAX_PAGE_BYTES, newest_first
from metamesh.questions.recovery import Controls, IncidentRow, IncidentsRequest, StandingRequest
from metamesh.runtime.store import Store
from metamesh_services.recovery.records import AgentState, Ledger, Record, id_at
from metamesh_services.recovery.store import FLEET, owner_of, read_action, record_key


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


async def unresolved(store: Store) -> list[Brief]:
    shards = await store.run([("HGETALL", key) for key in store.shared_keys("unresolved")])
    pairs = (pair for shard in shards for pair in shard.items())
    return [Brief(at.decode(), *json.loads(brief)[:7]) for at, brief in pairs]


async def find(store: Store, incident_id: str) -> Record | None:
    found = await store.run([("GET", key) for key in store.shared_keys(f"incident:{incident_id}")])
    return next((Record.model_validate_json(stored) for stored in found if stored), None)


def row(record: Record) -> IncidentRow:
    about = {"agent_name", "run_id", "protocol_name", "signal", "labels"}
    evidence = record.detection.evidence if record.detection else {}
    examples = evidence.get("examples")
    return IncidentRow(
        incident_id=record.id,
        opened_at=moment(record.opened_at),
        updated_at=moment(record.updated_at),
        fleet_incident_id=record.fleet_id,
        timeline=record.timeline,
        examples=[each for each in examples if isinstance(each, dict)] if isinstance(examples, list) else [],
        coincides_with=deployed if isinstance(deployed := evidence.get("coincides_with"), dict) else None,
        **record.model_dump(include={"kind", "state", "summary", "model", "mode", "agents", "agent_count"}),
        **(record.detection.model_dump(include=about) if record.detection else {}),
    )


def _newest(key: str, request: Paged) -> tuple[str | int, ...]:
    start = f"({request.cursor}" if request.cursor else "+"
    return ("ZRANGE", key, start, "-", "BYLEX", "REV", "LIMIT", 0, request.limit + 1)


async def _places(store: Store, request: IncidentsRequest) -> list[tuple[str, str]]:
    """The position and key of each incident that may belong on the page."""
    name = request.agent_name
    if request.unresolved:
        briefs = [brief for brief in await unresolved(store) if name in (None, brief.agent_name)]
        return [(b.position, record_key(store, b.agent_name, id_at(b.position))) for b in briefs]
    if name:
        (stored,) = await store.run([("HGET", store.key(name, "state"), "ledger")])
        ledger = Ledger.model_validate_json(stored or b"{}")
        return [(at, record_key(store, name, id_at(at))) for at in (*ledger.live.values(), *ledger.closed)]
    shards = await store.run([_newest(key, request) for key in store.shared_keys("incidents")])
    return [
        (at.decode(), prefix + id_at(at.decode()))
        for prefix, positions in zip(store.shared_keys("incident:"), shards, strict=True)
        for at in positions
    ]


async def incidents(store: Store, request: IncidentsRequest) -> Page[IncidentRow]:
    if request.incident_id is not None:
        record = await find(store, request.incident_id)
        if not record or request.agent_name not in (None, owner_of(record)):
            return Page(items=[])
        return Page(items=[] if request.unresolved and record.state == "resolved" else [row(record)])
    places = [
        place for place in await _places(store, request) if not request.cursor or place[0] < request.cursor
    ]
    places.sort(reverse=True)
    found = await store.run([("GET", key) for _, key in places[: request.limit]])
    items, size, taken = [], 0, 0
    for stored in found:
        size += len(stored or b"")
        if taken and size > MAX_PAGE_BYTES:
            break
        taken += 1
        if stored:
            items.append(row(Record.model_validate_json(stored)))
    return Page(items=items, next=places[taken - 1][0] if taken < len(places) else None)


async def actions(store: Store, request: Paged) -> Page[Action]:
    name = request.agent_name
    keys: Sequence[str] = [store.key(name, "actions")] if name else store.shared_keys("latest_actions")
    shards = await store.run([_newest(key, request) for key in keys])
    members = sorted((member for shard in shards for member in shard), reverse=True)
    return newest_first(map(read_action, members[: request.limit + 1]), request.limit, request.cursor)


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
        [("EXISTS", store.fleet_key("paused")), ("ZRANGE", store.key(agent_name, "actions"), 0, -1, "REV")]
    )
    sizes = accumulate(map(len, members))
    newest = [read_action(each) for each, size in zip(members, sizes, strict=True) if size <= MAX_PAGE_BYTES]
    return [] if paused else [a for a in newest[::-1] if a.mode == "enforce" and (a.run_id or a.output_id)]


async def troubled_agents(store: Store, request: Paged) -> Page[str]:
    names = {brief.agent_name for brief in await unresolved(store)} - {FLEET}
    after = sorted(n for n in names if n > (request.cursor or "") and request.agent_name in (None, n))
    return Page(
        items=after[: request.limit], next=after[request.limit - 1] if after[request.limit :] else None
    )


async def controls(store: Store, now: float) -> Controls:
    silences = [
        ("ZRANGE", key, f"({now}", "+inf", "BYSCORE", "WITHSCORES") for key in store.shared_keys("silences")
    ]
    paused, *shards = await store.run([("EXISTS", store.fleet_key("paused")), *silences])
    pairs = (pair for shard in shards for pair in zip(shard[::2], shard[1::2], strict=True))
    return Controls(
        paused=bool(paused), silences={name.decode(): moment(float(until)) for name, until in pairs}
    )
