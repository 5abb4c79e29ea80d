"""How many spans gave no event, by service and cause, over all replicas."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from operator import attrgetter

import msgspec
import prometheus_client

from metamesh.events.base import MAX_NAME, moment
from metamesh.questions.gateway import SkippedRow, SkippedSpans
from metamesh.runtime.bus import Bus
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.settings import HOUR
from metamesh_services.gateway.grants import Grant
from metamesh_services.gateway.traces.causes import EXPLANATIONS, Skip
from metamesh_services.gateway.traces.conventions import short
from metamesh_services.gateway.traces.store import Records

MAX_ROWS, MAX_TEXT, MAX_BYTES = 300, 200, 500_000
# A row goes once its cause has not been seen for this long.
LIFE = HOUR
_NAMES_NO_SPAN = ("unmapped_evaluation", "unplaced_evaluation", "invalid", "too_large")

SKIPPED = prometheus_client.Counter(
    "metamesh_gateway_skipped_spans_total", "Spans and evaluations that gave no event.", ["cause"]
)
for _cause in EXPLANATIONS:
    SKIPPED.labels(_cause)


class Row(msgspec.Struct, array_like=True):
    cause: str
    service: str
    example: str
    count: int
    seen: float
    agent: str = ""
    # Which of its service and agent the sending token was for. Only those names' readers see the row.
    # None means the service.
    owners: tuple[str, ...] | None = None

    @property
    def kind(self) -> tuple[str, ...]:
        """Each unmapped evaluation needs a setting of its own, so each is listed."""
        return self.cause, self.service, self.example if self.cause == "unmapped_evaluation" else ""

    @property
    def key(self) -> Hashable:
        return self.kind, self.agent, self.owners

    def is_for(self, reader: Grant) -> bool:
        owners = (self.service,) if self.owners is None else self.owners
        return reader.agents is None or any(map(reader.covers, owners))


def _merged(rows: Iterable[Row], key: Callable[[Row], Hashable]) -> list[Row]:
    """Rows with one key as one, with the latest example. The newest come first."""
    merged: dict[Hashable, Row] = {}
    for row in sorted(rows, key=lambda row: row.seen):
        before = merged.pop(key(row), None)
        merged[key(row)] = msgspec.structs.replace(row, count=row.count + (before.count if before else 0))
    return list(merged.values())[::-1]


class Tally:
    def __init__(self, bus: Bus, stores_text: bool) -> None:
        self._records, self._stores_text = Records(bus, "tally", list[Row]), stores_text
        self._unsaved: list[Row] = []
        self._saving = asyncio.Lock()

    def count(self, skips: Iterable[Skip], sender: Grant) -> None:
        rows = []
        for (cause, service, example, agent), count in Counter(skips).items():
            SKIPPED.labels(cause).inc(count)
            if cause != "supporting":
                # A span's name may quote a prompt.
                example = example if self._stores_text or cause in _NAMES_NO_SPAN else ""
                service, agent = service[:MAX_NAME], agent[:MAX_NAME]
                owners = tuple(filter(sender.covers, filter(None, dict.fromkeys((service, agent)))))
                rows.append(Row(cause, service, short(example, MAX_TEXT), count, time.time(), agent, owners))
        if rows:
            self._unsaved = _merged([*self._unsaved, *rows], attrgetter("key"))[:MAX_ROWS]

    async def _rows(self) -> tuple[list[Row], int]:
        stored = await self._records.read("spans")
        rows = self._records.value(stored) or ()
        return [row for row in rows if row.seen > time.time() - LIFE], stored.revision

    async def _rewrite(self, change: Callable[[list[Row]], list[Row]]) -> None:
        while True:
            rows, revision = await self._rows()
            body = msgspec.json.encode(kept := change(rows)[:MAX_ROWS])
            # Long names in every row could be more than a message holds.
            while len(body) > MAX_BYTES:
                body = msgspec.json.encode(kept := kept[: len(kept) // 2])
            if await self._records.write("spans", body, revision):
                return

    async def save(self) -> None:
        async with self._saving:
            unsaved, self._unsaved = self._unsaved, []
            try:
                if unsaved:
                    await self._rewrite(lambda rows: _merged([*rows, *unsaved], attrgetter("key")))
            except UnavailableError:
                self._unsaved += unsaved
                raise

    async def forget(self, name: str) -> bool:
        """Return whether any row was of that agent, or of a service of that name."""
        await self.save()
        is_known = any(name in (row.agent, row.service) for row in (await self._rows())[0])
        if is_known:
            await self._rewrite(lambda rows: [row for row in rows if name not in (row.agent, row.service)])
        return is_known

    async def report(self, reader: Grant) -> SkippedSpans:
        await self.save()
        rows = _merged((row for row in (await self._rows())[0] if row.is_for(reader)), attrgetter("kind"))
        explanations = {str(cause): words for cause, words in EXPLANATIONS.items()}
        return SkippedSpans(
            items=[
                SkippedRow(
                    cause=row.cause,
                    explanation=explanations.get(row.cause, ""),
                    service=row.service,
                    example=row.example,
                    count=row.count,
                    last_seen=moment(row.seen),
                )
                for row in sorted(rows, key=lambda row: -row.count)
            ]
        )
