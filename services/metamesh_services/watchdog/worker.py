"""Takes each event that the scorer passes on to its agent, and emits what that finds."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from prometheus_client import Metric

from metamesh.events import (
    Action,
    ActionResult,
    Confidence,
    Critique,
    Detection,
    Measurement,
    Outcome,
    RecoveryAction,
    RunEnd,
    Step,
    Verdict,
)
from metamesh.events.cause import TRACES, Delivery
from metamesh.events.internal import Filed, Follow, Ungraded
from metamesh.events.subjects import FEED_STREAM
from metamesh.questions.base import Done
from metamesh.questions.rollups import ROLLUPS
from metamesh.questions.watchdog import ACCEPT, AGENT, AGENTS, COMPARE, GRADE, REVIEW, AcceptRequest
from metamesh.runtime.clock import mesh_time
from metamesh.runtime.database import as_hash
from metamesh.runtime.heartbeat import AGENT_NAME as HEARTBEAT
from metamesh.runtime.pipeline.transaction import Transaction
from metamesh.runtime.settings import Settings
from metamesh.runtime.worker import Answer, Mesh, Worker
from metamesh_services.watchdog import observing
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.detections import health, of_outputs
from metamesh_services.watchdog.detections.examples import add_examples, changed_keys
from metamesh_services.watchdog.detections.followed import follow
from metamesh_services.watchdog.diagnosis import attribution
from metamesh_services.watchdog.diagnosis.accepting import accept
from metamesh_services.watchdog.observations import FinishedRun
from metamesh_services.watchdog.quality import grading, verdicts
from metamesh_services.watchdog.quality.opening import note_release_change, release_of
from metamesh_services.watchdog.quality.question import QualityQuestion
from metamesh_services.watchdog.quality.review import Reviews
from metamesh_services.watchdog.runs.tracker import TIMER, Runs
from metamesh_services.watchdog.series.series import Origin
from metamesh_services.watchdog.settings import WatchdogSettings
from metamesh_services.watchdog.storage import codec, format_2
from metamesh_services.watchdog.views.fleet import Fleet
from metamesh_services.watchdog.views.metrics import fleet_metrics
from metamesh_services.watchdog.views.rollups import LOADS, AgentDays

# The timer of the series that are followed, which finds them idle, and that of the open question.
IDLE, QUESTION = "idle", "question"
# So many outputs from each side of a release are read, to name the JSON keys that it has changed.
READ_FOR_KEYS = 5


class Watchdog(Worker[Agent]):
    name, stream = "watchdog", FEED_STREAM
    takes = (
        *(Confidence, Measurement, Outcome, Step, RunEnd, Critique),
        *(Action, ActionResult, Follow, Filed, Ungraded),
    )
    parts, loads = codec.PARTS, {codec.STATE: None, codec.RUNS: None, **LOADS}

    def __init__(self, mesh: Mesh, settings: WatchdogSettings) -> None:
        super().__init__(mesh)
        self.settings = settings
        self._runs, self._fleet = Runs(mesh, settings), Fleet(self.store, mesh.clock, self.refresh)
        self._days = AgentDays(self.store, self.refresh)

    def reload(self, common: Settings, settings: WatchdogSettings) -> None:
        """These two follow recovery's settings, which can change while it runs."""
        changed = settings.model_dump(include={"report_again_after", "report_every"})
        self.settings = self._runs.settings = self.settings.model_copy(update=changed)

    def identities(self, delivery: Delivery[Any]) -> Sequence[tuple[str, ...]]:
        # The scorer has dropped the agents' repeats, and `take` tells its own by their turn.
        return ()

    async def take(self, tx: Transaction[Agent], delivery: Delivery[Any]) -> None:
        agent, event, clock = tx.state, delivery.event, self.mesh.clock
        assert delivery.turn
        if agent.overview.turn.covers(delivery.turn):
            return
        agent.overview.turn, time = delivery.turn, mesh_time(delivery.time, delivery.stored_at, clock)
        if type(event) in (Confidence, Measurement, Step):
            agent.overview.is_traced = delivery.is_from(TRACES)
        match event:
            case Confidence() | Measurement():
                if not self.mesh.settings.store_text and getattr(event, "uncertainty_targets", None):
                    delivery.event = event.model_copy(update={"uncertainty_targets": None})
                observing.take_output(agent, delivery, time, self.settings)
            case Outcome():
                if time < agent.overview.former_index_until and not (
                    delivery.output and delivery.output.sequence
                ):
                    (pages,) = await self.store.run([("HGETALL", tx.key(format_2.INDEX))])
                    delivery.output = format_2.find_output(agent, event, as_hash(pages)) or delivery.output
                observing.take_outcome(agent, delivery, time, self.settings)
            case Step():
                self._runs.take_step(tx, delivery)
            case RunEnd():
                self._runs.take_end(tx, delivery)
            case Critique():
                detection = of_outputs.about_critique(delivery, self.mesh.settings.store_text)
                agent.findings += [detection] if detection else []
            case Action():
                self._take_action(agent, delivery, time)
            case ActionResult():
                attribution.take_result(agent, event, time)
            case Follow() if event.about.run_id:
                self._runs.follow(tx, event.about, clock.at(delivery.time))
            case Follow() if event.is_retry:
                health.retry(agent, event.about)
            case Follow():
                follow(agent.overview.followed, event.about, is_asked=True)
            case Filed():
                grading.take_filed(agent, event)
            case Ungraded():
                grading.take_ungraded(agent, event)
                origin = Origin(delivery, agent.note(delivery.time, delivery.sequence), time)
                grading.go_on(agent, origin, self.settings.questions)
        if agent.requests:
            # With no checkpoint, as reading the same events again would ask for the same grades.
            self.cache.unsent += [message for each in agent.requests for message in tx.signed(each)]
            agent.requests = []
        if agent.overview.quality.question:
            await self._attend(tx, agent.overview.quality.question)
        await self._days.take(tx, delivery)
        if agent.overview.followed or agent.findings:
            await self._report(tx, clock.at(delivery.time))

    async def _attend(self, tx: Transaction[Agent], question: QualityQuestion) -> None:
        agent = tx.state
        tx.set_timer(QUESTION, None if question.is_closed else question.until or None)
        if (
            (version := release_of(question.change))
            and not question.has_keys
            and question.after.size >= READ_FOR_KEYS
        ):
            question.has_keys = True
            sides = [[place.sequence for place in side.places()[:READ_FOR_KEYS]] for side in question.sides]
            if self.mesh.settings.store_text and (
                keys := await changed_keys(agent.name, sides[0], sides[1], self.mesh)
            ):
                note_release_change(agent, version, keys)

    def _take_action(self, agent: Agent, action: Delivery[Action], time: float) -> None:
        event = action.event
        if (
            event.action == RecoveryAction.SWITCH_MODEL
            and event.mode == "enforce"
            and not (event.run_id or event.output_id)
        ):
            attribution.take_switch(agent, action, time)
        run = agent.run(event.run_id) if event.run_id else None
        # An action is judged on the events that follow it.
        for each in run.followed if run else () if event.run_id else agent.overview.followed:
            each.tested_from = run.steps if run else None
            each.said = each.said and (each.said[0], False)

    async def wake(self, tx: Transaction[Agent], timer: str, now: float) -> None:
        if timer.startswith(TIMER):
            self._runs.wake(tx, timer.removeprefix(TIMER), now)
        elif timer == QUESTION:
            verdicts.expire(tx.state, now)
        await self._report(tx, now, is_timer=timer == IDLE)

    async def _report(self, tx: Transaction[Agent], now: float, is_timer: bool = False) -> None:
        agent = tx.state
        health.report(agent, now, self.settings, is_timer)
        if not (followed := agent.overview.followed):
            tx.set_timer(IDLE, None)
        elif self.cache.timers.get(agent.name, IDLE) is None:
            idle_at = min(each.heard_at or now for each in followed) + self.settings.report_again_after
            # The agent's keys expire unless they are written.
            tx.set_timer(IDLE, min(idle_at, now + self.store.agent_life / 2))
        findings, agent.findings = agent.findings, []
        for finding in findings:
            if type(finding) is Detection and agent.name != HEARTBEAT:
                if agent.overview.is_traced:
                    finding.evidence["traced"] = True
                await add_examples(finding, self.mesh)
                codec.keep_detection(tx, finding)
            elif type(finding) is Verdict:
                codec.keep_verdict(tx, finding)
                await self._days.note_releases(tx)
            tx.emit(finding)

    async def load(self, tx: Transaction[Agent], stored: Mapping[str, dict[str, bytes]]) -> Agent:
        agent = codec.decode(tx.agent_name, state := stored[codec.STATE])
        agent.packed_runs = stored[codec.RUNS]
        if codec.is_former(state):
            await self._convert(tx, agent, state)
        self._days.load(tx, agent, stored)
        return agent

    async def _convert(self, tx: Transaction[Agent], agent: Agent, state: Mapping[str, bytes]) -> None:
        """What an earlier format kept beside the agent's series."""
        folded = (format_2.NOTES, format_2.RUN_COUNTS)
        format_2.add_notes(
            agent, *map(as_hash, await self.store.run([("HGETALL", tx.key(p)) for p in folded]))
        )
        for part in folded:
            tx.write("UNLINK", part)
        if pages := format_2.open_pages(state):
            # Outside the checkpoint, as the batch in hand may already need them.
            await self.store.run([("HSET", tx.key(format_2.INDEX), *pair) for pair in pages.items()])
            tx.written.add(tx.key(format_2.INDEX))
        for outcome, each in format_2.waiting(state):
            if outcome:
                observing.take_outcome(agent, outcome, each["time"], self.settings)
            else:
                origin = attribution.of_work(agent, each["cause"], each["sequence"], each["time"])
                observing.observe(agent, FinishedRun(each["run"]), origin, self.settings)

    def save(self, tx: Transaction[Agent]) -> int:
        self._days.save(tx)
        return codec.save(tx, self.mesh.clock.now())

    async def erase(self, tx: Transaction[Agent]) -> None:
        self._days.erase(tx)
        for index in codec.RANKS:
            tx.write_shared("ZREM", index, tx.agent_name)

    async def needed_agents(self) -> set[str]:
        return self.cache.timers.agents_with(IDLE)

    def answers(self) -> Sequence[Answer[Any, Any]]:
        return [
            Answer(AGENTS, self._fleet.agents),
            Answer(AGENT, self._fleet.agent),
            Answer(COMPARE, self._fleet.compare),
            Answer(ROLLUPS[self.name], self._days.answer),
            Answer(ACCEPT, self._accept, by_owner=True),
            Answer(REVIEW, Reviews(self).queue, by_owner=True),
            Answer(GRADE, Reviews(self).grade, by_owner=True),
        ]

    async def _accept(self, request: AcceptRequest) -> Done:
        await self._fleet.require(request.agent_name)
        async with self.updating():
            tx = await self.cache.agent(request.agent_name)
            message = accept(tx.state, request, now := self.mesh.clock.now())
            await self._report(tx, now)
            return Done(message=message)

    async def metrics(self) -> Iterable[Metric]:
        return await fleet_metrics(self._fleet, self.store, self.mesh)
