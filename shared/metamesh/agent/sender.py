"""Sends the outbox on one connection, and keeps each event until JetStream has stored or refused it."""

import re

from nats.aio.client import Client as Connection

from metamesh.agent.draft import Draft, finish
from metamesh.agent.outbox import Outbox
from metamesh.agent.warnings import ThrottledWarnings
from metamesh.events.base import DROPPED
from metamesh.events.codec import Outgoing
from metamesh.receipts import HEADROOM, Batch, Failure, Receipts

BATCH_EVENTS, BATCH_BYTES = 500, 2**20


class Sender:
    def __init__(self, connection: Connection, outbox: Outbox, warn: ThrottledWarnings) -> None:
        self._connection, self._outbox, self._warn = connection, outbox, warn
        self._receipts = Receipts(connection)

    async def start(self) -> None:
        await self._receipts.subscribe()

    async def send_batch(self) -> bool:
        """Whether the batch is done with. What was not confirmed goes back to the outbox."""
        taken = self._outbox.take(BATCH_EVENTS, BATCH_BYTES)
        valid = [(draft, message) for draft in taken if (message := self._finish(draft))]
        batch = Batch([message for _, message in valid])
        try:
            await self._receipts.send(batch)
        finally:
            again = [valid[index][0] for index, failure in batch.failures.items() if not failure.permanent]
            stored = len(valid) - len(batch.failures)
            self._outbox.settle(again, refused=len(taken) - stored - len(again))
        for reason, permanent in batch.failures.values():
            self._warn("an event was refused" if permanent else "events are kept for another try", reason)
        return not again

    def on_denied(self, error: str) -> None:
        """An event on a forbidden subject is never answered, and must not hold up the others."""
        if denied := re.search(r'publish to "([^"]+)"', error.lower()):
            self._receipts.give_up(Failure(error, permanent=True), denied[1])

    def _finish(self, draft: Draft) -> Outgoing | None:
        before = dict(DROPPED)
        try:
            message = finish(draft, self._connection.max_payload - HEADROOM)
        except ValueError as error:
            self._warn("an event was refused", f"{draft.model.__name__}: {error}")
            return None
        if bad := [name for name, count in DROPPED.items() if count != before.get(name)]:
            self._warn("a bad value was left out", f"{draft.model.__name__}: {', '.join(bad)}")
        return message
