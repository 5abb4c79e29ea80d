"""Sends pages and resolutions from the work queue, one try for each message."""

import asyncio
import json
import random
from collections import defaultdict

import httpx
import structlog

from metamesh.events.base import Wire
from metamesh.events.cause import Delivery
from metamesh.questions.base import AskError, Nothing, Question
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.pipeline.routing import ask_owner
from metamesh.runtime.worker import Worker
from metamesh_services.recovery import metrics, paging, views
from metamesh_services.recovery.cases import Cases
from metamesh_services.recovery.formats import Message
from metamesh_services.recovery.paging import Attempt
from metamesh_services.recovery.posting import GONE, post
from metamesh_services.recovery.receivers import DEFAULT, Receiver
from metamesh_services.recovery.records import IncidentRecord
from metamesh_services.recovery.store import PageDue, Records

log = structlog.get_logger()

# One receiver gets only a few of a replica's turns, so that those that hang leave room for the others.
AT_ONCE, AT_ONCE_FOR_A_RECEIVER = 64, 4
# How long a try waits for one of those turns, and about how long it is then put off.
TURN_PATIENCE, BUSY_PAUSE = 0.5, 5
# How much longer than the request a dead replica's lock on a page lasts.
LOCK_MARGIN = 5
# How long the result of a try waits for recovery to have an owner. After that, the page is sent again.
OWNER_PATIENCE = 30


class Tried(Wire):
    """How a try ended, or else until when it is put off, which uses up no try."""

    due: PageDue
    result: Attempt | float


PAGE_TRIED = Question("page_tried", "recovery", Tried, Nothing)


def _is_owed(record: IncidentRecord, due: PageDue) -> bool:
    notification = record.notifications.get(due.receiver)
    return notification is not None and (notification.owed, notification.tries) == (due.owed, due.tries)


class Sender:
    def __init__(self, worker: Worker[Records], cases: Cases) -> None:
        self._worker, self._cases, self._store, self._now = worker, cases, worker.store, worker.mesh.clock.now
        self._client: httpx.AsyncClient | None = None
        self._opening = asyncio.Lock()
        self._turns: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(AT_ONCE_FOR_A_RECEIVER)
        )

    async def on_due(self, delivery: Delivery[PageDue]) -> None:
        turns = self._turns[(due := delivery.event).receiver]
        try:
            await asyncio.wait_for(turns.acquire(), TURN_PATIENCE)
        except TimeoutError:
            return await self._tell_owner(due, self._now() + BUSY_PAUSE * random.uniform(1, 2))
        try:
            return await self._try_alone(due)
        finally:
            turns.release()

    async def _try_alone(self, due: PageDue) -> None:
        """A redelivery, or the resolution, may reach another replica while this one awaits its answer."""
        lock = self._store.fleet_key(f"paging:{due.incident_id}:{due.receiver}")
        held_ms = int((self._cases.settings.webhook_timeout + LOCK_MARGIN) * 1000)
        while not (await self._store.run([("SET", lock, 1, "NX", "PX", held_ms)]))[0]:
            await asyncio.sleep(0.2)
        try:
            if (record := await views.find(self._store, due.incident_id)) and _is_owed(record, due):
                await self._try(due, record)
        finally:
            await self._store.run([("DEL", lock)])

    async def _try(self, due: PageDue, record: IncidentRecord) -> None:
        if not (receiver := self._cases.settings.receiver_named(due.receiver)):
            return await self._note(due, Attempt("this replica's settings do not have it"))
        # By its address, so that mending that in the settings ends the hold.
        hold = self._store.fleet_key(f"receiver:{receiver.address}")
        (stored,) = await self._store.run([("GET", hold)])
        until, is_gone = json.loads(stored or "[0, false]")
        if self._now() < until:
            return await (self._note(due, GONE) if is_gone else self._tell_owner(due, until))
        attempt = await self._post(receiver, due, record)
        metrics.WEBHOOKS.labels("failed" if attempt.failure else "sent").inc()
        if attempt.hold:
            held = json.dumps([self._now() + attempt.hold, attempt == GONE])
            await self._store.run([("SET", hold, held, "EX", int(attempt.hold) + 1)])
        return await self._note(due, attempt)

    async def _post(self, receiver: Receiver, due: PageDue, record: IncidentRecord) -> Attempt:
        async with self._opening:
            # Loading the certificates takes long enough to show in the latency of actions.
            self._client = self._client or await asyncio.to_thread(httpx.AsyncClient, timeout=None)
        settings = self._cases.settings
        incident, message_id = views.row(record, settings.trace_url), f"{record.id}-{due.owed}-{record.pages}"
        linked_id = None
        if not record.detection and due.receiver != DEFAULT:
            # A team is told of its own agents only, and its token can read only their incidents.
            team = record.teams.get(due.receiver, {})
            incident, linked_id = (
                incident.model_copy(update={"agents": list(team)}),
                next(iter(team.values()), None),
            )
        message = Message(message_id, incident, due.owed == "resolution", settings.console_url, linked_id)
        return await post(self._client, receiver, message, settings.webhook_timeout)

    async def _note(self, due: PageDue, attempt: Attempt) -> None:
        metrics.PAGES.labels(due.receiver, "failed" if attempt.failure else "sent").inc()
        if attempt.failure:
            about = {"receiver": due.receiver, "incident": due.incident_id, "tries": due.tries + 1}
            log.warning(f"a {due.owed} was not delivered", error=attempt.failure, **about)
        await self._tell_owner(due, attempt)

    async def _tell_owner(self, due: PageDue, result: Attempt | float) -> None:
        try:
            await ask_owner(
                self._worker.mesh.bus, PAGE_TRIED, 0, Tried(due=due, result=result), patience=OWNER_PATIENCE
            )
        except AskError as error:
            raise UnavailableError(str(error)) from None

    async def record(self, tried: Tried) -> Nothing:
        due, result, now = tried.due, tried.result, self._now()
        async with self._worker.updating():
            tx = await self._worker.cache.agent(due.agent_name)
            async with self._cases.step(tx, [due.incident_id], now) as case:
                for incident in (each for each in case.incidents.values() if _is_owed(each, due)):
                    if isinstance(result, Attempt):
                        paging.on_attempt(case, incident, due.receiver, result, now)
                    else:
                        incident.notifications[due.receiver].due = result
        return Nothing()

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()
