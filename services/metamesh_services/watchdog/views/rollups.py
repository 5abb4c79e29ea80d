"""What the watchdog keeps for the report: each day's volume, quality and cost, and its releases."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

from metamesh.events import Confidence, Measurement, Outcome, RunEnd
from metamesh.events.base import epoch
from metamesh.events.cause import Delivery
from metamesh.events.fleet import Measured
from metamesh.questions.base import Page
from metamesh.questions.rollups import AgentRollups, RollupsRequest
from metamesh.runtime.pipeline.transaction import Transaction
from metamesh.runtime.rollups import MAX_MEASURES, MAX_NAME, NEWEST, PART, Day, Rollups, newest_records
from metamesh.runtime.store import Store
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.diagnosis.deploys import FIRST_EVENTS
from metamesh_services.watchdog.signals import grades_in
from metamesh_services.watchdog.views.questions import releases

LOADS = {PART: (NEWEST,)}
RELEASES_PER_DAY = 12
# The measures with fixed names number 15. The agent names its scores and protocols, which get the rest.
MAX_NAMED = MAX_MEASURES - 15
# One absurd amount must not make a day's total infinite.
LARGEST = 1e12


def _add_named(day: Day, measure: str, value: float) -> None:
    measure = measure[:MAX_NAME]
    if (
        measure in day.sums
        or sum(name.startswith(("score:", "confidence:")) for name in day.sums) < MAX_NAMED
    ):
        day.add(measure, value)


def count_output(day: Day, measured: Measured) -> None:
    """The total of `outputs` is how many of them had a fault."""
    day.add("outputs", 1 if measured.faults else 0)
    for fault in measured.faults:
        day.add(f"fault:{fault}")
    for measure, value in (
        ("cost", measured.cost),
        ("latency", measured.latency_ms),
        ("input_tokens", measured.input_tokens),
        ("tokens", measured.tokens),
    ):
        if value is not None:
            day.add(measure, value if value < LARGEST else LARGEST)


def count_confidence(day: Day, event: Confidence) -> None:
    if not event.measurement:
        # This is the only sign of volume from an agent that publishes confidences and no outputs.
        day.add("confidences")
    if event.confidence is not None:
        _add_named(day, f"confidence:{event.protocol}", event.confidence)


def count_outcome(day: Day, outcome: Outcome) -> None:
    for measure, grade in grades_in(outcome).items():
        if measure == "accuracy":
            day.add(measure, grade)
        else:
            _add_named(day, measure, grade)


def _release_states(agent: Agent) -> list[object]:
    """All that a release's record is made of, in a form that is quick to compare after every event."""
    versions = agent.overview.deploys.versions.values()
    return [(each.arrived, each.summary, each.changes) for each in versions if each.events >= FIRST_EVENTS]


class AgentDays:
    def __init__(self, store: Store, refresh: Callable[[list[str] | None], Awaitable[None]]) -> None:
        self._rollups, self._refresh = Rollups(store), refresh
        self._recorded: WeakKeyDictionary[Transaction[Agent], list[object]] = WeakKeyDictionary()
        self.save, self.erase = self._rollups.save, self._rollups.erase

    def load(self, tx: Transaction[Agent], agent: Agent, stored: Mapping[str, dict[str, bytes]]) -> None:
        self._rollups.load(tx, newest := stored[PART].get(NEWEST))
        # An agent from before there were rollups has its known releases recorded at its next event.
        self._recorded[tx] = _release_states(agent) if newest else []

    async def take(self, tx: Transaction[Agent], delivery: Delivery[Any]) -> None:
        event, time = delivery.event, delivery.time
        if type(event) is Measurement:
            count_output(await self._rollups.day(tx, time), event)
        elif type(event) is Confidence:
            day = await self._rollups.day(tx, time)
            if event.measurement:
                count_output(day, event.measurement)
            if not delivery.refusal:
                count_confidence(day, event)
        elif type(event) is RunEnd:
            (await self._rollups.day(tx, time)).add("run_failure", 0 if event.success else 1)
        elif type(event) is Outcome and not event.question_id:
            # A late grade counts on its output's day. A backfilled output has the time of its arrival here.
            made_at = min(time, delivery.output.time) if delivery.output else time
            count_outcome(await self._rollups.day(tx, made_at), event)
        await self.note_releases(tx)

    async def note_releases(self, tx: Transaction[Agent]) -> None:
        """Copy each release to the day of its arrival, as the agent itself knows only its last 12."""
        if (states := _release_states(tx.state)) == self._recorded[tx]:
            return
        self._recorded[tx], versions = states, tx.state.overview.deploys.versions
        for release in reversed(releases(tx.state)):
            if versions[name := release.agent_version].events >= FIRST_EVENTS:
                records = (await self._rollups.day(tx, epoch(release.time))).records
                if name in records or len(records) < RELEASES_PER_DAY:
                    records[name] = release.model_dump_json(
                        exclude={"is_retired"}, exclude_none=True
                    ).encode()

    async def answer(self, request: RollupsRequest) -> Page[AgentRollups]:
        def released(days: dict[int, Day]) -> dict[str, Any]:
            return {"releases": newest_records(days, request.last_day, lambda n, _: n >= request.first_day)}

        if not request.cursor:
            await self._refresh([request.agent_name] if request.agent_name else None)
        return await self._rollups.page(request, released)
