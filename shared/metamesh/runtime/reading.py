"""Reads a stream without taking anything from the workers."""

from codecs import BOM_UTF8
from collections.abc import AsyncIterator
from contextlib import suppress

from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy
from nats.js.errors import NotFoundError

from metamesh.events.subjects import EVENT_STREAM
from metamesh.runtime.bus import Bus, nats_outages
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.puller import Puller

BATCH = 1000
# A cluster puts each new reader on a node at random, even on one that is down.
PLACEMENTS = 8


async def read_event(bus: Bus, sequence: int) -> bytes | None:
    """The body of one message of the event stream, or None if the stream no longer holds it."""
    with nats_outages(), suppress(NotFoundError):
        return ((await bus.jetstream.get_msg(EVENT_STREAM, sequence)).data or b"").removeprefix(BOM_UTF8)
    return None


async def _reader(bus: Bus, stream: str, subject: str | None, start: int) -> Puller:
    config = ConsumerConfig(
        name="reader-" + bus.client.new_inbox().rpartition(".")[2],
        filter_subject=subject,
        ack_policy=AckPolicy.NONE,
        deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
        opt_start_seq=start,
        inactive_threshold=300,
    )
    puller = Puller(bus, stream, config)
    await puller.declare()
    return puller


async def read_stream(
    bus: Bus, stream: str, subject: str | None = None, start: int = 1, follow: bool = False
) -> AsyncIterator[Msg]:
    """The messages from sequence `start` to the end, or with `follow` for ever."""
    for _ in range(PLACEMENTS - 1):
        with suppress(UnavailableError):
            puller = await _reader(bus, stream, subject, start)
            break
    else:
        puller = await _reader(bus, stream, subject, start)
    try:
        while (messages := await puller.fetch(BATCH, wait=follow)) or follow:
            for message in messages:
                yield message
    finally:
        with suppress(UnavailableError):
            await puller.delete()
