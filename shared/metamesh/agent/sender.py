"""Publishing on one connection, with JetStream's acknowledgement for each event."""

import asyncio
import json
from contextlib import suppress

from nats.aio.client import Client as Connection
from nats.aio.msg import Msg

from metamesh.agent.complaints import Complaints
from metamesh.agent.draft import Draft, finish
from metamesh.agent.outbox import Outbox
from metamesh.events.base import DROPPED
from metamesh.events.codec import Outgoing
from metamesh.events.subjects import event_subject

BATCH_EVENTS, BATCH_BYTES = 500, 2**20
ACK_TIMEOUT = 5.0
# nats-py's size check leaves out headers, and the server closes the connection of one who oversteps.
HEADROOM = 4096


class Sender:
    def __init__(self, connection: Connection, outbox: Outbox, complain: Complaints) -> None:
        self._connection, self._outbox, self._complain = connection, outbox, complain
        self._replies = ""
        self._number = 0
        self._unconfirmed: dict[str, Draft] = {}
        self._awaited: set[str] = set()
        self._answered = asyncio.Event()
        self._refused = 0
        self._problem = ""

    async def start(self) -> None:
        self._replies = self._connection.new_inbox()
        await self._connection.subscribe(f"{self._replies}.*", cb=self._on_reply)

    async def send_batch(self) -> bool:
        """Whether the batch is done with. What was not confirmed goes back to the outbox."""
        batch = self._outbox.take(BATCH_EVENTS, BATCH_BYTES)
        self._unconfirmed = {f"{self._replies}.{n}": draft for n, draft in enumerate(batch, self._number)}
        self._number += len(batch)
        self._awaited = set(self._unconfirmed)
        self._refused, self._problem = 0, "JetStream did not answer in time"
        self._answered.clear()
        limit = self._connection.max_payload - HEADROOM
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(ACK_TIMEOUT):
                    for reply, draft in list(self._unconfirmed.items()):
                        try:
                            subject, body, message_id = self._finish(draft, limit)
                        except ValueError as error:
                            self._refuse(reply, f"{draft.model.__name__}: {error}")
                        else:
                            headers = {"Nats-Msg-Id": message_id} if message_id else None
                            await self._connection.publish(subject, body, reply, headers)
                    await self._answered.wait()
        finally:
            unconfirmed = list(self._unconfirmed.values())
            self._unconfirmed, self._awaited = {}, set()
            self._outbox.settle(unconfirmed, self._refused)
        if unconfirmed:
            self._complain("events are kept for another try", self._problem)
        return not unconfirmed

    def on_denied(self, error: str) -> None:
        """An event on a forbidden subject is never answered, and must not hold up the others."""
        for reply, draft in list(self._unconfirmed.items()):
            subject = event_subject(draft.model.model_fields["type"].default)
            if f'publish to "{subject}"' in error.lower():
                self._refuse(reply, error)

    def _finish(self, draft: Draft, limit: int) -> Outgoing:
        before = dict(DROPPED)
        message = finish(draft, limit)
        if bad := [name for name, count in DROPPED.items() if count != before.get(name)]:
            self._complain("a bad value was left out", f"{draft.model.__name__}: {', '.join(bad)}")
        return message

    async def _on_reply(self, message: Msg) -> None:
        reply = message.subject
        if reply not in self._awaited:
            return
        if not message.data:
            self._problem = "no stream takes them; has a metamesh worker run on this NATS?"
        elif b'"error"' in message.data:
            error = json.loads(message.data)["error"]
            self._problem = error.get("description", "refused")
            if error.get("code") == 400:
                self._refuse(reply, self._problem)
        else:
            del self._unconfirmed[reply]
        self._answer(reply)

    def _refuse(self, reply: str, why: str) -> None:
        if self._unconfirmed.pop(reply, None) is None:
            return
        self._refused += 1
        self._complain("an event was refused", why)
        self._answer(reply)

    def _answer(self, reply: str) -> None:
        self._awaited.discard(reply)
        if not self._awaited:
            self._answered.set()
