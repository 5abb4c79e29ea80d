"""Gives a detection a few events from before and after its change, read back from the stream.

An agent keeps only each value's place in the stream, so examples cost nothing until there is an alarm.
"""

import asyncio
from typing import Any

from pydantic_core import to_json

from metamesh.events import Detection
from metamesh.runtime.mesh import Mesh
from metamesh.runtime.messages import read_back
from metamesh_services.watchdog.detections.of_series import EXAMPLES_BEFORE

# Of each text, this much is kept, from both ends.
CLIP = 400
_COPIED = ("run_id", "trace_id", "agent_version", "model", "labels", "faults", "tool")
_NUMBERS = ("confidence", "correct", "score", "success", "latency_ms", "tokens", "measures")
TEXTS = ("task", "output", "error")


async def add_examples(detection: Detection, mesh: Mesh) -> None:
    """Turn its `candidates` into `examples`. If the stream holds none, the last event stands alone."""
    waiting, found = detection.evidence.pop("candidates", []), list[dict[str, Any]]()
    # All that may be enough are read at once, as the detection waits for them.
    while waiting and (room := EXAMPLES_BEFORE - sum(each["side"] == "before" for each in found)):
        count = room + sum(each["side"] == "after" for each in waiting)
        read = await asyncio.gather(*(_example(detection.agent_name, each, mesh) for each in waiting[:count]))
        found += [each for each in read if each and not _is_elsewhere(each, detection)]
        waiting = waiting[count:]
    if found:
        detection.evidence["examples"] = found


def _is_elsewhere(example: dict[str, Any], detection: Detection) -> bool:
    labels, segment = example.get("labels", {}), (detection.labels or {}).items()
    return example["side"] == "before" and any(labels.get(name, value) != value for name, value in segment)


async def _example(agent_name: str, candidate: dict[str, Any], mesh: Mesh) -> dict[str, Any] | None:
    if not (fields := await _read(agent_name, candidate.pop("sequence"), mesh)):
        return None
    # A confidence from an export, or from an earlier format, says where its output was.
    output = await _read(agent_name, fields.get("output_sequence", 0), mesh)
    if output.get("type") == "output" and output["id"] == fields.get("output_id"):
        fields = output | {k: v for k, v in fields.get("measurement", {}).items() if v} | fields
    is_work = fields["type"] in ("step", "run_end")
    example = candidate | ({} if is_work else {"output_id": fields.get("output_id", fields["id"])})
    example |= {name: fields[name] for name in _COPIED if fields.get(name)}
    fields.setdefault("tokens", fields.get("output_tokens"))
    example["signals"] |= {name: fields[name] for name in _NUMBERS if fields.get(name) is not None}
    if mesh.settings.store_text:
        # A step's `error` may be only a flag. An output of `false` is an answer.
        shown = (
            name for name in TEXTS if name in fields and not (name == "error" and type(fields[name]) is bool)
        )
        example |= {name: _shown(fields[name]) for name in shown}
    return example


def _shown(value: Any) -> str:
    text = value if isinstance(value, str) else to_json(value).decode()
    return text if len(text) <= CLIP else f"{text[: CLIP * 2 // 3]} … {text[-CLIP // 3 + 4 :]}"


async def _read(agent_name: str, sequence: int, mesh: Mesh) -> dict[str, Any]:
    if not (delivery := await read_back(mesh, agent_name, sequence)):
        return {}
    fields = {name: value for name, value in delivery.event.model_dump().items() if value is not None}
    return fields | {"id": delivery.id}
