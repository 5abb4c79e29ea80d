"""Brings an output and a doubt about it together, whichever comes first and whichever replica has it.

Each side writes its own note and then reads the other's, so the later one always finds the earlier.
A note holds a hash of the output's id and its place in JetStream, never its text.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from metamesh.events import Confidence, Output
from metamesh.events.cause import Delivery
from metamesh.events.codec import digest
from metamesh.runtime.database import Command
from metamesh.runtime.store import Store

# Notes are filed by when their event was stored. Two that are at most this far apart always meet.
SPAN = 300
LIFE = 3 * SPAN


def is_doubtful(event: Confidence, below: float) -> bool:
    """Null confidence is unknown, not low."""
    if event.capability_boundary or event.knowledge_boundary == "outside_knowledge":
        return True
    return event.confidence is not None and event.confidence < below


class Doubts:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def doubted(self, outputs: Sequence[Delivery[Output]]) -> list[Delivery[Output]]:
        """Note where `outputs` are, and return those that are already in doubt."""
        found = await self._meet("outputs", "doubts", [(output, output.id) for output in outputs])
        return [output for output, _ in found]

    async def doubt(self, confidences: Sequence[Delivery[Confidence]]) -> set[tuple[str, int]]:
        """Note the doubts, and return the agent and the sequence of each output already seen."""
        found = await self._meet("doubts", "outputs", [(c, c.event.output_id or "") for c in confidences])
        return {(each.event.agent_name, int(note.split()[0])) for each, note in found}

    async def _meet(
        self, ours: str, theirs: str, events: list[tuple[Delivery[Any], str]]
    ) -> list[tuple[Delivery[Any], bytes]]:
        spans: dict[int, dict[bytes, Delivery[Any]]] = defaultdict(dict)
        for delivery, output_id in events:
            spans[int(delivery.stored_at // SPAN)][digest(delivery.event.agent_name, output_id)] = delivery
        writes: list[Command] = []
        reads: list[Command] = []
        asked = []
        for span, notes in spans.items():
            key = self._store.fleet_key(f"{ours}:{span}")
            pairs = [part for name, d in notes.items() for part in (name, d.sequence)]
            writes += [("HSET", key, *pairs), ("EXPIRE", key, LIFE)]
            for near in (span - 1, span, span + 1):
                reads.append(("HMGET", self._store.fleet_key(f"{theirs}:{near}"), *notes))
                asked.append(notes.values())
        replies = (await self._store.run(writes + reads))[len(writes) :]
        return [
            (delivery, note)
            for deliveries, reply in zip(asked, replies, strict=True)
            for delivery, note in zip(deliveries, reply, strict=True)
            if note
        ]
