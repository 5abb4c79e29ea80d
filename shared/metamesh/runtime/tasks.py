"""Running several calls, and ending tasks for certain."""

import asyncio
from collections.abc import Awaitable, Iterable, Sequence
from typing import Any


async def cancel_all(tasks: Sequence[asyncio.Task[Any]]) -> None:
    """Again and again, as both client libraries can swallow a cancellation."""
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=1)
    await asyncio.gather(*tasks, return_exceptions=True)


async def in_turn(calls: Iterable[Awaitable[None]]) -> None:
    for call in calls:
        await call


async def together(calls: Iterable[Awaitable[None]]) -> None:
    """The first error is raised only once every call has ended, and as it is."""
    for result in await asyncio.gather(*calls, return_exceptions=True):
        if result is not None:
            raise result
