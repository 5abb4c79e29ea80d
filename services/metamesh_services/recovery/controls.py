"""What the operator's controls do to recovery's state."""

from collections.abc import Callable, Iterable
from typing import Any

from metamesh.clipping import clip
from metamesh.events.base import moment
from metamesh.events.mesh import ABOUT_A_RUN, RecoveryAction
from metamesh.questions.base import AskError, Done, Paged
from metamesh.questions.recovery import AcceptedRequest, AgentControl, Control, ResolveRequest, SilenceRequest
from metamesh.runtime.transaction import Transaction
from metamesh_services.recovery import fleet, ladder, paging, store, views
from metamesh_services.recovery.case import CHECK, Case
from metamesh_services.recovery.records import Group, IncidentRecord
from metamesh_services.recovery.transactor import Transactor, all_live, read_case

# Few enough that a transaction ends well within its lease.
AGENTS_AT_ONCE = 500


def _operator(request: Control) -> str:
    return f"an operator (token {request.token_name})" if request.token_name else "an operator"


def _check_now(case: Case, now: float) -> None:
    for incident in case.incidents.values():
        case.set_timer(CHECK, incident.checks, now)


def _is_switched(case: Case, now: float) -> bool:
    return case.state.switch is not None and now < case.state.switch.until


def _end_switch(case: Case, operator: str, now: float) -> bool:
    """As if it had run out, so its incidents go on to try the primary."""
    switch, order = case.state.switch, case.state.standing.get(RecoveryAction.SWITCH_MODEL)
    if not (switch and order and _is_switched(case, now)):
        return False
    owner, _, number = (order.id or "").rpartition("-")
    reason = f"Back to the primary: {operator} ended the switch."
    changes = {"timestamp": moment(now), "params": {"model": None}, "reason": reason}
    # The operator's own order, so it passes the cap and the kill switch.
    case.issue(back := order.model_copy(update=changes | {"id": f"{owner}-end{number}"}), now)
    switch.until = now
    detail = back.model_dump(mode="json", include={"action", "params", "mode", "expires_at"})
    for incident in case.incidents.values():
        if incident.id == owner:
            incident.log(now, "action", "switch_model back to the primary", back.id, **detail)
        if incident.switched:
            incident.log(now, "note", f"A{operator[1:]} ended the switch.")
            # Not at once, as the watchdog has yet to read of it.
            case.set_timer(CHECK, incident.checks, now + case.settings.check_every)
    return True


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _in_batches(names: Iterable[str]) -> list[list[str]]:
    listed = sorted(set(names) - {store.FLEET})
    return [listed[first : first + AGENTS_AT_ONCE] for first in range(0, len(listed), AGENTS_AT_ONCE)]


class OperatorControls:
    def __init__(self, transactor: Transactor) -> None:
        self._transactor, self._store, self._now = transactor, transactor.store, transactor.clock.now

    async def pause(self, request: Control) -> Done:
        changed = await store.set_paused(self._store, True, request.token_name)
        start = "Paused" if changed else "Already paused"
        return Done(message=f"{start}: no action is issued until resume. Those already issued stand.")

    async def resume(self, _: Control) -> Done:
        if not await store.set_paused(self._store, False):
            return Done(message="Actions were not paused.")
        await self.check_all()
        return Done(message="Resumed: agents that are still unwell get their actions now.")

    async def check_all(self) -> None:
        for names in _in_batches(brief.agent_name for brief in await views.unresolved(self._store)):
            await self._transactor.update(names, all_live, lambda _, case: _check_now(case, self._now()))

    async def silence(self, request: SilenceRequest) -> Done:
        now, name = self._now(), request.agent_name
        until = now + request.seconds if request.seconds else 0.0
        if request.seconds > self._store.agent_life:
            raise AskError("bad_request", "a silence cannot last longer than retention.idle_agents")
        message = f"Silenced {name} until {moment(until):%Y-%m-%d %H:%M:%S} UTC."
        if not until:
            message = f"{name} is not silenced any more."

        def change(tx: Transaction[Any], case: Case) -> None:
            case.state.silenced_until = until
            store.save_silence(tx, until, now)
            _check_now(case, now)
            for incident in case.incidents.values():
                incident.log(
                    now,
                    "note",
                    f"{message} Ordered by {_operator(request)}." if request.token_name else message,
                )

        await self._transactor.update([name], all_live, change)
        return Done(message=message)

    async def accepted(self, request: AcceptedRequest) -> Done:
        why = f"{_operator(request)} accepted the new baseline"
        closed, switches = await self._close(
            [request.agent_name], lambda i: i.kind not in ABOUT_A_RUN, why, request.keep_switch
        )
        return Done(message=f"Resolved {_counted(closed, 'incident')}.{switches}")

    async def resolve(self, request: ResolveRequest) -> Done:
        record = await views.find(self._store, request.incident_id)
        if record is None:
            raise AskError("not_found", f"there is no incident {clip(request.incident_id, 80)!r}")
        if record.closed:
            return Done(message=f"Incident {record.id} was already resolved.")
        if record.detection is None:
            return await self._resolve_fleet(record, _operator(request), request.keep_switch)
        why = f"{_operator(request)} resolved it"
        _, switches = await self._close(
            [record.detection.agent_name], lambda i: i.id == record.id, why, request.keep_switch
        )
        return Done(message=f"Resolved incident {record.id}.{switches}")

    async def _resolve_fleet(self, record: IncidentRecord, operator: str, keep_switch: bool) -> Done:
        key = record.group or ""
        _, groups = await self._transactor.update_fleet({key}, lambda *_: None)
        members = groups[key].members if groups[key].fleet_id == record.id else {}
        why = f"{operator} resolved fleet incident {record.id}"
        closed, switches = await self._close(
            (m.agent_name for m in members.values()), lambda i: i.id in members, why, keep_switch
        )

        def change(case: Case, groups: dict[str, Group]) -> None:
            if groups[key].fleet_id == record.id:
                paging.cancel(case.incidents[record.id])
                fleet.resolve(case, key, groups[key], f"{operator} resolved it", self._now())

        await self._transactor.update_fleet({key}, change)
        return Done(message=f"Resolved fleet incident {record.id} and {_counted(closed, 'other')}.{switches}")

    async def _close(
        self, names: Iterable[str], chosen: Callable[[IncidentRecord], bool], why: str, keep_switch: bool
    ) -> tuple[int, str]:
        """Return how many incidents were resolved, and in words what became of the switches."""
        results: dict[str, tuple[int, bool, bool]] = {}

        def change(_: Transaction[Any], case: Case) -> None:
            found, now = list(filter(chosen, case.incidents.values())), self._now()
            unresolved = sum(incident.state != "resolved" for incident in found)
            ended = ladder.close_by_hand(case, found, why, now, keep_switch)
            results[case.agent_name] = unresolved, ended, _is_switched(case, now)

        for some in _in_batches(names):
            await self._transactor.update(some, all_live, change)
        closed, ended, left = (sum(result[n] for result in results.values()) for n in range(3))
        words = f" Sent {_counted(ended, 'agent')} back to the primary model." if ended else ""
        return closed, words + (f" Left {_counted(left, 'agent')} on the fallback." if left else "")

    async def end_switch(self, request: AgentControl) -> Done:
        name, ended = request.agent_name, []

        def change(_: Transaction[Any], case: Case) -> None:
            ended.append(_end_switch(case, _operator(request), self._now()))

        # Asked first, as a transaction would store state for a mistyped name.
        if (await views.switches(self._store, Paged(agent_name=name), self._now())).items:
            await self._transactor.update([name], all_live, change)
        if not any(ended[-1:]):
            raise AskError("not_found", f"no switch of model stands for {name!r}")
        return Done(
            message=f"Sent {name} back to the primary model. If that is unwell, it is switched again."
        )

    async def forget(self, agent_name: str) -> None:
        async def erase(transactions: list[Transaction[Any]]) -> None:
            (tx,) = transactions
            await store.erase(self._store, tx, store.open_case(tx, self._transactor.settings).index)
            tx.write_shared("UNLINK", f"state:{tx.token}")

        def change(case: Case, groups: dict[str, Group]) -> None:
            fleet.forget(case, groups, agent_name, self._now())

        await self._store.update([agent_name], erase, read_case)
        await self._transactor.update_fleet(None, change)
