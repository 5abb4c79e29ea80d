"""The one thread on which every client talks to NATS, so that an agent's own loop never has to."""

import asyncio
import os
import socket
import threading
from collections.abc import Coroutine
from concurrent.futures import Future, wait
from typing import Any, TypeVar

T = TypeVar("T")

GRACE_SECONDS = 4.0

# One for each generation of forks: a child has its parent's loop, but not the thread that runs it.
_loops: dict[int, asyncio.AbstractEventLoop] = {}
_generation = 0


class _Loop(asyncio.SelectorEventLoop):
    async def getaddrinfo(self, host: Any, port: Any, **options: Any) -> Any:
        try:
            return await super().getaddrinfo(host, port, **options)
        except RuntimeError:
            # Executors are gone by the time that an exiting process sends its last events.
            return socket.getaddrinfo(host, port, **options)


def loop() -> asyncio.AbstractEventLoop:
    """Takes no lock, which a signal handler could find held by the code that it interrupted."""
    if _generation not in _loops:
        new = _Loop()
        if _loops.setdefault(_generation, new) is new:
            threading.Thread(target=new.run_forever, name="metamesh", daemon=True).start()
        else:
            new.close()
    return _loops[_generation]


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, loop())


def result(work: Future[T], timeout: float) -> T | None:
    """The result of work that has its own `timeout`. None if it is blocked by a lock the caller holds."""
    return work.result() if wait([work], min(timeout + GRACE_SECONDS, threading.TIMEOUT_MAX)).done else None


def _forget_thread() -> None:
    global _generation
    _generation += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_thread)
