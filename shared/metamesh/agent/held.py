"""Events that wait a moment, because what happens next may show them to be wrong. Any thread may use it."""

from collections.abc import Callable, Hashable
from contextvars import copy_context
from functools import partial

from metamesh.agent import background


class Held:
    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[object, Callable[[], None]]] = {}

    def __bool__(self) -> bool:
        return bool(self._entries)

    def hold(self, key: Hashable, seconds: float, publish: Callable[[], None]) -> None:
        """Call `publish` in this context after `seconds`, in place of whatever was held under `key`."""
        self._schedule(key, seconds, partial(copy_context().run, publish))

    def _schedule(self, key: Hashable, seconds: float, publish: Callable[[], None]) -> None:
        ticket, loop = object(), background.loop()
        self._entries[key] = ticket, publish
        loop.call_soon_threadsafe(loop.call_later, seconds, self._expire, key, ticket)

    def postpone(self, key: Hashable, seconds: float) -> None:
        if entry := self._entries.pop(key, None):
            self._schedule(key, seconds, entry[1])

    def cancel(self, key: Hashable) -> None:
        self._entries.pop(key, None)

    def release(self, key: Hashable) -> None:
        if entry := self._entries.pop(key, None):
            entry[1]()

    def release_all(self) -> None:
        for key in self._entries.copy():
            self.release(key)

    def _expire(self, key: Hashable, ticket: object) -> None:
        if (entry := self._entries.get(key)) and entry[0] is ticket:
            self.release(key)
