"""One agent's share of an atomic step: what was loaded, and what to write and emit."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, Generic, TypeVar

from metamesh.events.base import Event
from metamesh.events.cause import Delivery
from metamesh.events.codec import Outgoing, encode
from metamesh.events.subjects import agent_token

E = TypeVar("E", bound=Event)

Value = str | bytes | int | float

# Lua unpacks at most 8,000 values into one call.
MAX_ARGUMENTS = 4000


class Transaction(Generic[E]):
    """Nothing reaches Redis or the bus unless all of it does.

    A `part` names one of the agent's own keys, which expire when long unwritten. A shared key
    belongs to all the agents of a shard, and the worker keeps it bounded.
    """

    __slots__ = (
        "agent_name",
        "deliveries",
        "loaded",
        "outgoing",
        "prefix",
        "timers",
        "token",
        "writes",
        "written",
    )

    def __init__(self, agent_name: str, prefix: str, deliveries: list[Delivery[E]]) -> None:
        self.agent_name = agent_name
        self.token = agent_token(agent_name)
        self.prefix = prefix
        # By the time of deciding: only those not yet counted, by time and then stream sequence.
        self.deliveries = deliveries
        # The timers that are firing, and when each was due.
        self.timers: dict[str, float] = {}
        # For each part that was asked for, the fields that exist.
        self.loaded: dict[str, dict[str, bytes]] = {}
        self.writes: list[tuple[Any, ...]] = []
        self.written: set[str] = set()
        self.outgoing: list[Outgoing] = []

    def key(self, part: str) -> str:
        return f"{self.prefix}{part}:{self.token}"

    def write(self, command: str, part: str, *args: Value) -> None:
        """Any Redis command with one key."""
        key = self.key(part)
        self.written.add(key)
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
            self.written.add(key := self.key(part))
            self._add(command, key, args[start : start + MAX_ARGUMENTS])

    def put(self, part: str, fields: Mapping[str, Value]) -> None:
        self.write_many("HSET", part, chain.from_iterable(fields.items()))

    def emit(self, event: Event) -> None:
        self.outgoing += encode(event)

    def set_timer(self, name: str, due: float) -> None:
        """Setting a name again moves its timer."""
        self.write_shared("ZADD", "timers", due, f"{self.token} {name}")

    def cancel_timer(self, name: str) -> None:
        self.write_shared("ZREM", "timers", f"{self.token} {name}")
