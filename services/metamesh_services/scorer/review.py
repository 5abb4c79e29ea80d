"""Tells an agent when every action about the outputs that it has published is out.

No worker announces that it found nothing. But each publishes what an event causes before it acknowledges
that event, so it is enough to see the consumers, causes first, get past what each had waiting.
"""

import asyncio
from contextlib import suppress

from nats.js.errors import NotFoundError

from metamesh.events.subjects import EVENT_STREAM, WORK_STREAM
from metamesh.questions.scorer import Reviewed, ReviewRequest
from metamesh.runtime.bus import Bus, nats_outages

STAGES = (
    ("scorer-output", "critic-output"),
    ("scorer-deferred",),
    ("critic-confidence", "critic-measurement"),
    ("critic-deferred",),
    ("watchdog-confidence", "watchdog-critique", "watchdog-step"),
    ("recovery-detection",),
)
# Seconds between looks at a consumer, which double from the first to the last.
FIRST_PAUSE, LAST_PAUSE = 0.004, 0.1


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
        jetstream = self._bus.jetstream
        stream = WORK_STREAM if consumer.endswith("-deferred") else EVENT_STREAM
        # There is nothing to wait for from a worker that was never deployed, or on a subject with no message.
        with nats_outages(), suppress(NotFoundError):
            info = await jetstream.consumer_info(stream, consumer)
            # Its count of pending messages can lag a publish that was just acknowledged. The stream does not.
            last = (await jetstream.get_last_msg(stream, str(info.config.filter_subject))).seq or 0
            pause = FIRST_PAUSE
            while (info.ack_floor.stream_seq if info.ack_floor else 0) < last:
                await asyncio.sleep(pause)
                pause = min(2 * pause, LAST_PAUSE)
                info = await jetstream.consumer_info(stream, consumer)
