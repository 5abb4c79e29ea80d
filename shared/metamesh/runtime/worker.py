"""What a service declares, and what it can ask of the runtime."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, cast

import structlog
from prometheus_client import Metric
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from metamesh.events.base import Event
from metamesh.events.cause import Delivery, E
from metamesh.events.codec import Outgoing
from metamesh.events.mesh import DeadLetter
from metamesh.events.subjects import EVENT_STREAM, work_subject
from metamesh.questions.base import A, AskError, Q, Question
from metamesh.runtime import metrics
from metamesh.runtime.attempts import Attempts
from metamesh.runtime.mesh import Mesh as Mesh
from metamesh.runtime.messages import Message
from metamesh.runtime.pipeline.cache import Cache
from metamesh.runtime.pipeline.routing import sync
from metamesh.runtime.pipeline.transaction import Reads, S, Transaction
from metamesh.runtime.settings import Settings
from metamesh.runtime.store import Store

log = structlog.get_logger()


@dataclass(frozen=True)
class SlowWork(Generic[E]):
    """What the worker passed to `defer`. Any replica takes it, so `handle` changes no agent's state."""

    event: type[E]
    handle: Callable[[Delivery[E]], Awaitable[None]]
    concurrency: int


@dataclass(frozen=True)
class Answer(Generic[Q, A]):
    """`reply` raises `AskError` to refuse. With `by_owner`, the owner of the request's agent gives it."""

    question: Question[Q, A]
    reply: Callable[[Q], Awaitable[A]]
    by_owner: bool = False


class Worker(Generic[S]):
    """`S` is what it keeps in memory of one agent."""

    name: ClassVar[str]
    stream: ClassVar[str] = EVENT_STREAM
    takes: ClassVar[tuple[type[Event], ...]] = ()
    # Those of them that an action waits for. They are taken at once, not with the next batch.
    urgent: ClassVar[tuple[type[Event], ...]] = ()
    # The names of the Redis keys that it keeps for each agent.
    parts: ClassVar[tuple[str, ...]] = ()
    # The hashes among them that `load` is given: these fields, or with None all.
    loads: ClassVar[Mapping[str, tuple[str, ...] | None]] = {}
    # One replica owns every partition, and the others stand by.
    has_one_owner: ClassVar[bool] = False
    # Served on the process's port, under the runtime's own routes.
    app: ASGIApp | None = None
    # Set by its pipeline.
    turn: Callable[[], AbstractAsyncContextManager[None]]

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        self.store = Store(self.name, mesh.database, mesh.settings.retention.idle_agents)
        self.cache, self.attempts = Cache(self), Attempts(self.store, mesh.settings)

    # A worker overrides what it needs of these.

    def skips(self, message: Message) -> bool:
        """Drop a message before the cost of parsing it."""
        return False

    def identities(self, delivery: Delivery[Any]) -> Sequence[tuple[str, ...]]:
        """It is remembered by the first of these, and is a repeat if any is remembered."""
        return [("", *delivery.identity)]

    def reads(self, delivery: Delivery[Any]) -> Reads:
        """The fields that `take` needs in `tx.loaded`."""
        return {}

    async def handle(self, deliveries: list[Delivery[Any]]) -> None:
        """A batch of the events that it `takes`, in the order in which they were stored."""
        await self.take_each(await self.cache.count(deliveries, self.reads))

    async def take(self, tx: Transaction[S], delivery: Delivery[Any]) -> None:
        """One event that has not been counted before. It must not wait for anything slow."""

    async def wake(self, tx: Transaction[S], timer: str, now: float) -> None:
        """A timer has fired, and every event stored before it was due has been taken."""

    async def load(self, tx: Transaction[S], stored: Mapping[str, dict[str, bytes]]) -> S:
        return cast(S, None)

    def save(self, tx: Transaction[S]) -> int:
        """Write what has changed of `tx.state`, and return how many bytes all of it takes as stored."""
        return 0

    async def erase(self, tx: Transaction[S]) -> None:
        """Clear what shared keys hold of an agent that is being forgotten."""

    def slow_work(self) -> SlowWork[Any] | None:
        return None

    def answers(self) -> Sequence[Answer[Any, Any]]:
        return ()

    async def run(self) -> None:
        """Work of its own that no event prompts. It is cancelled when the process stops."""

    async def metrics(self) -> Iterable[Metric]:
        """Read from Redis at each scrape, so that all replicas agree."""
        return ()

    async def needed_agents(self) -> set[str]:
        """Those that must not be forgotten to make room, however briefly they were heard."""
        return set()

    async def refuse_scrape(self, request: Request) -> Response | None:
        """The refusal, if this request may not read the process's `/metrics`."""
        return None

    def reload(self, common: Settings, settings: Any) -> None:
        """Take what can change while it runs from new settings: the common ones, and its own table."""

    async def close(self) -> None:
        """Release what the worker itself opened."""

    # And it calls these.

    async def take_each(self, counted: Iterable[tuple[Transaction[S], Delivery[Any]]]) -> None:
        first_timer, passed = self.cache.timers.first, self.mesh.clock.passed
        for tx, delivery in counted:
            while first_timer()[0] < passed(delivery.time):
                await self.fire_first()
            await self.take(tx, delivery)

    async def fire_first(self) -> None:
        due, agent_name, name = self.cache.timers.first()
        tx = await self.cache.agent(agent_name)
        tx.set_timer(name, None)
        await self.wake(tx, name, self.mesh.clock.at(due))

    @asynccontextmanager
    async def updating(self) -> AsyncIterator[None]:
        """For a change that no event caused, such as an operator's. It is stored when the block ends."""
        async with self.turn():
            yield
            await self.cache.finish(all_are_urgent=True)

    async def refresh(self, agent_names: Iterable[str] | None) -> None:
        """Have these agents checkpointed, so that Redis shows their latest events. With no owner, it does."""
        with suppress(AskError):
            await sync(self.mesh.bus, self.name, False, agent_names, timeout=3, patience=0)

    async def forget(self, agent_name: str) -> None:
        async with self.turn():
            tx = await self.cache.agent(agent_name)
            # With the position, so that a crash cannot bring the agent back from events that are read again.
            await self.cache.checkpoint((), [self.cache.partitions[tx.partition]])
            await self.erase(tx := await self.cache.agent(agent_name))
            await self.cache.erase(tx)

    def defer(self, delivery: Delivery[Event]) -> None:
        """Queue an event for `slow_work`, so that it holds up no batch."""
        message_id = f"{self.name}-{delivery.sequence}-{delivery.stored_at}"
        self.cache.unsent.append(
            deferred(self.name, delivery.body, message_id, delivery.sequence, delivery.stored_at)
        )

    async def give_up(self, letters: Sequence[DeadLetter]) -> None:
        if letters:
            await self.mesh.bus.publish(letters)
            metrics.DEAD_LETTERS.labels(self.name).inc(len(letters))
            log.warning("dead letters", worker=self.name, count=len(letters), reason=letters[0].reason)


def deferred(worker: str, body: bytes, message_id: str, sequence: int, stored_at: float) -> Outgoing:
    """An event for a worker's `slow_work`, which sees it as stored at that place and time."""
    return Outgoing(work_subject(worker), b"%d %r\n%b" % (sequence, stored_at, body), message_id)
