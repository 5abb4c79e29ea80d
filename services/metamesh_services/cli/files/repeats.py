"""Remembers recent ids, so that a row which repeats one is never dropped without a word."""

from collections.abc import Hashable

# A pipe may never end, so only between this many ids and twice as many are kept.
GENERATION = 500_000


class Repeats:
    def __init__(self) -> None:
        self._new: dict[int, int] = {}
        self._old: dict[int, int] = {}

    def is_same(self, key: Hashable, content: Hashable) -> bool | None:
        """Whether `key` first came with this content. None if this is its first time."""
        hashed = hash(key)
        if (first := self._new.get(hashed, self._old.get(hashed))) is not None:
            return first == hash(content)
        if len(self._new) >= GENERATION:
            self._old, self._new = self._new, {}
        self._new[hashed] = hash(content)
        return None
