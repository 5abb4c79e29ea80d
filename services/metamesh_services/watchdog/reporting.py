"""The one way out for a detection."""

from typing import Any

from metamesh.events import Detection
from metamesh.runtime.heartbeat import AGENT_NAME as HEARTBEAT
from metamesh.runtime.transaction import Transaction

# The newest detections that are kept, by part. Apart, so that frequent ones push out no rare one.
KEPT = {"agent_detections": 12, "run_detections": 6, "output_detections": 6}
# A shared hash of kind to count.
TOTALS = "detection_totals"


def _part(detection: Detection) -> str:
    if detection.output_id:
        return "output_detections"
    return "run_detections" if detection.run_id else "agent_detections"


def report(tx: Transaction[Any], detection: Detection) -> None:
    """Emit `detection`, count it, and keep it among the agent's recent ones."""
    tx.emit(detection)
    if tx.agent_name == HEARTBEAT:
        return
    part = _part(detection)
    # This list lasts as long as its agent, so it keeps no example's text.
    texts = {"evidence": {"examples": {"__all__": {"task", "output", "error"}}}}
    tx.write("LPUSH", part, detection.model_dump_json(exclude_none=True, exclude=texts))
    tx.write("LTRIM", part, 0, KEPT[part] - 1)
    tx.write_shared("HINCRBY", TOTALS, detection.kind.value, 1)
