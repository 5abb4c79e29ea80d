"""Confirmed publishing, for the workers and the client: send a batch, then wait for JetStream's receipts."""

import asyncio
import itertools
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from metamesh.events.codec import Outgoing

if TYPE_CHECKING:
    from nats.aio.client import Client
    from nats.aio.msg import Msg

# nats-py's size check leaves out headers, and the server closes the connection of one who oversteps.
HEADROOM = 4096
TIMEOUT = 5.0


class Failure(NamedTuple):
    """Why a message is not known to be stored. After a `permanent` one, another try is of no use."""

    reason: str
    permanent: bool = False


_UNANSWERED = Failure("JetStream did not answer in time")
# A cluster's word that the same id is on its way to being stored. A second try says whether it was.
IN_PROCESS = Failure("duplicate message id is in process")
_NO_STREAM = Failure("no stream takes them; has a metamesh worker run on this NATS?")


class Batch:
    """`failures` is by place in `messages`, and is right at any moment, as after a cancellation."""

    def __init__(self, messages: Sequence[Outgoing]) -> None:
        self.messages = messages
        self.failures = dict.fromkeys(range(len(messages)), _UNANSWERED)
        self.answered = asyncio.Event()
        self._awaited = len(messages)

    def answer(self, index: int, failure: Failure | None) -> None:
        if self.failures.get(index) is not _UNANSWERED:
            return
        if failure:
            self.failures[index] = failure
        else:
            del self.failures[index]
        self._awaited -= 1
        if not self._awaited:
            self.answered.set()


class Receipts:
    def __init__(self, connection: "Client") -> None:
        self._connection = connection
        self._batches: dict[str, Batch] = {}
        self._numbers = itertools.count()

    async def subscribe(self) -> None:
        self._inbox = self._connection.new_inbox()
        await self._connection.subscribe(f"{self._inbox}.*.*", cb=self._on_receipt)

    async def send(self, batch: Batch) -> None:
        """Publish without waiting between messages. Return once each is answered, or the time is up."""
        if not batch.messages:
            return
        prefix, publish = f"{self._inbox}.{next(self._numbers)}", self._connection.publish
        self._batches[prefix] = batch
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(TIMEOUT) as deadline:
                    for index, (subject, body, message_id) in enumerate(batch.messages):
                        headers = {"Nats-Msg-Id": message_id} if message_id else None
                        await publish(subject, body, f"{prefix}.{index}", headers)
                        # nats-py swallows a cancellation that comes while it flushes.
                        if deadline.expired():
                            return
                    await batch.answered.wait()
        finally:
            del self._batches[prefix]

    def give_up(self, failure: Failure, subject: str | None = None) -> None:
        """Stop waiting for receipts that will not come: all, or those of one subject."""
        for batch in self._batches.values():
            for index, message in enumerate(batch.messages):
                if subject in (None, message.subject):
                    batch.answer(index, failure)

    async def _on_receipt(self, message: "Msg") -> None:
        prefix, _, index = message.subject.rpartition(".")
        if batch := self._batches.get(prefix):
            batch.answer(int(index), _failure(message.data))


def _failure(receipt: bytes) -> Failure | None:
    if b'"error"' not in receipt:
        return None if receipt else _NO_STREAM
    error = json.loads(receipt)["error"]
    if error.get("description") == IN_PROCESS.reason:
        return IN_PROCESS
    return Failure(error.get("description", "refused"), permanent=error.get("code") == 400)
