"""When each of an agent's versions and models arrived."""

from msgspec import Struct

MAX_KNOWN = 12
# What has been away for this many of the agent's events arrives anew, as after a rollback.
AWAY = 500
# What the agent had within its first events did not arrive.
FIRST_EVENTS = 10


class Deploy(Struct, gc=False):
    arrived: float | None
    last_seen: float
    last_event: int


class Deploys(Struct, omit_defaults=True, gc=False):
    events: int = 0
    versions: dict[str, Deploy] = {}
    models: dict[str, Deploy] = {}
    newest: float = 0.0

    def note(self, version: str | None, model: str | None, time: float) -> None:
        # An output's measurement and its confidence can come apart, and then one is far behind.
        if time >= self.newest or self.events <= FIRST_EVENTS:
            self.events, self.newest = self.events + 1, max(time, self.newest)
        if version:
            self._note(self.versions, version, time)
        if model:
            self._note(self.models, model, time)

    def _note(self, known: dict[str, Deploy], name: str, time: float) -> None:
        if (deploy := known.get(name)) is None:
            if len(known) >= MAX_KNOWN:
                del known[min(known, key=lambda each: known[each].last_event)]
            known[name] = Deploy(time if self.events > FIRST_EVENTS else None, time, self.events)
        elif time >= deploy.last_seen:
            if time >= self.newest and self.events - deploy.last_event > AWAY:
                deploy.arrived = time
            if time > deploy.last_seen or time >= self.newest:
                deploy.last_seen, deploy.last_event = time, self.events

    def arrivals(self) -> list[tuple[float, str, str]]:
        """Oldest first: when, the event's field, and its value."""
        by_field = {"agent_version": self.versions, "model": self.models}
        return sorted(
            (deploy.arrived, field, name)
            for field, known in by_field.items()
            for name, deploy in known.items()
            if deploy.arrived is not None
        )

    def between(self, start: float, end: float) -> dict[str, str]:
        return {field: name for time, field, name in self.arrivals() if start <= time <= end}
