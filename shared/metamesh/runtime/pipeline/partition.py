"""A partition that this replica has claimed, and its checkpoints."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

from msgspec import msgpack

from metamesh.events.cause import Position
from metamesh.events.codec import Outgoing
from metamesh.runtime.database import Command, Script
from metamesh.runtime.pipeline.transaction import Transaction
from metamesh.runtime.settings import Retention

_COMMIT = Script(files(__package__).joinpath("commit.lua").read_text())
_KEYS = ("owner", "seen", "seen_before", "seen_since")

read_outbox = msgpack.Decoder(list[Outgoing]).decode


def position_text(position: Position) -> str:
    return f"{position.sequence} {position.stored_at!r}"


def read_position(text: bytes) -> Position:
    sequence, stored_at = text.split()
    return Position(int(sequence), float(stored_at))


@dataclass(eq=False)
class Partition:
    """All up to `position` is counted in memory, and all up to `saved` in Redis."""

    prefix: str
    token: str
    position: Position
    saved: Position
    # How many owners in a row have died without getting further.
    deaths: int = 0
    # After a death, every batch up to this sequence is checkpointed, so that another shows which is at fault.
    wary_until: int = 0
    # When all of it is next checkpointed, by the monotonic clock. The first is at once, so that a replica
    # reads nothing while Redis takes no writes.
    due: float = 0.0
    # The agents with changes that are not yet stored, and how many events made those.
    changed: dict[str, Transaction[Any]] = field(default_factory=dict)
    events: int = 0

    def commit(
        self, transactions: Sequence[Transaction[Any]], retention: Retention, agent_life: float
    ) -> Command:
        """The position moves only with the last of the changes that were made before it."""
        writes = [write for tx in transactions for write in self._writes(tx, agent_life)]
        if outgoing := [message for tx in transactions for message in tx.outgoing]:
            writes.append(("HSET", self.prefix + "outbox", self.token, msgpack.encode(outgoing)))
        if len(transactions) == len(self.changed) and self.position != self.saved:
            writes.append(
                ("HSET", self.prefix + "owner", "position", position_text(self.position), "deaths", 0)
            )
        ids = b"".join([id for tx in transactions for id in tx.ids])
        return self._script(writes, retention.ids, int(max(retention.events, 2 * retention.ids)) + 1, ids)

    def _writes(self, tx: Transaction[Any], agent_life: float) -> Iterable[Command]:
        yield from tx.writes
        if tx.written:
            yield from (("EXPIRE", key, int(agent_life) + 1) for key in tx.written)
            yield "ZADD", self.prefix + "agents", int(time.time()), tx.agent_name

    def committed(self, transactions: Sequence[Transaction[Any]]) -> None:
        for tx in transactions:
            del self.changed[tx.agent_name]
        if not self.changed:
            self.saved, self.events = self.position, 0

    def clear_outbox(self) -> Command:
        return self._script([("UNLINK", self.prefix + "outbox")])

    def release(self) -> Command:
        return self._script([("HDEL", self.prefix + "owner", "replica", "token", "deaths")])

    def _script(
        self, writes: Iterable[Command], horizon: float = 0, life: int = 0, ids: bytes = b""
    ) -> Command:
        index = {self.prefix + name: number for number, name in enumerate(_KEYS, 1)}
        words: list[Any] = []
        for command, key, *args in writes:
            words += len(args) + 2, command, index.setdefault(key, len(index) + 1), *args
        return _COMMIT(list(index), self.token, horizon, life, ids, *words)
