"""One shard's share of an attempt, as calls to `load.lua` and `commit.lua`."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from importlib.resources import files
from typing import Any, Generic, TypeVar
from zlib import crc32

import msgpack

from metamesh.events.base import Event
from metamesh.events.cause import Delivery
from metamesh.events.codec import Outgoing, digest
from metamesh.runtime.database import Command, Script
from metamesh.runtime.transaction import Transaction

E = TypeVar("E", bound=Event)

# The hash fields to load from each part. None loads the whole hash.
Reads = Mapping[str, Iterable[str] | None]

# Part of the stored format. Enough to spread over a cluster, few enough to visit all in each batch.
SHARDS = 16
# How long a killed replica holds up the agents that it was working on.
LEASE_MS = 5000

_LOAD = Script(files(__package__).joinpath("load.lua").read_text())
_COMMIT = Script(files(__package__).joinpath("commit.lua").read_text())
_LOAD_KEYS = ("leases", "seen", "seen_before", "agents")
_COMMIT_KEYS = (*_LOAD_KEYS, "seen_since", "outbox")
_BUSY, _NEW, _SEEN = b"bn1"

# Redis's msgpack reader predates the binary type.
_pack = msgpack.Packer(use_bin_type=False).pack


@lru_cache(maxsize=32_768)
def shard_of(agent_name: str) -> int:
    return crc32(agent_name.encode()) % SHARDS


class ShardAttempt(Generic[E]):
    def __init__(self, prefix: str, token: str) -> None:
        self.prefix, self.token = prefix, token
        self.transactions: list[Transaction[E]] = []
        self.busy: list[Transaction[E]] = []
        self.new: list[Transaction[E]] = []
        self.duplicates = 0
        self._ids: list[bytes] = []
        # The positions of the deliveries that are also looked up by a former identity.
        self._formerly: list[int] = []
        self._fresh: dict[bytes, Delivery[E]] = {}
        self._reads: list[list[tuple[str, list[str] | None]]] = []

    def load(self, read: Callable[[Transaction[E]], Reads] | None, lane: str) -> Command:
        keys = [self.prefix + name for name in _LOAD_KEYS]
        packed = []
        for tx in self.transactions:
            self._ids += [digest(lane, *delivery.identity) for delivery in tx.deliveries]
            wanted = read(tx).items() if read else ()
            reads = [(part, None if fields is None else list(fields)) for part, fields in wanted]
            self._reads.append(reads)
            indexed = []
            for part, fields in reads:
                keys.append(tx.key(part))
                indexed.append((len(keys), False if fields is None else fields))
            packed.append(indexed)
        names = [tx.agent_name for tx in self.transactions]
        formerly = {}
        # A batch is of one type, and most types have no former identity.
        if (first := self.transactions[0].deliveries) and first[0].former_identity:
            deliveries = (delivery for tx in self.transactions for delivery in tx.deliveries)
            formerly = {n: digest(lane, *each.former_identity or ()) for n, each in enumerate(deliveries)}
        self._formerly = list(formerly)
        return _LOAD(keys, self.token, LEASE_MS, _pack((names, [*self._ids, *formerly.values()], packed)))

    def loaded(self, reply: list[Any]) -> None:
        """Set aside the agents that another replica holds, and drop what was counted before."""
        statuses, seen, values = reply[0], bytearray(reply[1]), iter(reply[2])
        for position, flag in zip(self._formerly, seen[len(self._ids) :], strict=False):
            seen[position] = max(seen[position], flag)
        leased, offset = [], 0
        for tx, status, reads in zip(self.transactions, statuses, self._reads, strict=True):
            first, offset = offset, offset + len(tx.deliveries)
            if status == _BUSY:
                self.busy.append(tx)
                continue
            leased.append(tx)
            if status == _NEW:
                self.new.append(tx)
            self._keep_fresh(tx, self._ids[first:offset], seen[first:offset])
            for part, fields in reads:
                found = next(values)
                if fields is None:
                    tx.loaded[part] = {f.decode(): v for f, v in zip(found[::2], found[1::2], strict=True)}
                else:
                    tx.loaded[part] = {f: v for f, v in zip(fields, found, strict=True) if v is not None}
        self.transactions = leased

    def _keep_fresh(self, tx: Transaction[E], ids: list[bytes], seen: bytearray) -> None:
        """Of two copies the first stored counts, as it would if they came in separate batches."""
        fresh = self._fresh
        for delivery, event_id, flag in zip(tx.deliveries, ids, seen, strict=True):
            rival = fresh.get(event_id)
            if flag == _SEEN or rival:
                self.duplicates += 1
            if flag != _SEEN and (rival is None or delivery.sequence < rival.sequence):
                fresh[event_id] = delivery
        if self.duplicates:
            tx.deliveries = [d for d, i in zip(tx.deliveries, ids, strict=True) if fresh.get(i) is d]

    @property
    def outgoing(self) -> list[Outgoing]:
        return [message for tx in self.transactions for message in tx.outgoing]

    def commit(self, horizon: float, id_life: float, agent_life: float) -> Command:
        index = {self.prefix + name: number for number, name in enumerate(_COMMIT_KEYS, 1)}
        writes, renew, active = [], [], []
        for tx in self.transactions:
            for command, key, *args in tx.writes:
                writes.append((command, index.setdefault(key, len(index) + 1), *args))
            if tx.written:
                active.append(tx.agent_name)
                renew += [index[key] for key in tx.written]
        ids = [seen for seen, delivery in self._fresh.items() if delivery.refusal is None]
        names = [tx.agent_name for tx in self.transactions]
        entry = msgpack.packb(outgoing) if (outgoing := self.outgoing) else b""
        lives = (horizon, int(id_life) + 1, int(agent_life) + 1)
        return _COMMIT(list(index), self.token, *lives, entry, _pack((names, active, ids, writes, renew)))

    def release(self) -> Command:
        keys = [self.prefix + name for name in _COMMIT_KEYS]
        names = [tx.agent_name for tx in self.transactions]
        return _COMMIT(keys, self.token, 0, 0, 0, b"", _pack((names, [], [], [], [])))
