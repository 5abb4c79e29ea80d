"""Recovery's metrics. Counters are this replica's; gauges are the fleet's, read at each scrape."""

import collections
from collections.abc import Sequence
from itertools import islice
from operator import attrgetter

from prometheus_client import Counter, Metric
from prometheus_client.core import GaugeMetricFamily

from metamesh.events import Action, RecoveryAction
from metamesh.questions.recovery import Controls
from metamesh.runtime.series import TROUBLED_WITH_SERIES
from metamesh_services.recovery.case import Case
from metamesh_services.recovery.ladder import WITHHELD
from metamesh_services.recovery.receivers import DEFAULT
from metamesh_services.recovery.store import FLEET
from metamesh_services.recovery.views import Brief

ACTIONS = Counter("metamesh_actions_total", "Actions issued.", ["action", "mode"])
HELD_BACK = Counter("metamesh_actions_withheld_total", "Actions put off or dropped.", ["reason"])
WEBHOOKS = Counter("metamesh_webhook_requests_total", "Requests to receivers.", ["result"])
PAGES = Counter("metamesh_page_tries_total", "Tries at pages and resolutions.", ["receiver", "result"])


def touch(receivers: Sequence[str]) -> None:
    for action in RecoveryAction:
        for mode in ("enforce", "shadow"):
            ACTIONS.labels(action, mode)
    for reason in WITHHELD:
        HELD_BACK.labels(reason)
    for result in ("sent", "failed"):
        WEBHOOKS.labels(result)
        for receiver in receivers or [DEFAULT]:
            PAGES.labels(receiver, result)


def count(case: Case) -> None:
    for event in case.events:
        if isinstance(event, Action):
            ACTIONS.labels(event.action, event.mode).inc()
    for reason in case.withheld:
        HELD_BACK.labels(reason).inc()


def _gauge(
    name: str, meaning: str, labels: Sequence[str], values: collections.Counter[tuple[str, ...]]
) -> Metric:
    gauge = GaugeMetricFamily(name, meaning, labels=labels)
    for key, value in values.items():
        gauge.add_metric(key, value)
    return gauge


def gauges(briefs: Sequence[Brief], controls: Controls, cap: int) -> list[Metric]:
    by_state: collections.Counter[tuple[str, ...]] = collections.Counter(
        {(state,): 0 for state in ("open", "mitigating", "escalated")}
    )
    by_state.update((brief.state,) for brief in briefs)
    # Alerts page on the next two, and shadow mode pages nobody.
    enforced = [brief for brief in briefs if brief.mode != "shadow"]
    urgent = sorted((b for b in enforced if b.agent_name != FLEET), key=attrgetter("urgency"), reverse=True)
    shown = set(islice(dict.fromkeys(brief.agent_name for brief in urgent), max(cap, TROUBLED_WITH_SERIES)))
    left_out: collections.Counter[tuple[str, ...]] = collections.Counter(dict.fromkeys(by_state, 0))
    left_out.update((brief.state,) for brief in urgent if brief.agent_name not in shown)
    by_agent: collections.Counter[tuple[str, ...]] = collections.Counter(
        (b.agent_name, b.kind, b.state) for b in enforced if b.agent_name in shown
    )
    by_model: collections.Counter[tuple[str, ...]] = collections.Counter()
    for brief in enforced:
        if brief.agent_name == FLEET:
            by_model[(brief.model or "unknown",)] += brief.agent_count
    members = {(b.agent_name, b.model or "unknown") for b in enforced if b.fleet_id and b.agent_name in shown}
    silenced = [*shown.intersection(controls.silences), *sorted(controls.silences.keys() - shown)[:cap]]
    return [
        GaugeMetricFamily("metamesh_actions_paused", "1 while the kill switch is on.", int(controls.paused)),
        _gauge("metamesh_open_incidents", "Unresolved incidents.", ["state"], by_state),
        _gauge("metamesh_incidents_without_series", "Incidents past metric_agents.", ["state"], left_out),
        _gauge(
            "metamesh_agent_incident",
            "An agent's unresolved incidents.",
            ["agent_name", "kind", "state"],
            by_agent,
        ),
        _gauge(
            "metamesh_agent_silenced",
            "1 while silenced.",
            ["agent_name"],
            collections.Counter((n,) for n in silenced),
        ),
        _gauge("metamesh_fleet_incident_agents", "Agents in an open fleet incident.", ["model"], by_model),
        _gauge(
            "metamesh_agent_in_fleet_incident",
            "1 while part of one.",
            ["agent_name", "model"],
            collections.Counter(members),
        ),
    ]
