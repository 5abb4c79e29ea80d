"""The agents that a replica holds in memory: opening them, and checkpointing what has changed."""

import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic

from metamesh.events.cause import Delivery
from metamesh.events.codec import Outgoing, digest
from metamesh.questions.base import AskError
from metamesh.runtime import metrics
from metamesh.runtime.database import Command, as_hash
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.pipeline import feed
from metamesh.runtime.pipeline.partition import Partition
from metamesh.runtime.pipeline.timers import Timers
from metamesh.runtime.pipeline.transaction import Reads, S, Transaction
from metamesh.runtime.settings import MINUTE
from metamesh.runtime.store import partition_of

if TYPE_CHECKING:
    from metamesh.runtime.worker import Worker

# What an agent is taken to cost beyond its stored bytes.
OVERHEAD = 4096
# An agent leaves memory after this long unused, and so well before its keys can expire.
IDLE = 30 * MINUTE
# An agent that arrives with this many events is no one-off.
FEW_EVENTS = 20


def _fields(fields: Sequence[str] | None, reply: Any) -> dict[str, bytes]:
    if fields:
        return {name: value for name, value in zip(fields, reply, strict=True) if value is not None}
    return as_hash(reply)


class Cache(Generic[S]):
    def __init__(self, worker: "Worker[S]") -> None:
        self._worker, self._mesh, self._store = worker, worker.mesh, worker.store
        self.partitions: dict[int, Partition] = {}
        self.timers = Timers()
        # Least recently used first.
        self._agents: OrderedDict[str, Transaction[S]] = OrderedDict()
        self._size = 0
        self._in_hand: dict[str, Transaction[S]] = {}
        self._counted: list[tuple[Transaction[S], Delivery[Any], bytes]] = []
        # What reading the same events again would make again, and so is published with no checkpoint.
        self.unsent: list[Outgoing] = []
        self.passed_on: list[feed.Entry] = []

    async def open(self, names: Iterable[str], also: Sequence[Command] = ()) -> list[Any]:
        """Bring agents into memory, to be changed. The replies to `also` come from the same round trip."""
        now, missing, parts = time.monotonic(), list[Transaction[S]](), self._worker.loads
        for name in names:
            if (partition := self.partitions.get(partition_of(name))) is None:
                raise AskError("unavailable", f"the {self._worker.name} worker is handing over; try again")
            if (tx := self._agents.get(name)) is None:
                missing.append(tx := Transaction(name, self._store, self.timers))
            else:
                self._agents.move_to_end(name)
                partition.changed[name] = self._in_hand[name] = tx
            tx.used_at = now
        loads = [
            command
            for tx in missing
            for command in (
                ("ZSCORE", tx.prefix + "agents", tx.agent_name),
                *[
                    ("HMGET", tx.key(p), *fields) if fields else ("HGETALL", tx.key(p))
                    for p, fields in parts.items()
                ],
            )
        ]
        replies = iter(await self._store.run([*loads, *also]))
        for tx in missing:
            tx.is_known = next(replies) is not None
            stored = {part: _fields(fields, next(replies)) for part, fields in parts.items()}
            self._resize(tx, sum(len(value) for fields in stored.values() for value in fields.values()))
            self._agents[tx.agent_name] = self._in_hand[tx.agent_name] = tx
            self.partitions[tx.partition].changed[tx.agent_name] = tx
            tx.state = await self._worker.load(tx, stored)
        return list(replies)

    async def agent(self, name: str) -> Transaction[S]:
        await self.open([name])
        return self._agents[name]

    def _resize(self, tx: Transaction[S], stored_bytes: int) -> None:
        self._size += stored_bytes + OVERHEAD - tx.size
        tx.size = stored_bytes + OVERHEAD

    async def count(
        self, deliveries: Sequence[Delivery[Any]], reads: Callable[[Delivery[Any]], Reads] | None = None
    ) -> list[tuple[Transaction[S], Delivery[Any]]]:
        """Those of `deliveries` that were not counted before, in order, each with its agent.

        The fields that `reads` names are in the agent's `loaded`.
        """
        identities = {each: self._worker.identities(each) for each in deliveries}
        ids = {each: [digest(*identity) for identity in found] for each, found in identities.items()}
        by_set: dict[str, list[bytes]] = defaultdict(list)
        wanted: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for each in deliveries:
            if ids[each]:
                by_set[self._store.shared_key(each.event.agent_name, "seen")] += ids[each]
            for part, fields in reads(each).items() if reads else ():
                wanted[each.event.agent_name][part].update(fields)
        checks = [("SMISMEMBER", key + age, *some) for key, some in by_set.items() for age in ("", "_before")]
        names = dict.fromkeys(each.event.agent_name for each in deliveries)
        flags = await self.read(wanted, names, checks)
        seen = {
            id
            for check, found in zip(checks, flags, strict=True)
            for id, flag in zip(check[2:], found, strict=True)
            if flag
        }
        for name in names:
            self._agents[name].deliveries = []
        fresh = []
        for each in deliveries:
            tx = self._agents[each.event.agent_name]
            if seen.isdisjoint(ids[each]) and tx.ids.isdisjoint(ids[each]):
                for id in ids[each][:1]:
                    tx.ids.add(id)
                    self._counted.append((tx, each, id))
                tx.deliveries.append(each)
                self.partitions[tx.partition].events += 1
                fresh.append((tx, each))
        metrics.DUPLICATES.labels(self._worker.name).inc(len(deliveries) - len(fresh))
        await self._admit([tx for name in names if not (tx := self._agents[name]).is_known and tx.deliveries])
        return [(tx, each) for tx, each in fresh if each.refusal is None]

    async def read(
        self, wanted: dict[str, Any], names: Iterable[str] = (), also: Sequence[Command] = ()
    ) -> list[Any]:
        """Open agents, with the fields that are `wanted` of each: those of its `Reads` not yet loaded."""
        lacking = []
        for name, reads in wanted.items():
            loaded = tx.loaded if (tx := self._agents.get(name)) else {}
            for part, fields in reads.items():
                lacking.append((name, part, [each for each in fields if each not in loaded.get(part, ())]))
        loads = [("HMGET", self._store.key(name, part), *fields) for name, part, fields in lacking if fields]
        replies = iter(await self.open(names or wanted, [*loads, *also]))
        for name, part, fields in lacking:
            values = (value or b"" for value in (next(replies) if fields else ()))
            self._agents[name].loaded.setdefault(part, {}).update(zip(fields, values, strict=True))
        return list(replies)

    async def _admit(self, newcomers: Sequence[Transaction[S]]) -> None:
        if not newcomers:
            return
        limit = self._mesh.settings.limits.agents
        known = sum(await self._store.run([("ZCARD", key) for key in self._store.shared_keys("agents")]))
        room = max(limit - known, 0)
        for tx in newcomers[:room]:
            # So that it is listed, and counts towards the limit, from its first batch.
            tx.is_urgent = True
        for tx in newcomers[room:]:
            for each in tx.deliveries:
                each.refuse(f"a new agent would pass the limit of {limit:,} agents (limits.agents)")
            tx.deliveries = []

    async def finish(self, all_are_urgent: bool = False) -> None:
        """End a batch: publish, checkpoint what cannot wait, and make room."""
        for tx, delivery, id in self._counted:
            if delivery.refusal is not None:
                tx.ids.discard(id)
        in_hand, self._in_hand, self._counted = self._in_hand, {}, []
        urgent = {
            name: tx
            for name, tx in in_hand.items()
            if all_are_urgent or tx.is_urgent or tx.writes or tx.outgoing
        }
        leaving = self._leaving()
        await self.checkpoint((urgent | leaving).values())
        for name in leaving:
            self.drop(name)

    def _leaving(self) -> dict[str, Transaction[S]]:
        excess, leaving = self._size - self._mesh.settings.delivery.cache_bytes, {}
        unused_since = time.monotonic() - min(IDLE, self._store.agent_life / 2)
        for name, tx in self._agents.items():
            if excess <= 0 and tx.used_at > unused_since:
                break
            leaving[name], excess = tx, excess - tx.size
        return leaving

    async def checkpoint(self, agents: Iterable[Transaction[S]], whole: Collection[Partition] = ()) -> None:
        """Store these agents' changes, and all those of the `whole` partitions."""
        bus, settings, run = self._mesh.bus, self._mesh.settings, self._store.run
        # 1. Publish what is in no outbox, as its events will not be read again after this.
        await self._send()
        # 2. Encode the agents.
        work = {partition: list(partition.changed.values()) for partition in whole}
        for tx in agents:
            if (
                partition := self.partitions[tx.partition]
            ) not in whole and tx.agent_name in partition.changed:
                work.setdefault(partition, []).append(tx)
        if not work:
            return
        outgoing = {partition: self._encode(transactions) for partition, transactions in work.items()}
        # 3. Store their state, their events' ids and what they emit, with the position, under the fence.
        commits = [p.commit(each, settings.retention, self._store.agent_life) for p, each in work.items()]
        if not all(await run(commits)):
            raise UnavailableError("Redis: another replica has taken over a partition")
        for partition, transactions in work.items():
            partition.committed(transactions)
            for tx in transactions:
                tx.is_known, tx.is_urgent = tx.is_known or bool(tx.written), False
                tx.begin()
        # 4. Publish what they emit. If this replica dies first, the next owner does.
        await bus.send(messages := [message for each in outgoing.values() for message in each])
        await run([partition.clear_outbox() for partition, each in outgoing.items() if each])
        metrics.EMITTED.labels(self._worker.name).inc(len(messages))

    async def _send(self) -> None:
        bus, messages, entries = self._mesh.bus, self.unsent, self.passed_on
        if messages or entries:
            self.unsent, self.passed_on = [], []
            fed = list(feed.packed(entries, bus.max_body)) if entries else []
            await bus.send(fed[:1] + messages)
            # One at a time, as a later one that was stored without an earlier would hide it for good.
            for message in fed[1:]:
                await bus.send([message])
            metrics.EMITTED.labels(self._worker.name).inc(len(messages))

    def _encode(self, transactions: Sequence[Transaction[S]]) -> list[Outgoing]:
        for tx in transactions:
            self._resize(tx, 0 if tx.is_erased else self._worker.save(tx))
            for name in tx.moved:
                member, due = f"{tx.token} {name}", self.timers.get(tx.agent_name, name)
                if due is None:
                    tx.write_shared("ZREM", "timers", member)
                else:
                    tx.write_shared("ZADD", "timers", due, member)
            if tx.written and not tx.is_known and 0 < len(tx.deliveries) < FEW_EVENTS:
                tx.write_shared("ZADD", "newcomers", time.time(), tx.agent_name)
        outgoing = [message for tx in transactions for message in tx.outgoing]
        # Once stored, a message that NATS cannot take would block the outbox for ever.
        if (largest := max((len(each.body) for each in outgoing), default=0)) > self._mesh.bus.max_body:
            raise ValueError(f"it causes an event of {largest:,} bytes, more than NATS takes")
        return outgoing

    async def erase(self, tx: Transaction[S]) -> None:
        """Delete an agent's keys and timers, together with the writes that the worker has added."""
        for name in self.timers.drop(lambda agent_name: agent_name == tx.agent_name):
            tx.write_shared("ZREM", "timers", f"{tx.token} {name}")
        for part in self._worker.parts:
            tx.write_shared("UNLINK", f"{part}:{tx.token}")
        for index in ("agents", "newcomers"):
            tx.write_shared("ZREM", index, tx.agent_name)
        tx.is_erased, tx.written, tx.moved = True, set(), {}
        await self.finish(all_are_urgent=True)
        self.drop(tx.agent_name)

    def roll_back(self) -> None:
        """Drop every change that is not stored."""
        for partition in self.partitions.values():
            for tx in list(partition.changed.values()):
                for name, due in tx.moved.items():
                    self.timers.move(tx.agent_name, name, due)
                self.drop(tx.agent_name)
        self._in_hand, self._counted, self.unsent, self.passed_on = {}, [], [], []

    def drop(self, name: str) -> None:
        if tx := self._agents.pop(name, None):
            self._size -= tx.size
            self.partitions[tx.partition].changed.pop(name, None)

    def drop_partitions(self, numbers: Collection[int]) -> None:
        self.timers.drop(lambda name: partition_of(name) in numbers)
        for name in [name for name, tx in self._agents.items() if tx.partition in numbers]:
            self.drop(name)
        for number in list(numbers):
            del self.partitions[number]

    def held(self, names: Iterable[str]) -> list[Transaction[S]]:
        return [self._agents[name] for name in names if name in self._agents]
