"""Turns a series' alarm into its detection."""

from typing import Any

from metamesh.events import Detection, DetectionKind
from metamesh.events.base import moment
from metamesh.events.internal import Subject
from metamesh.events.mesh import SHIFTS
from metamesh_services.watchdog.agent import Agent, Overview
from metamesh_services.watchdog.detections.followed import follow
from metamesh_services.watchdog.detections.wording import Levels, Words
from metamesh_services.watchdog.detectors.after_change import AfterChange
from metamesh_services.watchdog.series.alarm import Alarm, Traffic
from metamesh_services.watchdog.series.series import Origin
from metamesh_services.watchdog.series.timeline import Point, points
from metamesh_services.watchdog.signals import FAULTS, SIGNALS, Key

EXAMPLES_BEFORE, EXAMPLES_AFTER = 2, 3
CANDIDATES = 16


def report(agent: Agent, key: Key, alarm: Alarm[Any], origin: Origin) -> Detection:
    """Call it while the series is still as the alarm left it."""
    agent.findings.append(detection := _detection(agent, key, alarm, origin))
    detection.evidence["candidates"] = [] if origin.period.model else _candidates(agent, key, alarm)
    agent.series[key].timeline.note_alarm()
    # What is found of a fallback goes to its experiment.
    if not (detection.is_expected or origin.period.model):
        follow(agent.overview.followed, Subject.model_validate(detection, from_attributes=True))
    return detection


def _candidates(agent: Agent, key: Key, alarm: Alarm[Any]) -> list[dict[str, Any]]:
    """For examples: the worst of the values since the change, and the best of those before it."""
    series, log, length = agent.series[key], agent.overview.log, alarm.after.size
    newest, sign = points(series.timeline.newest), -1 if series.unit < 0 else 1

    def earlier(packed: bytes) -> list[Point]:
        return [point for point in points(packed) if point.ordinal < alarm.since.ordinal]

    before = newest[:-length][-12:] or earlier(series.timeline.summaries)[-4:]
    before = sorted(before, key=lambda point: (-sign * point.value, -point.ordinal))[:EXAMPLES_BEFORE]
    if not before and key.segment and (whole := agent.get(key._replace(segment=0))):
        # A segment's series starts at the agent's first failure. Some of the agent's earlier outputs are its.
        before = earlier(whole.timeline.summaries + whole.timeline.newest)[::-1][:CANDIDATES]
    after = sorted(newest[-length:], key=lambda point: (sign * point.value, -point.ordinal))[:EXAMPLES_AFTER]

    def candidate(side: str, point: Point) -> dict[str, Any]:
        place = {
            "side": side,
            "time": _iso(log.moment(point.ordinal).time),
            "sequence": log.sequence(point.ordinal),
        }
        # A summary's value is a mean, not its event's.
        return place | {"signals": {}} | (shown_value(key, point.value) if point in newest else {})

    return [candidate("after", point) for point in after] + [candidate("before", point) for point in before]


def shown_value(key: Key, value: float) -> dict[str, Any]:
    """What the output does not say itself."""
    if key.signal in FAULTS:
        return {"faults": [key.signal]} if value else {}
    if key.signal == "accuracy":
        return {"signals": {"correct": bool(value)}}
    return {"signals": {key.signal: round(value, 4)}} if key.signal in ("confidence", "score") else {}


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


def _detector(agent: Agent, key: Key, alarm: Alarm[Any], origin: Origin) -> str:
    if alarm.detector != AfterChange().name:
        return alarm.detector
    hinted_at = agent.series[key].tracks[origin.period.model].hinted_at
    is_behaviour = agent.overview.behaviour_shifted.ordinal >= hinted_at > 0
    return "after_behaviour_change" if is_behaviour else "after_confidence_change"


def _culprit(overview: Overview, key: Key, alarm: Alarm[Any]) -> str:
    latest = overview.culprits.get(key.signal, [])[-max(1, round(alarm.after.counts.get(0, 0))) :]
    return next((name for name in latest if 2 * latest.count(name) > len(latest)), "")


def _came_with(overview: Overview, alarm: Alarm[Any], kind: DetectionKind) -> list[str]:
    names = [
        f"{what} {name!r}" for what, name in (("version", alarm.release), ("model", alarm.new_model)) if name
    ]
    sentences = [f"It came with {' and '.join(names)}."] if names else []
    if alarm.release in overview.deploys.versions and alarm.release and kind not in SHIFTS:
        previous = overview.deploys.versions[alarm.release].against or overview.deploys.before(alarm.release)
        sentences.append(f"Roll back to version {previous!r}." if previous else "Roll back the release.")
    return sentences


def _detection(agent: Agent, key: Key, alarm: Alarm[Any], origin: Origin) -> Detection:
    signal, kind, series, overview = SIGNALS[key.signal], alarm.kind, agent.series[key], agent.overview
    was, now = (series.level(signal, sample) or 0.0 for sample in (alarm.before, alarm.after))
    words = signal.words(alarm, Levels(key.title, signal.counted, was, now))
    if (alarm.evidence or {}).pop("inferred", False):
        summary = f"The model came back answering as it did when this began. {words.summary}"
        words = words._replace(summary=summary)
    labels = overview.segments.labels_of(alarm.segment or key.segment) if overview.segments else None
    if alarm.traffic:
        words, kind, labels = _traffic(alarm.traffic, overview, words), DetectionKind.TRAFFIC_SHIFT, None
    counts = {"baseline_count": alarm.before.size, "recent_count": alarm.after.size}
    evidence: dict[str, Any] = (
        {"since": _iso(alarm.since.time)} | counts | words.evidence | (alarm.evidence or {})
    )
    sentences = [f"For {_segment(labels)}: {words.summary}" if labels else words.summary]
    if signal.culprit and not alarm.traffic and (name := _culprit(overview, key, alarm)):
        evidence[signal.culprit] = name
        sentences.append(f"Most {'were calls to' if signal.culprit == 'tool' else 'failed with'} {name!r}.")
    deployed = {"agent_version": alarm.release, "model": alarm.new_model}
    if any(deployed.values()):
        evidence["coincides_with"] = {field: name for field, name in deployed.items() if name}
    if alarm.release and kind in SHIFTS:
        evidence["change"] = sentences[0]
    sentences += _came_with(overview, alarm, kind)
    if not alarm.traffic_ruled_out:
        evidence["traffic_ruled_out"] = False
        if kind is DetectionKind.BEHAVIOUR_SHIFT:
            sentences.append("With no task and no labels, a change of traffic could not be ruled out.")
    if origin.period.model:
        evidence["on_fallback"] = True
    elif origin.model and overview.deploys.has_others_than(origin.model):
        evidence["from_model"] = origin.model
    cause, evidence["examples"] = origin.cause, [_last_example(origin)]
    return cause.derive(
        Detection,
        kind.value,
        *key,
        kind=kind,
        detector=_detector(agent, key, alarm, origin),
        severity=round(min(1.0, max(0.0, words.severity)), 3),
        summary=" ".join(sentences),
        evidence=evidence,
        signal=key.name,
        protocol_name=key.protocol,
        labels=labels,
        run_id=None,
        release=alarm.release,
        agent_version=alarm.release or cause.agent_version,
        model=origin.period.model or origin.model or overview.model or cause.model,
    )
