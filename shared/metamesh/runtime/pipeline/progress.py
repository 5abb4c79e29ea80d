"""How far each worker has got. It is kept in JetStream, so it can be read while the worker is down."""

import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

from pydantic import BaseModel

from metamesh.events.codec import Outgoing
from metamesh.events.subjects import PROGRESS_STREAM, WORK_STREAM, progress_subject, work_subject
from metamesh.questions.base import STATEFUL_WORKERS
from metamesh.runtime.bus import Bus, nats_outages
from metamesh.runtime.reading import consumers_of, read_message
from metamesh.runtime.settings import DAY
from metamesh.runtime.store import PARTITIONS


class Progress(BaseModel):
    """The sequences are those of the partition that is furthest behind."""

    stream: str
    read: int
    saved: int
    # Evicted unread. A message's type is gone with it, so some may be of types that the worker skips.
    lost: int = 0
    lost_at: float = 0.0

    @classmethod
    def of(cls, stream: str, stored: Mapping[bytes, bytes]) -> "Progress":
        sequences = [stored.get(b"%d" % number, b"0 0").split() for number in range(PARTITIONS)]
        read, saved = (min(map(int, column)) for column in zip(*sequences, strict=True))
        lost, lost_at = int(stored.get(b"lost", 0)), float(stored.get(b"lost_at", 0))
        return cls(stream=stream, read=read, saved=saved, lost=lost, lost_at=lost_at)

    def message(self, worker: str) -> Outgoing:
        return Outgoing(progress_subject(worker), self.model_dump_json().encode())


async def progress_of(bus: Bus, workers: Collection[str] = STATEFUL_WORKERS) -> dict[str, Progress]:
    """A worker that has never run has none."""
    found = {name: await read_message(bus, PROGRESS_STREAM, 1, progress_subject(name)) for name in workers}
    return {name: Progress.model_validate_json(each.body) for name, each in found.items() if each}


class Backlog(NamedTuple):
    """`age` is that of the oldest waiting message. At an `eviction_ratio` of 1 it is lost."""

    worker: str
    queue: str
    messages: int
    age: float = 0.0
    eviction_ratio: float = 0.0
    lost: int = 0
    lost_at: float = 0.0

    @property
    def has_lost_lately(self) -> bool:
        return self.lost > 0 and time.time() - self.lost_at < DAY


async def _behind(bus: Bus, stream: str, after: int, subject: str) -> tuple[int, int, float, float]:
    """How many messages follow a sequence, and how many of those are gone; the oldest's age and ratio."""
    with nats_outages():
        info = await bus.jetstream.stream_info(stream)
    config, state = info.config, info.state
    evicted = max(0, state.first_seq - 1 - after) if after else 0
    if not (oldest := await read_message(bus, stream, after + 1, subject)):
        return 0, evicted, 0.0, 0.0
    age, count = (
        max(0.0, time.time() - oldest.position.stored_at),
        state.last_seq - oldest.position.sequence + 1,
    )
    share = min(1.0, count / max(state.messages, 1))
    used = (age, config.max_age), (share * state.bytes, config.max_bytes), (count, config.max_msgs)
    ratio = max((amount / limit for amount, limit in used if limit and limit > 0), default=0.0)
    return max(count, 1), evicted, age, min(1.0, ratio)


async def backlogs(bus: Bus, workers: Collection[str] = STATEFUL_WORKERS) -> list[Backlog]:
    """Two for each worker: its events, and its `deferred` work."""
    found = []
    for name, progress in (await progress_of(bus, workers)).items():
        count, evicted, age, ratio = await _behind(bus, progress.stream, progress.read, ">")
        # A worker that is down has yet to count its loss. One that is up is only a moment ahead of `read`.
        uncounted = evicted if age > 10 else 0
        lost_at = time.time() if uncounted else progress.lost_at
        found.append(Backlog(name, "events", count, age, ratio, progress.lost + uncounted, lost_at))
    for queue in await consumers_of(bus, WORK_STREAM):
        if (name := queue.name.removesuffix("-deferred")) in workers:
            waiting = (queue.num_pending or 0) + (queue.num_ack_pending or 0)
            oldest = (await _behind(bus, WORK_STREAM, 0, work_subject(name)))[2:] if waiting else ()
            found.append(Backlog(name, "deferred", waiting, *oldest))
    return found
