"""Keeps room in the trace stream by deleting finished traces. A trace that waits is never deleted.

A finished trace is kept only to place a late span or evaluation, so the oldest can go.
"""

import asyncio
import math
import time
from contextlib import aclosing

from metamesh.events.subjects import TRACE_STREAM
from metamesh.runtime.bus import Bus, nats_outages
from metamesh_services.gateway.traces.holding import Held, is_waiting
from metamesh_services.gateway.traces.store import READS_AT_ONCE, Records

# The rest of the stream is for timers, finishing traces, and what other replicas write meanwhile.
USABLE_SHARE = 0.9
# Freed beyond the need, so that not every request has to delete.
SPARE_SHARE = 0.01
# Seconds after which the search starts from the oldest record again, as the stream may be a new one.
RESCAN = 60


class Room:
    def __init__(self, bus: Bus, traces: Records[Held]) -> None:
        self._bus, self._traces = bus, traces
        self._deleting = asyncio.Lock()
        # Every trace before this revision was waiting. When one finishes, it is written at the end.
        self._start, self._started_at = 1, 0.0

    async def _free(self) -> tuple[float, int]:
        with nats_outages():
            info = await self._bus.jetstream.stream_info(TRACE_STREAM)
        size = info.config.max_bytes or 0
        return USABLE_SHARE * size - info.state.bytes if size > 0 else math.inf, size

    async def make(self, needed: int) -> float:
        """Return how many bytes are free, which is under `needed` only if the rest of the traces wait."""
        free, size = await self._free()
        if free < needed:
            async with self._deleting:
                free, size = await self._free()
                if free < needed:
                    await self._delete_finished(needed - free + SPARE_SHARE * size)
                    free, size = await self._free()
        return free

    async def _delete_finished(self, wanted: float) -> None:
        if time.monotonic() - self._started_at > RESCAN:
            self._start, self._started_at = 1, time.monotonic()
        finished, start = [], self._start
        async with aclosing(self._traces.oldest_first(start)) as records:
            async for record in records:
                start = record.revision + 1
                if not is_waiting(record.body):
                    finished.append(record.revision)
                    if (wanted := wanted - len(record.body)) <= 0:
                        break
        for first in range(0, len(finished), READS_AT_ONCE):
            await asyncio.gather(*map(self._traces.delete, finished[first : first + READS_AT_ONCE]))
        self._start = start
