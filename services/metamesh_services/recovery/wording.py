"""The text in actions: what the model is told, and bounds on what is copied from a detection."""

from itertools import islice
from typing import Any

from metamesh.clipping import clip
from metamesh.events import Detection, DetectionKind, RecoveryAction

MAX_TEXT = 500
# Values in all, however they nest. Two distributions of 21 bins fit with room to spare, as do five examples.
MAX_EVIDENCE_VALUES, MAX_EXAMPLE_VALUES = 120, 160
MAX_POINTS = 8

_ADVICE = {
    RecoveryAction.REFINE: "Check your answer step by step, and correct what does not hold.",
    RecoveryAction.GATHER_EVIDENCE: "Look up evidence before you answer, and say what you could not confirm.",
    RecoveryAction.CHANGE_STRATEGY: "Your approach is not making progress. Take a different one.",
    RecoveryAction.REDECOMPOSE: "Split the task again into smaller steps, and start with one not yet tried.",
}
_POINTS = {
    "tried": "Already tried, so do not repeat",
    "uncertainty_targets": "You were unsure of",
    "issues": "A review found",
}


def bounded(evidence: dict[str, Any]) -> dict[str, Any]:
    rest = {name: value for name, value in evidence.items() if name != "examples"}
    result: dict[str, Any] = _bounded(rest, MAX_EVIDENCE_VALUES, 200)
    if isinstance(examples := evidence.get("examples"), list):
        result["examples"] = _bounded(
            [each for each in examples if isinstance(each, dict)], MAX_EXAMPLE_VALUES, 400
        )
    return result


def _bounded(whole: Any, room: int, length: int) -> Any:
    def copy(value: Any) -> Any:
        nonlocal room
        room -= 1
        if isinstance(value, dict):
            return {clip(key, 60): copy(item) for key, item in islice(value.items(), 40) if room > 0}
        if isinstance(value, list):
            return [copy(item) for item in value[:25] if room > 0]
        return clip(value, length) if isinstance(value, str) else value

    return copy(whole)


def _points(listed: Any) -> list[str]:
    items = listed[:MAX_POINTS] if isinstance(listed, list) else []
    return [str(item.get("summary", "") if isinstance(item, dict) else item) for item in items]


def params_for(action: RecoveryAction, detection: Detection) -> dict[str, Any]:
    params: dict[str, Any] = {"kind": detection.kind.value}
    if detection.signal:
        params["signal"] = detection.signal
    if action not in _ADVICE:
        return params
    sentences = [_ADVICE[action]]
    if detection.kind == DetectionKind.SIGNAL_LOST:
        sentences.append("State your confidence, from 0 to 1, with each answer.")
    for name, lead in _POINTS.items():
        if points := _points(detection.evidence.get(name)):
            params[name] = points
            sentences.append(f"{lead}: {'; '.join(point.rstrip('.') for point in points)}.")
    return params | {"feedback": " ".join(sentences)}


def span(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{round(seconds / size, 1):g}{unit}"
    return f"{round(seconds, 1):g}s"
