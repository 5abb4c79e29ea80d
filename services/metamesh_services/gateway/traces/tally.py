"""How many spans gave no event, by service and cause, over all replicas."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable

import msgspec
import prometheus_client

from metamesh.events.base import moment
from metamesh.questions.gateway import SkippedRow, SkippedSpans
from metamesh.runtime.bus import Bus
from metamesh.runtime.settings import HOUR
from metamesh_services.gateway.traces.causes import EXPLANATIONS, Skip
from metamesh_services.gateway.traces.store import Records

MAX_ROWS, MAX_TEXT = 100, 200
# A row goes once its cause has not been seen for this long.
LIFE = HOUR

SKIPPED = prometheus_client.Counter(
    "metamesh_gateway_skipped_spans_total", "Spans and evaluations that gave no event.", ["cause"]
)
for _cause in EXPLANATIONS:
    SKIPPED.labels(_cause)

# The cause, service, example, count and last time.
Row = tuple[str, str, str, int, float]


def _key(cause: str, service: str, example: str) -> tuple[str, str, str]:
    """Each unmapped evaluation needs a setting of its own, so each is listed."""
    return cause, service, example if cause == "unmapped_evaluation" else ""


class Tally:
    def __init__(self, bus: Bus) -> None:
        self._records = Records(bus, "tally", list[Row])
        self._unsaved: Counter[Skip] = Counter()
        self._saving = asyncio.Lock()

    def count(self, skips: Iterable[Skip]) -> None:
        for skip, count in Counter(skips).items():
            SKIPPED.labels(skip.cause).inc(count)
            if skip.cause != "supporting":
                self._unsaved[Skip(skip.cause, skip.service[:MAX_TEXT], skip.example[:MAX_TEXT])] += count

    async def _rows(self) -> tuple[list[Row], int]:
        rows, revision = await self._records.read("spans")
        return [row for row in rows or () if row[-1] > time.time() - LIFE], revision

    async def save(self) -> None:
        async with self._saving:
            while unsaved := self._unsaved.copy():
                stored, revision = await self._rows()
                rows = {_key(*row[:3]): row for row in stored}
                for skip, count in unsaved.items():
                    before = rows[_key(*skip)][3] if _key(*skip) in rows else 0
                    rows[_key(*skip)] = (*skip, before + count, time.time())
                newest = sorted(rows.values(), key=lambda row: -row[-1])[:MAX_ROWS]
                if await self._records.write("spans", msgspec.json.encode(newest), revision):
                    self._unsaved -= unsaved
                    return

    async def report(self) -> SkippedSpans:
        await self.save()
        rows, _ = await self._rows()
        explanations = {str(cause): words for cause, words in EXPLANATIONS.items()}
        return SkippedSpans(
            items=[
                SkippedRow(
                    cause=cause,
                    explanation=explanations.get(cause, ""),
                    service=service,
                    example=example,
                    count=count,
                    last_seen=moment(seen),
                )
                for cause, service, example, count, seen in sorted(rows, key=lambda row: -row[3])
            ]
        )
