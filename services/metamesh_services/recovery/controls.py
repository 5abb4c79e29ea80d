"""What the operator's controls do to recovery's state."""

from collections.abc import Callable, Iterable

from metamesh.clipping import clip
from metamesh.events.base import moment
from metamesh.events.mesh import ABOUT_A_RUN
from metamesh.questions.base import AskError, Done, Paged
from metamesh.questions.recovery import (
    AcceptedRequest,
    AgentControl,
    ApproveRequest,
    Control,
    ResolveRequest,
    SilenceRequest,
)
from metamesh.runtime.worker import Worker
from metamesh_services.recovery import fleet, incidents, paging, store, switching, views
from metamesh_services.recovery.case import CHECK, Case
from metamesh_services.recovery.cases import Cases
from metamesh_services.recovery.records import IncidentRecord
from metamesh_services.recovery.store import Records

# Few enough that one turn holds up no detection for long.
AGENTS_AT_ONCE = 200


def _operator(request: Control) -> str:
    return f"an operator (token {request.token_name})" if request.token_name else "an operator"


def _check_now(case: Case, now: float) -> None:
    for incident in case.incidents.values():
        case.set_timer(CHECK, incident.checks, now)


def _end_switch(case: Case, why: str, now: float) -> bool:
    """An operator's own order, so it passes the cap and the kill switch."""
    if switch := switching.standing(case, now):
        switching.issue(case, switching.order(case, switch, 0.0, why, now, switch.until), now)
    return bool(switch)


def _close_by_hand(case: Case, chosen: list[IncidentRecord], why: str, now: float, keep_switch: bool) -> bool:
    """Return whether this sent the agent back from a fallback. `case` must hold all its live incidents."""
    for incident in chosen:
        incidents.close_unproven(case, incident, why, now)
        paging.cancel(incident)
    if not (switch := switching.standing(case, now)) or switching.holders(case):
        return False
    if keep_switch and switch.applied:
        switch.is_kept, switch.status, switch.reason = True, "better", why
        switching.issue(case, switching.order(case, switch, 1.0, why, now, switch.until), now)
        return False
    return _end_switch(case, why, now) and switch.applied


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _in_batches(names: Iterable[str]) -> list[list[str]]:
    listed = sorted(set(names) - {store.FLEET})
    return [listed[first : first + AGENTS_AT_ONCE] for first in range(0, len(listed), AGENTS_AT_ONCE)]


class OperatorControls:
    def __init__(self, worker: Worker[Records], cases: Cases) -> None:
        self._worker, self._cases, self._store, self._now = worker, cases, worker.store, worker.mesh.clock.now

    async def _change(self, names: Iterable[str], change: Callable[[Case, float], None]) -> None:
        """Each agent's case, with all of its live incidents."""
        for some in _in_batches(names):
            async with self._worker.updating():
                await self._worker.cache.open(some)
                for name in some:
                    async with self._cases.of_agent(name, now := self._now()) as case:
                        change(case, now)

    async def pause(self, request: Control) -> Done:
        changed = await store.set_paused(self._store, True, request.token_name)
        start = "Paused" if changed else "Already paused"
        return Done(message=f"{start}: no action is issued until resume. Those already issued stand.")

    async def resume(self, _: Control) -> Done:
        if not await store.set_paused(self._store, False):
            return Done(message="Actions were not paused.")
        await self.check_all()
        return Done(message="Resumed: agents that are still regressed get their actions now.")

    async def check_all(self) -> None:
        await self._change((brief.agent_name for brief in await views.unresolved(self._store)), _check_now)

    async def silence(self, request: SilenceRequest) -> Done:
        now, name = self._now(), request.agent_name
        until = now + request.seconds if request.seconds else 0.0
        if request.seconds > self._store.agent_life:
            raise AskError("bad_request", "a silence cannot last longer than retention.idle_agents")
        message = f"Silenced {name} until {moment(until):%Y-%m-%d %H:%M:%S} UTC."
        if not until:
            message = f"{name} is not silenced any more."

        note = f"{message} Ordered by {_operator(request)}." if request.token_name else message
        async with self._worker.updating(), self._cases.of_agent(name, now) as case:
            case.state.silenced_until = until
            store.save_silence(await self._worker.cache.agent(name), until, now)
            _check_now(case, now)
            for incident in case.incidents.values():
                incident.log(now, "note", note)
        return Done(message=message)

    async def accepted(self, request: AcceptedRequest) -> Done:
        why = f"{_operator(request)} accepted the new baseline"
        closed, switches = await self._close(
            [request.agent_name], lambda i: i.kind not in ABOUT_A_RUN, why, request.keep_switch
        )
        return Done(message=f"Resolved {_counted(closed, 'incident')}.{switches}")

    async def resolve(self, request: ResolveRequest) -> Done:
        record = await self._find(request.incident_id)
        if record.closed:
            return Done(message=f"Incident {record.id} was already resolved.")
        if record.detection is None:
            return await self._resolve_fleet(record, _operator(request), request.keep_switch)
        why = f"{_operator(request)} resolved it"
        _, switches = await self._close(
            [record.detection.agent_name], lambda i: i.id == record.id, why, request.keep_switch
        )
        return Done(
            message=f"Resolved incident {record.id}.{switches} If the trouble goes on, a new one opens."
        )

    async def _members(self, record: IncidentRecord) -> dict[str, str]:
        """The agent of each incident that a fleet incident covers, or an agent's incident alone."""
        if record.detection:
            return {record.id: record.detection.agent_name}
        async with (
            self._worker.updating(),
            self._cases.of_fleet([key := record.group or ""], self._now()) as (_, groups),
        ):
            return {
                id: each.agent_name for id, each in groups[key].members.items() if each.fleet_id == record.id
            }

    async def _resolve_fleet(self, record: IncidentRecord, operator: str, keep_switch: bool) -> Done:
        key, members = record.group or "", await self._members(record)
        why = f"{operator} resolved fleet incident {record.id}"
        closed, switches = await self._close(members.values(), lambda i: i.id in members, why, keep_switch)
        async with self._worker.updating(), self._cases.of_fleet([key], self._now()) as (case, groups):
            if record.id in groups[key].outages:
                paging.cancel(record := case.incidents[record.id])
                fleet.resolve(case, groups[key], record, f"{operator} resolved it", self._now())
        return Done(message=f"Resolved fleet incident {record.id} and {_counted(closed, 'other')}.{switches}")

    async def approve(self, request: ApproveRequest) -> Done:
        members, decided = await self._members(await self._find(request.incident_id)), []
        verb = "declined" if request.decline else "approved"

        def change(case: Case, now: float) -> None:
            for incident in case.incidents.values():
                if incident.id in members and incident.withheld == "approval":
                    decided.append(incident.id)
                    incident.log(now, "note", f"A{_operator(request)[1:]} {verb} the switch.")
                    incident.is_approved, incident.advice, incident.confirmed_at = (
                        not request.decline,
                        None,
                        now,
                    )
                    incident.start_rung(
                        len(case.policy(incident.source).ladder) - 1 if request.decline else incident.rung
                    )
                    case.touch(incident)

        await self._change(members.values(), change)
        if not decided:
            raise AskError("not_found", f"no switch of incident {request.incident_id} awaits approval")
        is_paused = not request.decline and (await views.controls(self._store, self._now())).paused
        rest = " Actions are paused, so it waits for resume." if is_paused else ""
        return Done(message=f"{verb.capitalize()} the switch of {_counted(len(decided), 'agent')}.{rest}")

    async def _find(self, incident_id: str) -> IncidentRecord:
        if (record := await views.find(self._store, incident_id)) is None:
            raise AskError("not_found", f"there is no incident {clip(incident_id, 80)!r}")
        return record

    async def _close(
        self, names: Iterable[str], chosen: Callable[[IncidentRecord], bool], why: str, keep_switch: bool
    ) -> tuple[int, str]:
        """Return how many incidents were resolved, and in words what became of the switches."""
        results: dict[str, tuple[int, bool, bool]] = {}

        def change(case: Case, now: float) -> None:
            found = list(filter(chosen, case.incidents.values()))
            unresolved = sum(incident.state != "resolved" for incident in found)
            ended, switch = _close_by_hand(case, found, why, now, keep_switch), switching.standing(case, now)
            results[case.agent_name] = unresolved, ended, bool(switch and switch.applied)

        await self._change(names, change)
        closed, ended, left = (sum(result[n] for result in results.values()) for n in range(3))
        words = f" Sent {_counted(ended, 'agent')} back to the primary model." if ended else ""
        return closed, words + (f" Left {_counted(left, 'agent')} on the fallback." if left else "")

    async def end_switch(self, request: AgentControl) -> Done:
        name, has_ended = request.agent_name, False
        # Asked first, as a step would store state for a mistyped name.
        if standing := (await views.switches(self._store, Paged(agent_name=name), self._now())).items:
            async with self._worker.updating(), self._cases.of_agent(name, now := self._now()) as case:
                has_ended = _end_switch(case, f"{_operator(request)} ended the switch", now)
                for incident in switching.holders(case):
                    incident.log(now, "note", f"A{_operator(request)[1:]} ended the switch.")
                    case.touch(incident)
        if not has_ended:
            raise AskError("not_found", f"no switch of model stands for {name!r}")
        if not standing[0].applied:
            return Done(message=f"Ended the switch of {name}, which had never confirmed that it followed it.")
        return Done(
            message=f"Sent {name} back to the primary model. If that is still bad, it is switched again."
        )
