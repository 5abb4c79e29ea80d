"""The watchdog's metrics. They are read from Redis, so every replica gives the same."""

from collections import Counter

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from metamesh.events import DetectionKind
from metamesh.events.base import epoch
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.rows import rows


def detection_totals(shards: list[dict[str, bytes]]) -> Metric:
    totals: Counter[str] = Counter()
    for shard in shards:
        totals.update({kind: int(count) for kind, count in shard.items()})
    family = CounterMetricFamily("metamesh_detections", "Detections of the whole fleet.", labels=["kind"])
    for kind in DetectionKind:
        family.add_metric([kind.value], totals[kind.value])
    return family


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
        model = agent.turn_at(now).model
        for row in rows(name, agent, now) if agent.signals or agent.outcomes else ():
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
            signal = agent.signals.get(row.protocol_name)
            state = signal.state(model) if signal else None
            for kind, holds in (
                (DetectionKind.CONFIDENCE_REGRESSION, state == "regressed"),
                (DetectionKind.CONFIDENCE_SHIFT, state == "shifted"),
                (DetectionKind.ACCURACY_REGRESSION, agent.outcomes and agent.outcomes.is_regressed(model)),
                (DetectionKind.SIGNAL_LOST, signal and signal.presence.lost),
            ):
                unwell.add_metric([*series, kind.value], float(bool(holds)))
    return [events, confidence, baseline, accuracy, last_seen, unwell]
