"""The connection to NATS: confirmed publishes, and questions asked and answered."""

import asyncio
import ssl
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import nats.errors
import structlog
from faststream.nats import NatsBroker
from faststream.nats.security import NatsCredentials, NatsSecurity
from nats.aio.client import Client
from nats.js import JetStreamContext

from metamesh.address import find_nats_url
from metamesh.events.base import Event
from metamesh.events.codec import Outgoing, encode
from metamesh.masking import without_secrets
from metamesh.questions.base import A, AskError, Q, Question
from metamesh.receipts import HEADROOM, IN_PROCESS, Batch, Failure, Receipts
from metamesh.runtime import transport
from metamesh.runtime.errors import StartError, UnavailableError
from metamesh.runtime.settings import NatsSettings, Settings
from metamesh.subscriptions import confirm_subscriptions

log = structlog.get_logger()

ASK_TIMEOUT = 10.0
CONNECT_TIMEOUT = 4.0
IN_PROCESS_TRIES, IN_PROCESS_PAUSE = 20, 0.05


@contextmanager
def nats_outages() -> Iterator[None]:
    try:
        yield
    except (nats.errors.Error, OSError) as error:
        raise UnavailableError(f"NATS: {without_secrets(str(error)) or type(error).__name__}") from error


def _security(settings: NatsSettings) -> NatsSecurity | None:
    context = None
    if settings.ca_file or settings.cert_file:
        try:
            context = ssl.create_default_context(cafile=settings.ca_file)
            if settings.cert_file:
                context.load_cert_chain(settings.cert_file, settings.key_file)
        except OSError as error:
            raise StartError(f"The TLS files under [nats] cannot be used: {error}") from None
    if settings.credentials_file:
        return NatsCredentials.from_file(settings.credentials_file, ssl_context=context)
    return NatsSecurity(ssl_context=context) if context else None


async def _raw(message: Any) -> bytes:
    return bytes(message.body)


class Bus:
    def __init__(self, settings: Settings) -> None:
        url = settings.nats_url.get_secret_value() if settings.nats_url else find_nats_url(settings.data_dir)
        transport.install()
        self.address = without_secrets(url)
        self.connected_at = 0.0
        self.on_sent: Callable[[Sequence[Outgoing]], None] | None = None
        self._client: Client | None = None
        self._last_error = "no answer"
        self._receipts: Receipts | None = None
        self._broker = NatsBroker(
            [server.strip() for server in url.split(",")],
            name="metamesh",
            security=_security(settings.nats),
            # Once reconnects run out, the process would be alive and deaf.
            max_reconnect_attempts=-1,
            reconnect_time_wait=1,
            ping_interval=5,
            graceful_timeout=2,
            error_cb=self._on_error,
            disconnected_cb=self._on_disconnect,
            reconnected_cb=self._on_reconnect,
            logger=None,
            apply_types=False,
            serializer=None,
            decoder=_raw,
        )

    async def _on_error(self, error: Exception) -> None:
        text = without_secrets(str(error)) or type(error).__name__
        if text != self._last_error and self._client is not None:
            log.warning("NATS connection problem", error=text)
        self._last_error = text

    async def _on_disconnect(self) -> None:
        if self._receipts:
            self._receipts.give_up(Failure("the connection was lost"))

    async def _on_reconnect(self) -> None:
        self.connected_at = time.monotonic()
        self._last_error = "no answer"
        log.info("reconnected to NATS")

    async def wait_closed(self) -> None:
        """Return if the server ends the connection for good. nats-py's callback for that can be lost."""
        while not (self._client and self._client.is_closed):
            await asyncio.sleep(1)

    async def connect(self) -> None:
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                client = await self._broker.connect()
        except (nats.errors.Error, OSError, ValueError) as error:
            reason = without_secrets(str(error)) or self._last_error
            if "authoriz" in reason.lower() or "invalid" in reason.lower():
                raise StartError(f"NATS at {self.address} cannot be used: {reason}") from None
            raise UnavailableError(f"NATS: cannot reach {self.address}: {reason}") from None
        if self._client is None:
            self._client = client
            self.connected_at = time.monotonic()
            self._receipts = Receipts(client)
            await self._receipts.subscribe()

    def problem(self) -> str | None:
        connected = self._client is not None and self._client.is_connected
        return None if connected else f"NATS: not connected to {self.address}"

    @property
    def client(self) -> Client:
        if self._client is None or not self._client.is_connected:
            raise UnavailableError(self.problem())
        return self._client

    @property
    def jetstream(self) -> JetStreamContext:
        return self.client.jetstream()

    @property
    def max_body(self) -> int:
        return (self._client.max_payload if self._client else 2**20) - HEADROOM

    async def publish(self, events: Iterable[Event]) -> None:
        await self.send([message for event in events for message in encode(event)])

    async def send(self, messages: Sequence[Outgoing]) -> None:
        """Return once JetStream has stored them all."""
        if not messages:
            return
        if self._receipts is None or self.problem():
            raise UnavailableError(self.problem())
        if (largest := max(len(message.body) for message in messages)) > self.max_body:
            raise ValueError(f"a message of {largest:,} bytes is more than NATS takes")
        waiting = messages
        for tries_left in reversed(range(IN_PROCESS_TRIES)):
            batch = Batch(waiting)
            with nats_outages():
                await self._receipts.send(batch)
            if failure := next(
                (f for f in batch.failures.values() if f is not IN_PROCESS or not tries_left), None
            ):
                raise UnavailableError(f"NATS: events were not stored: {failure.reason}")
            if not (waiting := [waiting[index] for index in batch.failures]):
                break
            await asyncio.sleep(IN_PROCESS_PAUSE)
        if self.on_sent:
            self.on_sent(messages)

    @property
    def server_run(self) -> str | None:
        """Changes each time that a single server starts. None in a cluster, whose servers each have one."""
        info = self.client._server_info
        return None if info.get("cluster") else str(info["server_id"])

    async def request(self, subject: str, body: bytes, timeout: float) -> bytes:
        with nats_outages():
            return bytes((await self.client.request(subject, body, timeout)).data)

    async def ask(self, question: Question[Q, A], request: Q, timeout: float = ASK_TIMEOUT) -> A:
        body = request.model_dump_json().encode()
        if len(body) > self.max_body:
            raise AskError(
                "bad_request", f"the request has {len(body):,} bytes; the limit is {self.max_body:,}"
            )
        try:
            reply = await self.client.request(question.subject, body, timeout)
        except nats.errors.NoRespondersError:
            absent = "no worker is" if question.worker == "any" else f"the {question.worker} worker is not"
            raise AskError("unavailable", f"{absent} running") from None
        except TimeoutError:
            raise AskError("unavailable", f"the {question.worker} worker did not answer in time") from None
        except (nats.errors.Error, UnavailableError) as error:
            raise AskError("unavailable", str(error)) from None
        return question.read(reply.data)

    def answer(self, subject: str, queue: str, reply: Callable[[bytes], Awaitable[bytes]]) -> None:
        """Replicas in one `queue` share the questions; with none, each replica answers."""
        self._broker.subscriber(subject, queue=queue, max_workers=32)(reply)

    def answer_by_subject(
        self, pattern: str, queue: str, reply: Callable[[str, bytes], Awaitable[bytes]]
    ) -> None:
        """As `answer`, for a pattern with wildcards. `reply` is also given each question's subject."""

        async def with_subject(body: bytes) -> bytes:
            return await reply(self._broker.context.get_local("message").raw_message.subject, body)

        self.answer(pattern, queue, with_subject)

    async def start_answering(self) -> None:
        with nats_outages():
            await self._broker.start()
            await confirm_subscriptions(self.client)

    async def close(self) -> None:
        client, self._client = self._client, None
        if client is None:
            return
        # Draining sends the last acknowledgements, but needs a server.
        # nats-py raises AttributeError if that goes away meanwhile.
        with suppress(nats.errors.Error, OSError, AttributeError):
            async with asyncio.timeout(3):
                await self._broker.stop()
        with suppress(nats.errors.Error, OSError, AttributeError):
            await client.close()
