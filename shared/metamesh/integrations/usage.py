"""What a run has cost so far, in time and tokens."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Usage:
    """The clock runs only while the agent works, so that waiting for an approval is not latency."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._working = 0
        self._since = self._seconds = 0.0
        self._input_tokens = self._output_tokens = 0
        self._finish_reason: str | None = None

    @contextmanager
    def working(self) -> Iterator[None]:
        self._tick(+1)
        try:
            yield
        finally:
            self._tick(-1)

    def spend(self, seconds: float) -> None:
        self._seconds += seconds

    def add(self, input_tokens: int | None, output_tokens: int | None, finish_reason: str | None) -> None:
        """Count one reply of the model."""
        self._input_tokens += input_tokens or 0
        self._output_tokens += output_tokens or 0
        self._finish_reason = finish_reason

    def fields(self) -> dict[str, Any]:
        """For an output. Frameworks give zeros where a provider reported no tokens."""
        self._tick(0)
        reported = self._input_tokens or self._output_tokens
        return {
            "latency_ms": round(1000 * self._seconds, 3),
            "input_tokens": self._input_tokens if reported else None,
            "output_tokens": self._output_tokens if reported else None,
            "finish_reason": self._finish_reason,
        }

    def _tick(self, change: int) -> None:
        with self._lock:
            now = time.monotonic()
            if self._working:
                self._seconds += now - self._since
            self._since = now
            self._working += change
