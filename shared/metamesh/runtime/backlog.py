"""How far behind each worker's consumers are, read from JetStream, so also for a worker that is down."""

import json
import time
from collections.abc import Collection
from typing import NamedTuple

from dateutil.parser import isoparse
from nats.js.api import ConsumerInfo, StreamInfo

from metamesh.events.subjects import EVENT_STREAM, WORK_STREAM
from metamesh.questions.base import STATEFUL_WORKERS
from metamesh.runtime.bus import Bus, nats_outages


class Backlog(NamedTuple):
    """`age` is that of the oldest unacknowledged message. At an `eviction_ratio` of 1 it is lost."""

    worker: str
    consumer: str
    messages: int
    age: float = 0.0
    eviction_ratio: float = 0.0


def unacknowledged(consumer: ConsumerInfo) -> int:
    return (consumer.num_pending or 0) + (consumer.num_ack_pending or 0)


def ack_floor(consumer: ConsumerInfo) -> int:
    """The stream sequence up to which it has acknowledged every message."""
    return consumer.ack_floor.stream_seq if consumer.ack_floor else 0


def has_settled(consumer: ConsumerInfo, sequence: int) -> bool:
    """Whether it is done with every message up to this stream sequence."""
    return not unacknowledged(consumer) or ack_floor(consumer) >= sequence


async def has_caught_up(bus: Bus, consumer: str, sequence: int) -> bool:
    """`has_settled`, for a consumer of the event stream by its name."""
    with nats_outages():
        return has_settled(await bus.jetstream.consumer_info(EVENT_STREAM, consumer), sequence)


async def _oldest(bus: Bus, stream: StreamInfo, consumer: ConsumerInfo) -> tuple[float, float]:
    # nats-py offers `next_by_subj` only for direct gets, which the operator's stream may not allow.
    request = {"seq": ack_floor(consumer) + 1, "next_by_subj": consumer.config.filter_subject}
    reply = await bus.client.request(
        f"$JS.API.STREAM.MSG.GET.{stream.config.name}", json.dumps(request).encode(), 2
    )
    if not (message := json.loads(reply.data).get("message")):
        return 0.0, 0.0
    age = max(0.0, time.time() - isoparse(message["time"]).timestamp())
    config, state = stream.config, stream.state
    behind = min(1.0, (state.last_seq - message["seq"] + 1) / max(state.messages, 1))
    used = (
        (age, config.max_age),
        (behind * state.bytes, config.max_bytes),
        (behind * state.messages, config.max_msgs),
    )
    return age, min(1.0, max((amount / limit for amount, limit in used if limit and limit > 0), default=0.0))


async def backlogs(bus: Bus, workers: Collection[str] = STATEFUL_WORKERS) -> list[Backlog]:
    found = []
    with nats_outages():
        for name in (EVENT_STREAM, WORK_STREAM):
            stream = await bus.jetstream.stream_info(name)
            for consumer in await bus.jetstream.consumers_info(name):
                if (worker := consumer.name.partition("-")[0]) in workers:
                    messages = unacknowledged(consumer)
                    oldest = await _oldest(bus, stream, consumer) if messages else (0.0, 0.0)
                    found.append(Backlog(worker, consumer.name, messages, *oldest))
    return found
