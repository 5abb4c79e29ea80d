"""A client's connection to NATS, made again for as long as the client is open.

Coroutines here run on the background thread. `open` and `wake` may be called from any thread.
"""

import asyncio
import random
import ssl
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, replace
from typing import Any

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from pydantic import OnErrorOmit

from metamesh.address import find_nats_url
from metamesh.agent import background
from metamesh.agent.inbox import Inbox
from metamesh.agent.outbox import Outbox
from metamesh.agent.sender import Sender
from metamesh.agent.warnings import ThrottledWarnings
from metamesh.events.codec import BadEventError, decode
from metamesh.events.mesh import Action
from metamesh.events.subjects import agent_subject, agent_token, own_ask_subject
from metamesh.masking import without_secrets
from metamesh.questions.base import A, AskError, Page, Q, Question
from metamesh.questions.recovery import STANDING, StandingRequest
from metamesh.receipts import HEADROOM
from metamesh.subscriptions import confirm_subscriptions

CONNECT_TIMEOUT = 4.0
SHARED_INBOX = "_INBOX"
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 2.0
# A write and its receipt cost many times what an event does. So a burst gets this long to gather, and
# a busy client leaves this long between writes. Either is added to the time from an output to its action.
LINGER, WRITE_EVERY = 0.002, 0.025
# While an action stands, ask this often whether it still does: an operator may have ended it.
RECHECK_SECONDS = 15.0
# A newer mesh may list a kind of action that this client does not know, which must not hide the others.
KNOWN_STANDING = replace(STANDING, answer=Page[OnErrorOmit[Action]])


class Connection(Client):
    async def _close(self, status: int, do_cbs: bool = True) -> None:
        # nats-py would write these to a broken socket, raise, and never say that it has closed.
        # Nothing is lost, as the outbox keeps each event until it is confirmed. These are private
        # names, so tests/library/test_nats_py.py fails if the library changes them or mends the fault.
        self._pending, self._pending_data_size = [], 0
        await super()._close(status, do_cbs)


@dataclass(frozen=True)
class Access:
    url: str | None
    credentials_file: str | None
    tls: ssl.SSLContext | None
    inbox_prefix: str


class Link:
    def __init__(
        self, agent_name: str, access: Access, outbox: Outbox, inbox: Inbox, warn: ThrottledWarnings
    ) -> None:
        self._agent_name, self._access, self._warn = agent_name, access, warn
        self._outbox, self._inbox = outbox, inbox
        self._connection: Connection | None = None
        self._problem = "not connected yet"
        self._failures, self._written_at = 0, 0.0
        self._tried = self._was_connected = self._caught_up = self._awake = False
        self._work, self._retry_now = asyncio.Event(), asyncio.Event()
        self._progress = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self.opened = False

    def open(self) -> None:
        """Several threads may get here at once, and the background thread heeds only the first."""
        self._loop = background.loop()
        # Otherwise what the link publishes would get the labels and session of the client's first caller.
        self._loop.call_soon_threadsafe(self._start, context=Context())
        self.opened = True

    @property
    def connected(self) -> bool:
        connection = self._connection
        return connection is not None and connection.is_connected

    def wake(self) -> None:
        if not self._awake:
            self._awake = True
            self._loop.call_soon_threadsafe(self._plan_write)

    async def ready(self, timeout: float) -> bool:
        await self._until(lambda: self._tried and (self._caught_up or not self.connected), timeout)
        return self.connected

    async def flush(self, timeout: float) -> bool:
        self._hurry()
        return await self._until(lambda: not self._outbox, timeout)

    async def send_rest(self, timeout: float) -> None:
        """Send what is left, unless one more try shows that the mesh is away."""
        failures = self._failures
        self._hurry()
        await self._until(lambda: not self._outbox or self._failures > failures, timeout)

    async def close(self, timeout: float) -> None:
        await self.send_rest(timeout)
        # nats-py can swallow a cancellation.
        while self._task and self._task.cancel():
            await asyncio.wait([self._task], timeout=2)
        self._problem, self._tried = "the client is closed", True
        if lost := self._outbox.abandon():
            self._warn("closed before everything was sent", f"{lost:,} events were dropped")

    async def ask(self, question: Question[Q, A], request: Q, timeout: float) -> A:
        body = request.model_dump_json().encode()
        try:
            async with asyncio.timeout(timeout):
                await self._until(lambda: self._tried, None)
                if (connection := self._connection) is None:
                    raise AskError("unavailable", self._problem)
                if len(body) > (limit := connection.max_payload - HEADROOM):
                    raise AskError(
                        "bad_request", f"the request has {len(body):,} bytes; the limit is {limit:,}"
                    )
                reply = await connection.request(self._subject(question), body, timeout)
        except nats.errors.NoRespondersError:
            raise AskError("unavailable", f"the {question.worker} worker is not running") from None
        except TimeoutError:
            raise AskError("unavailable", f"the {question.worker} worker did not answer in time") from None
        except (nats.errors.Error, OSError) as error:
            raise AskError("unavailable", f"NATS cannot be used: {error}") from None
        return question.read(reply.data)

    def _subject(self, question: Question[Q, A]) -> str:
        """An agent with an inbox of its own has a NATS user of its own, which can ask only about itself."""
        if self._access.inbox_prefix == SHARED_INBOX:
            return question.subject
        return own_ask_subject(agent_token(self._agent_name), question.name)

    def _plan_write(self) -> None:
        self._loop.call_later(max(LINGER, self._written_at + WRITE_EVERY - self._loop.time()), self._work.set)

    def _hurry(self) -> None:
        self._work.set()
        self._retry_now.set()

    def _start(self) -> None:
        self._task = self._task or self._loop.create_task(self._stay_connected())

    async def _until(self, condition: Callable[[], bool], timeout: float | None) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    await self._progress.wait()
        return condition()

    def _progressed(self) -> None:
        self._progress.set()
        self._progress.clear()

    async def _pause_after_failure(self, pause: float) -> float:
        self._failures += 1
        self._progressed()
        self._retry_now.clear()
        with suppress(TimeoutError):
            # Jittered, so that a fleet does not come back all at once.
            async with asyncio.timeout(pause * random.uniform(0.5, 1)):
                await self._retry_now.wait()
        return min(2 * pause, LONGEST_PAUSE)

    async def _stay_connected(self) -> None:
        pause = FIRST_PAUSE
        while True:
            # Looked up each time: `metamesh up` may start later, or on another port.
            url = self._access.url or find_nats_url()
            connection = Connection()
            try:
                await self._serve(connection, url)
            except Exception as error:
                reason = str(connection.last_error or error) or "no answer"
            else:
                pause, reason = FIRST_PAUSE, "the connection was lost"
            finally:
                self._connection = None
                with suppress(Exception):
                    async with asyncio.timeout(1):
                        await connection.close()
            self._problem = without_secrets(f"NATS at {url} cannot be used: {reason}")
            self._tried = True
            self._warn("events are buffered until the mesh is back", self._problem)
            pause = await self._pause_after_failure(pause)

    async def _serve(self, connection: Connection, url: str) -> None:
        """Returns when the connection is lost."""
        lost = asyncio.Event()
        sender = Sender(connection, self._outbox, self._warn)

        async def on_error(error: Exception) -> None:
            if "permissions violation" in str(error).lower():
                self._warn("NATS refused a subject", error)
                sender.on_denied(str(error))

        async def on_close() -> None:
            lost.set()

        async with asyncio.timeout(CONNECT_TIMEOUT):
            await connection.connect(error_cb=on_error, closed_cb=on_close, **self._options(url))
            await sender.start()
            await connection.subscribe(agent_subject(self._agent_name), cb=self._on_action)
            await confirm_subscriptions(connection)
        self._connection, self._tried, self._caught_up = connection, True, False
        self._progressed()
        duties = [asyncio.create_task(duty) for duty in (lost.wait(), self._send(sender), self._catch_up())]
        try:
            done, _ = await asyncio.wait(duties, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for duty in duties:
                duty.cancel()
            await asyncio.gather(*duties, return_exceptions=True)
        done.pop().result()

    def _options(self, url: str) -> dict[str, Any]:
        return {
            "servers": [server.strip() for server in url.split(",")],
            "name": "metamesh client",
            "user_credentials": self._access.credentials_file,
            "tls": self._access.tls,
            "inbox_prefix": self._access.inbox_prefix,
            # One way back for every failure, including those after which nats-py gives up.
            "allow_reconnect": False,
            "max_reconnect_attempts": 1,
            "reconnect_time_wait": 0,
            "connect_timeout": 1,
            "ping_interval": 5,
        }

    async def _send(self, sender: Sender) -> None:
        pause = FIRST_PAUSE
        while True:
            while self._outbox:
                self._written_at = self._loop.time()
                pause = FIRST_PAUSE if await sender.send_batch() else await self._pause_after_failure(pause)
                self._progressed()
            self._work.clear()
            self._awake = False
            if not self._outbox:
                await self._work.wait()

    async def _catch_up(self) -> None:
        """Learn what was decided while this client could not hear. Recovery itself may be away."""
        answered, pause = False, FIRST_PAUSE
        # Before its first connection the mesh knows nothing of this client's runs.
        again, self._was_connected = self._was_connected, True
        while True:
            held = self._inbox.standing()
            if held or not answered:
                with suppress(AskError, ValueError):
                    request = StandingRequest(agent_name=self._agent_name, with_runs=again and not answered)
                    page = await self.ask(KNOWN_STANDING, request, CONNECT_TIMEOUT)
                    self._inbox.reconcile(held, page.items)
                    answered = True
            self._caught_up = True
            self._progressed()
            pause = RECHECK_SECONDS if answered else min(2 * pause, RECHECK_SECONDS)
            await asyncio.sleep(pause)

    async def _on_action(self, message: Msg) -> None:
        try:
            action = decode(Action, message.data)
        except BadEventError as error:
            self._warn("an action could not be read", error)
        else:
            if action.agent_name == self._agent_name:
                self._inbox.receive(action)
