"""When each health changed. Only a replay keeps this, as only there is a check made after later events."""

from collections.abc import Hashable
from typing import NamedTuple

from metamesh.questions.watchdog import Health

# Both far more than one batch of a replay can need.
MAX_KEYS, MAX_PER_KEY = 20_000, 500


class Transition(NamedTuple):
    time: float
    before: Health
    after: Health


_UNWELL, _WELL = Health(status="unwell"), Health(status="well")


class Transitions:
    def __init__(self) -> None:
        self._by_key: dict[Hashable, list[Transition]] = {}

    def add(self, key: Hashable, time: float, health: Health) -> None:
        """For something whose health is given after each of its events."""
        before = known[-1].after if (known := self._by_key.get(key)) else _WELL
        if health.status != before.status:
            self._append(key, Transition(time, before, health))

    def add_return(self, key: Hashable, time: float) -> None:
        self._append(key, Transition(time, _UNWELL, _WELL))

    def _append(self, key: Hashable, transition: Transition) -> None:
        self._by_key[key] = [*self._by_key.pop(key, ()), transition][-MAX_PER_KEY:]
        if len(self._by_key) > MAX_KEYS:
            del self._by_key[next(iter(self._by_key))]

    def next_after(self, key: Hashable, time: float) -> float | None:
        return next((each.time for each in self._by_key.get(key, ()) if each.time > time), None)

    def health_at(self, key: Hashable, time: float, latest: Health) -> Health:
        known = self._by_key.get(key, ())
        then = next((each.after for each in reversed(known) if each.time == time), None)
        then = then or next((each.before for each in known if each.time > time), latest)
        if then.status == latest.status and not then.reason:
            return latest
        return latest.model_copy(update={"status": then.status, "reason": then.reason})
