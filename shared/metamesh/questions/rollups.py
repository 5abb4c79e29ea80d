"""The daily rollups that the watchdog, recovery and the critic keep for the report."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from metamesh.events.base import Wire
from metamesh.events.mesh import IncidentState
from metamesh.questions.base import Page, Paged, Question
from metamesh.questions.watchdog import Release

# The longest report, in days. Twice as many are kept, for the period before it.
LONGEST_REPORT = 90


class RollupsRequest(Paged):
    """Days are numbered from 1970-01-01, in UTC. Both ends are included."""

    first_day: int
    last_day: int


class TakenAction(Wire):
    """An action of an incident. `result` is what the agent reported, and `then` is what followed."""

    id: str
    action: str
    summary: str
    time: datetime
    is_shadow: bool = False
    result: Literal["applied", "declined", "failed"] | None = None
    then: Literal["recovered", "next_action"] | None = None


class PastIncident(Wire):
    """`seconds_to_detect` runs from the estimated start of the trouble to its first detection.

    `seconds_to_recover` runs from that detection until the signal was normal again. It is null if the
    incident is unresolved, or if it ended in another way, which `ending` describes.
    """

    incident_id: str
    agents: list[str]
    kind: str
    signal: str | None = None
    summary: str
    state: IncidentState
    detected_at: datetime
    resolved_at: datetime | None = None
    ending: str | None = None
    seconds_to_detect: float | None = None
    seconds_to_recover: float | None = None
    fleet_incident_id: str | None = None
    actions: list[TakenAction] = Field(default_factory=list)


class AgentRollups(Wire):
    """For each day with data, `days` has the count and the total of each measure's values.

    `first_seen` is the first day on which each of those measures has a value, among all the days kept.
    """

    agent_name: str
    days: dict[int, dict[str, tuple[int, float]]]
    first_seen: dict[str, int]
    releases: list[Release] = Field(default_factory=list)
    incidents: list[PastIncident] = Field(default_factory=list)


# Each answers by agent name, with a page that may be shorter than `limit`.
ROLLUPS = {
    worker: Question(f"rollups.{worker}", worker, RollupsRequest, Page[AgentRollups])
    for worker in ("watchdog", "recovery", "critic")
}
