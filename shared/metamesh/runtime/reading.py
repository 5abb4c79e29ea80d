"""Reads a stream without taking anything from anyone else."""

import base64
import json
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any, NamedTuple

from dateutil.parser import isoparse
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, ConsumerInfo, DeliverPolicy

from metamesh.events.base import moment
from metamesh.events.cause import Position
from metamesh.events.subjects import EVENT_STREAM
from metamesh.runtime.bus import Bus
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.puller import Puller, is_last, origin

BATCH = 1000
# A cluster puts each new reader on a node at random, even on one that is down.
PLACEMENTS = 8
_NO_MESSAGE = 10037


class Stored(NamedTuple):
    position: Position
    subject: str
    body: bytes


class Extent(NamedTuple):
    """The two ends of a stream. An empty one's `first` is just past its `last`."""

    first: Position
    last: Position


async def _api(bus: Bus, call: str, **request: Any) -> dict[str, Any]:
    """nats-py leaves out a stream's times, and finds the next message only by a direct get."""
    reply: dict[str, Any] = json.loads(await bus.request(f"$JS.API.{call}", json.dumps(request).encode(), 5))
    if (error := reply.get("error")) and error.get("err_code") != _NO_MESSAGE:
        raise UnavailableError(f"NATS: {error.get('description')}")
    return reply


def _seconds(stamp: str) -> float:
    return max(0.0, isoparse(stamp).timestamp())


async def consumers_of(bus: Bus, stream: str) -> list[ConsumerInfo]:
    """NATS 2.9 lists one that is being deleted as null, on which nats-py's `consumers_info` fails."""
    listed = (await _api(bus, f"CONSUMER.LIST.{stream}"))["consumers"]
    return [ConsumerInfo.from_response(each) for each in listed or () if each]


async def extent(bus: Bus, stream: str) -> Extent:
    state = (await _api(bus, f"STREAM.INFO.{stream}"))["state"]
    return Extent(*(Position(state[f"{end}_seq"], _seconds(state[f"{end}_ts"])) for end in ("first", "last")))


async def read_message(bus: Bus, stream: str, sequence: int, next_on: str | None = None) -> Stored | None:
    """The message at `sequence`, or the first from there on whose subject matches `next_on`."""
    request = {"seq": sequence} | ({"next_by_subj": next_on} if next_on else {})
    if not (found := (await _api(bus, f"STREAM.MSG.GET.{stream}", **request)).get("message")):
        return None
    position = Position(found["seq"], _seconds(found["time"]))
    return Stored(position, found["subject"], base64.b64decode(found.get("data", "")).removeprefix(BOM_UTF8))


async def read_event(bus: Bus, sequence: int) -> bytes | None:
    """The body of one message of the event stream, or None if the stream no longer holds it."""
    found = await read_message(bus, EVENT_STREAM, sequence) if sequence > 0 else None
    return found and found.body


async def open_reader(bus: Bus, stream: str, subject: str | None, start: int | float) -> tuple[Puller, int]:
    """A consumer of one's own, from a sequence or else a time, and how many messages are waiting for it."""
    begin: dict[str, Any] = (
        {"deliver_policy": DeliverPolicy.BY_START_SEQUENCE, "opt_start_seq": max(start, 1)}
        if isinstance(start, int)
        else {"deliver_policy": DeliverPolicy.BY_START_TIME, "opt_start_time": moment(start)}
    )

    async def attempt() -> tuple[Puller, int]:
        config = ConsumerConfig(
            name="reader-" + bus.client.new_inbox().rpartition(".")[2],
            filter_subject=subject,
            ack_policy=AckPolicy.NONE,
            inactive_threshold=300,
            mem_storage=True,
            **begin,
        )
        puller = Puller(bus, stream, config)
        return puller, (await puller.declare()).num_pending or 0

    for _ in range(PLACEMENTS - 1):
        with suppress(UnavailableError):
            return await attempt()
    return await attempt()


async def read_stream(
    bus: Bus, stream: str, subject: str | None = None, start: int | float = 1, follow: bool = False
) -> AsyncGenerator[Msg]:
    """The messages from `start` to the end, or with `follow` for ever."""
    puller, waiting = await open_reader(bus, stream, subject, start)
    try:
        received = 0
        while waiting or follow:
            for message in (messages := await puller.fetch(BATCH)):
                if origin(message).number != (received := received + 1):
                    raise UnavailableError("NATS: messages were lost on their way from the server")
                yield message
            waiting = not is_last(messages[-1]) if messages else (await puller.info()).num_pending or 0
    finally:
        await puller.delete()
