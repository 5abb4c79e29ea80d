"""What a service declares, and what the runtime hands it."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from prometheus_client import Metric
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from metamesh.events.base import Event
from metamesh.events.cause import Delivery
from metamesh.events.codec import Outgoing
from metamesh.events.subjects import work_subject
from metamesh.questions.base import A, Q, Question
from metamesh.runtime.bus import Bus
from metamesh.runtime.clock import Clock
from metamesh.runtime.database import Database
from metamesh.runtime.model import Model
from metamesh.runtime.settings import Settings
from metamesh.runtime.store import Store

E = TypeVar("E", bound=Event)


@dataclass(frozen=True)
class Mesh:
    """One process's connections. `model` is None unless the operator configured one."""

    settings: Settings
    bus: Bus
    database: Database
    clock: Clock
    model: Model | None


@dataclass(frozen=True)
class Subscription(Generic[E]):
    """Events of one type, acknowledged when `handle` returns.

    `handle` gets whole batches, one at a time. For slow work, set `concurrency`: that many calls
    run at once, each with one event. With `deferred`, it gets what the worker passed to `defer`.
    With a `queue`, it gets what other workers have `queued` there.
    `skip` drops a message by its raw bytes, before the cost of parsing it.
    A batch waits briefly until the worker has handled the earlier events of the types in `after`.
    """

    event: type[E]
    handle: Callable[[list[Delivery[E]]], Awaitable[None]]
    concurrency: int | None = None
    deferred: bool = False
    skip: Callable[[bytes], bool] | None = None
    queue: str | None = None
    after: tuple[type[Event], ...] = ()


@dataclass(frozen=True)
class Answer(Generic[Q, A]):
    """`reply` raises `AskError` to refuse."""

    question: Question[Q, A]
    reply: Callable[[Q], Awaitable[A]]


class Worker:
    name: ClassVar[str]
    # The names of the Redis keys that it keeps for each agent. Empty if it needs no Redis.
    parts: ClassVar[tuple[str, ...]] = ()
    # Served on the process's port, under the runtime's own routes.
    app: ASGIApp | None = None

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        self.store = Store(self.name, self.parts, mesh.database, mesh.bus, mesh.settings)

    def subscriptions(self) -> Sequence[Subscription[Any]]:
        """A replay takes them in this order, so list causes before their effects."""
        return ()

    def answers(self) -> Sequence[Answer[Any, Any]]:
        return ()

    async def run(self) -> None:
        """Work of its own that no event prompts. It is cancelled when the process stops."""

    async def tick(self, until: float) -> None:
        """Timers are due, and every event stored before `until` is handled: call `store.fire`."""

    async def metrics(self) -> Iterable[Metric]:
        """Read from Redis at each scrape, so that all replicas agree."""
        return ()

    async def needed_agents(self) -> set[str]:
        """Those that must not be forgotten to make room, however briefly they were heard."""
        return set()

    async def refuse_scrape(self, request: Request) -> Response | None:
        """The refusal, if this request may not read the process's `/metrics`."""
        return None

    async def forget(self, agent_name: str) -> None:
        """Extend this to clear what the worker keeps of an agent in shared keys."""
        await self.store.forget(agent_name)

    def reload(self, common: Settings, settings: Any) -> None:
        """Take what can change while it runs from new settings: the common ones, and its own table."""

    async def close(self) -> None:
        """Release what the worker itself opened."""

    async def defer(self, deliveries: Iterable[Delivery[Event]]) -> None:
        """Queue events for the `deferred` subscription, so that slow work holds up no batch."""
        await self.mesh.bus.send(
            [
                deferred(
                    self.name, d.body, f"{self.name}-{d.sequence}-{d.stored_at}", d.sequence, d.stored_at
                )
                for d in deliveries
            ]
        )


def queued(worker: str, queue: str, event: Event) -> Outgoing:
    """A message that is only for this worker, and is deleted once it is handled."""
    return Outgoing(work_subject(f"{worker}-{queue}"), event.model_dump_json().encode())


def deferred(worker: str, body: bytes, message_id: str, sequence: int, stored_at: float) -> Outgoing:
    """An event for a worker's `deferred` subscription, which sees it as stored at that place and time."""
    return Outgoing(work_subject(worker), b"%d %r\n%b" % (sequence, stored_at, body), message_id)
