"""Connects stuck-run detection to the bus. The watchdog mounts it."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from metamesh.events import RunEnd, Step
from metamesh.events.cause import Delivery
from metamesh.questions.base import AskError
from metamesh.questions.watchdog import Health, HealthRequest
from metamesh.runtime.backlog import has_caught_up
from metamesh.runtime.shard import Reads
from metamesh.runtime.store import Store
from metamesh.runtime.transaction import Transaction
from metamesh.runtime.worker import Mesh, Subscription
from metamesh_services.watchdog.reporting import report
from metamesh_services.watchdog.runs.run import Run
from metamesh_services.watchdog.runs.settings import RunSettings
from metamesh_services.watchdog.runs.store import COUNTS, RUNS, TIMER, AgentRuns, decode, reads


def _runs_of_events(tx: Transaction[Any]) -> Reads:
    return reads(delivery.event.run_id for delivery in tx.deliveries)


def _due(tx: Transaction[Any]) -> list[str]:
    return [name.removeprefix(TIMER) for name in tx.timers if name.startswith(TIMER)]


class Runs:
    parts: ClassVar[tuple[str, ...]] = (RUNS, COUNTS)

    def __init__(self, mesh: Mesh, store: Store, settings: RunSettings) -> None:
        self._mesh, self._store, self._settings = mesh, store, settings
        self._limit = mesh.settings.limits.runs_per_agent

    def subscriptions(self) -> Sequence[Subscription[Any]]:
        return [Subscription(Step, self._on_steps), Subscription(RunEnd, self._on_ends)]

    async def _on_steps(self, steps: list[Delivery[Step]]) -> None:
        await self._store.transact(steps, self._take_steps, _runs_of_events)

    async def _take_steps(self, transactions: list[Transaction[Step]]) -> None:
        clock, store_text = self._mesh.clock, self._mesh.settings.store_text
        for tx in transactions:
            agent = AgentRuns(tx)
            for step in tx.deliveries:
                run = agent.runs.get(step.event.run_id)
                if run is None or run.is_reused_by(step):
                    if agent.open >= self._limit:
                        step.refuse(
                            f"a new run would pass the limit of {self._limit:,} open runs for one agent "
                            "(limits.runs_per_agent); a run_end frees a run"
                        )
                        continue
                    agent.put(step.event.run_id, run := Run())
                for detection in run.take(step, clock.at(step.time), self._settings, store_text):
                    report(tx, detection)
            agent.save(self._settings)

    async def _on_ends(self, ends: list[Delivery[RunEnd]]) -> None:
        # Steps come through another consumer. If that is behind, a timer closes the run once it is not.
        last = max(end.sequence for end in ends)
        caught_up = await has_caught_up(self._mesh.bus, f"{self._store.worker}-step", last)
        await self._store.transact(ends, partial(self._end_runs, caught_up), _runs_of_events)

    async def _end_runs(self, caught_up: bool, transactions: list[Transaction[RunEnd]]) -> None:
        for tx in transactions:
            agent = AgentRuns(tx)
            for end in tx.deliveries:
                run = agent.pop(end.event.run_id) or Run()
                run.end(end.time, end.sequence, self._mesh.clock.at(end.time))
                for detection in run.close(self._settings) if caught_up else ():
                    report(tx, detection)
                if agent.ended < self._limit or not caught_up:
                    agent.put(end.event.run_id, run)
            agent.save(self._settings)

    async def tick(self, until: float) -> None:
        await self._store.fire(until, partial(self._wake, until), lambda tx: reads(_due(tx)))

    async def _wake(self, until: float, transactions: list[Transaction[Any]]) -> None:
        settings = self._settings
        for tx in transactions:
            agent = AgentRuns(tx)
            for run_id in agent.runs.keys() & _due(tx):
                run = agent.runs[run_id]
                for detection in run.wake(until, settings):
                    report(tx, detection)
                if run.next_wake(settings) <= until or (run.closed and agent.ended > self._limit):
                    agent.pop(run_id)
            agent.save(settings)

    async def health(self, request: HealthRequest) -> Health:
        if not request.run_id:
            raise AskError("bad_request", f"run_id is needed to ask about a {request.kind.value}")
        (packed,) = await self._store.run(
            [("HGET", self._store.key(request.agent_name, RUNS), request.run_id)]
        )
        if packed is None:
            return Health(status="ended", reason="the run has ended or was forgotten")
        return decode(packed)[0].health(request.kind)
