"""Finds a message that kills the process handling it, which no `except` can.

JetStream's count of deliveries includes outages and restarts. So a process signs each redelivered
message in Redis before handling it, and erases the signatures after: any that are left are of the dead.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from secrets import token_hex

from metamesh.runtime.database import Database
from metamesh.runtime.settings import DAY


class Crashes:
    def __init__(self, database: Database) -> None:
        self._run, self._signature = database.run, token_hex(8)
        # One suspect at a time in a process, so that a death is not blamed on another.
        self.alone = asyncio.Lock()

    async def count(self, keys: Sequence[str]) -> list[int]:
        """For each message, how many processes ended while they handled a redelivery of it."""
        found = await self._run([("SMEMBERS", key) for key in keys])
        return [len(set(signatures) - {self._signature.encode()}) for signatures in found]

    @asynccontextmanager
    async def signed(self, keys: Sequence[str]) -> AsyncIterator[None]:
        await self._run([c for key in keys for c in (("SADD", key, self._signature), ("EXPIRE", key, DAY))])
        yield
        await self._run([("UNLINK", key) for key in keys])
