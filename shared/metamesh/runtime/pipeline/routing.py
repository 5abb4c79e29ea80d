"""Takes a question to the replica that owns the partition which it is about."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import NoRespondersError

from metamesh.events.base import Wire
from metamesh.events.subjects import partition_subject
from metamesh.questions.base import A, AskError, Q, Question
from metamesh.runtime.bus import ASK_TIMEOUT, Bus, nats_outages
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.store import PARTITIONS, partition_of
from metamesh.subscriptions import confirm_subscriptions

if TYPE_CHECKING:
    from metamesh.runtime.pipeline.loop import Pipeline
    from metamesh.runtime.pipeline.owner import Owner

Reply = Callable[[bytes], Awaitable[bytes]]

# How long a question waits for a partition to get an owner. A hand-over takes two renewals.
HAND_OVER = 4.0


class SyncRequest(Wire):
    """With `catch_up`, all that is stored now is handled first. `agents` are checkpointed: with None, all."""

    catch_up: bool
    agents: tuple[str, ...] | None


class Synced(Wire):
    """For each of the replica's partitions, the sequence up to which it is stored."""

    saved: dict[int, int]


def sync_question(worker: str) -> Question[SyncRequest, Synced]:
    return Question("sync", worker, SyncRequest, Synced)


async def forward(
    bus: Bus, worker: str, partition: int, name: str, body: bytes, timeout: float, patience: float
) -> bytes:
    deadline = time.monotonic() + patience
    while True:
        try:
            return await bus.request(partition_subject(worker, partition, name), body, timeout)
        except UnavailableError as error:
            if not isinstance(error.__cause__, NoRespondersError):
                raise AskError("unavailable", f"the {worker} worker did not answer in time") from None
            if time.monotonic() >= deadline:
                raise AskError(
                    "unavailable", f"no replica of the {worker} worker has the agent now"
                ) from None
        await asyncio.sleep(0.1)


async def ask_owner(
    bus: Bus,
    question: Question[Q, A],
    partition: int,
    request: Q,
    timeout: float = ASK_TIMEOUT,
    patience: float = HAND_OVER,
) -> A:
    body = request.model_dump_json().encode()
    return question.read(
        await forward(bus, question.worker, partition, question.name, body, timeout, patience)
    )


async def sync(
    bus: Bus,
    worker: str,
    catch_up: bool = True,
    checkpoint: Iterable[str] | None = (),
    timeout: float = ASK_TIMEOUT,
    patience: float = HAND_OVER,
) -> int:
    """Have the owners `catch_up`, and then `checkpoint` these agents, or with None all.

    Return the sequence up to which their partitions are stored, or raise `AskError`.
    """
    request = SyncRequest(catch_up=catch_up, agents=None if checkpoint is None else tuple(checkpoint))
    left = set(range(PARTITIONS) if catch_up or request.agents is None else map(partition_of, request.agents))
    saved, deadline = dict[int, int](), time.monotonic() + timeout + patience
    while left := left - saved.keys():
        if time.monotonic() > deadline:
            raise AskError("unavailable", f"the {worker} worker did not answer in time")
        saved |= (await ask_owner(bus, sync_question(worker), min(left), request, timeout, patience)).saved
    return min(saved.values(), default=0)


class Desk:
    """Answers the questions that are sent to the partitions which this replica owns."""

    def __init__(self, owner: "Owner", pipeline: "Pipeline") -> None:
        self.owner, self._pipeline, self._bus = owner, pipeline, owner.worker.mesh.bus
        self.replies: dict[str, Reply] = {}
        self.listening: dict[int, Subscription] = {}
        self.answering: set[asyncio.Task[None]] = set()

    async def follow(self, partitions: Collection[int]) -> None:
        for number in self.listening.keys() - set(partitions):
            with suppress(UnavailableError), nats_outages():
                await self.listening.pop(number).unsubscribe()
        if new := set(partitions) - self.listening.keys():
            with nats_outages():
                for number in new:
                    subject = partition_subject(self.owner.worker.name, number, ">")
                    self.listening[number] = await self._bus.client.subscribe(subject, cb=self._take)
                await confirm_subscriptions(self._bus.client)

    async def _take(self, message: Msg) -> None:
        self.answering.add(task := asyncio.create_task(self._answer(message)))
        task.add_done_callback(self.answering.discard)

    async def _answer(self, message: Msg) -> None:
        answer = await self.replies[message.subject.split(".", 4)[4]](message.data)
        with suppress(UnavailableError), nats_outages():
            await message.respond(answer)

    def routed(self, name: str, reply: Reply, partition: Callable[[bytes], int] | None) -> Reply:
        """`partition` says whose question it is, if only one replica can answer it."""
        worker, timeout = (
            self.owner.worker.name,
            ASK_TIMEOUT + self.owner.worker.mesh.settings.model_calls.timeout,
        )
        self.replies[name] = reply

        async def here_or_there(body: bytes) -> bytes:
            # A replica that has lost Redis has no partitions, so it passes on any question that it can.
            is_cut_off = self._pipeline.outage is not None and not self.listening
            number = partition(body) if partition else 0
            if number in self.listening or not (partition or is_cut_off):
                return await reply(body)
            try:
                return await forward(
                    self._bus, worker, number, name, body, timeout, HAND_OVER * (not is_cut_off)
                )
            except AskError as error:
                return await reply(body) if is_cut_off else error.to_json()

        return here_or_there

    async def sync(self, request: SyncRequest) -> Synced:
        cache = self.owner.worker.cache
        target = await self._pipeline.catch_up() if request.catch_up else 0
        async with self._pipeline.turn():
            if request.agents is None:
                unsaved = [p for p in cache.partitions.values() if p.changed or p.position != p.saved]
                await cache.checkpoint((), unsaved)
            else:
                await cache.checkpoint(cache.held(request.agents))
            held = cache.partitions.items()
            return Synced(saved={n: p.saved.sequence for n, p in held if p.position.sequence >= target})
