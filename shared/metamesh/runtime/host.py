"""Runs workers in one process: connects, starts their pipelines, and hands their work over at the end."""

import asyncio
import os
import socket
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from importlib.metadata import version
from typing import Any

import structlog
from pydantic import ValidationError

from metamesh.events.subjects import own_ask_subject
from metamesh.questions.base import (
    AGENTS_QUESTIONS,
    ERASE,
    FORGET,
    MATCHING,
    REPLICAS,
    AboutAgent,
    AnyAgent,
    Forgotten,
    MatchingRequest,
    Nothing,
    Page,
    Replica,
)
from metamesh.runtime import erasure, metrics, model
from metamesh.runtime.answering import only_about_itself, replier
from metamesh.runtime.bus import Bus
from metamesh.runtime.clock import Clock, WallClock
from metamesh.runtime.database import Database
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.heartbeat import Heartbeat
from metamesh.runtime.pipeline.loop import Pipeline
from metamesh.runtime.pipeline.routing import sync_question
from metamesh.runtime.pipeline.upkeep import keep_up
from metamesh.runtime.rollups import agents_with_rollups, has_rollups
from metamesh.runtime.settings import Settings
from metamesh.runtime.store import partition_of
from metamesh.runtime.streams import ensure_streams
from metamesh.runtime.tasks import cancel_all
from metamesh.runtime.upgrade import upgrade
from metamesh.runtime.work_queue import WorkQueue
from metamesh.runtime.worker import Answer, Mesh, Worker

log = structlog.get_logger()

NAMES_PER_ANSWER = 500
# For the last checkpoint. Without it, the next owner reads on from the one before.
LEAVE_TIMEOUT = 5.0


def _forgetting(worker: Worker[Any]) -> Answer[AboutAgent, Forgotten]:
    async def forget(request: AboutAgent) -> Forgotten:
        was_known = await worker.store.knows(name := request.agent_name) or await has_rollups(
            worker.store, name
        )
        await worker.forget(name)
        return Forgotten(message=f"the {worker.name} keeps nothing of {name}", was_known=was_known)

    return Answer(FORGET[worker.name], forget, by_owner=True)


def _matching(worker: Worker[Any]) -> Answer[MatchingRequest, Page[str]]:
    async def matching(request: MatchingRequest) -> Page[str]:
        # Recovery's stand-in for the fleet starts with a NUL, so this leaves it out.
        after = request.cursor or "\x01"
        known = {*await worker.store.agents(), *await agents_with_rollups(worker.store)}
        names = sorted(n for n in known if n > after and fnmatchcase(n, request.pattern))
        page = names[:NAMES_PER_ANSWER]
        return Page(items=page, next=page[-1] if len(names) > len(page) else None)

    return Answer(MATCHING[worker.name], matching)


def _partition_asked_about(body: bytes) -> int:
    try:
        return partition_of(AnyAgent.model_validate_json(body).agent_name or "")
    except ValidationError:
        return 0


class Host:
    """Call `connect`, then `start` to work live, or `settle` to work step by step, then `stop`."""

    def __init__(
        self, settings: Settings, build: Callable[[Mesh], Sequence[Worker[Any]]], clock: Clock | None = None
    ) -> None:
        database = Database(settings)
        llm = model.Model(settings.model, settings, database) if settings.model else None
        self.mesh = Mesh(settings, Bus(settings), database, clock or WallClock(), llm)
        self.workers = build(self.mesh)
        streams = dict.fromkeys(worker.stream for worker in self.workers if worker.takes)
        self.pipelines = [
            Pipeline(stream, [each for each in self.workers if each.takes and each.stream == stream])
            for stream in streams
        ]
        self.queues = [WorkQueue(worker, work) for worker in self.workers if (work := worker.slow_work())]
        self._loops: list[Pipeline | WorkQueue] = [*self.pipelines, *self.queues]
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
        self._register_answers()
        while True:
            try:
                await self._connect_once()
                break
            except UnavailableError as error:
                if str(error) != self._not_ready:
                    log.warning("waiting for a server", error=str(error))
                self._not_ready = str(error)
                await asyncio.sleep(0.5)
        await self.mesh.bus.start_answering()
        self._not_ready = None

    async def _connect_once(self) -> None:
        if self._needs_redis:
            await self.mesh.database.connect()
        await self.mesh.bus.connect()
        await ensure_streams(self.mesh.bus, self.mesh.settings)
        counted = await upgrade(self.mesh) if self._needs_redis else {}
        for queue in self.queues:
            await queue.puller.declare_for_this_run_of_nats()
        for pipeline in self.pipelines:
            for owner in pipeline.owners:
                owner.counted_before = counted.get(owner.worker.name)
            await pipeline.join()

    def _register_answers(self) -> None:
        bus = self.mesh.bus
        desks = {desk.owner.worker: desk for pipeline in self.pipelines for desk in pipeline.desks}
        for worker in self.workers:
            answers: list[Answer[Any, Any]] = list(worker.answers())
            if desk := desks.get(worker):
                answers += _forgetting(worker), _matching(worker)
                desk.replies["sync"] = replier(Answer(sync_question(worker.name), desk.sync), self.mesh)
            for answer in answers:
                name, reply = answer.question.name, replier(answer, self.mesh)
                if desk:
                    reply = desk.routed(name, reply, _partition_asked_about if answer.by_owner else None)
                bus.answer(answer.question.subject, worker.name, reply)
                if name in AGENTS_QUESTIONS:
                    bus.answer_by_subject(own_ask_subject("*", name), worker.name, only_about_itself(reply))
        bus.answer(REPLICAS.subject, "", replier(Answer(REPLICAS, self._introduce), self.mesh))
        bus.answer(ERASE.subject, "any", replier(Answer(ERASE, partial(erasure.erase, bus)), self.mesh))

    async def _introduce(self, _: Nothing) -> Replica:
        return Replica(
            replica=f"{socket.gethostname()}:{os.getpid()}",
            workers=[worker.name for worker in self.workers],
            version=version("metamesh"),
            problems=await self.problems() + self.mesh.database.warnings,
            store_text=self.mesh.settings.store_text,
        )

    async def problems(self) -> list[str]:
        """Why this process cannot work now. Empty when it is ready."""
        if self._not_ready:
            return [self._not_ready]
        found = [self.mesh.bus.problem(), await self.mesh.database.problem() if self._needs_redis else None]
        return [problem for problem in found if problem]

    def start(self) -> None:
        self.tasks = [asyncio.create_task(each.run()) for each in self._loops]
        self.upkeep = [asyncio.create_task(keep_up(pipeline)) for pipeline in self.pipelines]
        self.upkeep += [asyncio.create_task(worker.run()) for worker in self.workers]
        if self.pipelines:
            self.upkeep.append(asyncio.create_task(erasure.keep_trimming(self.mesh.bus, self.mesh.settings)))
        if self.heartbeat:
            self.upkeep.append(asyncio.create_task(self.heartbeat.run()))

    async def settle(self) -> None:
        """Handle every waiting event and all that follows from it."""
        before, ends = None, list[int]()
        while ends != before:
            before, ends = ends, [await pipeline.catch_up() for pipeline in self.pipelines]
            if any([await queue.drain() for queue in self.queues]):
                before = None

    async def fire_timers(self, until: float) -> None:
        """Those due by `until`, and all that follows from them. Recovery's come after the watchdog's."""
        while due := [pipeline for pipeline in self.pipelines if pipeline.next_timer() <= until]:
            await due[-1].fire(until)
            await self.settle()

    async def stop(self) -> None:
        """Finish what is in hand, and hand the partitions over. What cannot finish in time is read again."""
        self._not_ready = "stopping"
        for each in self._loops:
            each.stop()
        if self.tasks:
            await asyncio.wait(self.tasks, timeout=self.mesh.settings.delivery.drain)
        await cancel_all(self.tasks)
        leaving = [asyncio.create_task(pipeline.leave()) for pipeline in self.pipelines]
        if leaving:
            await asyncio.wait(leaving, timeout=LEAVE_TIMEOUT)
        answering = [
            task for pipeline in self.pipelines for desk in pipeline.desks for task in desk.answering
        ]
        await cancel_all([*leaving, *self.upkeep, *answering])
        await self.mesh.bus.close()
        for worker in self.workers:
            await worker.close()
        await self.mesh.database.close()
