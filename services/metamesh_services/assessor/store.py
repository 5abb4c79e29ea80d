"""History and decision counts in Redis.

A partition's `recent` holds `<position> <agent token>` in place of each event, so that a task's text
expires with its agent. `counts` is a hash, for each agent and for each partition.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, get_args
from urllib.parse import unquote

from pydantic import TypeAdapter

from metamesh.events.mesh import Assessment, Decision
from metamesh.questions.assessor import Decisions, Judged
from metamesh.questions.base import Page, Paged
from metamesh.questions.history import newest_first, position
from metamesh.runtime.history import History, add_to_partition, newest_before
from metamesh.runtime.pipeline.transaction import Transaction
from metamesh.runtime.store import Store
from metamesh_services.assessor.settings import AssessorSettings

PARTS = ("history", "counts")
DECISION_NAMES: tuple[str, ...] = get_args(Decision)

_HISTORY: History[Judged] = History(TypeAdapter(Judged).validate_json, "history", "recent")


def record(tx: Transaction[Any], events: Sequence[Judged], settings: AssessorSettings, life: float) -> None:
    newest = sorted(events, key=position)[-settings.history :]
    _HISTORY.add(tx, newest, settings.history)
    add_to_partition(
        tx, "recent", (f"{position(e)} {tx.token}" for e in newest), settings.fleet_history, life
    )
    counts = Counter(event.decision if isinstance(event, Assessment) else "escalations" for event in events)
    for name, count in counts.items():
        tx.write("HINCRBY", "counts", name, count)
        tx.write_shared("HINCRBY", "counts", name, count)


async def history(store: Store, request: Paged) -> Page[Judged]:
    if request.agent_name:
        return await _HISTORY.page(store, request)
    entries: list[bytes] = []
    wanted, cursor = request.limit + 1, request.cursor
    # The index outlives entries that were trimmed or have expired, so a page may take several rounds.
    while len(entries) < wanted:
        count = max(wanted, 200) if cursor != request.cursor else wanted
        shards = await store.run([newest_before(key, cursor, count) for key in store.shared_keys("recent")])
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
    return newest_first(map(_HISTORY.read, entries[:wanted]), request.limit)


async def decisions(store: Store, agent_name: str | None) -> Decisions:
    keys = [store.key(agent_name, "counts")] if agent_name else store.shared_keys("counts")
    rows = await store.run([("HMGET", key, *DECISION_NAMES, "escalations") for key in keys])
    *counts, escalations = (sum(int(count or 0) for count in column) for column in zip(*rows, strict=True))
    return Decisions(decisions=dict(zip(DECISION_NAMES, counts, strict=True)), total_escalations=escalations)


async def withdraw(store: Store, tx: Transaction[Any]) -> None:
    """Take an agent out of its partition's index and counts."""
    index, counts = await store.run([("ZRANGE", tx.prefix + "recent", 0, -1), ("HGETALL", tx.key("counts"))])
    for member in index:
        if member.endswith(f" {tx.token}".encode()):
            tx.write_shared("ZREM", "recent", member)
    for name, count in counts.items():
        tx.write_shared("HINCRBY", "counts", name, -int(count))
