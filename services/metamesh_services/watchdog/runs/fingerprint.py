"""How a run went about its work, as a few small numbers: its steps, its errors and which tools it called.

A `ToolUse` takes steps in any order, and keeps no names: tools are hashed into buckets.
"""

from math import log2
from typing import ClassVar
from zlib import crc32

import msgspec

from metamesh.events.features import STEPS, TOP
from metamesh_services.watchdog.series.profile import Profile

TOOLS = 28
RUN_FEATURES = ("steps", "errors", "different_tools", "repeats", *["tools"] * TOOLS)


class ToolUse(msgspec.Struct, array_like=True, gc=False):
    """`calls` has a byte for each bucket of tools."""

    calls: bytes = bytes(TOOLS)
    steps: int = 0
    errors: int = 0

    def add(self, tool: str, error: bool) -> None:
        """Once for each finished step."""
        calls, bucket = bytearray(self.calls), crc32(tool.encode(errors="replace")) % TOOLS
        calls[bucket] = min(255, calls[bucket] + 1)
        self.calls, self.steps, self.errors = bytes(calls), self.steps + 1, self.errors + error


class RunProfile(Profile):
    WIDTH: ClassVar[int] = 1 + len(RUN_FEATURES)


def run_fingerprint(tally: ToolUse) -> bytes:
    """One byte for each of `RUN_FEATURES`."""
    different = TOOLS - tally.calls.count(0)
    counts = (tally.steps, tally.errors, different, tally.steps - different, *tally.calls)
    # Twice the resolution of an answer's counts, as a run's are small and one more step says a lot.
    return bytes([min(TOP, round(2 * STEPS * log2(1 + count))) for count in counts])
