"""Sends streams of events through the real workers, on throwaway servers and a virtual clock."""

import asyncio
import json
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from itertools import islice
from math import inf
from pathlib import Path
from statistics import median
from typing import Any

from metamesh.events.codec import Outgoing
from metamesh.events.subjects import event_subject
from metamesh.runtime.clock import VirtualClock
from metamesh.runtime.host import Host
from metamesh.runtime.process import collect_rarely
from metamesh_services.cli.config import MeshSettings
from metamesh_services.cli.private import private_servers
from metamesh_services.cli.wiring import build_host

Event = dict[str, Any]

# A stream's output N is stamped N seconds after this.
START = 1_767_225_600
AGENTS_AT_ONCE, BATCH = 8, 1000


@asynccontextmanager
async def running(workers: Sequence[str], clock: VirtualClock, **settings: Any) -> AsyncIterator[Host]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        private_servers(MeshSettings.model_validate(settings), Path(scratch), throwaway=True) as private,
    ):
        host = build_host(workers, private, clock)
        await host.connect()
        collect_rarely()
        try:
            yield host
        finally:
            await host.stop()


def outgoing(event: Event) -> Outgoing:
    return Outgoing(event_subject(event["type"]), json.dumps(event).encode())


async def _detect(streams: Iterable[list[Event]], settings: dict[str, Any]) -> list[list[Event]]:
    clock, found, count = VirtualClock(START), defaultdict(list), 0

    def watch(messages: Sequence[Outgoing]) -> None:
        for subject, body, _ in messages:
            if subject == event_subject("deadletter"):
                raise SystemExit(f"A dead letter: {json.loads(body)['reason']}")
            if (
                subject == event_subject("detection")
                and "since" in (detection := json.loads(body))["evidence"]
            ):
                index = round(datetime.fromisoformat(detection["timestamp"]).timestamp() - START)
                found[detection["agent_name"]].append(detection | {"index": index})

    async with running(["scorer", "watchdog"], clock, **settings) as host:
        host.mesh.bus.on_sent, waiting = watch, iter(streams)
        while group := list(islice(waiting, AGENTS_AT_ONCE)):
            named = [
                event | {"agent_name": str(n)} for n, stream in enumerate(group, count) for event in stream
            ]
            named.sort(key=lambda event: event["timestamp"])
            count += len(group)
            for first in range(0, len(named), BATCH):
                batch = named[first : first + BATCH]
                clock.set_to(batch[-1]["timestamp"])
                await host.mesh.bus.send([outgoing(event) for event in batch])
                await host.settle()
    return [sorted(found[str(n)], key=lambda detection: detection["index"]) for n in range(count)]


def detections(streams: Iterable[list[Event]], **settings: Any) -> list[list[Event]]:
    """For each stream, what was detected of its whole agent, each with the `index` of its output."""
    return asyncio.run(_detect(streams, settings))


def redis_bytes(events: list[Event]) -> dict[str, int]:
    """What each key of one agent takes, by worker and part."""

    async def measure() -> dict[str, int]:
        clock = VirtualClock(events[-1]["timestamp"])
        async with running(["scorer", "watchdog"], clock) as host:
            await host.mesh.bus.send([outgoing(event | {"agent_name": "a"}) for event in events])
            await host.settle()
            (keys,) = await host.mesh.database.run([("KEYS", "*:a")])
            sizes = await host.mesh.database.run([("MEMORY", "USAGE", key, "SAMPLES", 0) for key in keys])
        return {" ".join(key.decode().split(":")[2:4]): size for key, size in zip(keys, sizes, strict=True)}

    return asyncio.run(measure())


def delay(found: Iterable[Event], change: int) -> float:
    """How many outputs from the change on it took."""
    return min((each["index"] + 1 - change for each in found if each["index"] >= change), default=inf)


def caught(delays: Sequence[float], within: int) -> str:
    share = sum(each <= within for each in delays) / len(delays)
    return f"{share:.1%} of {len(delays)}, median {median(delays):g}"


def per_100k(alarms: int, outputs: int) -> str:
    return f"{100_000 * alarms / outputs:.1f} per 100,000 ({alarms} in {outputs:,})"
