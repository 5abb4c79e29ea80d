"""What the gateway's replicas share, in JetStream: recent traces, their timers, and a tally of skips.

Redis would not do: the gateway takes events while it is away, and `store_text` can forbid it text.
"""

from secrets import token_hex
from typing import Generic, TypeVar

import msgspec
from nats.js.api import AckPolicy, ConsumerConfig
from nats.js.errors import APIError, NotFoundError

from metamesh.events.codec import Outgoing
from metamesh.events.subjects import TRACE_STREAM, trace_subject
from metamesh.runtime.bus import Bus, nats_outages
from metamesh.runtime.puller import Puller

T = TypeVar("T")

_NO_MESSAGE, _WRONG_SEQUENCE = 10037, 10071


class Records(Generic[T]):
    """Values under keys. A write succeeds only if nobody else has written since it was read."""

    def __init__(self, bus: Bus, part: str, model: type[T]) -> None:
        self._bus, self._part, self._decoder = bus, part, msgspec.json.Decoder(model)

    async def read(self, key: str) -> tuple[T | None, int]:
        with nats_outages():
            try:
                found = await self._bus.jetstream.get_last_msg(TRACE_STREAM, trace_subject(self._part, key))
            except NotFoundError as error:
                if error.err_code != _NO_MESSAGE:
                    raise
                return None, 0
        return self._decoder.decode(found.data or b""), found.seq or 0

    async def write(self, key: str, body: bytes, revision: int) -> bool:
        headers = {"Nats-Expected-Last-Subject-Sequence": str(revision)}
        with nats_outages():
            try:
                await self._bus.jetstream.publish(trace_subject(self._part, key), body, headers=headers)
            except APIError as error:
                if error.err_code != _WRONG_SEQUENCE:
                    raise
                return False
        return True


class Timer(msgspec.Struct):
    due: float
    trace_ids: list[str]

    def message(self) -> Outgoing:
        return Outgoing(trace_subject("timer", token_hex(8)), msgspec.json.encode(self))


def timers(bus: Bus, ack_wait: float) -> Puller:
    config = ConsumerConfig(
        name="gateway-timers",
        durable_name="gateway-timers",
        filter_subject=trace_subject("timer", "*"),
        ack_policy=AckPolicy.EXPLICIT,
        ack_wait=ack_wait,
        max_ack_pending=-1,
    )
    return Puller(bus, TRACE_STREAM, config)
