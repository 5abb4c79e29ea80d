"""When each of an agent's versions and models arrived."""

from msgspec import Struct

from metamesh_services.watchdog.series.timeline import Moment

MAX_KNOWN = 12
# What has been away for this many of the agent's events arrives anew, as after a rollback.
AWAY = 500
# What the agent had within its first events did not arrive.
FIRST_EVENTS = 10


class Deploy(Struct, gc=False):
    arrived: Moment | None
    last_event: int


class Deploys(Struct, omit_defaults=True, gc=False):
    events: int = 0
    versions: dict[str, Deploy] = {}
    models: dict[str, Deploy] = {}

    def note(self, version: str | None, model: str | None, now: Moment) -> None:
        self.events += 1
        if version:
            self._note(self.versions, version, now)
        if model:
            self._note(self.models, model, now)

    def _note(self, known: dict[str, Deploy], name: str, now: Moment) -> None:
        if (deploy := known.get(name)) is None:
            if len(known) >= MAX_KNOWN:
                del known[min(known, key=lambda each: known[each].last_event)]
            deploy = known[name] = Deploy(now if self.events > FIRST_EVENTS else None, self.events)
        elif self.events - deploy.last_event > AWAY:
            deploy.arrived = now
        deploy.last_event = self.events

    def arrivals(self) -> list[tuple[Moment, str, str]]:
        """Oldest first: when, the event's field, and its value."""
        by_field = {"agent_version": self.versions, "model": self.models}
        return sorted(
            (deploy.arrived, field, name)
            for field, known in by_field.items()
            for name, deploy in known.items()
            if deploy.arrived is not None
        )

    def since(self, ordinal: float) -> dict[str, str]:
        return {field: name for moment, field, name in self.arrivals() if moment.ordinal >= ordinal}
