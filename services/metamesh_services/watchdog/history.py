"""A signal's recent values with their times, for charts and for saying when a change began."""

from dataclasses import dataclass, field
from struct import Struct

# Time, and the value in ten-thousandths.
_POINT = Struct("<dH")
PAGE, PAGES = 24, 16
_PAGE_BYTES = PAGE * _POINT.size


def points(packed: bytes) -> list[tuple[float, float]]:
    return [(time, value / 10_000) for time, value in _POINT.iter_unpack(packed)]


@dataclass(slots=True)
class History:
    """Only the newest points are loaded with every batch. Older ones leave in pages, written once."""

    newest: bytes = b""
    page_starts: list[float] = field(default_factory=list)
    # Of the last page that left. Each replaces the one that had its number.
    page_number: int = 0

    def add(self, time: float, value: float) -> bytes | None:
        """Return the page that this point pushes out, if any."""
        self.newest += _POINT.pack(time, round(value * 10_000))
        if len(self.newest) < 2 * _PAGE_BYTES:
            return None
        page, self.newest = self.newest[:_PAGE_BYTES], self.newest[_PAGE_BYTES:]
        self.page_starts = [*self.page_starts[1 - PAGES :], _POINT.unpack_from(page)[0]]
        self.page_number = (self.page_number + 1) % PAGES
        return page

    def count_since(self, start: float) -> int:
        """Among the newest points."""
        return sum(time >= start for time, _ in points(self.newest))

    def start_of_last(self, length: int) -> float:
        """When the last `length` values began: exact among the newest, and interpolated within a page."""
        times = sorted(time for time, _ in points(self.newest))
        if length <= len(times) or not self.page_starts:
            return times[-min(length, len(times))]
        pages, rest = divmod(min(length - len(times), len(self.page_starts) * PAGE) - 1, PAGE)
        end, start = [times[0], *reversed(self.page_starts)][pages : pages + 2]
        return end - (end - start) * (rest + 1) / PAGE
