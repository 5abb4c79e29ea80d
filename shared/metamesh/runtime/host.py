"""Runs workers in one process: connects, starts their consumers, and drains them."""

import asyncio
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from importlib.metadata import version
from typing import Any

import structlog

from metamesh.events.subjects import own_ask_subject
from metamesh.questions.base import (
    AGENTS_QUESTIONS,
    FORGET,
    MATCHING,
    REPLICAS,
    AboutAgent,
    Forgotten,
    MatchingRequest,
    Nothing,
    Page,
    Replica,
)
from metamesh.runtime import metrics, model
from metamesh.runtime.answering import only_about_itself, replier
from metamesh.runtime.backlog import unacknowledged
from metamesh.runtime.bus import Bus
from metamesh.runtime.clock import Clock, WallClock
from metamesh.runtime.consumer import Consumer
from metamesh.runtime.crashes import Crashes
from metamesh.runtime.database import Database
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.heartbeat import Heartbeat
from metamesh.runtime.losses import Auditor
from metamesh.runtime.relay import Relay
from metamesh.runtime.settings import Settings
from metamesh.runtime.streams import ensure_streams
from metamesh.runtime.tasks import cancel_all
from metamesh.runtime.upkeep import Upkeep
from metamesh.runtime.worker import Answer, Mesh, Worker

log = structlog.get_logger()

NAMES_PER_ANSWER = 500


def _forgetting(worker: Worker) -> Answer[AboutAgent, Forgotten]:
    async def forget(request: AboutAgent) -> Forgotten:
        name, store = request.agent_name, worker.store
        (seen,) = await store.run([("ZSCORE", store.shared_key(name, "agents"), name)])
        await worker.forget(name)
        return Forgotten(message=f"the {worker.name} keeps nothing of {name}", was_known=seen is not None)

    return Answer(FORGET[worker.name], forget)


def _matching(worker: Worker) -> Answer[MatchingRequest, Page[str]]:
    async def matching(request: MatchingRequest) -> Page[str]:
        # Recovery's stand-in for the fleet starts with a NUL, so this leaves it out.
        after = request.cursor or "\x01"
        names = [n for n in await worker.store.agents() if n > after and fnmatchcase(n, request.pattern)]
        page = names[:NAMES_PER_ANSWER]
        return Page(items=page, next=page[-1] if len(names) > len(page) else None)

    return Answer(MATCHING[worker.name], matching)


class Host:
    """Call `connect`, then `start` to work live, or `settle` to work step by step, then `stop`."""

    def __init__(
        self, settings: Settings, build: Callable[[Mesh], Sequence[Worker]], clock: Clock | None = None
    ) -> None:
        database = Database(settings)
        llm = model.Model(settings.model, settings, database) if settings.model else None
        self.mesh = Mesh(settings, Bus(settings), database, clock or WallClock(), llm)
        self.workers = build(self.mesh)
        crashes, self._relay = Crashes(database), Relay(self.mesh)
        self.consumers = [
            Consumer(worker, each, crashes) for worker in self.workers for each in worker.subscriptions()
        ]
        self.auditor = Auditor(self.mesh.bus)
        self.tasks: list[asyncio.Task[None]] = []
        self.upkeep: list[asyncio.Task[None]] = []
        self._needs_redis = any(worker.parts for worker in self.workers)
        self._not_ready: str | None = "starting"
        self.is_gateway = any(worker.app for worker in self.workers)
        self.heartbeat = (
            Heartbeat(self.mesh.bus, settings.heartbeat) if settings.heartbeat and self.is_gateway else None
        )
        for worker in self.workers:
            metrics.touch(worker.name)
            for result in model.RESULTS if llm and worker.parts else ():
                model.CALLS.labels(worker.name, result)

    async def connect(self) -> None:
        """Waits for as long as a server is away."""
        while True:
            try:
                await self._connect_once()
                break
            except UnavailableError as error:
                if str(error) != self._not_ready:
                    log.warning("waiting for a server", error=str(error))
                self._not_ready = str(error)
                await asyncio.sleep(0.5)
        self._register_answers()
        await self.mesh.bus.start_answering()
        self._not_ready = None

    async def _connect_once(self) -> None:
        if self._needs_redis:
            await self.mesh.database.connect()
        await self.mesh.bus.connect()
        await ensure_streams(self.mesh.bus, self.mesh.settings)
        for consumer in self.consumers:
            await consumer.puller.declare()
        # Before the first pull, which moves a consumer past what it has missed.
        await self.auditor.check()

    def _register_answers(self) -> None:
        bus = self.mesh.bus
        for worker in self.workers:
            answers: list[Answer[Any, Any]] = list(worker.answers())
            if worker.name in FORGET:
                answers += _forgetting(worker), _matching(worker)
            for answer in answers:
                reply = self._relay.shared(answer.question.name, replier(answer, self.mesh))
                bus.answer(answer.question.subject, worker.name, reply)
                if answer.question.name in AGENTS_QUESTIONS:
                    own = own_ask_subject("*", answer.question.name)
                    bus.answer_by_subject(own, worker.name, only_about_itself(reply))
        bus.answer(REPLICAS.subject, "", replier(Answer(REPLICAS, self._introduce), self.mesh))

    async def _introduce(self, _: Nothing) -> Replica:
        return Replica(
            replica=f"{socket.gethostname()}:{os.getpid()}",
            workers=[worker.name for worker in self.workers],
            version=version("metamesh"),
            problems=await self.problems() + self.mesh.database.warnings,
        )

    async def problems(self) -> list[str]:
        """Why this process cannot work now. Empty when it is ready."""
        if self._not_ready:
            return [self._not_ready]
        found = [self.mesh.bus.problem(), await self.mesh.database.problem() if self._needs_redis else None]
        return [problem for problem in found if problem]

    def start(self) -> None:
        self.tasks = [asyncio.create_task(consumer.run()) for consumer in self.consumers]
        self.upkeep = [
            asyncio.create_task(Upkeep(worker, [c for c in self.consumers if c.worker is worker]).run())
            for worker in self.workers
            if worker.parts
        ]
        self.upkeep += [asyncio.create_task(worker.run()) for worker in self.workers]
        self.upkeep.append(asyncio.create_task(self.auditor.run()))
        if self._needs_redis:
            self.upkeep.append(asyncio.create_task(self._relay.run()))
        if self.heartbeat:
            self.upkeep.append(asyncio.create_task(self.heartbeat.run()))

    async def settle(self) -> None:
        """Handle every waiting event and all that follows from it, in a fixed order."""
        quiet = 0
        while quiet < len(self.consumers):
            for consumer in self.consumers:
                quiet += 1
                while await consumer.poll():
                    quiet = 1
                if quiet >= len(self.consumers):
                    break

    async def backlog(self) -> int:
        return sum([unacknowledged(await consumer.puller.info()) for consumer in self.consumers])

    async def stop(self) -> None:
        """Finish the batches in hand. What cannot finish in time is redelivered."""
        self._not_ready = "stopping"
        for consumer in self.consumers:
            consumer.stop()
        if self.tasks:
            await asyncio.wait(self.tasks, timeout=self.mesh.settings.delivery.drain)
        await cancel_all([*self.tasks, *self.upkeep])
        if self.tasks:
            # So that what was read is not taken for lost if it ages out before the next start.
            with suppress(UnavailableError, TimeoutError):
                await asyncio.wait_for(self.auditor.check(), 0.5)
        await self.mesh.bus.close()
        for worker in self.workers:
            await worker.close()
        await self.mesh.database.close()
