"""History and decision counts in Redis.

An agent's `history` is a sorted set of `<position> <event as JSON>`, in the order of its text.
Each shard's `recent` indexes its agents' newest entries as `<position> <agent token>`, and holds
no task text. `counts` is a hash, for each agent and for each shard.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, get_args
from urllib.parse import unquote

from pydantic import TypeAdapter

from metamesh.events.mesh import Assessment, Decision, Escalation
from metamesh.questions.assessor import Decisions, Judged
from metamesh.questions.base import Page, Paged
from metamesh.questions.history import newest_first, position
from metamesh.runtime.store import Store
from metamesh.runtime.transaction import Transaction
from metamesh_services.assessor.settings import AssessorSettings

PARTS = ("history", "counts")
DECISION_NAMES: tuple[str, ...] = get_args(Decision)

_JUDGED: TypeAdapter[Judged] = TypeAdapter(Judged)


def record(
    tx: Transaction[Any], events: Sequence[Assessment | Escalation], settings: AssessorSettings
) -> None:
    newest = sorted(((position(event), event) for event in events), key=lambda pair: pair[0])
    newest = newest[-settings.history :]
    entries = (f"{place} {event.model_dump_json(exclude_none=True)}" for place, event in newest)
    tx.write_many("ZADD", "history", (value for entry in entries for value in (0, entry)))
    tx.write("ZREMRANGEBYRANK", "history", 0, -settings.history - 1)
    for place, _ in newest:
        tx.write_shared("ZADD", "recent", 0, f"{place} {tx.token}")
    tx.write_shared("ZREMRANGEBYRANK", "recent", 0, -settings.fleet_history - 1)
    counts = Counter(event.decision if isinstance(event, Assessment) else "escalations" for event in events)
    for name, count in counts.items():
        tx.write("HINCRBY", "counts", name, count)
        tx.write_shared("HINCRBY", "counts", name, count)


def _before(key: str, cursor: str | None, count: int) -> tuple[Any, ...]:
    return ("ZRANGE", key, f"({cursor}" if cursor else "+", "-", "BYLEX", "REV", "LIMIT", 0, count)


def _event(entry: bytes) -> Judged:
    return _JUDGED.validate_json(entry.partition(b" ")[2])


async def history(store: Store, request: Paged) -> Page[Judged]:
    wanted = request.limit + 1
    if request.agent_name:
        (entries,) = await store.run(
            [_before(store.key(request.agent_name, "history"), request.cursor, wanted)]
        )
        return newest_first(map(_event, entries), request.limit)
    entries, cursor = [], request.cursor
    # The index outlives entries that were trimmed or have expired, so a page may take several rounds.
    while len(entries) < wanted:
        count = max(wanted, 200) if cursor != request.cursor else wanted
        shards = await store.run([_before(key, cursor, count) for key in store.shared_keys("recent")])
        index = sorted((member.decode() for shard in shards for member in shard), reverse=True)[:count]
        lookups = []
        for member in index:
            cursor, token = member.split(" ")
            lookups.append(
                ("ZRANGE", store.key(unquote(token), "history"), f"[{cursor} ", f"({cursor}!", "BYLEX")
            )
        entries += [found[0] for found in await store.run(lookups) if found]
        if len(index) < count:
            break
    return newest_first(map(_event, entries[:wanted]), request.limit)


async def decisions(store: Store, agent_name: str | None) -> Decisions:
    keys = [store.key(agent_name, "counts")] if agent_name else store.shared_keys("counts")
    rows = await store.run([("HMGET", key, *DECISION_NAMES, "escalations") for key in keys])
    *counts, escalations = (sum(int(count or 0) for count in column) for column in zip(*rows, strict=True))
    return Decisions(decisions=dict(zip(DECISION_NAMES, counts, strict=True)), total_escalations=escalations)


async def withdraw(store: Store, agent_name: str) -> None:
    """Take an agent out of its shard's index and counts."""

    async def decide(transactions: list[Transaction[Any]]) -> None:
        (tx,) = transactions
        (index,) = await store.run([("ZRANGE", store.shared_key(agent_name, "recent"), 0, -1)])
        for member in index:
            if member.endswith(f" {tx.token}".encode()):
                tx.write_shared("ZREM", "recent", member)
        for name, count in tx.loaded["counts"].items():
            tx.write_shared("HINCRBY", "counts", name, -int(count))
            tx.write("HDEL", "counts", name)

    await store.update([agent_name], decide, lambda _: {"counts": None})
