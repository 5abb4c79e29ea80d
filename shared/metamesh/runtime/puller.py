"""Pulls from one JetStream consumer.

A batch subscriber waits out its timeout to fill a batch, which trades latency against idle CPU. This keeps
one request standing, so a message arrives as soon as it is stored, and a backlog arrives in whole batches.
"""

import asyncio
import itertools
import json
import time
from collections.abc import Container
from contextlib import suppress
from typing import NamedTuple

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js.api import ConsumerConfig, ConsumerInfo
from nats.js.errors import NotFoundError

from metamesh.runtime.bus import Bus, nats_outages
from metamesh.runtime.errors import UnavailableError

NANO = 1_000_000_000
# How long a request stands, and how much longer the server gets to say that it has ended.
POLL, GRACE = 2.0, 0.5
# NATS 2.9 can drop a request without a word, so only this many unanswered requests in a row are an outage.
SILENCES = 3
# Bounds a worker's memory, and the time for which one batch holds up all else in its process.
BATCH_BYTES = 2 * 2**20


class Origin(NamedTuple):
    sequence: int
    stored_at: float
    deliveries: int
    # Counts the consumer's messages, so that a lost one shows.
    number: int


def origin(message: Msg) -> Origin:
    """From its reply subject, as `Msg.metadata` is slow."""
    tokens = message.reply.split(".")
    first = 5 if len(tokens) == 9 else 7
    return Origin(
        int(tokens[first]), int(tokens[first + 2]) / NANO, int(tokens[first - 1]), int(tokens[first + 1])
    )


def is_last(message: Msg) -> bool:
    """Its reply subject ends in the count of messages still to be delivered."""
    return message.reply.endswith(".0")


async def _until(event: asyncio.Event, timeout: float) -> None:
    if not event.is_set():
        alarm = asyncio.get_running_loop().call_later(timeout, event.set)
        await event.wait()
        alarm.cancel()


class Puller:
    def __init__(self, bus: Bus, stream: str, config: ConsumerConfig) -> None:
        self.stream, self.name = stream, str(config.name)
        self._bus, self._config = bus, config
        self._subscription: Subscription | None = None
        self._inbox, self._numbers = "", itertools.count()
        self._messages: list[Msg] = []
        self._ready, self._has_urgent = asyncio.Event(), asyncio.Event()
        # The subjects that end a `pause`.
        self.urgent: Container[str] = ()
        # The standing request: its reply subject, how many messages it may still bring, and until when.
        self._reply, self._owed, self._expires = "", 0, 0.0
        self._unanswered = 0

    async def declare(self) -> ConsumerInfo:
        """Make the consumer, or bring an existing one up to these settings."""
        with nats_outages():
            # NATS 2.9 rewrites a consumer's file even to change nothing, and loses it if killed meanwhile.
            info = await self._declared() or await self._bus.jetstream.add_consumer(self.stream, self._config)
            if self._subscription is None:
                self._inbox = self._bus.client.new_inbox()
                self._subscription = await self._bus.client.subscribe(f"{self._inbox}.*", cb=self._on_message)
        self._unanswered = 0
        return info

    async def declare_for_this_run_of_nats(self) -> None:
        """For a work queue, where a new consumer gets all that is left: make it anew after each restart.

        NATS 2.9 stores a queue and its consumer apart. Killed, it can come back waiting for messages that it
        has deleted, with messages that were done, or counting from 1 again, so that none is ever delivered.
        """
        info, run = await self.declare(), self._bus.server_run
        if run and info.config.description != run:
            with nats_outages(), suppress(NotFoundError):
                await self._bus.jetstream.delete_consumer(self.stream, self.name)
            with nats_outages():
                await self._bus.jetstream.add_consumer(self.stream, self._config.evolve(description=run))
            self._owed = 0

    async def _declared(self) -> ConsumerInfo | None:
        with suppress(NotFoundError):
            if self._config.durable_name:
                info = await self._bus.jetstream.consumer_info(self.stream, self.name)
                wanted = {name: value for name, value in vars(self._config).items() if value is not None}
                return info if wanted.items() <= vars(info.config).items() else None
        return None

    async def delete(self) -> None:
        """Without waiting for an answer: a consumer that is not durable also goes by itself."""
        self.interrupt()
        with suppress(UnavailableError), nats_outages():
            if self._subscription is not None:
                await self._subscription.unsubscribe()
            subject = f"$JS.API.CONSUMER.DELETE.{self.stream}.{self.name}"
            await self._bus.client.publish(subject, b"", self._inbox)

    async def info(self) -> ConsumerInfo:
        with nats_outages():
            info: ConsumerInfo = await self._bus.jetstream.consumer_info(self.stream, self.name)
        return info

    async def _on_message(self, message: Msg) -> None:
        self._unanswered = 0
        if message.reply:
            self._messages.append(message)
            self._owed -= 1
            if message.subject in self.urgent:
                self._has_urgent.set()
            if self._owed > 0 and not is_last(message):
                return
        elif message.subject == self._reply:
            self._owed = 0
            if (message.headers or {}).get("Status") == "503":
                self._unanswered = SILENCES
        self._ready.set()

    async def ask(self, limit: int) -> None:
        """See that a request stands, unless messages are waiting to be taken."""
        if self._messages or (self._owed > 0 and time.monotonic() < self._expires):
            return
        self._unanswered += self._owed > 0
        if self._unanswered >= SILENCES:
            raise UnavailableError(f"NATS: the consumer {self.name} does not answer")
        self._reply, self._owed = f"{self._inbox}.{next(self._numbers)}", limit
        self._expires = time.monotonic() + POLL + GRACE
        request = {
            "batch": limit,
            "max_bytes": max(BATCH_BYTES, 2 * self._bus.max_body),
            "expires": int(POLL * NANO),
        }
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{self.stream}.{self.name}"
        with nats_outages():
            await self._bus.client.publish(subject, json.dumps(request).encode(), self._reply)

    async def wait(self, limit: int, timeout: float) -> None:
        """Until all that is stored has arrived, or a full batch, or the time is up."""
        await self.ask(limit)
        await _until(self._ready, timeout)

    async def pause(self, seconds: float) -> None:
        await _until(self._has_urgent, seconds)

    def take(self, limit: int) -> list[Msg]:
        messages, self._messages = self._messages[:limit], self._messages[limit:]
        if not self._messages:
            self._ready.clear()
            self._has_urgent.clear()
        return messages

    async def fetch(self, limit: int, timeout: float = POLL + GRACE) -> list[Msg]:
        await self.wait(limit, timeout)
        return self.take(limit)

    def interrupt(self) -> None:
        """End the current wait."""
        self._ready.set()
