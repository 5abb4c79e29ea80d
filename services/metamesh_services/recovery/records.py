"""What recovery stores, as JSON. Times are seconds since 1970; a new field needs a default."""

import json
from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from metamesh.events import Action, Detection, DetectionKind
from metamesh.events.base import moment
from metamesh.events.internal import Subject
from metamesh.events.mesh import IncidentState
from metamesh.questions.recovery import Entry
from metamesh_services.recovery.receivers import DEFAULT
from metamesh_services.recovery.settings import Mode

# A long trail keeps how it began and how it stands.
TRAIL_HEAD, TRAIL_TAIL = 10, 50


class Notification(BaseModel):
    """What one receiver is owed of an incident."""

    owed: Literal["page", "resolution"] | None = None
    tries: int = 0
    # None while a try is on the work queue.
    due: float | None = None
    # It may have the page, and has not been told of the end.
    is_open: bool = False


class IncidentRecord(BaseModel):
    """An incident. One about the fleet has no `detection`, and uses no field after it."""

    id: str
    kind: DetectionKind
    state: IncidentState = "open"
    mode: Mode = "enforce"
    summary: str
    model: str | None = None
    opened_at: float
    updated_at: float
    timeline: list[Entry] = Field(default_factory=list)
    page: Literal["waiting", "sending", "done"] | None = None
    pages: int = 0
    page_due: float = 0.0
    # It waits behind another incident's page for the same trouble.
    page_held: bool = False
    notifications: dict[str, Notification] = Field(default_factory=dict)
    # Format 1's count, for its one webhook.
    page_tries: int = 0
    # Those of a fleet incident's members.
    receivers: list[str] = Field(default_factory=list)
    # For each of those receivers, its own agents among the members, with the incident of each.
    teams: dict[str, dict[str, str]] = Field(default_factory=dict)
    # The key of the group that it is counted in, to find agents that fail together.
    group: str | None = None
    agents: list[str] = Field(default_factory=list)
    agent_count: int = 0

    detection: Detection | None = None
    detected_at: float = 0.0
    # The slots of other regressions with the same cause. It is not resolved while one of them is unwell.
    symptoms: list[str] = Field(default_factory=list)
    joined_at: float = 0.0
    fleet_id: str | None = None

    rung: int = 0
    # None while the rung is still to be taken.
    acted_at: float | None = None
    actions: int = 0
    result: Literal["applied", "declined", "failed"] | None = None
    result_at: float = 0.0
    any_applied: bool = False
    withheld: str | None = None
    checked_at: float = 0.0
    # What the watchdog last said of each slot. One that is missing has just been detected, so is unwell.
    statuses: dict[str, str | None] = Field(default_factory=dict)
    reason: str = ""
    # Of its own slot: whether enough events have followed the last action, and on which model.
    is_tested: bool = False
    on_fallback: bool = False
    # The watchdog knows to report on every slot.
    is_followed: bool = False
    # When the trouble was last known to be real.
    confirmed_at: float = 0.0
    # It relies on the agent's switch, so once resolved it stays live until the primary has been tried.
    switched: bool = False
    trying_primary: bool = False
    closed: bool = False

    @model_validator(mode="after")
    def _keeps_a_page_of_format_1(self) -> Self:
        if self.page == "sending" and not self.notifications:
            self.notifications[DEFAULT] = Notification(owed="page", tries=self.page_tries, due=0.0)
        return self

    @property
    def position(self) -> str:
        """Sorts oldest first, and ends with the id."""
        return f"{self.opened_at:019.6f}-{self.id}"

    @property
    def source(self) -> Detection:
        assert self.detection is not None
        return self.detection

    @property
    def slots(self) -> list[str]:
        return [slot_of(self.source), *self.symptoms]

    @property
    def checks(self) -> str:
        """Names its timer."""
        return "\n".join(self.slots)

    @property
    def cooldown_key(self) -> str:
        # Each of these signals is a trouble of its own.
        signal = self.source.signal if self.kind is DetectionKind.SIGNAL_REGRESSION else None
        return f"{self.kind} {self.source.run_id or signal or ''}"

    def log(self, now: float, what: Any, summary: str, id: str | None = None, **detail: Any) -> None:
        self.updated_at = now
        self.timeline.append(Entry(time=moment(now), what=what, summary=summary, id=id, detail=detail))
        del self.timeline[TRAIL_HEAD:-TRAIL_TAIL]


def id_at(position: str) -> str:
    return position.partition("-")[2]


def slot_of(detection: Detection | Subject) -> str:
    """An agent has at most one live incident in each slot. It names a run, or a series of the watchdog."""
    slot: list[Any] = [detection.kind, detection.protocol_name, detection.run_id]
    labels = None if detection.run_id else detection.labels
    # Format 1 had one signal for each kind, and no segments.
    if labels or detection.kind in (DetectionKind.SIGNAL_REGRESSION, DetectionKind.BEHAVIOUR_SHIFT):
        slot += detection.signal, labels
    return json.dumps(slot, sort_keys=True)


def run_in(slot: str) -> str | None:
    run_id: str | None = json.loads(slot)[2]
    return run_id


def subject_in(slot: str) -> Subject:
    return Subject.model_validate(dict(zip(Subject.model_fields, json.loads(slot), strict=False)))


class LatestSwitch(BaseModel):
    """The agent's latest switch to a fallback. It is kept after it ends, to know how long to back off."""

    model: str
    until: float
    tries: int = 0
    action_ids: list[str]
    applied: bool = False

    @property
    def incident_id(self) -> str:
        """The incident that last ordered it."""
        return self.action_ids[-1].rpartition("-")[0]


class Cooldown(BaseModel):
    start: float
    length: float
    owner: str

    def covers(self, now: float) -> bool:
        # Both ways, as a replay's clock can go back.
        return abs(now - self.start) < self.length


class AgentState(BaseModel):
    silenced_until: float = 0.0
    switch: LatestSwitch | None = None
    cooldowns: dict[str, Cooldown] = Field(default_factory=dict)
    # For each trouble, the unresolved incident that last paged for it.
    open_pages: dict[str, str] = Field(default_factory=dict)
    # The latest action of each name that is for all the agent's replicas.
    standing: dict[str, Action] = Field(default_factory=dict)
    # Actions on single outputs that are waiting for room under the cap.
    held: list[Action] = Field(default_factory=list)
    # As its latest detection about an output said.
    is_new: bool = False


class IncidentIndex(BaseModel):
    """The positions of an agent's incidents: the live ones by slot, and the latest closed ones.

    It is stored in the field `ledger`.
    """

    live: dict[str, str] = Field(default_factory=dict)
    closed: list[str] = Field(default_factory=list)
    # Those that still owe a receiver something, and so must not be dropped.
    owing: set[str] = Field(default_factory=set)

    def live_in(self, slots: Iterable[str]) -> list[str]:
        return [id_at(self.live[slot]) for slot in slots if slot in self.live]


class Member(BaseModel):
    agent_name: str
    kind: DetectionKind
    joined_at: float
    active: bool
    receivers: list[str] = Field(default_factory=list)


class Group(BaseModel):
    """Incidents on one model, by id: the recent ones, or those that keep its fleet incident open."""

    members: dict[str, Member] = Field(default_factory=dict)
    fleet_id: str | None = None
    # Every agent that the fleet incident has had.
    agents: set[str] = Field(default_factory=set)
    last_joined_at: float = 0.0
