"""Connects stuck-run detection to the bus. The watchdog mounts it."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

from metamesh.events import Detection, Event, RunEnd, Step
from metamesh.events.cause import Delivery
from metamesh.events.mesh import ABOUT_A_RUN
from metamesh.questions.notices import NoticeRequest
from metamesh.questions.watchdog import Health, HealthRequest
from metamesh.runtime.barrier import Barrier
from metamesh.runtime.shard import Reads
from metamesh.runtime.store import Store
from metamesh.runtime.transaction import Transaction
from metamesh.runtime.worker import Mesh, Subscription
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.agents import Agents
from metamesh_services.watchdog.notices import with_request
from metamesh_services.watchdog.reporting import report
from metamesh_services.watchdog.runs.fingerprint import run_fingerprint
from metamesh_services.watchdog.runs.run import FORGOTTEN, REUSED_AFTER, Run
from metamesh_services.watchdog.runs.settings import RunSettings
from metamesh_services.watchdog.runs.store import COUNTS, RUNS, TIMER, AgentRuns, decode, reads
from metamesh_services.watchdog.signals import RunResult, ToolCall
from metamesh_services.watchdog.store import STATE, TRACES


def _runs_of_events(tx: Transaction[Any]) -> Reads:
    return {STATE: None, **reads(delivery.event.run_id for delivery in tx.deliveries)}


def _runs_and_outputs(tx: Transaction[Any]) -> Reads:
    return {TRACES: None, **_runs_of_events(tx)}


def _due(tx: Transaction[Any]) -> list[str]:
    return [name.removeprefix(TIMER) for name in tx.timers if name.startswith(TIMER)]


def _report(tx: Transaction[Any], run: Run, detections: list[Detection]) -> None:
    for detection in detections:
        run.was_stuck |= detection.kind in ABOUT_A_RUN
        report(tx, detection)


def _observe_finished(agent: Agent, run: Run, now: float) -> None:
    """Once for each run that took a step: when it has ended, or when it is forgotten without an end."""
    if run.last and (run.steps or run.was_stuck):
        cause, sequence = run.last
        if not run.ended:
            # At the time of its last step, it would come too late to be judged.
            cause = cause._replace(time=max(cause.time, agent.overview.clock.time))
        agent.matcher.take_run(b"" if run.was_stuck else run_fingerprint(run.tally), cause, sequence, now)
    run.last = None


class Runs:
    parts: ClassVar[tuple[str, ...]] = (RUNS, COUNTS)

    def __init__(self, mesh: Mesh, store: Store, agents: Agents, settings: RunSettings) -> None:
        self._mesh, self._store, self._agents, self._settings = mesh, store, agents, settings
        self._limit = mesh.settings.limits.runs_per_agent
        self._notices, self._after_steps = agents.notices, Barrier(mesh.bus, store.worker, [Step])

    def subscriptions(self, after: tuple[type[Event], ...]) -> Sequence[Subscription[Any]]:
        return [
            Subscription(Step, self._on_steps, after=after),
            Subscription(RunEnd, self._on_ends, after=after),
        ]

    async def _on_steps(self, steps: list[Delivery[Step]]) -> None:
        await self._agents.transact(steps, self._take_steps, _runs_of_events)

    def _take_steps(self, tx: Transaction[Step], agent: Agent) -> None:
        clock, store_text, runs = self._mesh.clock, self._mesh.settings.store_text, AgentRuns(tx)
        for step in tx.deliveries:
            self._wake_before(tx, agent, runs, step.event.run_id, now := clock.at(step.time))
            run = runs.runs.get(step.event.run_id)
            if run is None or run.is_reused_by(step):
                if runs.open >= self._limit:
                    step.refuse(
                        f"a new run would pass the limit of {self._limit:,} open runs for one agent "
                        "(limits.runs_per_agent); a run_end frees a run"
                    )
                    continue
                runs.put(step.event.run_id, run := Run())
            before = run.steps
            _report(tx, run, run.take(step, now, self._settings, store_text))
            if run.was_stuck or run.notice_requests:
                self._notices.about_run(tx, step.event.run_id, run, now, is_gone=False)
            if run.steps > before and run.count_call(step):
                call = ToolCall(bool(step.event.error))
                agent.take_work(call, step.cause, step.sequence, step.stored_at, step.event.tool)
        agent.watch.finish()
        runs.save(self._settings)

    async def _on_ends(self, ends: list[Delivery[RunEnd]]) -> None:
        # Steps come through another consumer. If that is behind, a timer closes the run once it is not.
        caught_up = await self._after_steps.is_open(max(end.sequence for end in ends))
        await self._agents.transact(ends, partial(self._end_runs, caught_up), _runs_and_outputs)

    def _end_runs(self, caught_up: bool, tx: Transaction[RunEnd], agent: Agent) -> None:
        runs = AgentRuns(tx)
        for end in tx.deliveries:
            self._wake_before(tx, agent, runs, end.event.run_id, now := self._mesh.clock.at(end.time))
            run = runs.pop(end.event.run_id) or Run()
            if not run.ended or end.time > run.ended[0] + REUSED_AFTER:
                agent.take_work(RunResult(not end.event.success), end.cause, end.sequence, end.stored_at)
            run.end(end, now)
            if caught_up:
                _report(tx, run, run.close(self._settings))
                _observe_finished(agent, run, end.stored_at)
            self._notices.about_run(tx, end.event.run_id, run, now, is_gone=False)
            if runs.ended < self._limit or not caught_up:
                runs.put(end.event.run_id, run)
        agent.watch.finish()
        runs.save(self._settings)

    def read_due(self, tx: Transaction[Any]) -> Reads:
        return {STATE: None, TRACES: None, **reads(_due(tx))}

    def wake(self, tx: Transaction[Any], agent: Agent, until: float) -> None:
        runs = AgentRuns(tx)
        for run_id in sorted(runs.runs.keys() & _due(tx), key=lambda each: (runs.runs[each].touched, each)):
            self._wake(tx, agent, runs, run_id, min(until, self._mesh.clock.at(tx.timers[TIMER + run_id])))
        agent.watch.finish()
        runs.save(self._settings)

    def _wake_before(
        self, tx: Transaction[Any], agent: Agent, runs: AgentRuns, run_id: str, time: float
    ) -> None:
        """Do what the run's timer would have done, had a replay stopped its batch for it."""
        while self._mesh.clock.runs_ahead and (run := runs.runs.get(run_id)):
            if (due := run.next_wake(self._settings)) >= time:
                return
            self._wake(tx, agent, runs, run_id, due)

    def _wake(self, tx: Transaction[Any], agent: Agent, runs: AgentRuns, run_id: str, now: float) -> None:
        run = runs.runs[run_id]
        _report(tx, run, run.wake(now, self._settings))
        is_gone = run.next_wake(self._settings) <= now or (run.closed and runs.ended > self._limit)
        self._notices.about_run(tx, run_id, run, now, is_gone)
        if run.closed or is_gone:
            _observe_finished(agent, run, now)
        if is_gone:
            runs.pop(run_id)

    async def keep_notice_requests(self, requests: Mapping[str, list[NoticeRequest]]) -> None:
        async def decide(transactions: list[Transaction[Any]]) -> None:
            for tx in transactions:
                runs = AgentRuns(tx)
                for request in requests[tx.agent_name]:
                    if run := runs.runs.get(run_id := request.about.run_id or ""):
                        run.notice_requests = with_request(run.notice_requests, request)
                        self._notices.about_run(tx, run_id, run, run.touched, is_gone=False)
                    else:
                        self._notices.about_nothing(tx, request, FORGOTTEN)
                if runs.runs:
                    runs.save(self._settings)

        await self._store.update(
            requests, decide, lambda tx: reads(each.about.run_id or "" for each in requests[tx.agent_name])
        )

    async def health(self, requests: Sequence[HealthRequest]) -> list[Health]:
        found = await self._store.run(
            [("HGET", self._store.key(each.agent_name, RUNS), each.run_id or "") for each in requests]
        )
        pairs = zip(requests, found, strict=True)
        return [decode(packed)[0].health(each.kind) if packed else FORGOTTEN for each, packed in pairs]
