"""A worker's state in Redis, changed so that every event counts once.

An attempt leases its agents and loads their state, decides in Python, and commits the changes,
the events' ids and the events they cause in one script per shard. It then publishes those events
and clears them from the outbox. `sweep` publishes what a dead replica left there.
"""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from operator import attrgetter
from secrets import token_hex
from typing import Any, TypeVar
from urllib.parse import unquote

import msgpack

from metamesh.events.base import Event
from metamesh.events.cause import Delivery
from metamesh.events.codec import Outgoing
from metamesh.events.subjects import agent_token
from metamesh.runtime import metrics
from metamesh.runtime.bus import Bus
from metamesh.runtime.database import Command, Database
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.settings import Settings
from metamesh.runtime.shard import SHARDS, Reads, ShardAttempt, shard_of
from metamesh.runtime.transaction import Transaction

E = TypeVar("E", bound=Event)

Read = Callable[[Transaction[E]], Reads]
Decide = Callable[[list[Transaction[E]]], Awaitable[None]]

TIMERS_PER_SHARD = 200
# With fewer agents in a batch, the extra round trips cost more than the overlap saves.
WAVES, AGENTS_FOR_WAVES = 8, 400
# One for Redis to work on and one for Python. More would only hold more agents' state in memory.
WAVES_AT_ONCE = 2
# An agent that arrives with this many events is no one-off.
FEW_EVENTS = 20
_IN_ORDER = attrgetter("time", "sequence")


class Store:
    def __init__(
        self, worker: str, parts: Sequence[str], database: Database, bus: Bus, settings: Settings
    ) -> None:
        self.worker, self.parts = worker, parts
        # How long an agent's key outlives its last write.
        self.agent_life = settings.retention.idle_agents
        self.run = database.run
        # Counts the writes that may have set a timer.
        self.changes = 0
        self._bus, self._settings = bus, settings
        self._prefixes = [f"mm:{{{shard}}}:{worker}:" for shard in range(SHARDS)]
        self._waiting: set[tuple[str, bytes]] = set()
        # Held from counting the agents to adding the new ones.
        self._admission = asyncio.Lock()

    def key(self, agent_name: str, part: str) -> str:
        return f"{self._prefixes[shard_of(agent_name)]}{part}:{agent_token(agent_name)}"

    def shared_key(self, agent_name: str, name: str) -> str:
        return self._prefixes[shard_of(agent_name)] + name

    def shared_keys(self, name: str) -> list[str]:
        return [prefix + name for prefix in self._prefixes]

    def fleet_key(self, name: str) -> str:
        """Outside every shard, so outside every transaction: what is written here must be idempotent."""
        return f"mm:{{fleet}}:{self.worker}:{name}"

    async def agents(self) -> list[str]:
        """Every agent that the worker keeps state for, sorted."""
        shards = await self.run([("ZRANGE", key, 0, -1) for key in self.shared_keys("agents")])
        return sorted(name.decode() for names in shards for name in names)

    async def transact(
        self,
        deliveries: Iterable[Delivery[E]],
        decide: Decide[E],
        read: Read[E] | None = None,
        lane: str = "",
    ) -> None:
        """Count each of `deliveries` once.

        `decide` may be called again for an agent, with state loaded afresh, so it changes nothing
        but its transactions. It may read more with `run`, as no other replica can change those
        agents meanwhile, but must not wait for anything slow. An event counts once in each `lane`.
        """
        work: dict[str, list[Delivery[E]]] = defaultdict(list)
        for delivery in sorted(deliveries, key=_IN_ORDER):
            work[delivery.event.agent_name].append(delivery)

        async def decide_fresh(transactions: list[Transaction[E]]) -> None:
            if fresh := [tx for tx in transactions if tx.deliveries]:
                await decide(fresh)

        if len(work) < AGENTS_FOR_WAVES:
            await self._until_done(work, decide_fresh, read, lane)
            return
        # Side by side, so that Redis loads or commits one wave while Python decides another.
        waves: list[dict[str, list[Delivery[E]]]] = [{} for _ in range(WAVES)]
        for name, own in work.items():
            waves[shard_of(name) % WAVES][name] = own
        room = asyncio.Semaphore(WAVES_AT_ONCE)

        async def attempt(wave: dict[str, list[Delivery[E]]]) -> None:
            async with room:
                await self._until_done(wave, decide_fresh, read, lane)

        for failure in await asyncio.gather(*map(attempt, waves), return_exceptions=True):
            if failure:
                raise failure

    async def update(
        self, agent_names: Iterable[str], decide: Decide[Any], read: Read[Any] | None = None
    ) -> None:
        """Like `transact`, for a change that no event caused, such as an operator's."""
        await self._until_done({name: [] for name in agent_names}, decide, read, "")

    async def next_timer(self) -> float | None:
        firsts = await self.run([("ZRANGE", key, 0, 0, "WITHSCORES") for key in self.shared_keys("timers")])
        return min((float(first[1]) for first in firsts if first), default=None)

    async def due_timers(
        self, until: float, per_shard: int = TIMERS_PER_SHARD
    ) -> dict[str, dict[str, float]]:
        """Each agent's timers that are due by `until`, earliest first."""
        query = ("-inf", until, "BYSCORE", "LIMIT", 0, per_shard, "WITHSCORES")
        due: dict[str, dict[str, float]] = defaultdict(dict)
        for found in await self.run([("ZRANGE", key, *query) for key in self.shared_keys("timers")]):
            for member, score in zip(found[::2], found[1::2], strict=True):
                token, name = member.decode().split(" ", 1)
                due[unquote(token)][name] = float(score)
        return due

    async def hasten(self, timers: Iterable[tuple[str, str, float]], create: bool = False) -> None:
        """Bring timers forward, each given by its agent, name and time. This takes no lease."""
        flags = ("LT",) if create else ("XX", "LT")
        await self.run(
            [
                ("ZADD", self.shared_key(agent, "timers"), *flags, due, f"{agent_token(agent)} {name}")
                for agent, name, due in timers
            ]
        )
        self.changes += 1

    async def fire(
        self,
        until: float,
        decide: Decide[Any],
        read: Read[Any] | None = None,
        due: Mapping[str, Iterable[str]] | None = None,
    ) -> None:
        """Like `transact`, for the timers due by `until`. Each fires once, in `Transaction.timers`."""
        due = await self.due_timers(until) if due is None else due

        def read_due(tx: Transaction[Any]) -> Reads:
            tx.timers = dict.fromkeys(due[tx.agent_name], until)
            return read(tx) if read else {}

        async def decide_still_due(transactions: list[Transaction[Any]]) -> None:
            # Only under the lease is it certain that no other replica has fired or moved them.
            scores = await self.run(
                [
                    ("ZMSCORE", tx.prefix + "timers", *(f"{tx.token} {name}" for name in tx.timers))
                    for tx in transactions
                ]
            )
            for tx, times in zip(transactions, scores, strict=True):
                pairs = zip(tx.timers, times, strict=True)
                tx.timers = {name: at for name, at in pairs if at is not None and at <= until}
                for name in tx.timers:
                    tx.cancel_timer(name)
            if firing := [tx for tx in transactions if tx.timers]:
                await decide(firing)

        await self.update(due, decide_still_due, read_due)

    async def _until_done(
        self, work: dict[str, list[Delivery[E]]], decide: Decide[E], read: Read[E] | None, lane: str
    ) -> None:
        pause = 0.002
        while work:
            left = await self._attempt(work, decide, read, lane)
            if len(left) == len(work):
                await asyncio.sleep(pause * random.uniform(1, 2))
                pause = min(pause * 2, 0.05)
            work = {name: work[name] for name in left}

    async def _attempt(
        self, work: dict[str, list[Delivery[E]]], decide: Decide[E], read: Read[E] | None, lane: str
    ) -> list[str]:
        """Return the agents that must be tried again."""
        token = token_hex(8)
        by_shard: dict[int, ShardAttempt[E]] = {}
        for name, deliveries in work.items():
            number = shard_of(name)
            shard = by_shard.get(number) or by_shard.setdefault(
                number, ShardAttempt(self._prefixes[number], token)
            )
            for delivery in deliveries:
                delivery.refusal = None
            shard.transactions.append(Transaction(name, shard.prefix, deliveries))
        shards = list(by_shard.values())
        try:
            replies = await self.run([shard.load(read, lane) for shard in shards])
            for shard, reply in zip(shards, replies, strict=True):
                shard.loaded(reply)
            left = [tx.agent_name for shard in shards for tx in shard.busy]
            shards = [shard for shard in shards if shard.transactions]
            newcomers = [tx for shard in shards for tx in shard.new if tx.deliveries]
            async with self._admission if newcomers else nullcontext():
                await self._admit(newcomers)
                if shards:
                    await decide([tx for shard in shards for tx in shard.transactions])
                for tx in newcomers:
                    if tx.written and len(tx.deliveries) < FEW_EVENTS:
                        tx.write_shared("ZADD", "newcomers", time.time(), tx.agent_name)
                committed = await self.run([self._commit(shard) for shard in shards])
        except Exception:
            with suppress(UnavailableError):
                await self.run([shard.release() for shard in shards])
            raise
        self.changes += 1
        done = [shard for shard, ok in zip(shards, committed, strict=True) if ok]
        metrics.DUPLICATES.labels(self.worker).inc(sum(shard.duplicates for shard in done))
        await self._publish([(shard.prefix + "outbox", token, shard.outgoing) for shard in done])
        return left + [tx.agent_name for shard in shards if shard not in done for tx in shard.transactions]

    def _commit(self, shard: ShardAttempt[E]) -> Command:
        # Once committed, a message that NATS cannot take would block the outbox for ever.
        if (
            largest := max((len(message.body) for message in shard.outgoing), default=0)
        ) > self._bus.max_body:
            raise ValueError(f"it causes an event of {largest:,} bytes, more than NATS takes")
        retention = self._settings.retention
        return shard.commit(retention.ids, max(retention.events, 2 * retention.ids), self.agent_life)

    async def _admit(self, newcomers: list[Transaction[E]]) -> None:
        if not newcomers:
            return
        limit = self._settings.limits.agents
        room = limit - sum(await self.run([("ZCARD", key) for key in self.shared_keys("agents")]))
        newcomers.sort(key=lambda tx: tx.deliveries[0].sequence)
        for tx in newcomers[max(room, 0) :]:
            for delivery in tx.deliveries:
                delivery.refuse(f"a new agent would pass the limit of {limit:,} agents (limits.agents)")
            tx.deliveries = []

    async def _publish(self, entries: Sequence[tuple[str, str | bytes, list[Outgoing]]]) -> None:
        messages = [message for _, _, outgoing in entries for message in outgoing]
        await self._bus.send(messages)
        await self.run([("HDEL", key, field) for key, field, outgoing in entries if outgoing])
        metrics.EMITTED.labels(self.worker).inc(len(messages))

    async def sweep(self) -> None:
        """Publish what has sat in the outbox since the last sweep, and drop long-idle agents."""
        outboxes = self.shared_keys("outbox")
        indexes = self.shared_keys("agents") + self.shared_keys("newcomers")
        expire = [("ZREMRANGEBYSCORE", key, 0, time.time() - self.agent_life) for key in indexes]
        replies = await self.run([*(("HKEYS", key) for key in outboxes), *expire])
        waiting = {(key, field) for key, fields in zip(outboxes, replies, strict=False) for field in fields}
        stuck, self._waiting = waiting & self._waiting, waiting
        for key, field in stuck:
            if entry := (await self.run([("HGET", key, field)]))[0]:
                await self._publish([(key, field, [Outgoing(*fields) for fields in msgpack.unpackb(entry)])])

    async def forget(self, agent_name: str) -> None:
        async def erase(transactions: list[Transaction[Any]]) -> None:
            (tx,) = transactions
            (timers,) = await self.run([("ZRANGE", tx.prefix + "timers", 0, -1)])
            for timer in timers:
                if timer.startswith(f"{tx.token} ".encode()):
                    tx.write_shared("ZREM", "timers", timer)
            for part in self.parts:
                tx.write_shared("UNLINK", f"{part}:{tx.token}")
            tx.write_shared("ZREM", "agents", agent_name)
            tx.write_shared("ZREM", "newcomers", agent_name)

        await self.update([agent_name], erase)
