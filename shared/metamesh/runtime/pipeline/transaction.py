"""One agent in its owner's memory: its state, and all that has changed since its last checkpoint."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, Generic, TypeVar

from metamesh.events.base import Event
from metamesh.events.cause import Delivery
from metamesh.events.codec import Outgoing, encode
from metamesh.events.subjects import agent_token
from metamesh.runtime.pipeline.timers import Timers
from metamesh.runtime.store import Store, partition_of

S = TypeVar("S")

Value = str | bytes | int | float
# The hash fields to load from each part.
Reads = Mapping[str, Iterable[str]]

# Lua unpacks at most 8,000 values into one call.
MAX_ARGUMENTS = 4000


class Transaction(Generic[S]):
    """A checkpoint stores all of it or none. One follows the batch at once if anything was written or
    emitted. Changes to `state` and to timers can wait, as the events behind them can be read again.

    A `part` names one of the agent's own keys, which expire when long unwritten. A shared key belongs to
    all the agents of a partition, and the worker keeps it bounded.
    """

    state: S

    def __init__(self, agent_name: str, store: Store, timers: Timers) -> None:
        self.agent_name, self.token = agent_name, agent_token(agent_name)
        self.partition = partition_of(agent_name)
        self.prefix, self._worker, self._timers = store.prefixes[self.partition], store.worker, timers
        self.is_known = self.is_urgent = self.is_erased = False
        # About how many bytes of state it holds, and when it was last used.
        self.size, self.used_at = 0, 0.0
        self.begin()

    def begin(self) -> None:
        # Of the batch in hand, those that have not been counted before.
        self.deliveries: list[Delivery[Any]] = []
        # For each part, the fields that were asked for. One that does not exist is empty.
        self.loaded: dict[str, dict[str, bytes]] = {}
        self.ids: set[bytes] = set()
        self.writes: list[tuple[Any, ...]] = []
        self.written: set[str] = set()
        self.outgoing: list[Outgoing] = []
        # The timers that have been moved, and when each was due before.
        self.moved: dict[str, float | None] = {}

    def key(self, part: str) -> str:
        return f"{self.prefix}{part}:{self.token}"

    def write(self, command: str, part: str, *args: Value) -> None:
        """Any Redis command with one key."""
        self.written.add(key := self.key(part))
        self._add(command, key, args)

    def write_shared(self, command: str, name: str, *args: Value) -> None:
        self._add(command, self.prefix + name, args)

    def _add(self, command: str, key: str, args: tuple[Value, ...]) -> None:
        # Lua does not roll back, so whatever would fail there must fail here.
        if len(args) > MAX_ARGUMENTS or None in args:
            raise ValueError(f"{command} takes at most {MAX_ARGUMENTS} arguments, and no None")
        self.writes.append((command, key, *args))

    def write_many(self, command: str, part: str, args: Iterable[Value]) -> None:
        """A command with any number of members or pairs, such as HDEL or ZADD. Does nothing with none."""
        args = tuple(args)
        for start in range(0, len(args), MAX_ARGUMENTS):
            self.write(command, part, *args[start : start + MAX_ARGUMENTS])

    def put(self, part: str, fields: Mapping[str, Value]) -> None:
        self.write_many("HSET", part, chain.from_iterable(fields.items()))

    def signed(self, event: Event) -> list[Outgoing]:
        """The messages that carry `event`, marked as this worker's."""
        return [Outgoing(subject, body, f"{self._worker}.{id}") for subject, body, id in encode(event)]

    def emit(self, event: Event) -> None:
        """It is published once the checkpoint is stored, even if this replica dies in between."""
        self.outgoing += self.signed(event)

    def set_timer(self, name: str, due: float | None) -> None:
        """Setting a name again moves its timer, and None cancels it."""
        if (before := self._timers.get(self.agent_name, name)) != due:
            self.moved.setdefault(name, before)
            self._timers.move(self.agent_name, name, due)
