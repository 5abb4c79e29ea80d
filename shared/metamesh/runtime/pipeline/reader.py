"""Reads a whole stream in order, for all the workers of one process.

It acknowledges nothing: each partition's position is stored in Redis with its state. A replica skips what
it does not own, which costs a third of what republishing each event by partition would.
"""

import asyncio
import time
from collections.abc import Container

from metamesh.events.cause import Position
from metamesh.events.subjects import FEED_STREAM
from metamesh.runtime.bus import Bus
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.messages import Message
from metamesh.runtime.pipeline import feed
from metamesh.runtime.puller import Puller, origin
from metamesh.runtime.reading import Extent, extent, open_reader, read_message

# A consumer that brings nothing for this long, though the stream has more, is made anew.
STALLED_AFTER = 2.0


class Reader:
    def __init__(self, bus: Bus, stream: str, batch: int, urgent: Container[str]) -> None:
        self._bus, self.stream, self._batch, self._urgent = bus, stream, batch, urgent
        self.puller: Puller | None = None
        # All up to here has been returned.
        self.position = Position()
        # Set when a gap proves to be an eviction: the last sequence that it took.
        self.evicted_through = 0
        self._received, self._moved_at, self._connected_at = 0, 0.0, 0.0

    async def seek(self, position: Position) -> None:
        """The next `read` starts just after `position`."""
        await self.close()
        first, last = await extent(self._bus, self.stream)
        is_anew = position.sequence > last.sequence or (
            first.sequence <= position.sequence and first.stored_at > position.stored_at + 0.001
        )
        if is_anew:
            # The stream was made anew, or restored from an older backup.
            position = Position()
        self.puller, _ = await open_reader(self._bus, self.stream, None, position.sequence + 1)
        self.puller.urgent = self._urgent
        self.position, self._received = position, 0
        self._moved_at, self._connected_at = time.monotonic(), self._bus.connected_at

    async def close(self) -> None:
        puller, self.puller = self.puller, None
        if puller:
            await puller.delete()

    async def wait(self, timeout: float) -> None:
        if self.puller:
            await self.puller.wait(self._batch, timeout)

    async def pause(self, seconds: float) -> None:
        """Let a batch gather, unless a message with an `urgent` subject arrives."""
        await (self.puller.pause(seconds) if self.puller else asyncio.sleep(seconds))

    async def read(self, limit: int) -> list[Message]:
        """Up to `limit` of the messages that have arrived."""
        if not (puller := self.puller):
            return []
        messages: list[Message] = []
        for raw in puller.take(limit):
            sequence, stored_at, _, number = origin(raw)
            if number != self._received + 1:
                # Some were lost on the way, as when a connection breaks.
                await self.seek(self.position)
                return messages
            if sequence > self.position.sequence + 1:
                await self._note_gap(sequence - 1)
            self.position, self._received = Position(sequence, stored_at), number
            if self.stream == FEED_STREAM:
                messages += feed.unpacked(raw.data, self.position)
            else:
                message_id = raw.headers.get("Nats-Msg-Id", "") if raw.headers else ""
                messages.append(Message(raw.subject, raw.data, self.position, message_id))
        if messages:
            self._moved_at = time.monotonic()
            # The next batch travels while this one is decided.
            await puller.ask(self._batch)
        return messages

    async def _note_gap(self, through: int) -> None:
        """Eviction takes the oldest messages. A gap anywhere else was made by `forget`."""
        first, _ = await extent(self._bus, self.stream)
        if (through := min(through, first.sequence - 1)) > self.position.sequence:
            self.evicted_through = through

    async def check(self) -> Extent:
        """Return the stream's ends, and see to it that reading gets to the last."""
        _, last = ends = await extent(self._bus, self.stream)
        if not self.puller or last.sequence == self.position.sequence:
            self._moved_at = time.monotonic()
        if not self.puller:
            return ends
        if self._connected_at != self._bus.connected_at or last.sequence < self.position.sequence:
            # A restart of NATS ends a consumer that is not durable, and may have ended the stream too.
            raise UnavailableError("NATS: the stream must be read anew")
        if time.monotonic() - self._moved_at > STALLED_AFTER:
            if await read_message(self._bus, self.stream, self.position.sequence + 1, ">"):
                await self.seek(self.position)
            else:
                await self._note_gap(last.sequence)
                self.position = Position(last.sequence, max(last.stored_at, self.position.stored_at))
        return ends
