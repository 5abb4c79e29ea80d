"""The runtime's pull loop beside FastStream's batch subscriber. Both only parse and acknowledge."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from statistics import median, quantiles

import psutil
from faststream import AckPolicy
from faststream.nats import JStream, NatsBroker, PullSub
from nats.aio.msg import Msg
from nats.js.api import ConsumerConfig

from benchmarks.speed.fleet import Fleet
from benchmarks.speed.rig import AGENT_COUNT, Figure, send, servers
from metamesh.events import Confidence
from metamesh.events.codec import decode
from metamesh.events.subjects import EVENT_STREAM, event_subject
from metamesh.questions.base import STATEFUL_WORKERS
from metamesh.runtime.consumer import MAX_ACK_PENDING
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.puller import Puller
from metamesh_services.cli.wiring import build_host
from tests.harness import TestMesh, eventually

TIMEOUTS = (0.005, 0.02, 0.1)
BACKLOG = 20_000
TRICKLE, TRICKLE_RATE = 300, 100
IDLE_SECONDS = 4

Handle = Callable[[list[Msg]], Awaitable[None]]
Reader = Callable[[TestMesh, list[str], Handle], AbstractAsyncContextManager[None]]


@asynccontextmanager
async def _pull_loop(mesh: TestMesh, subjects: list[str], handle: Handle) -> AsyncIterator[None]:
    async def pull(puller: Puller) -> None:
        while True:
            with suppress(UnavailableError):
                await handle(await puller.fetch(batch))

    batch, tasks = mesh.settings().delivery.batch, []
    for number, subject in enumerate(subjects):
        name = f"reader-{number}"
        config = ConsumerConfig(
            name=name, durable_name=name, filter_subject=subject, max_ack_pending=MAX_ACK_PENDING
        )
        await (puller := Puller(mesh.bus, EVENT_STREAM, config)).declare()
        tasks.append(asyncio.create_task(pull(puller)))
    yield
    for task in tasks:
        task.cancel()


@asynccontextmanager
async def _batch_subscriber(
    timeout: float, mesh: TestMesh, subjects: list[str], handle: Handle
) -> AsyncIterator[None]:
    """At its leanest: no decoding, no injection and no acknowledging of its own."""

    async def raw(message):
        return message.raw_message

    broker = NatsBroker(mesh.nats.url, logger=None, apply_types=False)
    for number, subject in enumerate(subjects):
        broker.subscriber(
            subject,
            stream=JStream(EVENT_STREAM, declare=False),
            durable=f"reader-{number}",
            pull_sub=PullSub(mesh.settings().delivery.batch, timeout, batch=True),
            config=ConsumerConfig(max_ack_pending=MAX_ACK_PENDING),
            ack_policy=AckPolicy.MANUAL,
            decoder=raw,
            no_reply=True,
        )(handle)
    await broker.start()
    yield
    await broker.stop()


async def _measure(reader: Reader) -> tuple[float, float, float, float]:
    """Events for a CPU second, a trickle's median and p99 in ms, and the idle share of a core."""
    fleet, handled_at = Fleet(AGENT_COUNT), {}

    async def handle(messages: list[Msg]) -> None:
        for message in messages:
            decode(Confidence, message.data)
            handled_at[message.data] = time.perf_counter()
            await mesh.bus.client.publish(message.reply, b"")

    async with servers() as mesh:
        server = psutil.Process(mesh.nats.pid)

        def cpu() -> float:
            return time.process_time() + sum(server.cpu_times()[:2])

        await send(mesh, fleet.confidences(BACKLOG))
        before = cpu()
        async with reader(mesh, [event_subject("confidence")], handle):
            await eventually(lambda: len(handled_at) == BACKLOG, timeout=300)
            rate = BACKLOG / (cpu() - before)
            sent_at = {}
            for message in fleet.confidences(TRICKLE):
                await asyncio.sleep(1 / TRICKLE_RATE)
                sent_at[message.body] = time.perf_counter()
                await mesh.bus.client.publish(message.subject, message.body)
            await eventually(lambda: len(handled_at) == BACKLOG + TRICKLE)
        delays = [1000 * (handled_at[body] - sent) for body, sent in sent_at.items()]
    async with servers() as mesh:
        server = psutil.Process(mesh.nats.pid)
        async with reader(mesh, [event_subject("confidence")] * _consumer_count(mesh), handle):
            before = cpu()
            await asyncio.sleep(IDLE_SECONDS)
            idle = (cpu() - before) / IDLE_SECONDS
    return rate, median(delays), quantiles(delays, n=100)[98], idle


def _consumer_count(mesh: TestMesh) -> int:
    return len(build_host(STATEFUL_WORKERS, mesh.settings()).consumers)


async def against_faststream(rounds: int) -> AsyncIterator[Figure]:
    """CPU time is that of the consumer and of NATS together. Idle, each has as many consumers as the mesh."""
    readers: dict[str, Reader] = {"the runtime's pull loop": _pull_loop}
    for timeout in TIMEOUTS:
        readers[f"FastStream, timeout {1000 * timeout:g} ms"] = partial(_batch_subscriber, timeout)
    results = defaultdict(list)
    for _ in range(rounds):
        for name, reader in readers.items():
            results[name].append(await _measure(reader))
    for name, each in results.items():
        rate, usual, p99, idle = map(median, zip(*each, strict=True))
        yield Figure(
            name,
            f"backlog {rate:,.0f} a CPU second; at {TRICKLE_RATE}/s median {usual:.1f} ms, p99 {p99:.0f} ms; "
            f"idle {idle:.1%} of a core",
        )
