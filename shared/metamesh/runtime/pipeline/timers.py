"""The timers of the partitions that a replica owns. Each is stored with its agent's next checkpoint."""

import heapq
from collections.abc import Callable
from math import inf


class Timers:
    def __init__(self) -> None:
        self._due: dict[tuple[str, str], float] = {}
        # An entry that no longer agrees with `_due` is skipped when it reaches the top.
        self._heap: list[tuple[float, str, str]] = []

    def get(self, agent_name: str, name: str) -> float | None:
        return self._due.get((agent_name, name))

    def move(self, agent_name: str, name: str, due: float | None) -> None:
        if due is None:
            self._due.pop((agent_name, name), None)
            return
        self._due[agent_name, name] = due
        heapq.heappush(self._heap, (due, agent_name, name))
        if len(self._heap) > 2 * len(self._due) + 1000:
            self._heap = sorted((at, *key) for key, at in self._due.items())

    def first(self) -> tuple[float, str, str]:
        """When it is due, its agent and its name. With no timers, the time is infinite."""
        while self._heap and self._due.get(self._heap[0][1:]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0] if self._heap else (inf, "", "")

    def agents_with(self, name: str) -> set[str]:
        return {agent_name for agent_name, each in self._due if each == name}

    def drop(self, of_agent: Callable[[str], bool]) -> list[str]:
        """Return the names of those dropped."""
        dropped = [key for key in self._due if of_agent(key[0])]
        for key in dropped:
            del self._due[key]
        return [name for _, name in dropped]
