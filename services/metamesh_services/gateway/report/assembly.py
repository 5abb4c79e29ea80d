"""Asks the workers for their rollups, and puts the report together one agent at a time."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable
from statistics import median
from typing import Any, get_args

from metamesh.events.base import epoch
from metamesh.events.fleet import Garbling
from metamesh.questions.base import AskError, Question
from metamesh.questions.rollups import ROLLUPS, AgentRollups, PastIncident, RollupsRequest
from metamesh.runtime.rollups import day_of
from metamesh_services.gateway.report.contents import (
    ActionTotals,
    AgentFigures,
    AgentRelease,
    Recurring,
    Report,
)
from metamesh_services.gateway.report.figures import (
    Days,
    Period,
    add_days,
    date_of,
    figures,
    summed,
    with_volume,
)

Ask = Callable[[Question[Any, Any], Any], Awaitable[Any]]

MAX_AGENTS, MAX_RELEASES, MAX_INCIDENTS, MAX_RECURRING = 50, 200, 200, 50
# Garbled replies are left to the critic, which says how each is garbled.
FAULT_TITLES = {
    "empty": "Empty replies",
    "refusal": "Refusals",
    "truncated": "Truncated replies",
    "malformed": "Replies with malformed JSON",
    "canned": "Canned replies",
}
_WORST_FIRST = ("high", "medium", "low")
_MOST_URGENT_FIRST = ("escalated", "open", "mitigating", "resolved")


def _as_one(members: list[PastIncident]) -> PastIncident:
    """A fleet incident lasts from its first member's detection until its last member is resolved."""
    first, *others = members = sorted(members, key=lambda each: each.detected_at)
    if not others:
        return first
    state = min((each.state for each in members), key=_MOST_URGENT_FIRST.index)
    last = max(members, key=lambda each: each.resolved_at or each.detected_at)
    end = last.resolved_at if state == "resolved" else None
    have_recovered = end and all(each.seconds_to_recover is not None for each in members)
    return first.model_copy(
        update={
            "incident_id": first.fleet_incident_id,
            "agents": sorted({name for each in members for name in each.agents}),
            "state": state,
            "resolved_at": end,
            "ending": end and last.ending,
            "seconds_to_recover": epoch(end) - epoch(first.detected_at) if end and have_recovered else None,
            "actions": sorted((a for each in members for a in each.actions), key=lambda action: action.time),
        }
    )


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


class Assembly:
    """Give it the watchdog's items first, as the others' shares are of each agent's outputs."""

    def __init__(self, period: Period) -> None:
        self._period = period
        self._fleet: Days = {}
        self._first_seen: dict[str, int] = {}
        # The busiest agents so far, as a heap, with their sums and the first day of each measure.
        self._busiest: list[tuple[int, str, Days, dict[str, int]]] = []
        # For each agent: its outputs in the period and before it, and its first day with any.
        self._volumes: dict[str, tuple[int, int, int]] = {}
        self._releases: list[AgentRelease] = []
        self._incidents: dict[str, list[PastIncident]] = defaultdict(list)
        # Those that recovery has counted and has no record of.
        self._unlisted_incidents = 0
        self._signals_with_incidents: set[tuple[str, str | None]] = set()
        self._actions: dict[str, Counter[str]] = defaultdict(Counter)
        self._recurring: list[Recurring] = []

    def take(self, worker: str, item: AgentRollups) -> None:
        {"watchdog": self._take_work, "recovery": self._take_incidents, "critic": self._take_issues}[worker](
            item
        )

    def _take_work(self, item: AgentRollups) -> None:
        name, period, days = item.agent_name, self._period, with_volume(item.days)
        self._releases += [
            AgentRelease(agent_name=name, **dict(each))
            for each in item.releases
            if day_of(epoch(each.time)) >= period.first
        ]
        if not days:
            return
        start = min(item.first_seen.get(each, period.last) for each in ("outputs", "confidences"))
        first_seen = item.first_seen | {"volume": start}
        for measure, day in first_seen.items():
            self._first_seen[measure] = min(day, self._first_seen.get(measure, day))
        add_days(self._fleet, days)
        now, before = (summed(days, "volume", span)[0] for span in (period.days, period.days_before))
        self._volumes[name] = now, before, start
        heapq.heappush(self._busiest, (now, name, days, first_seen))
        if len(self._busiest) > MAX_AGENTS:
            heapq.heappop(self._busiest)
        for fault, title in FAULT_TITLES.items():
            self._note_recurring(item, [f"fault:{fault}"], kind=fault, title=title)

    def _take_issues(self, item: AgentRollups) -> None:
        by_title: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for measure in item.first_seen:
            severity, kind, title = measure.split("\n", 2)
            by_title[kind, title][severity] = measure
        for (kind, title), measures in by_title.items():
            current = [
                each for each, name in measures.items() if summed(item.days, name, self._period.days)[0]
            ]
            worst = min(current, key=_WORST_FIRST.index, default=None)
            self._note_recurring(item, list(measures.values()), kind=kind, title=title, severity=worst)

    def _note_recurring(self, item: AgentRollups, measures: list[str], **about: Any) -> None:
        count, count_before = (
            sum(summed(item.days, measure, span)[0] for measure in measures)
            for span in (self._period.days, self._period.days_before)
        )
        if count < 2:
            return
        outputs, outputs_before, start = self._volumes.get(item.agent_name, (0, 0, None))
        first_seen = min(item.first_seen[measure] for measure in measures)
        self._recurring.append(
            Recurring(
                agent_name=item.agent_name,
                count=count,
                share=min(1.0, count / outputs) if outputs else None,
                share_before=min(1.0, count_before / outputs_before) if outputs_before else None,
                first_seen=date_of(first_seen),
                is_from_start=start is not None and first_seen <= start,
                **about,
            )
        )

    def _take_incidents(self, item: AgentRollups) -> None:
        period = self._period
        self._unlisted_incidents += summed(item.days, "incidents", period.days)[0]
        for incident in item.incidents:
            self._signals_with_incidents.add((item.agent_name, incident.signal))
            is_new = day_of(epoch(incident.detected_at)) >= period.first
            if is_new or not incident.resolved_at or day_of(epoch(incident.resolved_at)) >= period.first:
                self._incidents[incident.fleet_incident_id or incident.incident_id].append(incident)
                self._unlisted_incidents -= is_new
        for measure in item.first_seen:
            if measure.startswith("action:") and (count := summed(item.days, measure, period.days)[0]):
                _, action, fate = measure.split(":")
                was_applied = fate in ("recovered", "next_action")
                self._actions[action].update(
                    {"issued": count, fate: count, **({"applied": count} if was_applied else {})}
                )

    def report(self, agent_name: str | None, unavailable: dict[str, str]) -> Report:
        period = self._period
        incidents = sorted(map(_as_one, self._incidents.values()), key=lambda e: e.detected_at, reverse=True)
        # If the list must be cut, what is unresolved stays in it, as does a release that was worse.
        incidents.sort(key=lambda each: each.state == "resolved")
        releases = sorted(self._releases, key=lambda each: each.time, reverse=True)
        releases.sort(key=lambda each: each.verdict != "worse")
        recurring = [
            each.model_copy(update={"is_from_start": False})
            if (each.agent_name, "garbled" if each.kind in get_args(Garbling) else each.kind)
            in self._signals_with_incidents
            else each
            for each in sorted(self._recurring, key=lambda e: (-e.count, e.agent_name, e.title))
        ]
        actions = [ActionTotals(action=name, **counts) for name, counts in sorted(self._actions.items())]
        return Report(
            agent_name=agent_name,
            first_day=date_of(period.first),
            last_day=date_of(period.last),
            is_last_day_over=period.is_over,
            figures=figures(self._fleet, period, self._first_seen),
            agents=[
                AgentFigures(agent_name=name, figures=figures(days, period, first_seen))
                for _, name, days, first_seen in sorted(self._busiest, key=lambda e: (-e[0], e[1]))
                if not agent_name
            ],
            releases=releases[:MAX_RELEASES],
            incidents=incidents[:MAX_INCIDENTS],
            median_seconds_to_detect=_median(each.seconds_to_detect for each in incidents),
            median_seconds_to_recover=_median(each.seconds_to_recover for each in incidents),
            actions=sorted(actions, key=lambda each: -each.issued),
            recurring=recurring[:MAX_RECURRING],
            totals={
                "agents": len(self._volumes),
                "releases": len(releases),
                "incidents": len(incidents) + max(0, self._unlisted_incidents),
                "recurring": len(recurring),
            },
            unavailable=unavailable,
        )


async def build_report(ask: Ask, period: Period, agent_name: str | None = None) -> Report:
    """A worker that is down costs only its own sections, unless none answers."""
    assembly, unavailable, is_known = Assembly(period), dict[str, str](), False
    request = RollupsRequest(agent_name=agent_name, first_day=period.days_before[0], last_day=period.last)
    for worker, question in ROLLUPS.items():
        cursor: str | None = ""
        try:
            while cursor is not None:
                page = await ask(question, request.model_copy(update={"cursor": cursor}))
                for item in page.items:
                    assembly.take(worker, item)
                cursor, is_known = page.next, is_known or bool(page.items)
        except AskError as error:
            if error.code != "unavailable":
                raise
            unavailable[worker] = str(error)
    if len(unavailable) == len(ROLLUPS):
        raise AskError("unavailable", "; ".join(unavailable.values()))
    if agent_name and not (is_known or unavailable):
        raise AskError("not_found", f"there is nothing to report of an agent named {agent_name!r}")
    return assembly.report(agent_name, unavailable)
