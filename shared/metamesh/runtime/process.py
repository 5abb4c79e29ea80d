"""A live process: serve until a signal, or until something ends that should not."""

import asyncio
import gc
import signal
from collections.abc import Awaitable, Callable

import structlog

from metamesh.runtime.errors import StartError
from metamesh.runtime.host import Host
from metamesh.runtime.http import serve_http
from metamesh.runtime.tasks import cancel_all

log = structlog.get_logger()


def collect_rarely() -> None:
    """A batch keeps tens of thousands of objects alive at once, and reference counts free nearly all."""
    gc.freeze()
    gc.set_threshold(70_000, 5, 5)


async def serve(
    host: Host,
    when_ready: Callable[[str], Awaitable[bool]] | None = None,
    beside: Callable[[], Awaitable[None]] | None = None,
    reload: Callable[[asyncio.Event], Awaitable[None]] | None = None,
) -> None:
    """`when_ready` gets the HTTP URL, and ends the process by returning True. So does `beside`, by ending.

    `reload` gets an event that SIGHUP sets. Without it, that signal stops the process too.
    """
    signalled, hung_up, loop = asyncio.Event(), asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, signalled.set)
    loop.add_signal_handler(signal.SIGHUP, hung_up.set if reload else signalled.set)

    def end_if_failed(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception():
            ended.put_nowait(task)

    async def work(url: str) -> None:
        await host.connect()
        collect_rarely()
        host.start()
        log.info("ready", workers=[worker.name for worker in host.workers], http=url)
        for task in host.tasks:
            task.add_done_callback(ended.put_nowait)
        # Without its probe of Redis or its sweeps, a process would look alive and do nothing.
        for task in host.upkeep:
            task.add_done_callback(end_if_failed)
        if when_ready is None or not await when_ready(url):
            await host.mesh.bus.wait_closed()
            raise StartError("NATS closed the connection for good; its log says why.")

    ended: asyncio.Queue[asyncio.Task[object]] = asyncio.Queue()
    async with serve_http(host) as url:
        tasks = [asyncio.create_task(work(url)), asyncio.create_task(signalled.wait())]
        tasks += [asyncio.ensure_future(beside())] if beside else []
        tasks += [asyncio.ensure_future(reload(hung_up))] if reload else []
        for task in tasks:
            task.add_done_callback(ended.put_nowait)
        try:
            (await ended.get()).result()
        finally:
            await cancel_all(tasks)
            await host.stop()
            log.info("stopped")
