"""Tries one event until it works or is a dead letter, even if it kills the process that handles it.

No `except` sees a death. So a process signs a suspect event in Redis before handling it, and erases the
signatures after: any that are left are of the dead.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from secrets import token_hex

import structlog

from metamesh.runtime import metrics
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.logs import describe
from metamesh.runtime.settings import DAY, Settings
from metamesh.runtime.store import Store

log = structlog.get_logger()


class Attempts:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings, self._signature = store, settings, token_hex(8)
        # One suspect at a time, so that a death is not blamed on another.
        self._alone = asyncio.Lock()

    async def make(self, handle: Callable[[], Awaitable[None]], suspect: str | None) -> str | None:
        """Return why the event is refused, if it is. `suspect` names one that may have caused a death."""
        if suspect is None:
            return await self._try(handle)
        key, run = self._store.fleet_key(f"crashes:{suspect}"), self._store.run
        (signatures,) = await run([("SMEMBERS", key)])
        deaths = len(set(signatures) - {self._signature.encode()})
        if deaths >= max(2, self._settings.delivery.tries):
            return f"the {self._store.worker} died {deaths} times while it handled this event"
        async with self._alone if deaths else nullcontext():
            await run([("SADD", key, self._signature), ("EXPIRE", key, DAY)])
            refusal = await self._try(handle)
            await run([("UNLINK", key)])
        return refusal

    async def _try(self, handle: Callable[[], Awaitable[None]]) -> str | None:
        tries, reason = self._settings.delivery.tries, ""
        for _ in range(tries):
            try:
                await handle()
            except UnavailableError:
                raise
            except Exception as error:
                reason = self.report("an event failed", error)
            else:
                return None
        return f"the {self._store.worker} failed {tries} times: {reason}"

    def report(self, what: str, error: Exception) -> str:
        """Count and log an unexpected error, and return it in words."""
        with_text = self._settings.store_text
        metrics.ERRORS.labels(self._store.worker, "handler").inc()
        reason = describe(error, with_text)
        log.error(what, worker=self._store.worker, error=reason, exc_info=error if with_text else None)
        return reason
