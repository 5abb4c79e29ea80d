"""One step of recovery for one agent: open its case, decide, reserve its actions, and record the result.

Every step ends the same way, so a rung that was held back is tried again in each.
"""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from metamesh.runtime.pipeline.transaction import Transaction
from metamesh.runtime.rollups import Rollups
from metamesh.runtime.settings import MINUTE
from metamesh.runtime.worker import Worker
from metamesh_services.recovery import (
    checks,
    fleet,
    incidents,
    ladder,
    metrics,
    outputs,
    paging,
    store,
    switching,
)
from metamesh_services.recovery.case import JOIN, SWITCH, Case, Claim
from metamesh_services.recovery.records import Group, IncidentRecord, id_at
from metamesh_services.recovery.rollups import note_step
from metamesh_services.recovery.settings import RecoverySettings
from metamesh_services.recovery.store import FLEET, Records


class Cases:
    """Use it only within the worker's turn."""

    def __init__(self, worker: Worker[Records], settings: RecoverySettings) -> None:
        self.store, self.settings, self._cache = worker.store, settings, worker.cache
        self.is_watched, self.rollups = True, Rollups(worker.store)

    @asynccontextmanager
    async def step(self, tx: Transaction[Records], ids: Iterable[str], now: float) -> AsyncIterator[Case]:
        """The case holds the incidents with these `ids`, and any that the step opens."""
        records = tx.state
        case = Case(tx.agent_name, self.settings, records.state, records.index, self.is_watched)
        if switching.standing(case, now):
            ids = [*ids, *records.index.of_agent()]
        case.incidents = await store.load_incidents(self.store, tx, ids)
        yield case
        await self._act(case, now)
        await self._steer(case, now)
        # Only now is it known whether a fleet incident has made a page needless.
        for incident in case.incidents.values():
            paging.on_timer(case, incident, now)
        paging.dispatch(case, now)
        # Its group must know that it has paged, so that no other agent pages for the same cause.
        for incident in map(case.incidents.__getitem__, case.touched):
            if incident.group and incident.state == "escalated" and not incident.fleet_id:
                await self._report(case, incident, incident.group, now)
        await note_step(self.rollups, tx, case, now)
        store.record_step(tx, case, self.store.agent_life, now)
        metrics.count(case)

    @asynccontextmanager
    async def of_agent(self, agent_name: str, now: float) -> AsyncIterator[Case]:
        """A step with all of an agent's live incidents."""
        tx = await self._cache.agent(agent_name)
        async with self.step(tx, map(id_at, tx.state.index.live.values()), now) as case:
            yield case

    @asynccontextmanager
    async def of_fleet(
        self, keys: Iterable[str] | None, now: float
    ) -> AsyncIterator[tuple[Case, dict[str, Group]]]:
        """A step with these groups and their fleet incidents, or with None all."""
        tx = await self._cache.agent(FLEET)
        groups = {
            key: tx.state.groups.setdefault(key, Group())
            for key in (tx.state.groups if keys is None else keys)
        }
        ids = [id for group in groups.values() for id in group.outages]
        ids += map(id_at, tx.state.index.closed if keys is None else ())
        tx.state.changed_groups.update(groups)
        async with self.step(tx, ids, now) as case:
            yield case, groups

    async def _act(self, case: Case, now: float) -> None:
        touched = [case.incidents[id] for id in case.touched]
        for incident in touched:
            ladder.follow_settings(case, incident, now)
            fleet.enrol(case, incident, now)
            if incident.group:
                await self._report(case, incident, incident.group, now)
        for incident in touched:
            ladder.claim(case, incident, now)
        refusals = await store.reserve(self.store, case.claims, self.settings.actions_per_minute)
        for claim, refusal in zip(case.claims, refusals, strict=True):
            if claim.incident:
                ladder.on_verdict(case, claim.incident, claim.action, refusal, now)
            else:
                outputs.on_verdict(case, claim, refusal)
        for incident in touched:
            checks.schedule(case, incident, now, self.store.agent_life)

    async def _steer(self, case: Case, now: float) -> None:
        if order := switching.next_order(case, now):
            claim = Claim(order, now, next(iter(case.incidents.values()), None))
            (refusal,) = await store.reserve(self.store, [claim], self.settings.actions_per_minute)
            if refusal:
                case.withheld.append(refusal)
                case.set_timer(
                    SWITCH, "", now + (MINUTE if refusal == "paused" else 2 * self.settings.check_every)
                )
            else:
                switching.issue(case, order, now)
        switching.tell_owner(case, now)

    async def _report(self, own: Case, incident: IncidentRecord, key: str, now: float) -> None:
        async with self.of_fleet([key], now) as (case, groups):
            group, were_open = groups[key], set(groups[key].outages)
            fleet.on_report(case, key, group, incident.id, fleet.member_of(own, key, incident, now), now)
            if incident.id in (over := fleet.cleared(case, group) if group.outages else []):
                incidents.close_unproven(
                    own, incident, "most other agents with this trouble have recovered", now
                )
                fleet.on_report(case, key, group, incident.id, fleet.member_of(own, key, incident, now), now)
            fleet.label(case, key, group, incident)
        # The first members have yet to be told of a fleet incident that has just opened, or of its end.
        opened = group.outages.keys() - were_open
        for id, member in group.members.items() if opened or (over and incident.id not in over) else ():
            if id != incident.id and (member.fleet_id in opened or id in over):
                tx = await self._cache.agent(member.agent_name)
                tx.set_timer(f"{JOIN} {id}", now)
                tx.is_urgent = True
