"""Recovery on real servers and a virtual clock, beside a watchdog whose answers the test sets."""

import asyncio
import itertools
import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from metamesh.events.base import moment
from metamesh.questions import recovery
from metamesh.questions.base import AskError
from metamesh.questions.notices import NOTICES, Notice, NoticeRequest
from metamesh.questions.watchdog import HEALTHS, Health, Healths
from metamesh.runtime.host import Host
from metamesh.runtime.worker import Answer, Subscription, Worker, queued

START = 1_700_000_000.0


class ScriptedWatchdog(Worker):
    """Every agent is unwell and busy until the test says otherwise."""

    name = "watchdog"

    def __init__(self, mesh):
        super().__init__(mesh)
        self.status = defaultdict(lambda: "unwell")
        self.by_signal, self.quiet_since = {}, {}
        self.down, self.asked, self.requests = False, 0, []

    def answers(self):
        return [Answer(HEALTHS, self.health)]

    def subscriptions(self):
        return [Subscription(NoticeRequest, self.keep, queue=NOTICES)]

    async def health(self, requests):
        if self.down:
            raise AskError("unavailable", "the watchdog worker is not running")
        self.asked += len(requests.items)
        return Healths(items=list(map(self._health, requests.items)))

    def _health(self, request):
        last = self.quiet_since.get(request.agent_name, self.mesh.clock.now())
        last = self.quiet_since.get(request.signal, last)
        status = self.by_signal.get(request.signal) or self.status[request.agent_name]
        return Health(status=status, events=int(last), last_seen=moment(last), heard_at=last)

    async def keep(self, deliveries):
        self.requests += [delivery.event for delivery in deliveries]
        await self.give_notice()

    async def give_notice(self):
        """A busy agent has an event a second, so a count of events is also a time."""
        requests, self.requests, notices = self.requests, [], []
        for request in requests:
            health, due = self._health(request.about), None
            if health.status != request.status:
                due = self.mesh.clock.now()
            elif request.events is not None and (
                request.events <= health.events or request.agent_name not in self.quiet_since
            ):
                due = request.events
            if due is not None and not self.down:
                due = max(due, request.not_before)
                notices.append(Notice(agent_name=request.agent_name, timer=request.timer, due=due))
            if self.down or health.status == request.status:
                self.requests.append(request.model_copy(update={} if self.down else {"events": None}))
        await self.mesh.bus.send([queued("recovery", NOTICES, notice) for notice in notices])


class Scene:
    def __init__(self, mesh):
        self.mesh = mesh
        self._numbers = itertools.count()

    @property
    def now(self):
        return self.mesh.clock.now()

    async def start(self, common=None, **settings):
        # Fewer checks than the default makes, as each costs real time.
        self.host = await self.mesh.start("recovery", recovery={"check_every": 30} | settings, **common or {})

    async def restart(self, **settings):
        await self.mesh.stop(self.host)
        await self.start(**settings)
        await self.host.workers[0].controls.check_all()

    def detection(self, kind="confidence_regression", agent="a", **fields):
        number = next(self._numbers)
        return {
            "type": "detection",
            "id": f"d{number}",
            "cause_id": f"c{number}",
            "agent_name": agent,
            "timestamp": self.now,
            "kind": kind,
            "detector": "test",
            "severity": 0.8,
            "summary": "Confidence fell from 0.90 to 0.50.",
        } | fields

    async def send(self, *events):
        await self.mesh.publish(*events)
        await self.mesh.settle()

    async def detect(self, *args, **fields):
        await self.send(self.detection(*args, **fields))

    async def report(self, status="applied", action=None, **fields):
        action = action or (await self.mesh.events("action"))[-1]
        result = {"type": "action_result", "action_id": action["id"], "status": status, "timestamp": self.now}
        await self.send(result | {"agent_name": action["agent_name"]} | fields)

    async def actions(self):
        return [action["action"] for action in await self.mesh.events("action")]

    async def states(self, agent="a"):
        return [
            event["state"] for event in await self.mesh.events("incident") if event["agent_name"] == agent
        ]

    async def incidents(self, **request):
        return (await self.mesh.ask(recovery.INCIDENTS, **request)).items

    async def trail(self, agent="a"):
        return "\n".join(entry.summary for entry in (await self.incidents(agent_name=agent))[0].timeline)


@pytest.fixture
async def scene(mesh):
    mesh.use_virtual_clock(START)
    scene = Scene(mesh)
    host = await mesh.adopt(Host(mesh.settings(), lambda m: [ScriptedWatchdog(m)], mesh.clock))
    scene.watchdog, advance = host.workers[0], mesh.advance

    async def advance_with_notice(seconds):
        await scene.watchdog.give_notice()
        await advance(seconds)

    mesh.advance = advance_with_notice
    return scene


class Pager(ThreadingHTTPServer):
    """Answers with each of `statuses` in turn, and then as `judge` does. It waits while `open` is clear."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), PagerHandler)
        self.requests, self.statuses, self.open = [], [], threading.Event()
        self.open.set()
        self.judge, self.retry_after = lambda headers, body: 204, None
        self.url = f"http://127.0.0.1:{self.server_port}/hush"
        self.settings = {"webhook_url": self.url, "webhook_secret": "s3cret"}

    @property
    def pages(self):
        return [json.loads(body) for _, body in self.requests]


class PagerHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, request = self.server, (self.headers, self.rfile.read(int(self.headers["content-length"])))
        server.requests.append(request)
        server.open.wait()
        self.send_response(status := server.statuses.pop(0) if server.statuses else server.judge(*request))
        if status >= 400 and server.retry_after:
            self.send_header("Retry-After", server.retry_after)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
async def new_pager():
    servers = []

    def start():
        servers.append(server := Pager())
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield start
    for server in servers:
        server.open.set()
        await asyncio.to_thread(server.shutdown)
        server.server_close()


@pytest.fixture
def pager(new_pager):
    return new_pager()
