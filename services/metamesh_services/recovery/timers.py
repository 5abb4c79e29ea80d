"""Fires recovery's timers: checks, pages, actions held under the cap, and the ends of groups."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from metamesh.events.mesh import ABOUT_A_RUN
from metamesh.questions.base import AskError
from metamesh.questions.watchdog import HEALTHS, Health, HealthRequest, HealthRequests
from metamesh.runtime.bus import Bus
from metamesh.runtime.transaction import Transaction
from metamesh_services.recovery import checks, fleet, incidents, outputs, store
from metamesh_services.recovery.case import CHECK, GROUP, HELD, JOIN, PAGE, Case, subjects
from metamesh_services.recovery.records import health_request, run_in
from metamesh_services.recovery.transactor import Transactor

CHECKS_AT_ONCE, CHECK_TIMEOUT = 64, 3.0

# For each agent, its timers' names and when each is due.
Due = Mapping[str, Mapping[str, float]]


def run_of(timer: str) -> str | None:
    """The run that a timer is about, if it is about one."""
    return next((run_in(slots.partition("\n")[0]) for slots in subjects([timer], CHECK)), None)


class Timers:
    def __init__(self, transactor: Transactor, bus: Bus) -> None:
        self._transactor, self._bus, self._clock = transactor, bus, transactor.clock

    async def fire(self, due: Due, until: float) -> None:
        # On its own, because an agent's update takes the fleet's lease in passing.
        if names := due.get(store.FLEET):
            now, groups = self._clock.at(max(names.values())), set(subjects(names, GROUP))
            await self._transactor.update_fleet(groups, lambda case, found: fleet.expire(case, found, now))
            await self._transactor.fire(
                {store.FLEET: names}, until, lambda tx, _: subjects(tx.timers, PAGE), lambda *_: None
            )
        due = {agent: names for agent, names in due.items() if agent != store.FLEET}
        # The watchdog is asked first, as nothing slow may happen while agents are leased.
        answers = await self._ask(
            {
                (agent, slot): health_request(agent, slot, names[f"{CHECK} {each}"])
                for agent, names in due.items()
                for each in subjects(names, CHECK)
                for slot in each.split("\n")
            }
        )

        def wanted(tx: Transaction[Any], case: Case) -> list[str]:
            leads = [each.partition("\n")[0] for each in subjects(tx.timers, CHECK)]
            return case.live_in(leads) + subjects(tx.timers, PAGE) + subjects(tx.timers, JOIN)

        def change(tx: Transaction[Any], case: Case) -> None:
            for name, time in tx.timers.items():
                (kind, _, subject), now = name.partition(" "), self._clock.at(time)
                if kind == CHECK:
                    slots = subject.split("\n")
                    if (incident := incidents.live(case, slots[0])) and incident.checks == subject:
                        checks.on_check(case, incident, {s: answers[case.agent_name, s] for s in slots}, now)
                elif kind == HELD:
                    outputs.try_held(case, now)
                elif subject in case.incidents:
                    # So it learns of a fleet incident, also just before it would page.
                    case.touched[subject] = now

        await self._transactor.fire(due, until, wanted, change)

    async def _ask(
        self, requests: Mapping[tuple[str, str], HealthRequest]
    ) -> dict[tuple[str, str], Health | None]:
        answers: dict[tuple[str, str], Health | None] = dict.fromkeys(requests)
        # A run's detection that names no run cannot be checked.
        keys = [key for key, each in requests.items() if each.run_id or each.kind not in ABOUT_A_RUN]
        # After one failure the rest go unasked, as waiting out each timeout would hold up the pages.
        with suppress(AskError):
            for first in range(0, len(keys), CHECKS_AT_ONCE):
                some = keys[first : first + CHECKS_AT_ONCE]
                asked = HealthRequests(items=[requests[key] for key in some])
                answers.update(
                    zip(some, (await self._bus.ask(HEALTHS, asked, CHECK_TIMEOUT)).items, strict=True)
                )
        return answers
