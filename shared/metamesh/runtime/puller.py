"""Pulls from one JetStream consumer.

A batch subscriber waits out its timeout to fill a batch, which trades latency against idle CPU.
This waits as long as it likes for one message, and then takes whatever else is ready.
"""

import asyncio
import itertools
import json
import time
from contextlib import suppress

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js.api import ConsumerConfig, ConsumerInfo
from nats.js.errors import NotFoundError

from metamesh.runtime.bus import Bus, nats_outages
from metamesh.runtime.errors import UnavailableError

NANO = 1_000_000_000
POLL = 2.0
# Lets a burst share its trips to Redis, and a steady flow be taken in one batch for each `PACE`.
LINGER, PACE = 0.003, 0.008
# NATS 2.9 can drop a request without a word if a message comes just as it expires.
GRACE = 0.01
# So only this many unanswered requests in a row are an outage.
SILENCES = 3
# Bounds a worker's memory, and the time for which one batch holds up all else in its process.
BATCH_BYTES = 2 * 2**20


def _more_after(message: Msg) -> bool:
    """Its reply subject ends in the count of messages still to be delivered."""
    return not message.reply.endswith(".0")


def origin(message: Msg) -> tuple[int, float, bool]:
    """The stream sequence, the time of storing and whether it is a first delivery. `Msg.metadata` is slow."""
    tokens = message.reply.split(".")
    first = 5 if len(tokens) == 9 else 7
    return int(tokens[first]), int(tokens[first + 2]) / NANO, tokens[first - 1] == "1"


class Puller:
    def __init__(self, bus: Bus, stream: str, config: ConsumerConfig) -> None:
        self.stream, self.name = stream, str(config.name)
        self._bus, self._config = bus, config
        self._subscription: Subscription | None = None
        self._inbox = ""
        self._numbers = itertools.count()
        self._reply = ""
        self._wanted = 0
        self._messages: list[Msg] = []
        self._status: str | None = None
        self._ended = asyncio.Event()
        self._interrupted = False
        self._unanswered = 0
        self._fetched_at = 0.0
        # More was waiting behind the last batch.
        self.has_backlog = False
        # The highest stream sequence that `fetch` has returned.
        self.delivered = 0

    async def declare(self) -> None:
        """Make the consumer, or bring an existing one up to these settings."""
        with nats_outages():
            # NATS 2.9 rewrites a consumer's file even to change nothing, and loses it if killed meanwhile.
            if not await self._is_declared():
                await self._bus.jetstream.add_consumer(self.stream, self._config)
            if self._subscription is None:
                self._inbox = self._bus.client.new_inbox()
                self._subscription = await self._bus.client.subscribe(f"{self._inbox}.*", cb=self._on_message)

    async def _is_declared(self) -> bool:
        with suppress(NotFoundError):
            stored = (await self._bus.jetstream.consumer_info(self.stream, self.name)).config
            return all(
                value is None or value == getattr(stored, name) for name, value in vars(self._config).items()
            )
        return False

    async def delete(self) -> None:
        with nats_outages():
            if self._subscription is not None:
                await self._subscription.unsubscribe()
            await self._bus.jetstream.delete_consumer(self.stream, self.name)

    async def info(self) -> ConsumerInfo:
        with nats_outages():
            info: ConsumerInfo = await self._bus.jetstream.consumer_info(self.stream, self.name)
        return info

    async def _on_message(self, message: Msg) -> None:
        self._unanswered = 0
        if message.reply:
            self._messages.append(message)
            if len(self._messages) >= self._wanted:
                self._ended.set()
        elif message.subject == self._reply:
            self._status = (message.headers or {}).get("Status")
            self._ended.set()

    async def _request(self, count: int, wait: float) -> None:
        """Ask for up to `count` messages in all, and return when the server has said its last."""
        if len(self._messages) >= count or self._interrupted:
            return
        self._wanted, self._status = count, None
        self._reply = f"{self._inbox}.{next(self._numbers)}"
        self._ended.clear()
        request = {
            "batch": count - len(self._messages),
            "max_bytes": max(BATCH_BYTES, 2 * self._bus.max_body),
            **({"expires": int(wait * NANO)} if wait else {"no_wait": True}),
        }
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{self.stream}.{self.name}"
        with nats_outages():
            await self._bus.client.publish(subject, json.dumps(request).encode(), self._reply)
        try:
            async with asyncio.timeout(wait + GRACE if wait else POLL):
                await self._ended.wait()
        except TimeoutError:
            self._unanswered += 1 if wait else SILENCES
        if not self._messages and (self._status == "503" or self._unanswered >= SILENCES):
            raise UnavailableError(f"NATS: the consumer {self.name} does not answer")

    async def fetch(self, limit: int, wait: bool = True, pace: float = PACE) -> list[Msg]:
        if not wait or self.has_backlog:
            await self._request(limit, 0)
        elif self._fetched_at:
            left = self._fetched_at + pace - time.monotonic()
            await self._request(limit, left if left > 0.001 else 0)
        if wait and not self._messages:
            await self._request(1, POLL)
            if self._messages:
                with suppress(UnavailableError):
                    await self._request(limit, 0 if _more_after(self._messages[-1]) else LINGER)
        messages, self._messages = self._messages, []
        self._fetched_at = time.monotonic() if messages else 0.0
        self.has_backlog = bool(messages) and _more_after(messages[-1])
        if messages:
            self.delivered = max(self.delivered, origin(messages[-1])[0])
        return messages

    def interrupt(self) -> None:
        """End the current wait, and ask for nothing more."""
        self._interrupted = True
        self._ended.set()
