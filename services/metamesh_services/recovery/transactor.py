"""One transaction for a batch of agents: load their cases, decide, reserve actions, and write back.

Every transaction ends the same way, so a rung that was held back is tried again in each.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

from metamesh.runtime.clock import Clock
from metamesh.runtime.shard import Reads
from metamesh.runtime.store import Decide, Store
from metamesh.runtime.transaction import Transaction
from metamesh_services.recovery import fleet, ladder, metrics, outputs, paging, store
from metamesh_services.recovery.case import JOIN, PAGE, Case, subjects
from metamesh_services.recovery.records import Group, id_at
from metamesh_services.recovery.schedule import schedule
from metamesh_services.recovery.settings import RecoverySettings

# Names the incidents to load, by id.
Wanted = Callable[[Transaction[Any], Case], Iterable[str]]
Change = Callable[[Transaction[Any], Case], None]


def read_case(_: Transaction[Any]) -> Reads:
    return {"state": None}


def all_live(_: Transaction[Any], case: Case) -> Iterable[str]:
    return map(id_at, case.index.live.values())


class Transactor:
    def __init__(self, database: Store, settings: RecoverySettings, clock: Clock) -> None:
        self.store, self.settings, self.clock = database, settings, clock

    async def run(
        self, commit: Callable[[Decide[Any]], Awaitable[None]], wanted: Wanted, change: Change
    ) -> None:
        """`commit` hands the decision to the store's `transact` or `update`."""
        decided: dict[str, Case] = {}

        async def decide(transactions: list[Transaction[Any]]) -> None:
            pairs = [(tx, store.open_case(tx, self.settings)) for tx in transactions]
            await store.load_incidents(self.store, [(c, id) for tx, c in pairs for id in wanted(tx, c)])
            for tx, case in pairs:
                change(tx, case)
            await self._act([case for _, case in pairs])
            now = self.clock.now()
            for tx, case in pairs:
                # Only now is it known whether a fleet incident has made a page needless.
                for incident_id in subjects(tx.timers, PAGE):
                    if incident := case.incidents.get(incident_id):
                        paging.on_timer(case, incident, now)
                paging.dispatch(case, now)
                store.save_case(tx, case, self.store.agent_life, now)
                decided[case.agent_name] = case

        await commit(decide)
        metrics.count(decided.values())

    async def update(self, agent_names: Iterable[str], wanted: Wanted, change: Change) -> None:
        await self.run(lambda decide: self.store.update(agent_names, decide, read_case), wanted, change)

    async def fire(
        self, due: Mapping[str, Iterable[str]], until: float, wanted: Wanted, change: Change
    ) -> None:
        await self.run(lambda decide: self.store.fire(until, decide, read_case, due), wanted, change)

    async def _act(self, cases: Sequence[Case]) -> None:
        touched = [(case, case.incidents[id], now) for case in cases for id, now in case.touched.items()]
        touched.sort(key=lambda each: each[2])
        for case, incident, now in touched:
            ladder.follow_settings(case, incident, now)
            fleet.enrol(case, incident, now)
        await self.report(
            [fleet.MemberReport(incident, now) for _, incident, now in touched if incident.group]
        )
        for case, incident, now in touched:
            ladder.claim(case, incident, now)
        claims = sorted(((case, claim) for case in cases for claim in case.claims), key=lambda c: c[1].now)
        refusals = await store.reserve(self.store, [c for _, c in claims], self.settings.actions_per_minute)
        for (case, claim), refusal in zip(claims, refusals, strict=True):
            if claim.incident:
                ladder.on_verdict(case, claim.incident, claim.action, refusal, claim.now)
            else:
                outputs.on_verdict(case, claim, refusal)
        for case, incident, now in touched:
            schedule(case, incident, now, self.store.agent_life)

    async def report(self, reports: Sequence[fleet.MemberReport]) -> None:
        keyed = [(report.incident.group or "", report) for report in reports]

        def change(case: Case, groups: dict[str, Group]) -> None:
            for key, report in keyed:
                fleet.on_report(case, key, groups[key], report)

        if not keyed:
            return
        case, groups = await self.update_fleet({key for key, _ in keyed}, change)
        for key, report in keyed:
            fleet.label(case, key, groups[key], report.incident)
        founders = fleet.founders(case, groups, but={report.incident.id for report in reports})
        await self.store.hasten(((agent, f"{JOIN} {id}", now) for agent, id, now in founders), create=True)

    async def update_fleet(
        self, keys: set[str] | None, change: Callable[[Case, dict[str, Group]], None]
    ) -> tuple[Case, dict[str, Group]]:
        """Change these groups and their fleet incidents, or with None all, and return them as committed."""
        results = []

        async def decide(transactions: list[Transaction[Any]]) -> None:
            (tx,) = transactions
            names = tx.loaded["groups"] if keys is None else keys
            case, groups = store.open_case(tx, self.settings), store.load_groups(tx, names)
            ids = [group.fleet_id for group in groups.values() if group.fleet_id]
            ids += map(id_at, case.index.closed if keys is None else ())
            await store.load_incidents(self.store, [(case, id) for id in ids])
            change(case, groups)
            # Most reports only repeat what is known, and a large group is costly to write.
            if groups != store.load_groups(tx, names) or (keys is None and case.incidents):
                store.save_groups(tx, groups)
                paging.dispatch(case, self.clock.now())
                store.save_case(tx, case, self.store.agent_life, self.clock.now())
            results.append((case, groups))

        await self.store.update([store.FLEET], decide, lambda _: {"state": None, "groups": keys})
        return results[-1]
