"""Events that JetStream has not yet confirmed. Any thread or signal handler may add to it.

A handler can interrupt `add`, publish, and wait for a flush. So the lock is reentrant, and the background
thread never takes it: the two sides share only the deque, and each has its own counters.
"""

import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from metamesh.agent.draft import Draft


class Outbox:
    """When it is full the oldest events go, as the newest say most about the agent now."""

    def __init__(self, max_events: int, max_bytes: int) -> None:
        self._max_events, self._max_bytes = max_events, max_bytes
        self._waiting: deque[Draft] = deque()
        self._lock = threading.RLock()
        # The publishers' counters, under the lock.
        self._bytes_added = self._discarded = 0
        # The background thread's.
        self.sent = self._bytes_taken = self._in_flight = self._undeliverable = 0

    def __len__(self) -> int:
        return len(self._waiting) + self._in_flight

    @property
    def dropped(self) -> int:
        return self._discarded + self._undeliverable

    def add(self, message: Draft) -> int:
        """Returns how many events had to make room."""
        size, evicted = len(message.body), 0
        with self._lock:
            self._bytes_added += size
            self._waiting.append(message)
            while self._is_overfull() and (oldest := self._pop()):
                size = len(oldest.body)
                self._bytes_added -= size
                evicted += 1
            self._discarded += evicted
        return evicted

    def count_dropped(self) -> None:
        with self._lock:
            self._discarded += 1

    def take(self, max_events: int, max_bytes: int) -> list[Draft]:
        """The oldest events. Call `settle` before taking more."""
        batch: list[Draft] = []
        until = self._bytes_taken + max_bytes
        while len(batch) < max_events and self._bytes_taken < until and (oldest := self._pop()):
            self._in_flight += 1
            self._bytes_taken += len(oldest.body)
            batch.append(oldest)
        return batch

    def settle(self, unconfirmed: Sequence[Draft], refused: int) -> None:
        """What goes back may overfill the buffer by one batch, until the next `add`."""
        self.sent += self._in_flight - len(unconfirmed) - refused
        self._undeliverable += refused
        self._waiting.extendleft(reversed(unconfirmed))
        self._bytes_taken -= sum(len(message.body) for message in unconfirmed)
        self._in_flight = 0

    def abandon(self) -> int:
        lost = len(self.take(len(self._waiting), 2**63))
        self.settle([], lost)
        return lost

    def _is_overfull(self) -> bool:
        return (
            len(self._waiting) > self._max_events or self._bytes_added - self._bytes_taken > self._max_bytes
        )

    def _pop(self) -> Draft | None:
        with suppress(IndexError):
            return self._waiting.popleft()
        return None
