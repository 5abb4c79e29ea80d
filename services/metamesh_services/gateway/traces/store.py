"""What the gateway's replicas share, in JetStream: recent traces, their timers, and a tally of skips.

Redis would not do: the gateway takes events while it is away, and `store_text` can forbid it text.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from secrets import token_hex
from typing import Generic, NamedTuple, TypeVar

import msgspec
from nats.js.api import AckPolicy, ConsumerConfig
from nats.js.errors import APIError, NotFoundError

from metamesh.events.codec import Outgoing
from metamesh.events.subjects import TRACE_STREAM, trace_subject
from metamesh.runtime.bus import Bus, nats_outages
from metamesh.runtime.puller import Puller
from metamesh.runtime.reading import read_stream

T = TypeVar("T")

# NATS drops a connection with 64 MB of replies pending, and a reply may have 1.4 MB.
READS_AT_ONCE = 32

_NO_MESSAGE = 10037
# A cluster gives the second code when the other write is still in flight.
_WRONG_SEQUENCE = (10071, 10164)
_ALREADY_DELETED = (_NO_MESSAGE, 10043, 10057)


class Stored(NamedTuple):
    """`revision` is the record's sequence in the stream, or 0 if there is no record."""

    key: str
    body: bytes = b""
    revision: int = 0


async def last_message(bus: Bus, stream: str, subject: str) -> tuple[bytes, int]:
    """The body and the sequence, which is 0 if the subject has no message."""
    with nats_outages():
        try:
            found = await bus.jetstream.get_last_msg(stream, subject)
        except NotFoundError as error:
            if error.err_code != _NO_MESSAGE:
                raise
            return b"", 0
    return found.data or b"", found.seq or 0


async def delete_message(bus: Bus, stream: str, sequence: int) -> bool:
    """False if it was already deleted or replaced."""
    with nats_outages():
        try:
            await bus.jetstream.delete_msg(stream, sequence)
        except APIError as error:
            if error.err_code not in _ALREADY_DELETED:
                raise
            return False
    return True


class Records(Generic[T]):
    """Values under keys. A write succeeds only if nobody else has written since it was read."""

    def __init__(self, bus: Bus, part: str, model: type[T]) -> None:
        self._bus, self._part, self._decoder = bus, part, msgspec.json.Decoder(model)
        self._reading = asyncio.Semaphore(READS_AT_ONCE)

    async def read(self, key: str) -> Stored:
        async with self._reading:
            return Stored(key, *await last_message(self._bus, TRACE_STREAM, trace_subject(self._part, key)))

    def value(self, stored: Stored) -> T | None:
        return self._decoder.decode(stored.body) if stored.revision else None

    async def oldest_first(self, start: int = 1) -> AsyncGenerator[Stored]:
        """Every record from the revision `start` on."""
        messages = read_stream(self._bus, TRACE_STREAM, trace_subject(self._part, "*"), start)
        async with aclosing(messages):
            async for message in messages:
                key = message.subject.rpartition(".")[2]
                yield Stored(key, message.data, message.metadata.sequence.stream)

    async def write(self, key: str, body: bytes, revision: int) -> bool:
        headers = {"Nats-Expected-Last-Subject-Sequence": str(revision)}
        with nats_outages():
            try:
                await self._bus.jetstream.publish(trace_subject(self._part, key), body, headers=headers)
            except APIError as error:
                if error.err_code not in _WRONG_SEQUENCE:
                    raise
                return False
        return True

    async def delete(self, revision: int) -> bool:
        return await delete_message(self._bus, TRACE_STREAM, revision)


class Timer(msgspec.Struct):
    due: float
    trace_ids: list[str]

    def message(self) -> Outgoing:
        return Outgoing(trace_subject("timer", token_hex(8)), msgspec.json.encode(self))


def timers(bus: Bus, ack_wait: float) -> Puller:
    config = ConsumerConfig(
        name="gateway-timers",
        durable_name="gateway-timers",
        filter_subject=trace_subject("timer", "*"),
        ack_policy=AckPolicy.EXPLICIT,
        ack_wait=ack_wait,
        max_ack_pending=-1,
    )
    return Puller(bus, TRACE_STREAM, config)
