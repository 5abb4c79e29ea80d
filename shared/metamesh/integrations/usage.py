"""What a run has cost so far, in time, tokens and money."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, NamedTuple


class Tokens(NamedTuple):
    """What one reply used. `cached` is a part of `input`, and `cost` is in US dollars."""

    input: int | None
    output: int | None
    cached: int | None
    cost: Any


class Usage:
    """The clock runs only while the agent works, so that waiting for an approval is not latency."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._working = 0
        self._since = self._seconds = 0.0
        self._replies: list[Tokens] = []
        self.finish_reason: str | None = None

    @contextmanager
    def working(self) -> Iterator[None]:
        self._tick(+1)
        try:
            yield
        finally:
            self._tick(-1)

    def spend(self, seconds: float) -> None:
        self._seconds += seconds

    def add(self, tokens: Tokens, finish_reason: str | None) -> None:
        """Count one reply of the model."""
        self._replies.append(tokens)
        self.finish_reason = finish_reason

    def restart(self) -> None:
        """What was used so far has been published with an output of its own."""
        self._tick(0)
        self._seconds, self._replies = 0.0, []

    def fields(self) -> dict[str, Any]:
        """For an output. Frameworks give zeros where a provider reported no tokens."""
        self._tick(0)
        fields = {"latency_ms": round(1000 * self._seconds, 3), "finish_reason": self.finish_reason}
        replies = self._replies
        if any(each.input or each.output for each in replies):
            fields["input_tokens"] = sum(each.input or 0 for each in replies)
            fields["output_tokens"] = sum(each.output or 0 for each in replies)
            if any(each.cached is not None for each in replies):
                fields["cached_input_tokens"] = sum(each.cached or 0 for each in replies)
        # The cost of only some replies would be too low. Without one, the mesh prices the tokens.
        if replies and all(isinstance(each.cost, int | float | Decimal) for each in replies):
            fields["cost"] = sum(float(each.cost) for each in replies)
        return fields

    def _tick(self, change: int) -> None:
        with self._lock:
            now = time.monotonic()
            if self._working:
                self._seconds += now - self._since
            self._since = now
            self._working += change
