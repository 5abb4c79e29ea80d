"""Events that JetStream has not yet confirmed. Any thread may add to it."""

import threading
from collections import deque
from collections.abc import Sequence

from metamesh.agent.draft import Draft


class Outbox:
    """When it is full the oldest events go, as the newest say most about the agent now."""

    def __init__(self, max_events: int, max_bytes: int) -> None:
        self.sent = self.dropped = 0
        self._max_events, self._max_bytes = max_events, max_bytes
        self._waiting: deque[Draft] = deque()
        self._bytes = self._in_flight = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        with self._lock:
            return len(self._waiting) + self._in_flight

    def add(self, message: Draft) -> int:
        """Returns how many events had to make room."""
        with self._lock:
            self._waiting.append(message)
            self._bytes += len(message.body)
            return self._trim()

    def take(self, max_events: int, max_bytes: int) -> list[Draft]:
        """The oldest events. Call `settle` before taking more."""
        batch: list[Draft] = []
        size = 0
        with self._lock:
            while self._waiting and len(batch) < max_events and size < max_bytes:
                batch.append(self._waiting.popleft())
                size += len(batch[-1].body)
            self._bytes -= size
            self._in_flight = len(batch)
        return batch

    def settle(self, unconfirmed: Sequence[Draft], refused: int) -> None:
        with self._lock:
            self.sent += self._in_flight - len(unconfirmed) - refused
            self.dropped += refused
            self._in_flight = 0
            self._waiting.extendleft(reversed(unconfirmed))
            self._bytes += sum(len(message.body) for message in unconfirmed)
            self._trim()

    def count_dropped(self) -> None:
        with self._lock:
            self.dropped += 1

    def abandon(self) -> int:
        with self._lock:
            lost = len(self._waiting)
            self.dropped += lost
            self._waiting.clear()
            self._bytes = 0
        return lost

    def _trim(self) -> int:
        evicted = 0
        while len(self._waiting) > self._max_events or self._bytes > self._max_bytes:
            self._bytes -= len(self._waiting.popleft().body)
            evicted += 1
        self.dropped += evicted
        return evicted
