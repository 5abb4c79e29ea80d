"""Recovery's keys: loading a case, writing it back, and the fleet's cap and kill switch."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, Literal

from metamesh.events import Action, Event, RecoveryAction
from metamesh.events.codec import Outgoing
from metamesh.runtime.database import Script
from metamesh.runtime.history import History, add_to_partition
from metamesh.runtime.pipeline.transaction import Transaction
from metamesh.runtime.store import Store
from metamesh.runtime.worker import deferred
from metamesh_services.recovery.case import Case, Claim
from metamesh_services.recovery.receivers import DEFAULT
from metamesh_services.recovery.records import AgentState, Group, IncidentIndex, IncidentRecord, id_at

# An agent's own keys. Only the fleet has `groups`.
PARTS = ("state", "actions", "groups")
LOADS = {"state": ("agent", "ledger")}
# Fleet incidents belong to this stand-in for an agent, which gives them keys and timers.
FLEET = "\x00fleet"

CLOSED_PER_AGENT, ACTIONS_PER_AGENT = 50, 200
INCIDENTS_PER_PARTITION, ACTIONS_PER_PARTITION = 5000, 500
MAX_LISTENERS = 200_000
ACTIONS = History(Action.model_validate_json, "actions", "latest_actions")

_RESERVE = Script(files(__package__).joinpath("cap.lua").read_text())
_REFUSALS = {"g": None, "c": "cap", "p": "paused"}


class PageDue(Event):
    """On recovery's work queue: make this try at a receiver."""

    type: Literal["page"] = "page"
    incident_id: str
    tries: int
    receiver: str = DEFAULT
    owed: str | None = "page"


@dataclass
class Records:
    """What recovery holds in memory of one agent."""

    state: AgentState
    index: IncidentIndex
    # Those that a step has used since the last checkpoint, by id. None if there has been no step.
    incidents: dict[str, IncidentRecord] | None = None
    groups: dict[str, Group] = field(default_factory=dict)
    changed_groups: set[str] = field(default_factory=set)


async def load(store: Store, tx: Transaction[Records], stored: Mapping[str, dict[str, bytes]]) -> Records:
    state, index = (stored["state"].get(name, b"{}") for name in LOADS["state"])
    records = Records(AgentState.model_validate_json(state), IncidentIndex.model_validate_json(index))
    if tx.agent_name == FLEET:
        (groups,) = await store.run([("HGETALL", tx.key("groups"))])
        records.groups = {key.decode(): Group.model_validate_json(group) for key, group in groups.items()}
    return records


def record_key(store: Store, agent_name: str, incident_id: str) -> str:
    return store.shared_key(agent_name, f"incident:{incident_id}")


def owner_of(record: IncidentRecord) -> str:
    return record.detection.agent_name if record.detection else FLEET


async def load_incidents(
    store: Store, tx: Transaction[Records], ids: Iterable[str]
) -> dict[str, IncidentRecord]:
    held, wanted = tx.state.incidents or {}, list(dict.fromkeys(ids))
    found = await store.run(
        [("GET", record_key(store, tx.agent_name, id)) for id in wanted if id not in held]
    )
    stored = {each.id: each for each in map(IncidentRecord.model_validate_json, filter(None, found))}
    return {
        id: each
        for id in wanted
        if (each := held.get(id) or stored.get(id)) and owner_of(each) == tx.agent_name
    }


def record_step(tx: Transaction[Records], case: Case, life: float, now: float) -> None:
    """`life` is how long what is in shared keys outlives its last write."""
    tx.state.incidents, tx.is_urgent = (tx.state.incidents or {}) | case.incidents, True
    for name, due in case.timers.items():
        tx.set_timer(name, due)
    for event in case.events:
        tx.emit(event)
    if actions := [event for event in case.events if isinstance(event, Action)]:
        listed = ACTIONS.add(tx, actions, ACTIONS_PER_AGENT)
        add_to_partition(tx, ACTIONS.shared, listed, ACTIONS_PER_PARTITION, life)
    tx.outgoing += [_page_due(case.agent_name, record, name, now) for record, name in case.pages]


def save(tx: Transaction[Records], life: float, now: float) -> int:
    records = tx.state
    fields = {"agent": records.state.model_dump_json(), "ledger": ""}
    if records.incidents is None:
        return len(fields["agent"])
    incidents, records.incidents = list(records.incidents.values()), None
    for record in incidents:
        _save_incident(tx, record, int(life) + 1)
    if listed := [record.position for record in incidents if not record.stands_for]:
        add_to_partition(tx, "incidents", listed, INCIDENTS_PER_PARTITION, life)
    _drop_oldest(tx, records.index, incidents)
    tx.put("state", fields := fields | {"ledger": records.index.model_dump_json()})
    _list_switch(tx, records.state, now)
    while records.changed_groups:
        if (group := records.groups[key := records.changed_groups.pop()]).outages or group.members:
            tx.put("groups", {key: group.model_dump_json()})
        else:
            tx.write("HDEL", "groups", key)
            del records.groups[key]
    return sum(map(len, fields.values()))


def _list_switch(tx: Transaction[Any], state: AgentState, now: float) -> None:
    if (switch := state.switch) and now < switch.until:
        tx.write_shared("ZADD", "switches", switch.until, tx.agent_name)
        tx.write_shared("ZREMRANGEBYSCORE", "switches", "-inf", now)
    elif RecoveryAction.SWITCH_MODEL in state.standing:
        tx.write_shared("ZREM", "switches", tx.agent_name)


def _save_incident(tx: Transaction[Any], record: IncidentRecord, seconds: int) -> None:
    # A live incident has a timer, which closes it in the end.
    expiry = ("EX", seconds) if record.closed else ()
    tx.write_shared("SET", f"incident:{record.id}", record.model_dump_json(), *expiry)
    if record.state == "resolved":
        tx.write_shared("HDEL", "unresolved", record.position)
    else:
        brief = [tx.agent_name, record.kind, record.state, record.mode, record.model, record.agent_count]
        tx.write_shared("HSET", "unresolved", record.position, json.dumps([*brief, record.fleet_id]))


def _drop_oldest(tx: Transaction[Any], index: IncidentIndex, changed: Iterable[IncidentRecord]) -> None:
    for record in changed:
        index.owing.discard(record.position)
        if any(each.owed for each in record.notifications.values()):
            index.owing.add(record.position)
    for at in index.closed[:-CLOSED_PER_AGENT]:
        if at not in index.owing:
            _drop_incident(tx, at)
            index.closed.remove(at)


def _drop_incident(tx: Transaction[Any], at: str) -> None:
    tx.write_shared("UNLINK", f"incident:{id_at(at)}")
    tx.write_shared("ZREM", "incidents", at)
    tx.write_shared("HDEL", "unresolved", at)


def _page_due(agent_name: str, record: IncidentRecord, receiver: str, now: float) -> Outgoing:
    """What `Worker.defer` would send, but through the outbox, so that it is part of the transaction."""
    owed, tries = record.notifications[receiver].owed, record.notifications[receiver].tries
    due = PageDue(agent_name=agent_name, incident_id=record.id, tries=tries, receiver=receiver, owed=owed)
    message_id = f"{owed}-{record.id}-{receiver}-{tries}-{now}"
    return deferred("recovery", due.model_dump_json().encode(), message_id, 0, now)


def save_silence(tx: Transaction[Any], until: float, now: float) -> None:
    tx.write_shared("ZADD", "silences", until, tx.agent_name)
    tx.write_shared("ZREMRANGEBYSCORE", "silences", "-inf", now)


async def erase(store: Store, tx: Transaction[Records]) -> None:
    """Clear what shared keys hold of an agent."""
    for at in (*tx.state.index.live.values(), *tx.state.index.closed):
        _drop_incident(tx, at)
    tx.write_shared("ZREM", "silences", tx.agent_name)
    tx.write_shared("ZREM", "switches", tx.agent_name)
    await ACTIONS.withdraw(store, tx.agent_name)
    await store.run([("ZREM", store.fleet_key("listeners"), tx.agent_name)])


async def note_listener(store: Store, agent_name: str, now: float) -> None:
    """It has asked for its actions, as every client does when it connects."""
    key = store.fleet_key("listeners")
    await store.run([("ZADD", key, now, agent_name), ("ZREMRANGEBYRANK", key, 0, -MAX_LISTENERS - 1)])


async def has_listened(store: Store, agent_name: str) -> bool:
    (asked_at,) = await store.run([("ZSCORE", store.fleet_key("listeners"), agent_name)])
    return asked_at is not None


async def reserve(store: Store, claims: Sequence[Claim], cap: int) -> list[str | None]:
    """For each claim in order, why it is refused, or None."""
    if not claims:
        return []
    keys = [store.fleet_key(name) for name in ("paused", "cap:enforce", "cap:shadow")]
    arguments: list[Any] = []
    for action, now, incident, is_of_new_agent in claims:
        # Outputs leave room for incidents, and a flood of new names leaves room for established agents.
        limit = cap if incident else max(1, cap // (4 if is_of_new_agent else 2))
        arguments += [action.id, now, 2 if action.mode == "enforce" else 3, limit]
    (verdicts,) = await store.run([_RESERVE(keys, *arguments)])
    return [_REFUSALS[letter] for letter in verdicts.decode()]


async def set_paused(store: Store, paused: bool, token_name: str | None = None) -> bool:
    """Return whether that changed anything. The value is 1, and then the name of any token that paused."""
    key = store.fleet_key("paused")
    (changed,) = await store.run([("SET", key, f"1{token_name or ''}", "NX") if paused else ("DEL", key)])
    return bool(changed)
