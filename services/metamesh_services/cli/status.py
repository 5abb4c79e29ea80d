"""`metamesh status`: the workers, the agents, and what is wrong."""

import asyncio
from collections import Counter
from collections.abc import Awaitable
from typing import TypeVar

from nats.aio.msg import Msg
from pydantic import BaseModel

from metamesh.events.base import moment
from metamesh.events.subjects import DEADLETTER_STREAM
from metamesh.questions.base import REPLICAS, AboutAgent, AskError, Nothing, Paged, Replica
from metamesh.questions.gateway import SKIPPED_SPANS, SkippedRow
from metamesh.questions.recovery import (
    CONTROLS,
    INCIDENTS,
    SWITCHES,
    IncidentRow,
    IncidentsRequest,
    StandingSwitch,
)
from metamesh.questions.scorer import CALIBRATION, CalibrationRow
from metamesh.questions.timelines import switch_status
from metamesh.questions.watchdog import AGENT, AGENTS, AgentRow, RankedAgentsRequest, SeriesRow
from metamesh.runtime.bus import Bus, nats_outages
from metamesh.runtime.pipeline.progress import backlogs
from metamesh.runtime.settings import Settings
from metamesh.runtime.streams import ensure_streams
from metamesh_services.cli.connection import connected
from metamesh_services.cli.incidents import read_members, show_incidents
from metamesh_services.cli.terminal import counted, heading, print_json, say, table, text
from metamesh_services.cli.views import ROWS, more, show_agents, show_calibration, show_series
from metamesh_services.cli.wiring import WORKERS

T = TypeVar("T")

# Replies are collected until none has come for this long.
QUIET = 0.7
BEHIND_SECONDS = 60
NEAR_EVICTION = 0.8


class WorkerRow(BaseModel):
    worker: str
    replicas: int
    backlog: int


class Status(BaseModel):
    problems: list[str] = []
    workers: list[WorkerRow] = []
    dead_letters: int = 0
    paused: bool = False
    incidents: list[IncidentRow] = []
    switches: list[StandingSwitch] = []
    agents: list[AgentRow] = []
    agent_count: int = 0
    calibration: list[CalibrationRow] = []
    # Only for one agent.
    series: list[SeriesRow] = []
    skipped_spans: list[SkippedRow] = []


async def _replicas(bus: Bus) -> list[Replica]:
    replies: list[Replica] = []

    async def collect(message: Msg) -> None:
        if message.data:
            replies.append(REPLICAS.read(message.data))

    inbox = bus.client.new_inbox()
    with nats_outages():
        await bus.client.subscribe(inbox, cb=collect)
        await bus.client.publish(REPLICAS.subject, b"", inbox)
    # A replica whose Redis hangs takes two seconds to say so.
    for _ in range(4):
        before = len(replies)
        await asyncio.sleep(QUIET)
        if len(replies) == before and {name for reply in replies for name in reply.workers} >= set(WORKERS):
            break
    return replies


async def _check_workers(bus: Bus, status: Status) -> None:
    replicas, waiting = await _replicas(bus), await backlogs(bus)
    running = Counter(name for replica in replicas for name in replica.workers)
    for name in WORKERS:
        own = [backlog for backlog in waiting if backlog.worker == name]
        status.workers.append(
            WorkerRow(worker=name, replicas=running[name], backlog=sum(b.messages for b in own))
        )
        # A mesh that has never had a judge does without one.
        if not running[name] and (own or name != "judge"):
            status.problems.append(f"The {name} worker is not running: start it with `metamesh run {name}`.")
        if (behind := max((backlog.age for backlog in own), default=0)) > BEHIND_SECONDS:
            status.problems.append(f"The {name} worker is {behind:,.0f} seconds behind.")
        if any(backlog.eviction_ratio > NEAR_EVICTION for backlog in own):
            status.problems.append(f"Events that the {name} worker has not read are near eviction.")
    status.problems += [
        f"The {each.worker} worker has lost up to {counted(each.lost, 'message')}, evicted unread, "
        f"the last at {moment(each.lost_at):%Y-%m-%d %H:%M} UTC."
        for each in waiting
        if each.has_lost_lately
    ]
    status.problems += dict.fromkeys(problem for replica in replicas for problem in replica.problems)
    with nats_outages():
        status.dead_letters = (await bus.jetstream.stream_info(DEADLETTER_STREAM)).state.messages
    if status.dead_letters:
        status.problems.append(f"{counted(status.dead_letters, 'dead letter')}: see `metamesh deadletters`.")


async def _if_answered(asking: Awaitable[T]) -> T | None:
    """A worker that is down is already among the problems."""
    try:
        return await asking
    except AskError:
        return None


async def _check_fleet(bus: Bus, status: Status, agent_name: str | None, whole: bool) -> None:
    limit, cursor = 200 if whole else ROWS, None
    while agents := await _if_answered(
        bus.ask(AGENTS, RankedAgentsRequest(agent_name=agent_name, order="worst", limit=limit, cursor=cursor))
    ):
        status.agents += agents.agents
        status.agent_count = agents.total
        if not whole or not (cursor := agents.next):
            break
    cursor = None
    while page := await _if_answered(
        bus.ask(CALIBRATION, Paged(agent_name=agent_name, limit=limit, cursor=cursor))
    ):
        status.calibration += page.items
        if not whole or not (cursor := page.next):
            break
    if incidents := await _if_answered(
        bus.ask(INCIDENTS, IncidentsRequest(agent_name=agent_name, unresolved=True))
    ):
        status.incidents = incidents.items
    if switches := await _if_answered(bus.ask(SWITCHES, Paged(agent_name=agent_name, limit=1000))):
        status.switches = switches.items
    if agent_name and (detail := await _if_answered(bus.ask(AGENT, AboutAgent(agent_name=agent_name)))):
        status.series = [SeriesRow(**dict(each)) for each in detail.series if each.kind or not each.labels]
        status.problems += [
            f"The label {label!r} has too many values to watch." for label in detail.unwatched_labels
        ]
    if skipped := await _if_answered(bus.ask(SKIPPED_SPANS, Nothing())):
        status.skipped_spans = skipped.items
    if (controls := await _if_answered(bus.ask(CONTROLS, Nothing()))) and controls.paused:
        status.paused = True
        status.problems.append("Actions are paused: `metamesh resume` lifts that.")


def _show_switches(status: Status) -> None:
    reported = {each.incident_id: switch_status(each) for each in status.incidents}

    def row(switch: StandingSwitch) -> tuple[object, ...]:
        if switch.applied:
            how, quality = "applied", "verified" if switch.is_verified else "unverified"
        else:
            report = reported.get(switch.incident_id or "")
            how, quality = report if report in ("failed", "declined") else "not confirmed", None
        return switch.agent_name, switch.model, how, f"{switch.share:.0%}", quality, switch.until

    heading("Switches")
    columns = ("agent", "fallback", "status", "share ordered", "quality", "expires (UTC)")
    table(columns, map(row, status.switches[:ROWS]))
    more(ROWS, len(status.switches))


async def show_status(settings: Settings, agent_name: str | None, as_json: bool) -> None:
    status = Status()
    async with connected(settings) as bus:
        await ensure_streams(bus, settings)
        await _check_workers(bus, status)
        await _check_fleet(bus, status, agent_name, whole=as_json)
        members = await _if_answered(read_members(bus, [] if as_json else status.incidents[:ROWS]))
    if as_json:
        print_json(status)
        return
    for problem in status.problems:
        say(text(problem, "red"))
    if not status.problems:
        say(text(f"The mesh at {bus.address} is working.", "green"))
    heading("Workers")
    table(
        ("worker", "replicas", "backlog"), [(row.worker, row.replicas, row.backlog) for row in status.workers]
    )
    if status.incidents:
        heading("Unresolved incidents")
        show_incidents(status.incidents[:ROWS], members or {})
    if status.switches:
        _show_switches(status)
    if status.skipped_spans:
        heading("Spans that gave no event")
        rows = [(row.service, row.count, row.example, row.explanation) for row in status.skipped_spans[:ROWS]]
        table(("service", "spans", "such as", "why"), rows)
    show_agents(status.agents, status.agent_count)
    if agent_name and status.series:
        heading("Signals")
        show_series([(agent_name, each) for each in status.series])
    show_calibration(status.calibration)
