"""Recovery's keys: loading a case, writing it back, and the fleet's cap and kill switch."""

import json
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from typing import Any, Literal

from metamesh.events import Action, Event, RecoveryAction
from metamesh.events.codec import Outgoing
from metamesh.questions.notices import NOTICES
from metamesh.runtime.database import Script
from metamesh.runtime.history import History, add_to_shard
from metamesh.runtime.store import Store
from metamesh.runtime.transaction import Transaction
from metamesh.runtime.worker import deferred, queued
from metamesh_services.recovery.case import Case, Claim
from metamesh_services.recovery.receivers import DEFAULT
from metamesh_services.recovery.records import AgentState, Group, IncidentIndex, IncidentRecord, id_at
from metamesh_services.recovery.settings import RecoverySettings

# An agent's own keys. Only the fleet has `groups`.
PARTS = ("state", "actions", "groups")
# Fleet incidents belong to this stand-in for an agent, which gives them a lease, timers and an outbox.
FLEET = "\x00fleet"

CLOSED_PER_AGENT, ACTIONS_PER_AGENT = 50, 200
INCIDENTS_PER_SHARD, ACTIONS_PER_SHARD = 5000, 500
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


def open_case(tx: Transaction[Any], settings: RecoverySettings) -> Case:
    fields = tx.loaded["state"]
    state = AgentState.model_validate_json(fields.get("agent", b"{}"))
    return Case(
        tx.agent_name, settings, state, IncidentIndex.model_validate_json(fields.get("ledger", b"{}"))
    )


def record_key(store: Store, agent_name: str, incident_id: str) -> str:
    return store.shared_key(agent_name, f"incident:{incident_id}")


def owner_of(record: IncidentRecord) -> str:
    return record.detection.agent_name if record.detection else FLEET


async def load_incidents(store: Store, wanted: Iterable[tuple[Case, str]]) -> None:
    pairs = list({(case.agent_name, id): case for case, id in wanted}.items())
    found = await store.run([("GET", record_key(store, *key)) for key, _ in pairs])
    for (_, case), stored in zip(pairs, found, strict=True):
        if stored and owner_of(record := IncidentRecord.model_validate_json(stored)) == case.agent_name:
            case.incidents[record.id] = record


def save_case(tx: Transaction[Any], case: Case, life: float, now: float) -> None:
    """`life` is how long what is in shared keys outlives its last write."""
    seconds = int(life) + 1
    for record in case.incidents.values():
        _save_incident(tx, record, seconds)
    if positions := [record.position for record in case.incidents.values()]:
        add_to_shard(tx, "incidents", positions, INCIDENTS_PER_SHARD, life)
    if case.incidents:
        _drop_oldest(tx, case)
        tx.put("state", {"ledger": case.index.model_dump_json()})
    tx.put("state", {"agent": case.state.model_dump_json()})
    _list_switch(tx, case, now)
    for name, due in case.timers.items():
        tx.cancel_timer(name) if due is None else tx.set_timer(name, due)
    for event in case.events:
        tx.emit(event)
    if actions := [event for event in case.events if isinstance(event, Action)]:
        add_to_shard(tx, ACTIONS.shared, ACTIONS.add(tx, actions, ACTIONS_PER_AGENT), ACTIONS_PER_SHARD, life)
    tx.outgoing += [_page_due(case.agent_name, record, name, now) for record, name in case.pages]
    tx.outgoing += [queued("watchdog", NOTICES, request) for request in case.notice_requests]


def _list_switch(tx: Transaction[Any], case: Case, now: float) -> None:
    if (switch := case.state.switch) and now < switch.until:
        tx.write_shared("ZADD", "switches", switch.until, tx.agent_name)
        tx.write_shared("ZREMRANGEBYSCORE", "switches", "-inf", now)
    elif RecoveryAction.SWITCH_MODEL in case.state.standing:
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


def _drop_oldest(tx: Transaction[Any], case: Case) -> None:
    index = case.index
    for record in case.incidents.values():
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


def load_groups(tx: Transaction[Any], keys: Iterable[str]) -> dict[str, Group]:
    return {key: Group.model_validate_json(tx.loaded["groups"].get(key, b"{}")) for key in keys}


def save_groups(tx: Transaction[Any], groups: Mapping[str, Group]) -> None:
    for key, group in groups.items():
        if group.fleet_id or group.members:
            tx.put("groups", {key: group.model_dump_json()})
        else:
            tx.write("HDEL", "groups", key)


def save_silence(tx: Transaction[Any], until: float, now: float) -> None:
    tx.write_shared("ZADD", "silences", until, tx.agent_name)
    tx.write_shared("ZREMRANGEBYSCORE", "silences", "-inf", now)


async def erase(store: Store, tx: Transaction[Any], index: IncidentIndex) -> None:
    """Clear what shared keys hold of an agent."""
    for at in (*index.live.values(), *index.closed):
        _drop_incident(tx, at)
    tx.write_shared("ZREM", "silences", tx.agent_name)
    tx.write_shared("ZREM", "switches", tx.agent_name)
    await ACTIONS.withdraw(store, tx.agent_name)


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
