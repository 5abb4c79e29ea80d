"""A command's connection to a running mesh."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from metamesh.runtime.bus import Bus
from metamesh.runtime.errors import StartError, UnavailableError
from metamesh.runtime.settings import Settings


@asynccontextmanager
async def connected(settings: Settings) -> AsyncIterator[Bus]:
    bus = Bus(settings)
    try:
        await bus.connect()
    except UnavailableError as error:
        raise StartError(f"{error}\nStart a mesh with `metamesh up`, or set METAMESH_NATS_URL.") from None
    try:
        yield bus
    finally:
        await bus.close()
