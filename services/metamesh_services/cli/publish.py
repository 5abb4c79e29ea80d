"""`metamesh publish`: a file's events onto a running mesh."""

import asyncio
import queue
import threading
import time
from secrets import token_hex

from metamesh.events.codec import Outgoing
from metamesh.events.subjects import event_subject
from metamesh.runtime.bus import Bus
from metamesh.runtime.errors import StartError, UnavailableError
from metamesh.runtime.settings import Settings
from metamesh.runtime.streams import ensure_streams
from metamesh_services.cli.connection import connected
from metamesh_services.cli.files.events import Row
from metamesh_services.cli.intake import Intake
from metamesh_services.cli.terminal import counted, print_json, say

BATCH = 200
# Inside JetStream's two-minute window, in which it drops what is sent again.
PATIENCE = 60.0


async def _send(bus: Bus, rows: list[Row], attempt: str, stored: str) -> None:
    messages = [
        Outgoing(event_subject(row.event.type), row.body, f"{attempt}-{number}")
        for number, row in enumerate(rows)
    ]
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return await bus.send(messages)
        except UnavailableError as error:
            if time.monotonic() > deadline:
                raise StartError(f"{error}\n{stored} stored.") from None
            await asyncio.sleep(1)


async def publish(intake: Intake, settings: Settings, as_json: bool) -> None:
    # Read in a thread, so that rows from a slow pipe go out as they come.
    waiting: queue.Queue[Row | BaseException | None] = queue.Queue(BATCH)

    def read() -> None:
        try:
            for row in intake.rows():
                waiting.put(row)
            waiting.put(None)
        except BaseException as error:
            waiting.put(error)

    async with connected(settings) as bus:
        await ensure_streams(bus, settings)
        threading.Thread(target=read, daemon=True).start()
        ended, sent = False, 0
        while not ended:
            taken = [waiting.get() for _ in range(waiting.qsize())]
            if rows := [item for item in taken if isinstance(item, Row)]:
                in_order = rows[0].line and not intake.is_sorted
                stored = (
                    f"Every row before line {rows[0].line} was"
                    if in_order
                    else f"The oldest {sent:,} events were"
                )
                await _send(bus, rows, token_hex(8), stored)
                sent += len(rows)
            elif not taken:
                await asyncio.sleep(0.01)
            if taken and isinstance(taken[-1], BaseException):
                raise taken[-1]
            ended = bool(taken) and taken[-1] is None
    if as_json:
        print_json({"published": intake.accepted, "refused": intake.refused})
    else:
        say(
            f"Published {counted(intake.accepted, 'event')}.",
            *[f"Refused {intake.refused:,}."] * bool(intake.refused),
            *[f"Left out {intake.left_out:,}."] * bool(intake.left_out),
        )
