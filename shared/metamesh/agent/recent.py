"""A mapping of bounded size, for what may never be asked for again."""

from collections import OrderedDict
from contextlib import suppress
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(OrderedDict[K, V]):
    """Keeps the `limit` entries that were set last. It takes no lock, and any thread may use it."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def __setitem__(self, key: K, value: V) -> None:
        super().__setitem__(key, value)
        # Another thread may have removed either entry.
        with suppress(KeyError):
            self.move_to_end(key)
            if len(self) > self._limit:
                self.popitem(last=False)
