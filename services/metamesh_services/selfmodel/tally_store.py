"""Recalls and run ends in Redis.

recalls, runs  hashes: a day's slot in a ring buffer -> its tallies
topics         hash: topic -> its tallies
recalled       topics by their latest recall, to find those to drop
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec import msgpack

from metamesh.runtime.database import Command
from metamesh.runtime.pipeline.transaction import Transaction, Value
from metamesh.runtime.settings import DAY
from metamesh.runtime.store import Store
from metamesh_services.selfmodel.tallies import (
    TOPIC_RESOLUTION,
    TREND_RESOLUTION,
    Resolution,
    Tally,
    downsampled,
)

PARTS = ("recalls", "runs", "topics", "recalled")

# In days: longer than a trend's two weeks, so a slot is reused only once it is stale.
RING = 16


def day_of(time: float) -> str:
    return str(int(time // DAY) % RING)


def _unpack(packed: bytes | None) -> list[Tally]:
    return list(map(Tally._make, msgpack.decode(packed)["t"])) if packed else []


def _extend(
    tx: Transaction[Any],
    part: str,
    additions: Iterable[tuple[str, Tally]],
    now: float,
    resolution: Resolution,
) -> dict[str, list[Tally]]:
    grouped = defaultdict(list)
    for name, tally in additions:
        grouped[name].append(tally)
    changed = {
        name: series
        for name, new in grouped.items()
        if (series := downsampled(_unpack(tx.loaded[part].get(name)) + new, now, resolution))
    }
    tx.put(part, {name: msgpack.encode({"t": series}) for name, series in changed.items()})
    return changed


def add_to_trend(tx: Transaction[Any], part: str, tallies: Iterable[Tally], now: float) -> None:
    _extend(tx, part, ((day_of(tally.time), tally) for tally in tallies), now, TREND_RESOLUTION)


async def least_recalled(
    store: Store, transactions: list[Transaction[Any]]
) -> list[tuple[int, dict[str, float]]]:
    """For each agent: how many topics it has, and those longest unrecalled, more than its batch can add."""
    commands: list[Command] = []
    for tx in transactions:
        key = tx.key("recalled")
        commands += [("ZCARD", key), ("ZRANGE", key, 0, 2 * len(tx.deliveries), "WITHSCORES")]
    replies = await store.run(commands)
    return [
        (count, {topic.decode(): float(time) for topic, time in zip(flat[::2], flat[1::2], strict=True)})
        for count, flat in zip(replies[::2], replies[1::2], strict=True)
    ]


def add_to_topics(
    tx: Transaction[Any],
    additions: list[tuple[str, Tally]],
    held: int,
    oldest: dict[str, float],
    most: int,
    now: float,
) -> None:
    """Topics are often free text, so past `most` the longest unrecalled make room."""
    changed = _extend(tx, "topics", additions, now, TOPIC_RESOLUTION)
    latest = {topic: series[-1].time for topic, series in changed.items()}
    scored: list[Value] = [each for topic, time in latest.items() for each in (time, topic)]
    tx.write_many("ZADD", "recalled", scored)
    excess = held + sum(not tx.loaded["topics"][topic] for topic in changed) - most
    by_age = sorted((time, topic) for topic, time in (oldest | latest).items())
    dropped = [
        topic for n, (time, topic) in enumerate(by_age) if n < excess or now - time > TOPIC_RESOLUTION.life
    ]
    tx.write_many("HDEL", "topics", dropped)
    tx.write_many("ZREM", "recalled", dropped)


async def recalls_and_runs(store: Store, agent_name: str) -> tuple[list[Tally], list[Tally]]:
    replies = await store.run([("HVALS", store.key(agent_name, part)) for part in ("recalls", "runs")])
    recalls, runs = ([tally for packed in days for tally in _unpack(packed)] for days in replies)
    return recalls, runs


async def topics(store: Store, agent_name: str, only: str | None) -> dict[str, list[Tally]]:
    key = store.key(agent_name, "topics")
    if only:
        return {only: _unpack((await store.run([("HGET", key, only)]))[0])}
    (found,) = await store.run([("HGETALL", key)])
    return {topic.decode(): _unpack(packed) for topic, packed in found.items()}
