"""The watchdog's metrics. They are read from the checkpoints in Redis, so every replica gives the same."""

from collections import Counter
from collections.abc import Iterable
from typing import get_args

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from metamesh.events import DetectionKind
from metamesh.events.base import epoch
from metamesh.events.mesh import VerdictName
from metamesh.runtime.mesh import Mesh
from metamesh.runtime.series import agents_with_series
from metamesh.runtime.store import Store
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.signals import ACCURACY, CONFIDENCE, SIGNALS
from metamesh_services.watchdog.storage.codec import TOTALS, VERDICT_TOTALS
from metamesh_services.watchdog.views.fleet import Fleet
from metamesh_services.watchdog.views.rows import rows, series_rows

# `metamesh_agent_unwell` has these kinds, and the signals of failure have gauges of their own.
_UNWELL = (
    DetectionKind.CONFIDENCE_REGRESSION,
    DetectionKind.CONFIDENCE_SHIFT,
    DetectionKind.ACCURACY_REGRESSION,
    DetectionKind.SIGNAL_LOST,
)


async def _totals(store: Store, key: str, name: str, label: str, values: Iterable[str]) -> Metric:
    totals: Counter[str] = Counter()
    for counts in await store.run([("HGETALL", each) for each in store.shared_keys(key)]):
        totals.update({value.decode(): int(count) for value, count in counts.items()})
    family = CounterMetricFamily(
        f"metamesh_{name}", f"{name.capitalize()} of the whole fleet.", labels=[label]
    )
    for value in values:
        family.add_metric([str(value)], totals[value])
    return family


async def fleet_metrics(fleet: Fleet, store: Store, mesh: Mesh) -> list[Metric]:
    detections = await _totals(store, TOTALS, "detections", "kind", DetectionKind)
    verdicts = await _totals(store, VERDICT_TOTALS, "verdicts", "verdict", get_args(VerdictName))
    ranked = await fleet.ranked(worst_first=True)
    names = await agents_with_series(mesh, (name for _, name in ranked))
    agents, now = dict(zip(names, await fleet.load(names), strict=True)), mesh.clock.now()
    left_out = sum(name not in agents for _, name in ranked)
    without = GaugeMetricFamily("metamesh_agents_without_series", "Agents past metric_agents.", left_out)
    return [detections, verdicts, without, *agent_series(agents, now), *signal_series(agents, now)]


def agent_series(agents: dict[str, Agent], now: float) -> list[Metric]:
    labels = ["agent_name", "protocol_name"]

    def gauge(name: str, meaning: str, *more: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"metamesh_agent_{name}", meaning, labels=[*labels, *more])

    events = CounterMetricFamily("metamesh_agent_events", "Confidence events counted.", labels=labels)
    confidence = gauge("confidence", "The mean of the latest confidences.")
    baseline = gauge("baseline_confidence", "The mean confidence of the baseline.")
    accuracy = gauge("accuracy", "The share of the latest outcomes that were correct.")
    last_seen = gauge("last_seen_timestamp_seconds", "When the latest confidence event happened.")
    unwell = gauge("unwell", "1 for as long as what a detection reported is still so.", "kind")
    for name, agent in agents.items():
        for row in rows(name, agent, now) if agent.series_keys() else ():
            series = [name, row.protocol_name]
            events.add_metric(series, row.events)
            for family, value in (
                (confidence, row.confidence),
                (baseline, row.baseline_confidence),
                (accuracy, row.accuracy),
                (last_seen, epoch(row.last_seen) if row.last_seen else None),
            ):
                if value is not None:
                    family.add_metric(series, value)
            for kind in _UNWELL:
                unwell.add_metric([*series, kind.value], any(each.kind is kind for each in row.unwell))
    return [events, confidence, baseline, accuracy, last_seen, unwell]


def signal_series(agents: dict[str, Agent], now: float) -> list[Metric]:
    """No label's value becomes a metric's label, so their number does not grow with an agent's segments."""

    def gauge(name: str, meaning: str, *more: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"metamesh_agent_{name}", meaning, labels=["agent_name", *more])

    recent = gauge("signal", "The mean of a signal's latest values.", "signal")
    baseline = gauge("signal_baseline", "The mean of a signal's baseline.", "signal")
    unwell = gauge("signal_unwell", "1 while a signal is in an episode, in any segment.", "signal", "kind")
    unwatched = gauge("unwatched_labels", "Labels with more values than there is room to watch.")
    shifted = gauge("shifted_timestamp_seconds", "When a change of behaviour was last detected.")
    unverified = gauge("unverified", "1 while the agent has changed, and nothing says how good it is.")
    switched = gauge("on_fallback", "1 while a part of its traffic goes to a fallback model.")
    for name, agent in agents.items():
        switched.add_metric([name], bool(agent.overview.period_at(now).model))
        unverified.add_metric([name], agent.overview.is_unverified(now))
        if agent.overview.behaviour_shifted.time:
            shifted.add_metric([name], agent.overview.behaviour_shifted.time)
        found = [row for row in series_rows(agent) if row.signal not in (CONFIDENCE.name, ACCURACY.name)]
        # An agent with several protocols shows the one that has had most events.
        whole = {row.signal: row for row in sorted(found, key=lambda row: row.events) if not row.labels}
        for signal, row in whole.items():
            for family, value in ((recent, row.recent), (baseline, row.baseline)):
                if value is not None:
                    family.add_metric([name, signal], value)
            kind = SIGNALS[signal.partition(":")[0]].shift or DetectionKind.SIGNAL_REGRESSION
            unwell.add_metric([name, signal, kind], any(r.signal == signal and r.kind is kind for r in found))
        if segments := agent.overview.segments:
            unwatched.add_metric([name], len(segments.overflowing()))
    return [recent, baseline, unwell, unwatched, shifted, unverified, switched]
