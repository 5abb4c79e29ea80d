"""A stored message, and the delivery or the dead letter that it becomes."""

import base64
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import msgspec

from metamesh.events.base import Event, epoch, moment
from metamesh.events.cause import Delivery, Position
from metamesh.events.codec import EVENT_TYPES, BadEventError, decode, digest
from metamesh.events.mesh import DeadLetter
from metamesh.events.subjects import EVENT_STREAM
from metamesh.runtime.bus import Bus
from metamesh.runtime.clock import Clock
from metamesh.runtime.mesh import Mesh
from metamesh.runtime.privacy import masked_name, sanitised
from metamesh.runtime.reading import read_message
from metamesh.runtime.settings import Settings
from metamesh.runtime.store import partition_of


class StreamAccess(Protocol):
    """The part of a `Mesh` that reading events needs. A command has this much, and no Redis."""

    @property
    def settings(self) -> Settings: ...
    @property
    def bus(self) -> Bus: ...
    @property
    def clock(self) -> Clock: ...


class _Named(msgspec.Struct):
    agent_name: str


_read_name = msgspec.json.Decoder(_Named).decode


def peek_name(body: bytes) -> str | None:
    """Many times quicker than parsing the event. None for anything unusual."""
    try:
        return _read_name(body).agent_name
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return None


@lru_cache(maxsize=32_768)
def _partition(raw_name: str) -> int:
    return partition_of(masked_name(raw_name))


@dataclass(slots=True)
class Message:
    """It is parsed once, however many workers of the process take it."""

    subject: str
    body: bytes
    position: Position
    message_id: str = ""
    _parsed: tuple[Any, ...] = ()

    @property
    def origin(self) -> tuple[str, Position]:
        """The subject and the place of what was stored in the event stream."""
        return self.subject, self.position

    @property
    def likely_partition(self) -> int | None:
        name = peek_name(self.body)
        return None if name is None or len(name) > 1000 else _partition(name)

    def parse(self, model: type[Event], mesh: StreamAccess) -> Delivery[Any]:
        """Raises `BadEventError`."""
        self._parsed = self._parsed or self._read(model, mesh)
        # Each worker gets its own, as it may refuse it.
        return Delivery(*self._parsed)

    def _read(self, model: type[Event], mesh: StreamAccess) -> tuple[Any, ...]:
        settings, (sequence, stored_at, _) = mesh.settings, self.position
        published = decode(model, self.body, settings.limits.event_bytes, settings.limits.depth)
        event, body = sanitised(published, settings.store_text) or (published, self.body)
        latest = mesh.clock.now() + settings.delivery.future_skew
        when = epoch(stamp) if (stamp := event.timestamp) else stored_at
        if not 0 <= when <= latest:
            when = min(stored_at, latest)
        event_id = event.id or f"seq-{sequence}-{int(stored_at * 1000)}"
        unmasked = None if event is published else published
        return event, event_id, when, sequence, stored_at, body, self.message_id, unmasked

    def unreadable(self, error: BadEventError, worker: str, mesh: Mesh) -> DeadLetter:
        return dead_letter(worker, self.subject, self.body, self.position, str(error), mesh)


async def read_back(mesh: StreamAccess, agent_name: str, sequence: int) -> Delivery[Any] | None:
    """An agent's event, by its place in the event stream. None if the stream no longer holds it there."""
    stored = await read_message(mesh.bus, EVENT_STREAM, sequence) if sequence > 0 else None
    if stored and (model := EVENT_TYPES.get(stored.subject.partition(".")[2])):
        with suppress(BadEventError):
            delivery = Message(stored.subject, stored.body, stored.position).parse(model, mesh)
            # In a replayed export, the sequence is of another stream.
            return delivery if delivery.event.agent_name == agent_name else None
    return None


def refused(delivery: Delivery[Any], worker: str, subject: str, mesh: Mesh) -> DeadLetter:
    position = Position(delivery.sequence, delivery.stored_at)
    letter = dead_letter(worker, subject, delivery.body, position, delivery.refusal or "", mesh)
    return letter.model_copy(update={"agent_name": delivery.event.agent_name, "cause_id": delivery.id})


def dead_letter(
    worker: str, subject: str, body: bytes, position: Position, reason: str, mesh: Mesh
) -> DeadLetter:
    """Every worker that refuses one message gives it the same id, so it is listed once."""
    try:
        payload, encoding = body.decode(), "utf-8"
    except UnicodeDecodeError:
        payload, encoding = base64.b64encode(body).decode(), "base64"
    letter = DeadLetter.model_validate(
        {
            "id": digest("deadletter", position.sequence, position.stored_at).hex(),
            "timestamp": moment(position.stored_at),
            "subject": subject,
            "reason": reason[:1000],
            "payload": payload,
            "payload_encoding": encoding,
            "sequence": position.sequence,
            "worker": worker,
        }
    )
    # Escaping can grow a payload sixfold. The whole message stays in the stream, at `sequence`.
    # The margin is for the agent's name and the event's id.
    while len(letter.model_dump_json().encode()) > mesh.bus.max_body - 8192:
        payload = payload[: len(payload) // 8 * 4]
        letter = letter.model_copy(update={"payload": payload, "truncated": True})
    return letter
