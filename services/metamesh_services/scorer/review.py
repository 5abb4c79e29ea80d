"""Tells an agent when every action about the outputs that it has published is out.

No worker announces that it found nothing. But each publishes what an event causes before it acknowledges
that event, so it is enough to see the consumers, causes first, get past what each had waiting.
"""

import asyncio
from contextlib import suppress

from metamesh.events.subjects import EVENT_STREAM, WORK_STREAM
from metamesh.questions.scorer import Reviewed, ReviewRequest
from metamesh.runtime.barrier import wait_until_done
from metamesh.runtime.bus import Bus

STAGES = (
    ("scorer-output", "critic-output"),
    ("scorer-deferred",),
    ("critic-confidence", "critic-measurement"),
    ("critic-deferred",),
    ("watchdog-confidence", "watchdog-critique", "watchdog-step"),
    ("recovery-detection",),
)


class Reviews:
    """Those who ask while a pass is under way share the next, so JetStream's load does not grow with them."""

    def __init__(self, bus: Bus) -> None:
        self._bus, self._turn = bus, asyncio.Lock()
        self._begun = self._ended = 0

    async def wait(self, request: ReviewRequest) -> Reviewed:
        arrived = self._begun
        with suppress(TimeoutError):
            async with asyncio.timeout(request.seconds), self._turn:
                if self._ended <= arrived:
                    self._begun += 1
                    for stage in STAGES:
                        await asyncio.gather(*map(self._catch_up, stage))
                    self._ended = self._begun
                return Reviewed(reviewed=True)
        return Reviewed(reviewed=False)

    async def _catch_up(self, consumer: str) -> None:
        await wait_until_done(
            self._bus, consumer, WORK_STREAM if consumer.endswith("-deferred") else EVENT_STREAM
        )
