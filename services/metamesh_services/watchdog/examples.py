"""Gives a detection a few events from before and after its change, read back from the stream.

A series keeps only each value's place in the stream, so examples cost nothing until there is an alarm.
"""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic_core import from_json, to_json

from metamesh.clipping import clip_middle
from metamesh.credentials import masked
from metamesh.events.base import moment
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.reading import read_event
from metamesh.runtime.worker import Mesh
from metamesh_services.watchdog.output_index import OutputIndex, short
from metamesh_services.watchdog.reports import EXAMPLES_BEFORE, Report
from metamesh_services.watchdog.timeline import Point

# Of each text, this much is kept, from both ends. Only so much more is searched for credentials.
CLIP, SEARCHED = 400, 20_000
# For a whole batch, as its agents are leased meanwhile. What is not read by then has only ids.
DEADLINE, AT_ONCE = 1.5, 8
_COPIED = ("run_id", "trace_id", "agent_version", "model", "labels", "faults", "tool")
TEXTS = ("task", "output", "error")


def _shown(value: Any) -> str:
    text = value if isinstance(value, str) else to_json(value).decode()
    text = masked(clip_middle(text, SEARCHED, "\n"))
    return text if len(text) <= CLIP else f"{text[: CLIP * 2 // 3]} … {text[-CLIP // 3 + 4 :]}"


def _is_elsewhere(example: dict[str, Any], segment: Iterable[tuple[str, str]]) -> bool:
    labels = example.get("labels")
    return isinstance(labels, dict) and any(labels.get(name, value) != value for name, value in segment)


class Examples:
    """For one batch."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh, self._limit = mesh, asyncio.Semaphore(AT_ONCE)
        self._deadline = asyncio.get_running_loop().time() + DEADLINE

    async def of(
        self, report: Report, index: OutputIndex | None, pages: Mapping[str, bytes]
    ) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        segment, waiting = (report.detection.labels or {}).items(), report.examples
        read = partial(self._example, report.detection.agent_name, index=index, pages=pages)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._deadline), self._limit:
                # All that may be enough are read at once, as the detection waits for them.
                while waiting and (room := EXAMPLES_BEFORE - sum(e["side"] == "before" for e in found)):
                    count = room + sum(side == "after" for side, _ in waiting)
                    sides, points = zip(*waiting[:count], strict=True)
                    for side, example in zip(sides, await asyncio.gather(*map(read, points)), strict=True):
                        if example and (side == "after" or not _is_elsewhere(example, segment)):
                            found.append({"side": side} | example)
                    waiting = waiting[count:]
        return found

    async def _example(
        self, agent_name: str, point: Point, index: OutputIndex | None, pages: Mapping[str, bytes]
    ) -> dict[str, Any] | None:
        if not (event := await self._read(agent_name, point.sequence)):
            return None
        output_id, sequence = event.get("output_id"), event.get("output_sequence")
        if (
            not sequence
            and index
            and (entry := index.find(short(str(output_id or event.get("trace_id"))), pages))
        ):
            sequence = entry.sequence
        output = await self._read(agent_name, sequence) if type(sequence) is int else {}
        # The sequence may be of another stream, as in an export that is replayed.
        if output_id and (output.get("id") or output_id) != output_id:
            output = {}
        measured = carried if isinstance(carried := event.get("measurement"), dict) else {}
        fields = output | {name: value for name, value in (measured | event).items() if value is not None}
        example: dict[str, Any] = {"time": moment(point.time).isoformat().replace("+00:00", "Z")}
        if output_id := output_id or output.get("id") or (None if fields.get("run_id") else event.get("id")):
            example["output_id"] = str(output_id)
        elif not fields.get("run_id"):
            example["output_id"] = f"seq-{point.sequence}"
        example |= {name: fields[name] for name in _COPIED if fields.get(name)}
        numbers = ("confidence", "correct", "score", "success", "latency_ms", "tokens", "measures")
        example["signals"] = {name: fields[name] for name in numbers if fields.get(name) is not None}
        if self._mesh.settings.store_text:
            example |= {
                name: _shown(fields[name]) for name in TEXTS if fields.get(name) not in (None, True, False)
            }
        return example

    async def _read(self, agent_name: str, sequence: int) -> dict[str, Any]:
        """Empty if the stream no longer holds it."""
        with suppress(UnavailableError, ValueError):
            if sequence > 0 and (body := await read_event(self._mesh.bus, sequence)):
                event = from_json(body)
                if isinstance(event, dict) and str(event.get("agent_name")) == agent_name:
                    return event
        return {}
