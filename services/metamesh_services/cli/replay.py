"""`metamesh replay`: a file through the real workers, on throwaway servers and a virtual clock."""

import json
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from metamesh.events import Confidence, Event, Output
from metamesh.events.base import epoch
from metamesh.events.codec import MESH_TYPES, Outgoing
from metamesh.events.subjects import event_subject
from metamesh.questions.rollups import LONGEST_REPORT
from metamesh.runtime.clock import VirtualClock
from metamesh.runtime.process import collect_rarely
from metamesh.runtime.settings import NatsSettings, RedisSettings
from metamesh_services.cli.config import MeshSettings
from metamesh_services.cli.connection import connected
from metamesh_services.cli.files.events import Row
from metamesh_services.cli.intake import Intake
from metamesh_services.cli.private import private_servers
from metamesh_services.cli.replay_driver import Driver
from metamesh_services.cli.replay_report import Report
from metamesh_services.cli.report import write_html
from metamesh_services.cli.terminal import err, print_json, say
from metamesh_services.cli.wiring import WORKERS, build_host
from metamesh_services.gateway.report.assembly import build_report
from metamesh_services.gateway.report.figures import Period

# So many rows in a row that go back in time mean that the file runs newest first.
BACKWARDS_ROWS = 20


def _isolated(settings: MeshSettings) -> MeshSettings:
    """The operator's policy, cut off from the operator's servers and pager."""
    recovery = settings.recovery.model_copy(update={"webhook_url": None, "receivers": {}})
    local = {"nats_url": None, "redis_url": None, "nats": NatsSettings(), "redis": RedisSettings()}
    return settings.model_copy(update=local | {"recovery": recovery})


def _is_the_scorers(event: Event) -> bool:
    return isinstance(event, Confidence) and (event.metadata or {}).get("scored_by") == "scorer"


def _fleet_rows(intake: Intake) -> Iterable[Row]:
    recording, have_outputs = False, set[str]()
    previous, backwards = None, 0
    for row in intake.rows():
        if (when := row.event.timestamp and epoch(row.event.timestamp)) and when != previous:
            backwards, previous = backwards + 1 if previous and when < previous else 0, when
            if backwards == BACKWARDS_ROWS:
                intake.note("The file runs newest first, and is judged in its own order: say --sort.")
        recording = recording or row.event.type not in MESH_TYPES
        if isinstance(row.event, Output):
            have_outputs.add(row.event.agent_name)
        is_scored_anew = row.event.agent_name in have_outputs and _is_the_scorers(row.event)
        if is_scored_anew or (recording and row.event.type in MESH_TYPES):
            intake.accepted -= 1
            intake.note("Events that a mesh emitted were skipped: the replay decides those anew.")
        else:
            yield row


def _watcher(intake: Intake, show: Callable[[bytes], None]) -> Callable[[Sequence[Outgoing]], None]:
    letters: set[str | None] = set()

    def watch(messages: Sequence[Outgoing]) -> None:
        for subject, body, message_id in messages:
            if subject == event_subject("deadletter"):
                if message_id in letters:
                    continue
                letters.add(message_id)
                letter = json.loads(body)
                intake.refuse(f"event {letter['cause_id'] or letter['sequence']}", letter["reason"])
            if subject.count(".") == 1 and subject != event_subject("measurement"):
                show(body)

    return watch


def _period(days_with_rows: set[int], days: int | None) -> Period:
    """It ends with the logs, and by default has as much of them as a report can cover."""
    last = max(days_with_rows)
    first = min(day for day in days_with_rows if day > last - LONGEST_REPORT)
    if not days and first > min(days_with_rows):
        say(f"The report covers at most {LONGEST_REPORT} days, so it leaves out the oldest rows.", to=err)
    return Period(last, days or last - first + 1)


async def replay(
    intake: Intake, settings: MeshSettings, as_json: bool, html: Path | None = None, days: int | None = None
) -> None:
    report, clock = Report(), VirtualClock(time.time())
    with (
        tempfile.TemporaryDirectory(prefix="metamesh-") as scratch,
        private_servers(_isolated(settings), Path(scratch), throwaway=True) as settings,
    ):
        host = build_host([name for name in WORKERS if name != "gateway"], settings, clock)
        try:
            await host.connect()
            collect_rarely()
            async with connected(settings) as bus:
                host.mesh.bus.on_sent = _watcher(intake, print_json if as_json else report.add)
                await (driver := Driver(host, clock, bus)).feed(_fleet_rows(intake))
                if not as_json:
                    await report.show(intake, bus)
                if html and driver.days:
                    write_html(await build_report(bus.ask, _period(driver.days, days)), html)
                elif html:
                    say(f"There are no events to report, so {html} was not written.", to=err)
        finally:
            await host.stop()
