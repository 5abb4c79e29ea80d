"""What is known of an agent's latest outputs, so that an outcome can take its output's model and labels."""

from collections.abc import Mapping
from typing import NamedTuple
from zlib import crc32

from msgspec import Struct, field, msgpack

from metamesh.events.cause import Cause
from metamesh_services.watchdog.periods import Period

PAGE = 64
# How many pages are kept: more where an outcome depends on them for its model or its labels.
PAGES, MORE_PAGES = 16, 64
MAX_WAITING = 256
# How long an outcome waits for its output, in seconds.
WAIT = 60


class Entry(NamedTuple):
    """`sequence` is the output's place in the stream, or 0. `task` and `segments` are tags of strata."""

    period: Period
    is_sure: bool
    task: int
    segments: bytes
    sequence: int
    version: str | None = None


class IndexPage(Struct, omit_defaults=True, gc=False):
    """For each four bytes of `ids`, an entry: its sequence, maker, sureness, task and segments."""

    ids: bytes = b""
    entries: list[bytes] = []
    makers: list[tuple[Period, str | None]] = []

    def add(self, id: bytes, entry: Entry) -> None:
        if (maker := (entry.period, entry.version)) not in self.makers:
            self.makers.append(maker)
        head = entry.sequence << 24 | self.makers.index(maker) << 16 | entry.is_sure << 8 | entry.task
        self.ids += id
        self.entries.append(head.to_bytes(9) + entry.segments)

    def find(self, id: bytes) -> Entry | None:
        at = self.ids.rfind(id)
        while at > 0 and at % 4:
            at = self.ids.rfind(id, 0, at + 3)
        if at < 0:
            return None
        packed = self.entries[at // 4]
        period, version = self.makers[packed[6]]
        return Entry(period, bool(packed[7]), packed[8], packed[9:], int.from_bytes(packed[:6]), version)


class Waiting(Struct, gc=False):
    """An outcome that has overtaken its output, or with `run` the fingerprint of a run that has."""

    id: bytes
    cause: Cause
    sequence: int
    place: float
    time: float
    until: float
    correct: bool | None = None
    score: float | None = None
    name: str | None = None
    run: bytes | None = None


def short(id: str) -> bytes:
    return crc32(id.encode()).to_bytes(4)


_read_page = msgpack.Decoder(IndexPage).decode


class OutputIndex(Struct, omit_defaults=True, gc=False):
    """Only the page being filled is loaded with every batch. The full ones are written once."""

    page: IndexPage = field(default_factory=IndexPage)
    pages: int = 0
    # The stream sequence of the newest output.
    sequence: int = 0
    # Outcomes name their outputs by `trace_id`.
    by_trace: bool = False
    has_tasks: bool = False
    waiting: list[Waiting] = []
    # What the period numbers stand for in pages of format 1.
    former_periods: list[Period] = []

    def add(self, id: bytes, entry: Entry, keep: int) -> tuple[str, bytes] | None:
        """Return the page that this fills, if any, after its name."""
        self.page.add(id, entry)
        if len(self.page.entries) < PAGE:
            return None
        full, self.page, self.pages = self.page, IndexPage(), self.pages + 1
        return f"page {self.pages % keep}", msgpack.encode(full)

    def find(self, id: bytes, full_pages: Mapping[str, bytes]) -> Entry | None:
        if entry := self.page.find(id):
            return entry
        for name, packed in full_pages.items():
            if id in packed and (entry := self._find_in(name, packed, id)):
                return entry
        return None

    def _find_in(self, name: str, packed: bytes, id: bytes) -> Entry | None:
        if not name.isdigit():
            return _read_page(packed).find(id)
        numbers = [packed[at + 4] for at in range(0, len(packed), 5) if packed.startswith(id, at)]
        known = [number for number in numbers if number < len(self.former_periods)]
        return Entry(self.former_periods[known[-1]], True, 0, b"", 0) if known else None
