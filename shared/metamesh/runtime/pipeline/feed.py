"""The stream on which the scorer passes each agent's events to the watchdog, in one order.

Were the watchdog to read outcomes and steps from the event stream, their order among the scorer's
confidences would depend on how far behind the scorer was. A message holds all that one batch passed on.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Struct, msgpack

from metamesh.events.base import Event
from metamesh.events.cause import NO_MARKS, TRACES, Answered, Delivery, Position
from metamesh.events.codec import Outgoing
from metamesh.events.subjects import FEED_SUBJECT, event_subject
from metamesh.runtime.messages import Message, StreamAccess
from metamesh.runtime.store import partition_of


class Entry(Struct, array_like=True, gc=False):
    """An event as masked JSON. `source` is where the event behind it is stored, such as an output."""

    agent_name: str
    type: str
    body: bytes
    id: str
    time: float
    source_type: str
    source: Position
    turn: Position
    output: Answered | None = None
    marks: bytes = NO_MARKS
    is_traced: bool = False


read_entries = msgpack.Decoder(list[Entry]).decode
_pack = msgpack.Encoder().encode


def packed(entries: Sequence[Entry], max_bytes: int) -> Iterator[Outgoing]:
    if len(body := _pack(entries)) <= max_bytes or len(entries) == 1:
        yield Outgoing(FEED_SUBJECT, body)
    else:
        yield from packed(entries[: len(entries) // 2], max_bytes)
        yield from packed(entries[len(entries) // 2 :], max_bytes)


@dataclass(slots=True)
class FeedMessage(Message):
    entry: Entry | None = None

    @property
    def origin(self) -> tuple[str, Position]:
        assert self.entry
        return event_subject(self.entry.source_type), self.entry.source

    @property
    def likely_partition(self) -> int:
        assert self.entry
        return partition_of(self.entry.agent_name)

    def parse(self, model: type[Event], mesh: StreamAccess) -> Delivery[Any]:
        entry = self.entry
        assert entry
        event = model.__pydantic_validator__.validate_json(entry.body)
        sequence, stored_at, _ = entry.source
        passed: dict[str, Any] = {"turn": entry.turn, "output": entry.output, "marks": entry.marks}
        sender = f"{TRACES}." if entry.is_traced else ""
        return Delivery(event, entry.id, entry.time, sequence, stored_at, entry.body, sender, **passed)


def unpacked(body: bytes, position: Position) -> list[FeedMessage]:
    return [
        FeedMessage(event_subject(each.type), each.body, position, entry=each) for each in read_entries(body)
    ]
