"""When each of an agent's versions and models arrived, and the record of each release."""

from msgspec import Struct

from metamesh.events.mesh import VerdictName
from metamesh_services.watchdog.series.timeline import Moment

MAX_KNOWN, MAX_CHANGES = 12, 4
# What has been away for this many of the agent's events arrives anew, as after a rollback.
AWAY = 500
# What the agent had within so many first events did not arrive. An arrival counts after as many of its own.
FIRST_EVENTS = 10
# A version is retired once it has been silent for this many of the agent's events, and for this many times
# its usual gap, as a canary is silent between its outputs.
RETIRED_AFTER, RETIRED_AFTER_GAPS = 20, 10
# A model runs beside another if it has had one of this many latest events.
BESIDE = 100


class Deploy(Struct, omit_defaults=True, gc=False):
    arrived: Moment | None
    last_event: int
    first_event: int = 0
    # Since it arrived: its first event's place in the stream, and how many it has had.
    sequence: int = 0
    events: int = 0
    # Of a release: the version that it is compared with, how it behaves differently, and its verdict.
    against: str | None = None
    changes: list[str] = []
    verdict: VerdictName | None = None
    measure: str | None = None
    summary: str | None = None

    def note_change(self, summary: str) -> None:
        """A later word on the same subject, such as "Answers", replaces the earlier."""
        others = [each for each in self.changes if each.split()[0] != summary.split()[0]]
        self.changes = [*others, summary][-MAX_CHANGES:]


class Deploys(Struct, omit_defaults=True, gc=False):
    events: int = 0
    versions: dict[str, Deploy] = {}
    models: dict[str, Deploy] = {}
    # Each field and value that has become a change, until a question is asked of it.
    waiting: list[tuple[str, str]] = []

    def known(self, field: str) -> dict[str, Deploy]:
        return self.models if field == "model" else self.versions

    def note(self, version: str | None, model: str | None, now: Moment, sequence: int) -> None:
        self.events += 1
        if version:
            self._note("agent_version", version, now, sequence)
        if model:
            self._note("model", model, now, sequence)

    def _note(self, field: str, name: str, now: Moment, sequence: int) -> None:
        known = self.known(field)
        if (deploy := known.get(name)) is None:
            if len(known) >= MAX_KNOWN:
                del known[min(known, key=lambda each: known[each].last_event)]
            arrived = now if self.events > FIRST_EVENTS else None
            deploy = known[name] = Deploy(arrived, self.events, self.events, sequence)
        elif self.events - deploy.last_event > AWAY:
            deploy.arrived, deploy.first_event, deploy.sequence, deploy.events = now, self.events, sequence, 0
        deploy.last_event, deploy.events = self.events, deploy.events + 1
        # One that an earlier format stored has no sequence, and is no news.
        if deploy.events == FIRST_EVENTS and deploy.arrived and deploy.sequence:
            self.waiting = [*self.waiting[-1:], (field, name)]

    def take_arrival(self) -> tuple[str, str] | None:
        while self.waiting:
            if (arrival := self.waiting.pop(0))[1] in self.known(arrival[0]):
                return arrival
        return None

    def is_retired(self, version: str | None) -> bool:
        if not version or not (deploy := self.versions.get(version)):
            return bool(version and len(self.versions) >= MAX_KNOWN)
        latest = max(each.last_event for each in self.versions.values())
        usual_gap = (deploy.last_event - deploy.first_event) / deploy.events if deploy.first_event else 1
        return latest - deploy.last_event > max(RETIRED_AFTER, RETIRED_AFTER_GAPS * usual_gap)

    def has_others_than(self, model: str) -> bool:
        """Whether another model has been in use since this one last arrived, and of late."""
        since = max(self.models[model].first_event if model in self.models else 0, self.events - BESIDE)
        return any(name != model and each.last_event > since for name, each in self.models.items())

    def arrivals(self) -> list[tuple[Moment, str, str]]:
        """Oldest first: when, the event's field, and its value."""
        return sorted(
            (deploy.arrived, field, name)
            for field in ("agent_version", "model")
            for name, deploy in self.known(field).items()
            if deploy.arrived is not None
        )

    def before(self, version: str) -> str | None:
        """The version to roll back to: the latest that came before it, and that was not found worse."""
        deploy = self.versions[version]
        earlier = {
            name: each.last_event
            for name, each in self.versions.items()
            if (each.arrived or Moment()) < (deploy.arrived or Moment()) and each.verdict != "worse"
        }
        return max(earlier, key=earlier.__getitem__, default=None)
