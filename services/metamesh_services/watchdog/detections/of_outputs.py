"""Detections about a single output."""

from typing import Any

from metamesh.confidence.enriched import CONFIDENCE_FLOOR
from metamesh.events import Confidence, Critique, Detection, DetectionKind
from metamesh.events.cause import Delivery
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.settings import WatchdogSettings
from metamesh_services.watchdog.signals import CONFIDENCE

MAX_TARGETS, TARGET_LENGTH = 5, 120
MAX_ISSUES, ISSUE_LENGTH = 3, 300
# Until it has given this many confidences, an agent may be a junk name, and gets less of the action cap.
NEW_AGENT_EVENTS = 20


def targets_of(event: Confidence) -> list[str]:
    return [
        text[:TARGET_LENGTH]
        for target in (event.uncertainty_targets or ())[:MAX_TARGETS]
        if (text := target.strip())
    ]


def _is_low(event: Confidence, floor: float | None) -> bool:
    if event.confidence is None:
        return False
    if floor is None and event.metadata:
        if event.metadata.get("below_confidence_floor") is True:
            return True
        if event.metadata.get("scored_by") == "scorer":
            return False
    return event.confidence < (CONFIDENCE_FLOOR if floor is None else floor)


def take_confidence(agent: Agent, delivery: Delivery[Any], settings: WatchdogSettings) -> None:
    event, floor = delivery.event, settings.confidence_floor
    targets = targets_of(event) if event.uncertainty_targets else []
    _count_targets(agent.overview.targets, targets)
    found = []
    # An agent that says that it cannot do a task is not asked to try harder, however unsure it is.
    if event.capability_boundary:
        summary = "The agent says that this task is outside its capability"
        found.append((DetectionKind.CAPABILITY_BOUNDARY, "stated_boundary", 0.7, summary))
    elif _is_low(event, floor) and event.confidence is not None:
        summary = f"An output's confidence was only {event.confidence:.2f}"
        found.append(
            (DetectionKind.LOW_CONFIDENCE, "confidence_floor", 0.6 * (1 - event.confidence), summary)
        )
    if event.knowledge_boundary == "outside_knowledge":
        summary = "An output rests on too little that the agent found or remembered"
        found.append((DetectionKind.OUTSIDE_KNOWLEDGE, "knowledge_boundary", 0.5, summary))
    unsure = f"; it is unsure of: {', '.join(targets)}" if targets else "."
    for kind, detector, severity, summary in found:
        evidence = {"confidence": event.confidence, "uncertainty_targets": targets}
        if agent.series[CONFIDENCE.name, event.protocol, 0].events <= NEW_AGENT_EVENTS:
            evidence["new_agent"] = True
        detection = delivery.cause.derive(
            Detection,
            kind.value,
            event.protocol,
            kind=kind,
            detector=detector,
            severity=round(severity, 3),
            summary=summary + unsure,
            evidence=evidence,
            protocol_name=event.protocol,
            # Without one, the action would stand for all of the agent's work.
            output_id=event.output_id or delivery.id,
        )
        agent.findings.append(detection)


def about_critique(delivery: Delivery[Critique], store_text: bool) -> Detection | None:
    high = [issue for issue in delivery.event.issues if issue.severity == "high"][:MAX_ISSUES]
    if not high:
        return None
    issues: list[dict[str, Any]] = [
        {
            "kind": issue.kind[:TARGET_LENGTH],
            "severity": issue.severity,
            "summary": issue.summary[:ISSUE_LENGTH] if store_text else issue.kind[:TARGET_LENGTH],
            "source": issue.source,
        }
        for issue in high
    ]
    summary = f"The critic found a serious issue in an output: {issues[0]['summary']}"
    kind, fields = DetectionKind.CRITIQUE, {"summary": summary, "evidence": {"issues": issues}}
    output_id = delivery.event.output_id or delivery.id
    return delivery.cause.derive(
        Detection, kind.value, kind=kind, detector="critic", severity=0.7, output_id=output_id, **fields
    )


def _count_targets(counts: dict[str, int], targets: list[str], size: int = 24) -> None:
    """The Misra-Gries summary: frequent targets outlast rare ones, and no count is too high."""
    for target in targets:
        if target in counts or len(counts) < size:
            counts[target] = counts.get(target, 0) + 1
            continue
        for known in list(counts):
            counts[known] -= 1
            if not counts[known]:
                del counts[known]
