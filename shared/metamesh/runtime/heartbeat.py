"""A doubtful output, sent now and then through the scorer, the watchdog and recovery."""

import asyncio
import time
from contextlib import suppress
from secrets import token_hex

from nats.aio.msg import Msg

from metamesh.events import Output
from metamesh.events.subjects import event_subject
from metamesh.questions.base import AskError
from metamesh.runtime.bus import Bus, nats_outages
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.pipeline.routing import sync

AGENT_NAME = "metamesh-heartbeat"
POLL = 0.25


class Heartbeat:
    def __init__(self, bus: Bus, period: float) -> None:
        self.last_passed = 0.0
        self._bus, self._period = bus, period

    async def run(self) -> None:
        while True:
            started = time.monotonic()
            with suppress(UnavailableError, AskError, TimeoutError):
                async with asyncio.timeout(max(self._period, 10)):
                    await self._beat()
                self.last_passed = time.time()
            await asyncio.sleep(max(POLL, self._period - (time.monotonic() - started)))

    async def _beat(self) -> None:
        beat_id, detected = token_hex(8), asyncio.Event()

        async def listen(message: Msg) -> None:
            if beat_id.encode() in message.data:
                detected.set()

        with nats_outages():
            listening = await self._bus.client.subscribe(event_subject("detection"), cb=listen)
        try:
            await self._bus.publish(
                [Output(agent_name=AGENT_NAME, id=beat_id, output={"self_confidence": 0.0})]
            )
            await detected.wait()
        finally:
            with suppress(UnavailableError), nats_outages():
                await listening.unsubscribe()
        # A pause or a cooldown may rightly hold back the action, so wait for recovery to have read this far.
        await sync(self._bus, "recovery")
