"""Real servers and real workers for a test. The `mesh` fixture gives a `TestMesh`."""

import asyncio
import inspect
import json
import os
import subprocess
import sys
import time
from contextlib import AsyncExitStack, suppress
from functools import cached_property
from math import inf

import httpx
from nats.errors import NoRespondersError

from metamesh.events.codec import Outgoing
from metamesh.events.subjects import (
    DEADLETTER_STREAM,
    EVENT_STREAM,
    FEED_STREAM,
    WORK_STREAM,
    event_subject,
    work_subject,
)
from metamesh.questions.base import MATCHING, STATEFUL_WORKERS, AskError
from metamesh.runtime.bus import Bus, nats_outages
from metamesh.runtime.clock import VirtualClock
from metamesh.runtime.database import Database
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.http import serve_http
from metamesh.runtime.pipeline.routing import sync
from metamesh.runtime.reading import extent, read_message, read_stream
from metamesh.runtime.streams import ensure_streams
from metamesh_services.cli.config import MeshSettings
from metamesh_services.cli.servers import free_port
from metamesh_services.cli.wiring import build_host

METAMESH = [sys.executable, "-m", "metamesh_services.cli"]


async def eventually(check, timeout=60.0):
    """Return the first true result of `check`, which may be async."""
    deadline = time.monotonic() + timeout
    while True:
        result = check()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        await asyncio.sleep(0.05)


async def patiently(call, timeout=90.0):
    """Try `call` again for as long as a server is away."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            with nats_outages():
                return await call()
        except UnavailableError:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(0.2)


class TestMesh:
    __test__ = False

    def __init__(self, nats, redis, directory, nats_replicas=1):
        self.nats, self.redis, self.directory = nats, redis, directory
        self.hosts, self.processes = [], []
        self.clock = None
        self.common = {"nats": {"replicas": nats_replicas}}
        self._cleanup = AsyncExitStack()

    def settings(self, **values):
        servers = {
            "nats_url": self.nats.url,
            "redis_url": self.redis.url,
            "data_dir": self.directory,
            "port": 0,
        }
        return MeshSettings.model_validate(servers | self.common | values)

    async def open(self):
        self.bus, self.database = Bus(self.settings()), Database(self.settings())
        await self.bus.connect()
        await self.database.connect()
        await patiently(lambda: ensure_streams(self.bus, self.settings()))

    async def __aenter__(self):
        await self.open()
        return self

    async def __aexit__(self, *_):
        await self.close()

    async def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
        await self._cleanup.aclose()
        for host in self.hosts:
            await host.stop()
        await self.bus.close()
        await self.database.close()

    async def adopt(self, host):
        self.hosts.append(host)
        await host.connect()
        if not self.clock:
            host.start()
        return host

    async def start(self, *workers, **settings):
        """Run workers in this process. Call it again for another replica."""
        return await self.adopt(build_host(workers, self.settings(**settings), self.clock))

    def use_virtual_clock(self, now):
        """Workers started after this work only within `settle` and `advance`, as in a replay."""
        self.clock = VirtualClock(now)

    async def stop(self, host):
        self.hosts.remove(host)
        await host.stop()

    async def http(self, host):
        """Serve the host's HTTP port, and return its URL."""
        return await self._cleanup.enter_async_context(serve_http(host))

    def environment(self, **variables):
        return os.environ | {
            "METAMESH_NATS_URL": self.nats.url,
            "METAMESH_REDIS_URL": self.redis.url,
            "METAMESH_DATA_DIR": str(self.directory),
            **variables,
        }

    @cached_property
    def _guard(self):
        """Kills its process group when its input closes, as it does even if this process is killed."""
        guard = subprocess.Popen(
            ["/bin/sh", "-c", "read _; kill -9 0"], stdin=subprocess.PIPE, process_group=0
        )
        return self._cleanup.enter_context(guard)

    async def spawn(self, *workers, **variables):
        """Run `metamesh run` and wait until it is ready. The process has `url` and `log`."""
        port = free_port()
        log = self.directory / f"process-{port}.log"
        with log.open("w") as output:
            environment = self.environment(METAMESH_PORT=str(port), **variables)
            process = subprocess.Popen(
                [*METAMESH, "run", *workers], env=environment, stderr=output, process_group=self._guard.pid
            )
        process.url, process.log = f"http://127.0.0.1:{port}", log
        self.processes.append(process)

        async def ready():
            assert process.poll() is None, log.read_text()
            try:
                return (await client.get(f"{process.url}/readyz")).is_success
            except httpx.TransportError:
                return False

        async with httpx.AsyncClient(verify=False) as client:
            try:
                await eventually(ready, 180)
            except AssertionError:
                raise AssertionError(f"{workers} did not get ready:\n{log.read_text()}") from None
        return process

    def logs(self, lines=30):
        """The end of each spawned process's log, and of each server's."""
        paths = sorted([*self.directory.glob("process-*.log"), *self.directory.glob("*/server.log")])
        ends = {path: path.read_text(errors="replace").splitlines()[-lines:] for path in paths}
        return "\n".join(line for path, end in ends.items() for line in (f"--- {path}", *end))

    async def command(self, *args, stdin=None, **variables):
        """Run a `metamesh` command against this mesh."""
        options = {"env": self.environment(**variables), "input": stdin, "capture_output": True, "text": True}
        return await asyncio.to_thread(subprocess.run, [*METAMESH, *map(str, args)], timeout=120, **options)

    async def publish(self, *events):
        """Publish dicts, each with its `type`, as an agent in any language would."""
        await self.bus.send([Outgoing(event_subject(e["type"]), json.dumps(e).encode()) for e in events])

    async def publish_patiently(self, *events):
        await patiently(lambda: self.publish(*events))

    async def ask(self, question, **request):
        return await self.bus.ask(question, question.request(**request))

    async def wait_for(self, question):
        """Wait until some process answers `question`."""

        async def answered():
            with suppress(AskError):
                return await self.ask(question)

        await eventually(answered)

    async def events(self, event_type):
        """Everything of one type that JetStream holds, as dicts, oldest first."""
        stream = DEADLETTER_STREAM if event_type == "deadletter" else EVENT_STREAM
        return [json.loads(m.data) async for m in read_stream(self.bus, stream, event_subject(event_type))]

    async def _running(self):
        """The workers that answer questions, in this process or in another."""

        async def answers(worker):
            with suppress(NoRespondersError):
                with suppress(TimeoutError):
                    await self.bus.client.request(MATCHING[worker].subject, b"{}", 1)
                return worker

        return list(filter(None, await asyncio.gather(*map(answers, STATEFUL_WORKERS))))

    async def _ends(self):
        return [(await extent(self.bus, stream)).last for stream in (EVENT_STREAM, FEED_STREAM, WORK_STREAM)]

    async def settle(self, timeout=60.0):
        """Wait until every event, and all that follows from it, is handled and checkpointed."""

        async def quiet():
            for host in self.hosts if self.clock else ():
                await host.settle()
            before, running = await self._ends(), await self._running()
            try:
                for worker in running:
                    await sync(self.bus, worker, checkpoint=None)
            except AskError as error:
                unsettled[:] = [error]
                return False
            queued = [await read_message(self.bus, WORK_STREAM, 1, work_subject(name)) for name in running]
            after = await self._ends()
            unsettled[:] = [*filter(None, queued), *[f"{before} became {after}"] * (before != after)]
            return not unsettled

        unsettled = []
        try:
            await eventually(lambda: patiently(quiet), timeout)
        except AssertionError:
            raise AssertionError(f"not settled after {timeout} s: {unsettled}\n{self.logs()}") from None

    async def next_timer(self):
        due = min(pipeline.next_timer() for host in self.hosts for pipeline in host.pipelines)
        return None if due == inf else due

    async def advance(self, seconds):
        """Move the virtual clock on, firing each timer at its own time."""
        end = self.clock.now() + seconds
        await self.settle()
        while (due := await self.next_timer()) is not None and due <= end:
            self.clock.set_to(max(due, self.clock.now()))
            for host in self.hosts:
                await host.fire_timers(self.clock.now())
            if len(self.hosts) > 1:
                await self.settle()
        self.clock.set_to(end)
        await self.settle()
