"""Turns a subscription's messages into deliveries, and those that are no events into dead letters."""

from typing import Any, NamedTuple

from nats.aio.msg import Msg

from metamesh.events.base import epoch
from metamesh.events.cause import Delivery
from metamesh.events.codec import BadEventError, decode, type_of
from metamesh.events.mesh import DeadLetter
from metamesh.events.subjects import event_subject
from metamesh.runtime.deadletters import dead_letter
from metamesh.runtime.puller import origin
from metamesh.runtime.worker import Subscription, Worker


class Parsed(NamedTuple):
    """`again` are those of the deliveries that are not their message's first."""

    deliveries: dict[Delivery[Any], Msg]
    unreadable: list[DeadLetter]
    again: list[Delivery[Any]]


class Parser:
    def __init__(self, worker: Worker, subscription: Subscription[Any]) -> None:
        self._worker, self._mesh, self._subscription = worker.name, worker.mesh, subscription

    def parse(self, messages: list[Msg]) -> Parsed:
        subscription, limits = self._subscription, self._mesh.settings.limits
        max_bytes, max_depth = limits.event_bytes, limits.depth
        latest = self._mesh.clock.now() + self._mesh.settings.delivery.future_skew
        parsed = Parsed({}, [], [])
        for message in messages:
            body = message.data
            if subscription.skip and subscription.skip(body):
                continue
            sequence, stored_at, is_first = origin(message)
            try:
                if subscription.deferred:
                    sequence, stored_at, body = _unwrap(body)
                event = decode(subscription.event, body, max_bytes, max_depth)
            except BadEventError as error:
                parsed.unreadable.append(self._dead_letter(body, str(error), sequence, stored_at))
                continue
            when = epoch(stamp) if (stamp := event.timestamp) else stored_at
            if not 0 <= when <= latest:
                when = min(stored_at, latest)
            event_id = event.id or f"seq-{sequence}-{int(stored_at * 1000)}"
            delivery = Delivery(event, event_id, when, sequence, stored_at, body)
            parsed.deliveries[delivery] = message
            if not is_first:
                parsed.again.append(delivery)
        return parsed

    def refused(self, delivery: Delivery[Any], reason: str) -> DeadLetter:
        letter = self._dead_letter(delivery.body, reason, delivery.sequence, delivery.stored_at)
        return letter.model_copy(update={"agent_name": delivery.event.agent_name, "cause_id": delivery.id})

    def _dead_letter(self, body: bytes, reason: str, sequence: int, stored_at: float) -> DeadLetter:
        return dead_letter(
            worker=self._worker,
            subject=event_subject(type_of(self._subscription.event)),
            body=body,
            reason=reason,
            sequence=sequence,
            stored_at=stored_at,
            # Leaves room for the agent's name and the event's id.
            max_bytes=self._mesh.bus.max_body - 8192,
        )


def _unwrap(deferred: bytes) -> tuple[int, float, bytes]:
    """Undo `Worker.defer`."""
    head, _, body = deferred.partition(b"\n")
    try:
        sequence, stored_at = head.split()
        return int(sequence), float(stored_at), body
    except ValueError:
        raise BadEventError("only workers may publish to metacognition.work.*") from None
