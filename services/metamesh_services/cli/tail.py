"""`metamesh tail`: events as they are stored."""

import asyncio
import json
import sys
from collections.abc import Sequence
from typing import Any

from nats.aio.msg import Msg

from metamesh.events.codec import EVENT_TYPES
from metamesh.events.subjects import DEADLETTER_STREAM, EVENT_STREAM, event_subject
from metamesh.runtime.bus import Bus, nats_outages
from metamesh.runtime.errors import StartError, UnavailableError
from metamesh.runtime.reading import read_stream
from metamesh.runtime.settings import Settings
from metamesh.runtime.streams import ensure_streams
from metamesh_services.cli.connection import connected
from metamesh_services.cli.terminal import err, print_json, say, text
from metamesh_services.cli.views import gist


def _event(message: Msg) -> dict[str, Any] | None:
    """With its type and time filled in, so that the output can be replayed."""
    try:
        fields = json.loads(message.data)
        stored_at = message.metadata.timestamp.isoformat()
        return {
            **fields,
            "type": message.subject.partition(".")[2],
            "timestamp": fields.get("timestamp") or stored_at,
        }
    except (ValueError, TypeError, RecursionError):
        # It will appear as a dead letter.
        return None


async def tail(
    settings: Settings,
    types: Sequence[str],
    agent_name: str | None,
    from_start: bool,
    follow: bool,
    as_json: bool,
) -> None:
    if unknown := set(types) - set(EVENT_TYPES):
        raise StartError(f"There is no event type {unknown.pop()!r}. Choose from {', '.join(EVENT_TYPES)}.")

    def show(message: Msg) -> None:
        event = _event(message)
        if (
            not event
            or event["type"] not in (types or EVENT_TYPES)
            or agent_name not in (None, event.get("agent_name"))
        ):
            return
        if as_json:
            print_json(event)
            sys.stdout.buffer.flush()
        else:
            when = text(f"{message.metadata.timestamp:%H:%M:%S}", "dim")
            say(when, f"{event['type']:<13}", text(event.get("agent_name") or "-", "cyan"), gist(event))

    async def read(bus: Bus, stream: str) -> None:
        with nats_outages():
            start = 1 if from_start else (await bus.jetstream.stream_info(stream)).state.last_seq + 1
        subject = event_subject(types[0]) if len(types) == 1 else None
        while True:
            try:
                async for message in read_stream(bus, stream, subject, start, follow):
                    start = message.metadata.sequence.stream + 1
                    show(message)
                return
            except UnavailableError:
                if not follow:
                    raise
                await asyncio.sleep(1)

    streams = {DEADLETTER_STREAM if name == "deadletter" else EVENT_STREAM for name in types or EVENT_TYPES}
    async with connected(settings) as bus:
        await ensure_streams(bus, settings)
        if follow and err.is_terminal:
            say(text(f"Following {bus.address}. Ctrl-C stops.", "dim"), to=err)
        await asyncio.gather(*(read(bus, stream) for stream in sorted(streams)))
