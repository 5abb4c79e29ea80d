"""Recovery on real servers and a virtual clock, beside a watchdog whose reports the test sets."""

import asyncio
import itertools
import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import inf

import pytest

from metamesh.events import Action
from metamesh.events.internal import Follow
from metamesh.events.subjects import EVENT_STREAM
from metamesh.questions import recovery
from metamesh.runtime.reading import read_stream
from metamesh_services.watchdog.detections.followed import SERIES_EVIDENCE, Condition, follow

START = 1_700_000_000.0
REPORT_EVERY = 75


class ScriptedWatchdog:
    """Reports as the real one does. Every agent is unwell, with an event a second, until a test says so."""

    def __init__(self, scene):
        self.status = defaultdict(lambda: "unwell")
        self.by_signal, self.quiet_since = {}, {}
        self.down = False
        self._scene, self._mesh, self._read, self._followed = scene, scene.mesh, 0, defaultdict(list)

    async def _listen(self):
        async for message in read_stream(self._mesh.bus, EVENT_STREAM, start=self._read + 1):
            self._read = message.metadata.sequence.stream
            model = {"follow": Follow, "action": Action}.get(message.subject.split(".")[-1])
            if model is Follow:
                event = Follow.model_validate_json(message.data)
                followed = self._followed[event.agent_name, event.about.run_id]
                follow(followed, event.about, is_asked=True)
                del followed[len(followed) - event.is_retry :]
            elif model is Action and (event := Action.model_validate_json(message.data)).incident_id:
                for each in self._followed[event.agent_name, event.run_id]:
                    each.tested_from = None

    def _last_event(self, agent, followed):
        return self.quiet_since.get(followed.signal, self.quiet_since.get(agent, self._scene.now))

    def _idle_at(self, agent, followed):
        idle_after = self._scene.host.mesh.settings.recovery.close_idle_after
        return max(followed.heard_at or self._scene.now, self._last_event(agent, followed)) + idle_after

    async def report(self):
        """Return the next time at which it may have news."""
        self._scene.host.workers[0]._cases.is_watched = not self.down
        if self.down:
            return inf
        await self._listen()
        now, reports, times = self._scene.now, [], []
        for (agent, run_id), followed in self._followed.items():
            for each in followed:
                last, status = (
                    self._last_event(agent, each),
                    self.by_signal.get(each.signal) or self.status[agent],
                )
                status = "idle" if self._idle_at(agent, each) <= now else status
                reports.append(
                    each.report(
                        Condition(status, "", int(last), last, last), agent, run_id, now, REPORT_EVERY
                    )
                )
                times += [each.tested_from + SERIES_EVIDENCE, self._idle_at(agent, each)]
            followed[:] = [each for each in followed if not each.is_over]
        if reports := list(filter(None, reports)):
            await self._mesh.bus.publish(reports)
            await self._mesh.settle()
            return now
        return min((time for time in times if time > now), default=inf)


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

    async def compare(self, status, agent="a", **fields):
        """The watchdog's report on the fallback `mini`."""
        report = {"type": "internal.switch_report", "id": f"r{next(self._numbers)}", "agent_name": agent}
        usual = {"model": "mini", "reason": "It is so.", "is_verified": False, "has_control": True}
        await self.send(report | usual | {"status": status, "timestamp": self.now} | fields)

    async def shares(self):
        orders = [each for each in await self.mesh.events("action") if each["action"] == "switch_model"]
        return [each["params"].get("share", 0) for each in orders]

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
    scene.watchdog, advance = ScriptedWatchdog(scene), mesh.advance

    async def advance_with_reports(seconds):
        await mesh.settle()
        end, soon = scene.now + seconds, scene.now + REPORT_EVERY
        while True:
            news = await scene.watchdog.report()
            times = news, await mesh.next_timer() or inf, soon if soon > scene.now else inf
            if (due := min(times)) > end:
                break
            mesh.clock.set_to(max(due, scene.now))
            await scene.watchdog.report()
            await advance(0)
        mesh.clock.set_to(end)
        await scene.watchdog.report()

    mesh.advance = advance_with_reports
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
