"""One run of the workload on servers and worker processes of its own."""

import asyncio
import json
import random
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
from nats.js.errors import NotFoundError

from benchmarks.chaos.crowd import crowd, crowd_due
from benchmarks.chaos.ledger import PROBE, Key, Ledger, read_ledger
from benchmarks.chaos.workload import DEGRADING, Event, confidences_due, workload
from metamesh.events.codec import Outgoing
from metamesh.events.subjects import AGENT_STREAM, EVENT_STREAM, agent_subject, event_subject
from metamesh.runtime.pipeline.progress import backlogs, progress_of
from metamesh_services.cli.servers import nats_server, redis_server
from metamesh_services.cli.wiring import WORKERS
from tests.clusters import NatsCluster
from tests.harness import TestMesh, eventually, patiently
from tests.scripted_model import Reply, ScriptedModel

Process = subprocess.Popen[bytes]

RESUME_WITHIN = 30
# Past this, a crowd waits for the mesh, so that strikes meet all of its events on any machine.
MOST_BACKLOG = 15_000
# Longer than any fault, so that a slow run climbs no further up a ladder than a quick one.
_SETTINGS = {"METAMESH_RECOVERY__WAIT": "1h"}
# A load that is held up must pass neither for a stall nor for old news.
_PATIENT = {"METAMESH_WATCHDOG__RUNS__STALL_AFTER": "1h", "METAMESH_RECOVERY__EXPIRES_AFTER": "1h"}
RATING = Reply('{"confidence": 0.9}')


def as_sent(events: list[Event], _: random.Random) -> list[Outgoing]:
    """With no message id, so that JetStream drops no repeat and the workers must."""
    return [Outgoing(event_subject(event["type"]), json.dumps(event).encode()) for event in events]


def _goes_by_http(message: Outgoing) -> bool:
    """Ordinary tasks do, so that the gateway is under load too."""
    return message.subject == event_subject("task") and not message.message_id and len(message.body) < 1000


def _ended(group: tuple[str, ...], process: subprocess.Popen[bytes]) -> RuntimeError:
    return RuntimeError(f"{group} ended with status {process.returncode}:\n{process.log.read_text()[-8000:]}")


@dataclass(frozen=True)
class Fault:
    """`strike` runs beside the load, and returns once the fault is over. `garble` alters what is sent."""

    name: str
    strike: Callable[["Trial"], Awaitable[None]] | None = None
    garble: Callable[[list[Event], random.Random], list[Outgoing]] = as_sent
    seconds: float = 30
    # Ticks sent together, so that `garble` can reorder them.
    window: int = 1
    clustered: bool = False
    # Whether the agents may be made to wait, which on a slow machine can be for minutes.
    holds_load: bool = False
    # Agents to add to the workload's own.
    crowd: int = 0
    # Which workers share a process, and how the first processes start, if not one for each group.
    groups: Sequence[tuple[str, ...]] = tuple((name,) for name in WORKERS)
    start: Callable[["Trial"], Awaitable[None]] | None = None
    # Differences from the undisturbed run that are the right answer to this fault.
    excused: Callable[[Key, int, int], bool] = lambda key, found, expected: False


@dataclass
class Result:
    ledger: Ledger
    published: int
    bad: int
    resumed_in: float


class Trial:
    def __init__(self, fault: Fault, seed: int) -> None:
        self.fault, self.seed, self.groups = fault, seed, fault.groups
        self.random = random.Random(f"{seed} {fault.name}")
        self.replicas: dict[tuple[str, ...], list[Process]] = {group: [] for group in self.groups}
        self.model = ScriptedModel(lambda _: RATING)
        self.stack = AsyncExitStack()
        self.may_send = asyncio.Event()
        self.may_send.set()
        # How many of the load's ticks are sent.
        self.tick = 0
        self._to_post: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._published = self._bad = self._probes = 0

    async def add(self, group: tuple[str, ...], **variables: str) -> Process:
        variables |= _PATIENT if self.fault.holds_load else {}
        rater = {"METAMESH_MODEL": "scripted", "METAMESH_MODEL_URL": self.model.url}
        process = await self.mesh.spawn(
            *group, **_SETTINGS, **(rater if "scorer" in group else {}), **variables
        )
        self.replicas[group].append(process)
        return process

    async def remove(
        self, group: tuple[str, ...], kill: bool = False, process: Process | None = None
    ) -> None:
        """By default the oldest."""
        self.replicas[group].remove(process := process or self.replicas[group][0])
        process.kill() if kill else process.terminate()
        status = await asyncio.to_thread(process.wait, 2 * RESUME_WITHIN)
        if status and not kill:
            raise _ended(group, process)

    @asynccontextmanager
    async def holding_load(self) -> AsyncIterator[None]:
        self.may_send.clear()
        # For what is being sent.
        await asyncio.sleep(1)
        yield
        self.may_send.set()

    async def probe(self) -> None:
        """Return once a new doubtful output has led to an action, and all before it is handled."""
        self._probes += 1
        name = f"{PROBE} {self._probes}"
        await self.mesh.publish_patiently(
            {"type": "output", "agent_name": name, "id": "1", "output": {"self_confidence": 0.1}}
        )
        sequence = (await patiently(lambda: self.mesh.bus.jetstream.stream_info(EVENT_STREAM))).state.last_seq
        deadline = time.monotonic() + 4 * RESUME_WITHIN
        while missing := await patiently(lambda: self._undone(name, sequence)):
            if time.monotonic() > deadline:
                raise AssertionError(f"work has not resumed: {'; '.join(missing)}\n{self.mesh.logs()}")
            await asyncio.sleep(0.2)

    async def _undone(self, probe: str, sequence: int) -> list[str]:
        jetstream = self.mesh.bus.jetstream
        behind = [
            f"the {worker} has read {progress.read} of {sequence}"
            for worker, progress in (await progress_of(self.mesh.bus)).items()
            if progress.stream == EVENT_STREAM and progress.read < sequence
        ]
        try:
            await jetstream.get_last_msg(AGENT_STREAM, agent_subject(probe))
        except NotFoundError:
            return [f"{probe} has had no action", *behind]
        return behind

    async def _watch(self) -> None:
        """No fault may end a process that it did not strike."""
        while True:
            for group, replicas in self.replicas.items():
                for process in replicas:
                    if process.poll() is not None:
                        raise _ended(group, process)
            await asyncio.sleep(0.2)

    async def _load(self) -> None:
        """Like the client, it stamps events as they happen and resends until they are acknowledged."""
        ticks, fault, draw = workload(self.seed), self.fault, random.Random(self.seed)
        started, pace = time.time(), fault.seconds / len(ticks)
        for first in range(0, len(ticks), fault.window):
            await asyncio.sleep(started + (first + fault.window) * pace - time.time())
            if fault.holds_load:
                started += await self._wait_for_turn(first)
            events = [
                event | {"timestamp": started + tick * pace}
                for tick in range(first, first + fault.window)
                for event in (*ticks[tick], *crowd(fault.crowd, tick))
            ]
            messages = fault.garble(events, draw)
            direct = [message for message in messages if not _goes_by_http(message)]
            await patiently(lambda sent=direct: self.mesh.bus.send(sent), timeout=600)
            for message in filter(_goes_by_http, messages):
                self._to_post.put_nowait(message.body)
            self.tick += fault.window
            self._published += len(messages)
            self._bad += sum(str(message.message_id).startswith("bad") for message in messages)
        self._to_post.put_nowait(None)

    async def _wait_for_turn(self, tick: int) -> float:
        """Return how long that took."""

        async def has_room() -> bool:
            if all(each.messages < MOST_BACKLOG for each in await backlogs(self.mesh.bus)):
                return True
            await asyncio.sleep(1)
            return False

        began = time.time()
        if self.fault.crowd and tick % 10 == 0:
            await eventually(lambda: patiently(has_room), timeout=600)
        await self.may_send.wait()
        return time.time() - began

    async def _post(self) -> None:
        """Each event goes to any gateway, again and again until one says that it is stored."""
        gateways = next(replicas for group, replicas in self.replicas.items() if "gateway" in group)

        async def stored(body: bytes) -> bool:
            with suppress(httpx.TransportError, IndexError):
                url = f"{random.choice(gateways).url}/api/metacognition/events"
                return self.may_send.is_set() and (await client.post(url, content=body)).is_success
            return False

        async with httpx.AsyncClient(timeout=2, headers={"Content-Type": "application/json"}) as client:
            while body := await self._to_post.get():
                await eventually(lambda body=body: stored(body), timeout=600)

    async def _disturb(self) -> float:
        await asyncio.sleep(min(5.0, self.fault.seconds / 6))
        if self.fault.strike:
            await self.fault.strike(self)
        over = time.monotonic()
        await self.probe()
        return time.monotonic() - over

    async def run(self) -> Result:
        async with self.stack as stack:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="metamesh-chaos-")))
            clustered = self.fault.clustered
            nats = stack.enter_context(
                NatsCluster(directory) if clustered else nats_server(directory / "nats")
            )
            redis = stack.enter_context(redis_server(directory / "redis"))
            stack.enter_context(self.model)
            self.mesh = TestMesh(nats, redis, directory, nats_replicas=3 if clustered else 1)
            await stack.enter_async_context(self.mesh)
            await (
                self.fault.start(self) if self.fault.start else asyncio.gather(*map(self.add, self.groups))
            )
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(self._watch())
                disturbing = tasks.create_task(self._disturb())
                await asyncio.wait([disturbing, *map(tasks.create_task, (self._load(), self._post()))])
                await self.mesh.settle(timeout=90)
                watching.cancel()
            return Result(await read_ledger(self.mesh), self._published, self._bad, disturbing.result())


def problems(fault: Fault, result: Result, expected: Ledger) -> list[str]:
    expected = Ledger(expected.counts + crowd_due(fault.crowd))
    found = [
        f"{' '.join(str(part) for part in key if part)}: {count}, not {wanted}"
        for key, (count, wanted) in sorted(result.ledger.differences(expected).items(), key=str)
        if not fault.excused(key, count, wanted)
    ]
    if len(letters := result.ledger.dead_letters) != result.bad:
        found.append(f"{len(letters)} dead letters for {result.bad} bad messages, such as {letters[:1]}")
    if result.resumed_in > RESUME_WITHIN:
        found.append(f"work resumed after {result.resumed_in:.0f} s")
    return found


def check_undisturbed(ledger: Ledger, seed: int) -> None:
    """The run that others are compared with must itself be right, and have found something."""
    counts = ledger.counts
    counted = {key[1]: count for key, count in counts.items() if key[0] == "confidences" and count}
    assert counted == confidences_due(workload(seed)), counted
    regressed = {key[1] for key in counts if key[0] == "detection" and key[2] == "confidence_regression"}
    assert regressed == set(DEGRADING), regressed
    kinds = {key[0] for key in counts} | {key[2] for key in counts if key[0] == "detection"}
    wanted = {"outcomes", "decisions", "facts", "recalls", "issues", "action", "loop", "critique"}
    wanted |= {"measurement", "signals", "signal_regression"}
    assert wanted <= kinds, wanted - kinds
    assert not ledger.dead_letters
