"""A worker's daily sums for each agent, stored with the agent's checkpoints.

An agent has one hash, with a field for each UTC day that has data. It has an expiry and an index of its own,
because it must outlive the agent's other keys: recovery's expire a month after an agent's last incident.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
from msgspec import Struct, msgpack

from metamesh.questions.base import Page
from metamesh.questions.history import MAX_PAGE_BYTES
from metamesh.questions.rollups import LONGEST_REPORT, AgentRollups, RollupsRequest
from metamesh.runtime.heartbeat import AGENT_NAME as HEARTBEAT
from metamesh.runtime.pipeline.transaction import Transaction
from metamesh.runtime.settings import DAY
from metamesh.runtime.store import Store

# The agent's key, its field with the number and a copy of the newest day, and each partition's index.
PART, NEWEST, INDEX = "days", "newest", "agents_with_days"
KEPT_DAYS = 2 * LONGEST_REPORT
LIFE = int((KEPT_DAYS + 1) * DAY)
# These keep a day under 4 KB of sums, and so one agent's days within one answer.
MAX_MEASURES, MAX_NAME = 40, 80
RECORDS_PER_ANSWER = 100
# A page holds up the worker's events for as long as it takes to decode.
AGENTS_PER_PAGE = 25


class Day(Struct, array_like=True):
    """`sums` has each measure's count and total. `records` has JSON by id, and its worker bounds it."""

    sums: dict[str, list[int | float]] = {}
    records: dict[str, bytes] = {}

    def add(self, measure: str, value: float = 0, count: int = 1) -> None:
        if pair := self.sums.get(measure):
            pair[0] += count
            pair[1] += value
        elif len(self.sums) < MAX_MEASURES:
            self.sums[measure] = [count, value]


_read_day, _read_newest = msgpack.Decoder(Day).decode, msgpack.Decoder(tuple[int, Day]).decode


@dataclass
class _Held:
    """One agent's days in memory: the newest, and any other that has changed since the last checkpoint."""

    newest: int | None = None
    stored_newest: int | None = None
    days: dict[int, Day] = field(default_factory=dict)
    changed: set[int] = field(default_factory=set)


def day_of(seconds: float) -> int:
    return int(seconds // DAY)


async def agents_with_rollups(store: Store) -> set[str]:
    since = time.time() - LIFE
    found = await store.run([("ZRANGE", key, since, "+inf", "BYSCORE") for key in store.shared_keys(INDEX)])
    return {name.decode() for names in found for name in names}


async def has_rollups(store: Store, agent_name: str) -> bool:
    (exists,) = await store.run([("EXISTS", store.key(agent_name, PART))])
    return bool(exists)


def newest_records(
    days: Mapping[int, Day], last_day: int, is_wanted: Callable[[int, Any], bool]
) -> list[Any]:
    """As many decoded records as one answer takes. `is_wanted` is given each with its day."""

    def records() -> Iterator[Any]:
        for number in sorted((each for each in days if each <= last_day), reverse=True):
            decoded = map(msgspec.json.decode, reversed(days[number].records.values()))
            yield from (record for record in decoded if is_wanted(number, record))

    return [record for record, _ in zip(records(), range(RECORDS_PER_ANSWER), strict=False)]


class Rollups:
    def __init__(self, store: Store) -> None:
        self._store = store
        # An agent's days leave memory with its transaction, so a rollback drops their changes too.
        self._held: WeakKeyDictionary[Transaction[Any], _Held] = WeakKeyDictionary()

    def load(self, tx: Transaction[Any], newest: bytes | None) -> _Held:
        """A worker that has `NEWEST` among its `loads` calls this, which saves `day` a round trip."""
        held = self._held[tx] = _Held()
        if newest:
            number, held.days[number] = _read_newest(newest)
            held.newest = held.stored_newest = number
        return held

    async def _read(self, tx: Transaction[Any], name: str | int) -> bytes | None:
        stored: bytes | None = (await self._store.run([("HGET", tx.key(PART), name)]))[0]
        return stored

    async def day(self, tx: Transaction[Any], seconds: float) -> Day:
        """The day of this timestamp, to be changed. Changes to a day that is too old to keep are dropped."""
        held, number = self._held.get(tx) or self.load(tx, await self._read(tx, NEWEST)), day_of(seconds)
        if (day := held.days.get(number)) is None:
            if held.newest is None or number > held.newest:
                held.newest = number
            if number <= held.newest - KEPT_DAYS or tx.agent_name == HEARTBEAT:
                return Day()
            may_be_stored = held.stored_newest is not None and number < held.stored_newest
            stored = await self._read(tx, number) if may_be_stored else None
            day = held.days[number] = _read_day(stored) if stored else Day()
        held.changed.add(number)
        return day

    def save(self, tx: Transaction[Any]) -> None:
        """These are shared writes, as a write to one of the agent's own parts would shorten its expiry."""
        if not (held := self._held.get(tx)) or not held.changed or held.newest is None:
            return
        key, oldest = f"{PART}:{tx.token}", held.newest - KEPT_DAYS + 1
        fields: list[Any] = [NEWEST, msgpack.encode((held.newest, held.days[held.newest]))]
        for number in held.changed:
            fields += (number, msgpack.encode(held.days[number])) if number >= oldest else ()
        tx.write_shared("HSET", key, *fields)
        if (before := held.stored_newest) != held.newest:
            if before is not None:
                tx.write_shared("HDEL", key, *range(before - KEPT_DAYS + 1, min(oldest, before + 1)))
            tx.write_shared("EXPIRE", key, LIFE)
            tx.write_shared("ZADD", INDEX, now := int(time.time()), tx.agent_name)
            tx.write_shared("ZREMRANGEBYSCORE", INDEX, 0, now - LIFE)
        held.stored_newest, held.changed = held.newest, set()
        held.days = {held.newest: held.days[held.newest]}

    def erase(self, tx: Transaction[Any]) -> None:
        tx.write_shared("UNLINK", f"{PART}:{tx.token}")
        tx.write_shared("ZREM", INDEX, tx.agent_name)

    async def page(
        self, request: RollupsRequest, more: Callable[[dict[int, Day]], dict[str, Any]] = lambda days: {}
    ) -> Page[AgentRollups]:
        """`more` is given all of an agent's days, and adds fields to its item."""
        store = self._store
        known = [request.agent_name] if request.agent_name else await agents_with_rollups(store)
        after = sorted(name for name in known if name > (request.cursor or "") and request.asks_for(name))
        names, items, size = after[: min(request.limit, AGENTS_PER_PAGE)], list[AgentRollups](), 0
        replies = await store.run([("HGETALL", store.key(name, PART)) for name in names])
        for name, stored in zip(names, replies, strict=True):
            days = {int(day): _read_day(each) for day, each in stored.items() if day != NEWEST.encode()}
            if not days:
                continue
            item = AgentRollups.model_validate({"agent_name": name} | _sums(days, request) | more(days))
            if (size := size + len(item.model_dump_json().encode())) > MAX_PAGE_BYTES and items:
                return Page(items=items, next=items[-1].agent_name)
            items.append(item)
        return Page(items=items, next=names[-1] if len(after) > len(names) else None)


def _sums(days: Mapping[int, Day], request: RollupsRequest) -> dict[str, Any]:
    asked = {
        n: day.sums for n, day in days.items() if request.first_day <= n <= request.last_day and day.sums
    }
    measures = {name for sums in asked.values() for name in sums}
    first_seen = {name: n for n in sorted(days, reverse=True) for name in measures.intersection(days[n].sums)}
    return {"days": asked, "first_seen": first_seen}
