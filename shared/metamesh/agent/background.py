"""The one thread on which every client talks to NATS, so that an agent's own loop never has to."""

import asyncio
import os
import socket
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

_starting = threading.Lock()


class _Loop(asyncio.SelectorEventLoop):
    async def getaddrinfo(self, host: Any, port: Any, **options: Any) -> Any:
        try:
            return await super().getaddrinfo(host, port, **options)
        except RuntimeError:
            # Executors are gone by the time that an exiting process sends its last events.
            return socket.getaddrinfo(host, port, **options)


@cache
def _start() -> asyncio.AbstractEventLoop:
    loop = _Loop()
    threading.Thread(target=loop.run_forever, name="metamesh", daemon=True).start()
    return loop


def loop() -> asyncio.AbstractEventLoop:
    with _starting:
        return _start()


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, loop())


def _forget_thread() -> None:
    global _starting
    _starting = threading.Lock()
    _start.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_thread)
