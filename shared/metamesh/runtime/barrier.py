"""Order between consumers. Each type of event has its own, so one can overtake another."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress

from nats.js.errors import NotFoundError

from metamesh.events.base import Event
from metamesh.events.codec import type_of
from metamesh.events.subjects import EVENT_STREAM
from metamesh.runtime.backlog import ack_floor, has_caught_up
from metamesh.runtime.bus import Bus, nats_outages

# How long a batch waits at a barrier, and how long none does once that was in vain.
PATIENCE, REST = 0.5, 10.0
# Seconds between looks at a consumer, which double from the first to the last.
FIRST_PAUSE, LAST_PAUSE = 0.004, 0.1


class Barrier:
    """Stands behind a worker's consumers of these events."""

    def __init__(self, bus: Bus, worker: str, events: Iterable[type[Event]]) -> None:
        self._bus, self._consumers = bus, [f"{worker}-{type_of(event)}" for event in events]
        self._rest_until = 0.0

    async def is_open(self, sequence: int) -> bool:
        """Whether they are done with every message up to this stream sequence."""
        return all(await asyncio.gather(*(has_caught_up(self._bus, c, sequence) for c in self._consumers)))

    async def wait(self, sequence: int) -> None:
        """Until it is open, but not for long: a consumer that is stuck must not stop the others."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() >= self._rest_until and not await self.is_open(sequence):
            if time.monotonic() > deadline:
                self._rest_until = time.monotonic() + REST
            await asyncio.sleep(FIRST_PAUSE)


async def last_stored(bus: Bus, stream: str, subject: str) -> int:
    """A subject's last stream sequence. A consumer's count of pending messages can lag a publish."""
    with nats_outages(), suppress(NotFoundError):
        return (await bus.jetstream.get_last_msg(stream, subject)).seq or 0
    return 0


async def wait_until_done(bus: Bus, consumer: str, stream: str = EVENT_STREAM) -> None:
    """Until it has acknowledged all that is stored for it now. One that was never deployed is done."""
    with nats_outages(), suppress(NotFoundError):
        info = await bus.jetstream.consumer_info(stream, consumer)
        last, pause = await last_stored(bus, stream, str(info.config.filter_subject)), FIRST_PAUSE
        while ack_floor(info) < last:
            await asyncio.sleep(pause)
            pause = min(2 * pause, LAST_PAUSE)
            info = await bus.jetstream.consumer_info(stream, consumer)
