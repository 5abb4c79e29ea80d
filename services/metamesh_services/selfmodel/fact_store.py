"""Facts and entities in Redis. An entity's row is three lookups, however many facts it has.

facts     hash: fact_id -> the fact's latest version
entities  hash: name -> kind and totals
created   sorted by bytes: entity digest, time, fact digest; an entity's ends are its oldest and newest
ranked    sorted by bytes: most facts first, then by name
retired   fact_ids by when they were retired
ending    fact_ids by their `valid_to`, while that is still to come
"""

import struct
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from msgspec import msgpack

from metamesh.events.codec import digest
from metamesh.questions.base import AskError
from metamesh.runtime.database import Command, Script
from metamesh.runtime.pipeline.transaction import Transaction, Value
from metamesh.runtime.settings import Settings
from metamesh.runtime.store import Store
from metamesh_services.selfmodel.facts import Entity, Knowledge, Mean, StoredFact
from metamesh_services.selfmodel.views import Known

PARTS = ("facts", "entities", "created", "ranked", "retired", "ending")

# Big-endian floats that are not negative sort as their bytes do.
_TIME = struct.Struct(">12xd12x")
_RANK_DIGITS = 12
# Facts that one commit retires.
_ENDING_AT_ONCE = 500

# A script, so that no commit falls between an entity's totals and its times.
_ROWS = Script("""#!lua flags=no-writes
local rows = {}
for i = 1, #ARGV, 2 do
  local low, high = '[' .. ARGV[i + 1], '[' .. ARGV[i + 1] .. '\\255'
  rows[#rows + 1] = {
    redis.call('HGET', KEYS[1], ARGV[i]),
    redis.call('ZRANGEBYLEX', KEYS[2], low, high, 'LIMIT', 0, 1)[1] or false,
    redis.call('ZREVRANGEBYLEX', KEYS[2], high, low, 'LIMIT', 0, 1)[1] or false,
  }
end
return rows
""")


def _pack_fact(fact: StoredFact) -> bytes:
    fields = {"o": fact.order, "e": fact.entity, "w": fact.worth, "c": fact.confidence, "r": fact.retired}
    return msgpack.encode(fields if fact.valid_to is None else fields | {"v": fact.valid_to})


def _unpack_fact(packed: bytes) -> StoredFact:
    fields = msgpack.decode(packed)
    return StoredFact(tuple(fields["o"]), fields["e"], fields["w"], fields["c"], fields["r"], fields.get("v"))


def _pack_entity(entity: Entity) -> bytes:
    means = [(str(mean.total), mean.count) for mean in (entity.worth, entity.confidence)]
    fields = {"k": entity.kind, "o": entity.kind_order, "n": entity.fact_count, "m": means}
    return msgpack.encode(fields | {"d": entity.declarations})


def _unpack_entity(packed: bytes | None) -> Entity:
    if not packed:
        return Entity()
    fields = msgpack.decode(packed)
    worth, confidence = (Mean(Decimal(total), count) for total, count in fields["m"])
    return Entity(
        fields["k"], fields["o"] and tuple(fields["o"]), fields["n"], worth, confidence, fields.get("d", 0)
    )


def _created(fact_id: str, fact: StoredFact) -> bytes:
    return digest(fact.entity) + struct.pack(">d", fact.created) + digest(fact_id)


def _rank(name: str, entity: Entity) -> str:
    return f"{10**_RANK_DIGITS - 1 - entity.fact_count:0{_RANK_DIGITS}d}{name}"


async def load(
    store: Store, transactions: list[Transaction[Any]], settings: Settings, most_facts: int
) -> list[Knowledge]:
    """Also reads the entities that facts are leaving, and drops facts retired too long ago to matter."""
    commands: list[Command] = []
    touched = []
    for tx in transactions:
        facts = {fact_id: _unpack_fact(packed) for fact_id, packed in tx.loaded["facts"].items() if packed}
        left = list({fact.entity for fact in facts.values()} - tx.loaded["entities"].keys())
        # By then JetStream holds no earlier version.
        horizon = tx.deliveries[0].stored_at - settings.retention.events
        commands += [
            ("HLEN", tx.key("facts")),
            ("HLEN", tx.key("entities")),
            ("ZRANGE", tx.key("retired"), 0, horizon, "BYSCORE", "LIMIT", 0, 2 * len(tx.deliveries)),
            *([("HMGET", tx.key("entities"), *left)] if left else []),
        ]
        touched.append((facts, left))
    replies, loaded = iter(await store.run(commands)), []
    for tx, (facts, left) in zip(transactions, touched, strict=True):
        fact_count, entity_count, long_retired = next(replies), next(replies), next(replies)
        tx.loaded["entities"].update(zip(left, next(replies) if left else (), strict=True))
        dropped = [fact_id for fact_id in long_retired if fact_id.decode() not in facts]
        tx.write_many("HDEL", "facts", dropped)
        tx.write_many("ZREM", "retired", dropped)
        entities = {name: _unpack_entity(packed) for name, packed in tx.loaded["entities"].items() if packed}
        room = (most_facts - fact_count + len(dropped), settings.limits.entities_per_agent - entity_count)
        loaded.append(Knowledge(facts, entities, *room))
    return loaded


async def load_ending(store: Store, tx: Transaction[Any], now: float) -> tuple[Knowledge, float | None]:
    """Some of the facts whose `valid_to` has come, and the earliest `valid_to` of the others."""
    (first,) = await store.run([("ZRANGE", tx.key("ending"), 0, _ENDING_AT_ONCE)])
    (stored,) = await store.run([("HMGET", tx.key("facts"), *first)]) if first else ([],)
    found = {id.decode(): packed for id, packed in zip(first, stored, strict=True) if packed}
    facts = {id: _unpack_fact(packed) for id, packed in found.items()}
    ends = {id: fact.valid_to for id, fact in facts.items() if fact.valid_to is not None}
    due = {id: facts[id] for id in [id for id, end in ends.items() if end <= now][:_ENDING_AT_ONCE]}
    theirs = await entities(store, tx.agent_name, list({fact.entity for fact in due.values()}))
    tx.loaded |= {"facts": found, "entities": {name: _pack_entity(each) for name, each in theirs.items()}}
    return Knowledge(due, theirs, 0, 0), min((end for id, end in ends.items() if id not in due), default=None)


def save(tx: Transaction[Any], knowledge: Knowledge) -> None:
    removed: dict[str, list[Value]] = {"created": [], "retired": [], "ranked": [], "ending": []}
    added: dict[str, list[Value]] = {part: [] for part in removed}
    facts, entities = {}, {}
    for fact_id, fact in knowledge.facts.items():
        facts[fact_id] = _pack_fact(fact)
        if stored := tx.loaded["facts"].get(fact_id):
            before = _unpack_fact(stored)
            if before.retired:
                removed["retired"].append(fact_id)
            else:
                removed["created"].append(_created(fact_id, before))
            if before.valid_to is not None:
                removed["ending"].append(fact_id)
        if fact.valid_to is not None:
            added["ending"] += (fact.valid_to, fact_id)
        if fact.retired:
            added["retired"] += (fact.order[1], fact_id)
        else:
            added["created"] += (0, _created(fact_id, fact))
    for name, entity in knowledge.entities.items():
        entities[name] = _pack_entity(entity)
        if tx.loaded["entities"].get(name):
            removed["ranked"].append(_rank(name, _unpack_entity(tx.loaded["entities"][name])))
        added["ranked"] += (0, _rank(name, entity))
    tx.put("facts", facts)
    tx.put("entities", entities)
    for part in removed:
        tx.write_many("ZREM", part, removed[part])
        tx.write_many("ZADD", part, added[part])


async def known(store: Store, agent_name: str, names: Sequence[str]) -> list[Known]:
    keys = [store.key(agent_name, "entities"), store.key(agent_name, "created")]
    (rows,) = await store.run([_ROWS(keys, *(each for name in names for each in (name, digest(name))))])
    return [
        Known(_unpack_entity(packed), *(_TIME.unpack(end)[0] for end in ends if end))
        for packed, *ends in rows
    ]


async def entities(store: Store, agent_name: str, names: Sequence[str]) -> dict[str, Entity]:
    if not names:
        return {}
    (found,) = await store.run([("HMGET", store.key(agent_name, "entities"), *names)])
    return {name: _unpack_entity(packed) for name, packed in zip(names, found, strict=True) if packed}


async def page(store: Store, agent_name: str, limit: int, cursor: str | None) -> tuple[list[str], str | None]:
    """The names after `cursor`, and the cursor after them."""
    if cursor and not (len(cursor) > _RANK_DIGITS and cursor[:_RANK_DIGITS].isdigit()):
        raise AskError("bad_request", "cursor is not the `next` of a page of the confidence map")
    query = (f"({cursor}" if cursor else "-", "+", "BYLEX", "LIMIT", 0, limit + 1)
    (found,) = await store.run([("ZRANGE", store.key(agent_name, "ranked"), *query)])
    ranks = [rank.decode() for rank in found[:limit]]
    return [rank[_RANK_DIGITS:] for rank in ranks], ranks[-1] if len(found) > limit else None
