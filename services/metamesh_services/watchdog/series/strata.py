"""A baseline split by one dimension: the kind of task, or one label."""

from collections import defaultdict
from typing import Generic

from msgspec import Struct

from metamesh_services.watchdog.detectors.base import WINDOW
from metamesh_services.watchdog.series.scales import BYTE, S

# The dimension of kinds of task. No label has an empty name.
TASK = ""
# Past this a stratum stops learning, as a baseline does.
BASELINE = 600


class Strata(Struct, Generic[S], omit_defaults=True, gc=False):
    """`tags` says which stratum each of a window's newest values is from, and is 0 where that is unknown."""

    tags: bytes = b""
    seen: dict[int, S] = {}

    def add(self, tag: int, value: bytes, window: bytes, sample: type[S]) -> None:
        """Call it before `value` joins `window`."""
        tags = self.tags
        if len(tags) == len(window) == WINDOW and (old := self.seen.get(tags[0])) and old.size > BASELINE:
            old.add(window[:1], -1)
        if tag:
            (self.seen.get(tag) or self.seen.setdefault(tag, sample())).add(value)
        self.tags = (tags + BYTE[tag])[-WINDOW:]

    def tags_of(self, length: int) -> bytes:
        return self.tags[-length:].rjust(length, b"\0") if length else b""

    def split(self, values: bytes) -> dict[int, bytes]:
        """The window's newest `values`, by stratum."""
        parts: dict[int, bytearray] = defaultdict(bytearray)
        for tag, value in zip(self.tags_of(len(values)), values, strict=True):
            if tag in self.seen:
                parts[tag].append(value)
        return {tag: bytes(part) for tag, part in parts.items()}

    def take_back(self, values: bytes) -> bytes:
        """Forget the window's newest `values`, and return their tags."""
        for tag, part in self.split(values).items():
            self.seen[tag] = self.seen[tag].minus(part)
        tags, self.tags = self.tags_of(len(values)), self.tags[: max(0, len(self.tags) - len(values))]
        return tags
