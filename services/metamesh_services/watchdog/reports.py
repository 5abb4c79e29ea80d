"""Turns a finding into its detection."""

from typing import Any, NamedTuple

from metamesh.events import Detection, DetectionKind
from metamesh.events.base import moment
from metamesh_services.watchdog.detectors.after_change import AfterChange
from metamesh_services.watchdog.joins import Finding
from metamesh_services.watchdog.locate import Traffic
from metamesh_services.watchdog.series import Origin, Series
from metamesh_services.watchdog.signals import SIGNALS
from metamesh_services.watchdog.state import Overview
from metamesh_services.watchdog.timeline import Point, points
from metamesh_services.watchdog.wording import Levels, Words

# A change may be dated late, so a deploy counts from as many values before it as it has, and this many more.
DEPLOY_SLACK = 50
_FIELD_NAMES = {"agent_version": "version", "model": "model"}
EXAMPLES_BEFORE, EXAMPLES_AFTER = 2, 3
CANDIDATES = 16


class Report(NamedTuple):
    """`examples` says where the detection's are in the stream, and on which side of the change."""

    detection: Detection
    examples: list[tuple[str, Point]]


def report_of(finding: Finding, overview: Overview, whole: Series[Any] | None) -> Report:
    """Call it while the series is still as the alarm left it."""
    return Report(_detection(finding, overview), _examples(finding, whole))


def _examples(finding: Finding, whole: Series[Any] | None) -> list[tuple[str, Point]]:
    """The worst of the values since the change, and the best of those before it."""
    timeline, length = finding.series.timeline, finding.alarm.after.size
    newest, sign = points(timeline.newest), -1 if finding.series.unit < 0 else 1
    before = newest[:-length][-12:] or [p for p in points(timeline.summaries) if p.time < finding.since][-4:]
    before = sorted(before, key=lambda point: (-sign * point.value, -point.time))[:EXAMPLES_BEFORE]
    if not before and whole and finding.key.segment:
        # A segment's series starts at the agent's first failure. Some of the agent's earlier outputs are its.
        earlier = points(whole.timeline.summaries + whole.timeline.newest)
        before = [point for point in reversed(earlier) if point.time < finding.since][:CANDIDATES]
    after = sorted(newest[-length:], key=lambda point: (sign * point.value, -point.time))[:EXAMPLES_AFTER]
    return [("after", point) for point in after] + [("before", point) for point in before]


def _last_example(origin: Origin) -> dict[str, str]:
    """The event that raised the alarm, which stands alone if the stream cannot be read."""
    cause, output_id = origin.cause, getattr(getattr(origin.source, "event", None), "output_id", None)
    ids = {"output_id": output_id or (None if cause.run_id else cause.cause_id), "run_id": cause.run_id}
    return {"side": "after"} | {name: id for name, id in (ids | {"trace_id": cause.trace_id}).items() if id}


def _iso(seconds: float) -> str:
    return moment(seconds).isoformat().replace("+00:00", "Z")


def _segment(labels: dict[str, str]) -> str:
    return ", ".join(f"{name} {value!r}" for name, value in labels.items())


def _traffic(traffic: Traffic, overview: Overview, moved: Words) -> Words:
    labels = overview.segments.labels_of(traffic.segment) if overview.segments else None
    what = _segment(labels) if labels else "one kind of task"
    change = f"{what} went from {traffic.was:.0%} to {traffic.now:.0%} of all"
    evidence: dict[str, Any] = {
        "baseline_share": round(traffic.was, 4),
        "recent_share": round(traffic.now, 4),
    }
    if labels:
        evidence |= {"segment": labels}
    excuse = "That is new, so this may be usual for it" if traffic.was < 0.02 else "That explains this"
    return Words(f"The traffic changed: {change}. {excuse}: {moved.summary}", 0.1, moved.evidence | evidence)


def _detector(finding: Finding, overview: Overview) -> str:
    if finding.alarm.detector != AfterChange().name:
        return finding.alarm.detector
    hinted_at = finding.series.tracks[finding.origin.period.model].hinted_at
    return (
        "after_behaviour_change"
        if overview.behaviour_shifted_at >= hinted_at > 0
        else "after_confidence_change"
    )


def _detection(finding: Finding, overview: Overview) -> Detection:
    key, alarm, series, origin = finding.key, finding.alarm, finding.series, finding.origin
    signal, kind = SIGNALS[key.signal], alarm.kind
    was, now = (signal.scale.level(sample, series.unit) or 0.0 for sample in (alarm.before, alarm.after))
    words = signal.words(alarm, Levels(key.title, signal.counted, was, now))
    if (alarm.evidence or {}).pop("inferred", False):
        summary = f"The model came back answering as it did when this began. {words.summary}"
        words = words._replace(summary=summary)
    labels = overview.segments.labels_of(finding.segment or key.segment) if overview.segments else None
    if finding.traffic:
        words, kind, labels = _traffic(finding.traffic, overview, words), DetectionKind.TRAFFIC_SHIFT, None
    counts = {"baseline_count": alarm.before.size, "recent_count": alarm.after.size}
    evidence: dict[str, Any] = (
        {"since": _iso(finding.since)} | counts | words.evidence | (alarm.evidence or {})
    )
    sentences = [f"For {_segment(labels)}: {words.summary}" if labels else words.summary]
    earliest = min(finding.since, series.timeline.start_of_last(2 * alarm.after.size + DEPLOY_SLACK))
    if not finding.traffic and (deployed := overview.deploys.between(earliest, origin.place)):
        evidence["coincides_with"] = deployed
        named = " and ".join(f"{_FIELD_NAMES[name]} {value!r}" for name, value in deployed.items())
        sentences.append(f"It coincides with {named}.")
    if not finding.traffic_ruled_out:
        evidence["traffic_ruled_out"] = False
        if kind is DetectionKind.BEHAVIOUR_SHIFT:
            sentences.append("With no task and no labels, a change of traffic could not be ruled out.")
    cause, evidence["examples"] = origin.cause, [_last_example(origin)]
    return cause.derive(
        Detection,
        kind.value,
        *key,
        kind=kind,
        detector=_detector(finding, overview),
        severity=round(min(1.0, max(0.0, words.severity)), 3),
        summary=" ".join(sentences),
        evidence=evidence,
        signal=key.name,
        protocol_name=key.protocol,
        labels=labels,
        run_id=None,
        model=origin.period.model or overview.model or cause.model,
    )
