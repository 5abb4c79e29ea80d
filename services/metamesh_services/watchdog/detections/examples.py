"""Gives a detection a few events from before and after its change, read back from the stream.

An agent keeps only each value's place in the stream, so examples cost nothing until there is an alarm.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

from pydantic_core import to_json

from metamesh.confidence.replies import objects_in
from metamesh.events import Detection
from metamesh.runtime.mesh import Mesh
from metamesh.runtime.messages import read_back
from metamesh_services.watchdog.detections.of_series import EXAMPLES_BEFORE

# Of each text, this much is kept, from both ends.
CLIP, MAX_KEYS = 400, 8
_COPIED = ("run_id", "trace_id", "agent_version", "model", "labels", "faults", "tool")
_NUMBERS = (
    "confidence",
    "correct",
    "score",
    "success",
    "latency_ms",
    "tokens",
    "input_tokens",
    "cached_input_tokens",
    "cost",
    "measures",
)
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
        present = (
            name for name in TEXTS if name in fields and not (name == "error" and type(fields[name]) is bool)
        )
        example |= {name: shown(fields[name]) for name in present}
    return example


def shown(value: Any, limit: int = CLIP) -> str:
    text = value if isinstance(value, str) else to_json(value).decode()
    return text if len(text) <= limit else f"{text[: limit * 2 // 3]} … {text[-limit // 3 + 4 :]}"


async def changed_keys(
    agent_name: str, before: Sequence[int], after: Sequence[int], mesh: Mesh
) -> str | None:
    """In words, the JSON keys that all of the outputs at one set of sequences have, and none of the other."""
    sides = []
    for sequences in (before, after):
        outputs = await asyncio.gather(*(_read(agent_name, each, mesh) for each in sequences))
        sides.append([keys for each in outputs if (keys := _keys(each.get("output")))])
    if min(map(len, sides)) < 2:
        return None
    lost, gained = (set.intersection(*own) - set.union(*other) for own, other in (sides, sides[::-1]))
    clauses = [
        f"{verb} {', '.join(repr(key[:60]) for key in sorted(keys)[:MAX_KEYS])}"
        for verb, keys in (("gained", gained), ("lost", lost))
        if keys
    ]
    return f"JSON answers have {' and '.join(clauses)}." if clauses else None


def _keys(output: Any) -> set[str]:
    """An object's keys, and those one level down."""
    value = next(iter(objects_in(output)), None) if isinstance(output, str) else output
    if not isinstance(value := value[0] if isinstance(value, list) and value else value, dict):
        return set()
    return {
        *value,
        *(f"{key}.{each}" for key, inner in value.items() if isinstance(inner, dict) for each in inner),
    }


async def _read(agent_name: str, sequence: int, mesh: Mesh) -> dict[str, Any]:
    if not (delivery := await read_back(mesh, agent_name, sequence)):
        return {}
    fields = {name: value for name, value in delivery.event.model_dump().items() if value is not None}
    return fields | {"id": delivery.id}
