"""Which outputs an incident touched, and which events mark one of them as bad."""

from dataclasses import dataclass
from math import inf

from metamesh.clipping import clip
from metamesh.events import Confidence, Critique, DetectionKind, Event, Measurement, Outcome, Output
from metamesh.events.base import epoch
from metamesh.questions.base import AskError
from metamesh.questions.controls import Asker
from metamesh.questions.recovery import INCIDENTS, IncidentRow, IncidentsRequest
from metamesh.questions.timelines import began_at, ended_at, evidence_of, members_of

# A score under this marks an output as bad.
PASS_MARK = 0.5
# The watchdog rounds the start of a change, which must not leave out the change's first output.
ROUNDING = 0.001


@dataclass(frozen=True)
class Scope:
    """One agent's part in an incident. `until` is infinite while the incident is unresolved."""

    since: float
    until: float
    labels: dict[str, str]
    run_id: str | None
    agent_version: str | None
    # In a confidence regression, halfway between the baseline and the regressed mean.
    low_confidence: float

    def covers(self, output: Output, time: float) -> bool:
        if self.run_id:
            return output.run_id == self.run_id
        in_segment = self.labels.items() <= (output.labels or {}).items()
        in_release = self.agent_version in (None, output.agent_version)
        return in_segment and in_release and self.since - ROUNDING <= time <= self.until

    def flaws(self, event: Event) -> list[str]:
        """What a later event says is wrong with the output that it is about."""
        match event:
            case Measurement():
                return [*event.faults]
            case Confidence():
                faults = event.measurement.faults if event.measurement else []
                is_low = event.confidence is not None and event.confidence < self.low_confidence
                return [*faults, *["low_confidence"] * is_low]
            case Outcome():
                is_low = event.score is not None and event.score < PASS_MARK
                name = f"score:{event.name or 'unnamed'}"
                is_wrong = event.correct is False
                return [name if event.name and event.score is None else "wrong"] * is_wrong + [name] * is_low
            case Critique():
                return [f"critique:{issue.kind}" for issue in event.issues if issue.severity == "high"]
        return []


def _scope(incident: IncidentRow) -> Scope:
    evidence, end = evidence_of(incident), ended_at(incident)
    was, now = evidence.get("baseline_mean"), evidence.get("recent_mean")
    low_confidence = 0.0
    if incident.kind == DetectionKind.CONFIDENCE_REGRESSION and isinstance(was, int | float):
        low_confidence = (was + now) / 2 if isinstance(now, int | float) else 0.0
    version = (incident.coincides_with or {}).get("agent_version")
    return Scope(
        since=epoch(began_at(incident)),
        until=epoch(end) if end else inf,
        labels=incident.labels or {},
        run_id=incident.run_id,
        agent_version=version if isinstance(version, str) else None,
        low_confidence=low_confidence,
    )


async def scopes_of(asker: Asker, incident_id: str) -> tuple[dict[str, Scope], int]:
    """Each agent's scope, and how many agents of a fleet incident are no longer on record."""
    found = (await asker.ask(INCIDENTS, IncidentsRequest(incident_id=incident_id))).items
    if not found:
        raise AskError("not_found", f"there is no incident {clip(incident_id, 80)!r}")
    parts = found if found[0].agent_name else await members_of(asker, found[0])
    scopes = {each.agent_name: _scope(each) for each in parts if each.agent_name}
    return scopes, max(0, found[0].agent_count - len(scopes))
