"""Tells an agent when every action about the outputs that it has published is out.

No worker announces that it found nothing. But each publishes what a batch causes before it reads on, so it
is enough to see the workers, causes first, get past what each had waiting.
"""

import asyncio
from contextlib import suppress

from metamesh.questions.base import AskError
from metamesh.questions.scorer import Reviewed, ReviewRequest
from metamesh.runtime.bus import Bus
from metamesh.runtime.pipeline.progress import progress_of
from metamesh.runtime.pipeline.routing import sync
from metamesh.runtime.work_queue import wait_until_done

# Each is a worker's events, or with True its slow work. A critique reaches the watchdog through the scorer.
STAGES = (
    *(("scorer", False), ("scorer", True), ("scorer", False), ("critic", False), ("critic", True)),
    *(("scorer", False), ("watchdog", False), ("recovery", False)),
)


class Reviews:
    """Those who ask while a pass is under way share the next, so JetStream's load does not grow with them."""

    def __init__(self, bus: Bus) -> None:
        self._bus, self._turn = bus, asyncio.Lock()
        self._begun = self._ended = 0

    async def wait(self, request: ReviewRequest) -> Reviewed:
        arrived = self._begun
        with suppress(TimeoutError, AskError):
            async with asyncio.timeout(request.seconds), self._turn:
                if self._ended <= arrived:
                    self._begun += 1
                    await self._pass(request.seconds)
                    self._ended = self._begun
                return Reviewed(reviewed=True)
        return Reviewed(reviewed=False)

    async def _pass(self, seconds: float) -> None:
        # A worker that has never run is not waited for.
        deployed = await progress_of(self._bus, {worker for worker, _ in STAGES})
        for worker, is_slow in STAGES:
            if worker in deployed and is_slow:
                await wait_until_done(self._bus, worker)
            elif worker in deployed:
                await sync(self._bus, worker, timeout=seconds, patience=seconds)
