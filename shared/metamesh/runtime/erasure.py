"""Takes text out of the streams: one agent's on request, and everyone's once it has been dealt with."""

import asyncio
import json
import re
import time
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing, suppress

from nats.js.errors import APIError

from metamesh.events import subjects
from metamesh.questions.base import STATEFUL_WORKERS, AskError, Erased, EraseRequest
from metamesh.runtime.bus import Bus, nats_outages
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.messages import peek_name
from metamesh.runtime.pipeline import feed
from metamesh.runtime.pipeline.progress import progress_of
from metamesh.runtime.pipeline.routing import sync
from metamesh.runtime.puller import origin
from metamesh.runtime.reading import consumers_of, extent, read_message, read_stream
from metamesh.runtime.settings import MINUTE, Settings

# In the order of erasing. Dead letters come last, as the others can still become one.
_SCANNED = (subjects.WORK_STREAM, subjects.EVENT_STREAM, subjects.DEADLETTER_STREAM)
# One answer works for this long, and says where the next should go on.
SECONDS_PER_ANSWER, SYNC_TIMEOUT = 3.0, 2.0
# With `store_text = false` an event stays this long, so that a detection can still name its examples.
KEPT_WITHOUT_TEXT = 30 * MINUTE
TRIM_EVERY = MINUTE
# In what does not parse, or is quoted within a dead letter.
_NAMED = re.compile(rb'"agent_name\\?"\s*:\s*\\?"?((?:[^"\\,}]|\\u[0-9a-f]{4}){1,2048})')


def _is_about(body: bytes, names: Collection[str]) -> bool:
    if (name := peek_name(body)) is not None:
        return name in names
    found = (each.decode(errors="replace").strip() for each in _NAMED.findall(body))
    return any(each in names or any(each == json.dumps(n)[1:-1] for n in names) for each in found)


async def _messages(bus: Bus, stream: str, start: int) -> AsyncGenerator[tuple[int, bytes]]:
    if stream != subjects.WORK_STREAM:
        async with aclosing(read_stream(bus, stream, start=start)) as messages:
            async for message in messages:
                yield origin(message).sequence, message.data
        return
    # A work queue allows no second consumer.
    while found := await read_message(bus, stream, start, ">"):
        yield found.position.sequence, found.body.partition(b"\n")[2]
        start = found.position.sequence + 1


async def erase(bus: Bus, request: EraseRequest) -> Erased:
    names, deadline = set(request.agent_names), time.monotonic() + SECONDS_PER_ANSWER
    if request.cursor is None:
        # What is in flight would otherwise put the agents back. A worker that is behind is not waited for.
        with suppress(TimeoutError):
            async with asyncio.timeout(SYNC_TIMEOUT):
                for worker in (*STATEFUL_WORKERS[:3], "scorer", *STATEFUL_WORKERS[3:]):
                    with suppress(AskError):
                        await sync(bus, worker, checkpoint=None, patience=0)
    first, start = request.cursor or (0, 1)
    for index, stream in list(enumerate(_SCANNED))[first:]:
        async with aclosing(_messages(bus, stream, start if index == first else 1)) as messages:
            async for sequence, body in messages:
                if _is_about(body, names):
                    # It may have been evicted or acknowledged meanwhile.
                    with nats_outages(), suppress(APIError):
                        await bus.jetstream.delete_msg(stream, sequence)
                if time.monotonic() > deadline:
                    return Erased(next=(index, sequence + 1))
    with nats_outages():
        for name in names:
            await bus.jetstream.purge_stream(subjects.AGENT_STREAM, subject=subjects.agent_subject(name))
    return Erased(is_whole=await _clear_feed(bus, names))


async def _clear_feed(bus: Bus, names: Collection[str]) -> bool:
    """Its messages hold many agents' events, so one can go only once the watchdog has stored its effects."""
    try:
        saved = await sync(bus, "watchdog", checkpoint=None, timeout=SYNC_TIMEOUT, patience=0)
    except AskError:
        async with aclosing(read_stream(bus, subjects.FEED_STREAM)) as messages:
            async for message in messages:
                if any(entry.agent_name in names for entry in feed.read_entries(message.data)):
                    return False
        return True
    await _purge(bus, subjects.FEED_STREAM, saved)
    return True


async def _purge(bus: Bus, stream: str, through: int) -> None:
    first, last = await extent(bus, stream)
    # A position past the end belongs to a stream that has since been made anew.
    if 0 < first.sequence <= through <= last.sequence:
        with nats_outages():
            await bus.jetstream.purge_stream(stream, seq=through + 1)


async def _last_before(bus: Bus, stream: str, time: float) -> int:
    _, last = await extent(bus, stream)
    async with aclosing(read_stream(bus, stream, start=time)) as messages:
        async for message in messages:
            return origin(message).sequence - 1
    return last.sequence if last.stored_at < time else 0


async def trim(bus: Bus, settings: Settings, now: float) -> None:
    """Drop what the watchdog has stored of the feed, and with `store_text = false` all that is dealt with."""
    progress = (await progress_of(bus)).values()
    for stream in (subjects.FEED_STREAM, subjects.EVENT_STREAM, subjects.DEADLETTER_STREAM):
        done = [min(each.read, each.saved) for each in progress if each.stream == stream]
        if stream == subjects.FEED_STREAM and done:
            await _purge(bus, stream, min(done))
        elif not settings.store_text and (done or stream != subjects.EVENT_STREAM):
            consumers = await consumers_of(bus, stream)
            # The operator's own workers.
            done += [
                each.ack_floor.stream_seq if each.ack_floor else 0
                for each in consumers
                if each.config.durable_name and (each.num_pending or each.num_ack_pending)
            ]
            await _purge(bus, stream, min([await _last_before(bus, stream, now - KEPT_WITHOUT_TEXT), *done]))


async def keep_trimming(bus: Bus, settings: Settings) -> None:
    while True:
        await asyncio.sleep(TRIM_EVERY)
        with suppress(UnavailableError):
            await trim(bus, settings, time.time())
