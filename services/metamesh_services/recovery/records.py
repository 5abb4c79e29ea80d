"""What recovery stores, as JSON. Times are seconds since 1970; a new field needs a default."""

import json
from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from metamesh.events import Action, Detection, DetectionKind
from metamesh.events.base import moment
from metamesh.events.internal import Subject, SwitchStatus
from metamesh.events.mesh import IncidentState
from metamesh.questions.recovery import Entry, Note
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
    # A hash of where the page went, by which a receiver is found again under a new name.
    address: str | None = None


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
    notes: list[Note] = Field(default_factory=list)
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
    # Of a fleet incident: its signal, and the members that have paged in its place, with their receivers.
    signal: str | None = None
    paged_by: dict[str, list[str]] = Field(default_factory=dict)
    advice: str | None = None
    # It only stands in for this incident of a forgotten agent, to send its resolution.
    stands_for: str | None = None

    detection: Detection | None = None
    detected_at: float = 0.0
    # Set when the report first counts the incident. Unlike `detected_at`, it never moves.
    first_detected_at: float = 0.0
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
    # Of its own slot: whether enough events have followed the last action.
    is_tested: bool = False
    # The watchdog knows to report on every slot.
    is_followed: bool = False
    # When the trouble was last known to be real, and the timestamp of the event that last showed it.
    confirmed_at: float = 0.0
    borne_out_at: float = 0.0
    # It relies on the agent's switch.
    switched: bool = False
    is_approved: bool = False
    # The agent is only traced, and nothing of it listens for actions.
    is_unsteerable: bool = False
    closed: bool = False

    @model_validator(mode="after")
    def _keeps_a_page_of_format_1(self) -> Self:
        if self.page == "sending" and not self.notifications:
            self.notifications[DEFAULT] = Notification(owed="page", tries=self.page_tries, due=0.0)
        return self

    @model_validator(mode="after")
    def _reopens_a_switch_of_format_2(self) -> Self:
        """It resolved an incident on a good fallback, and kept it live until the primary's trial."""
        if self.detection and self.state == "resolved" and not self.closed:
            self.state, self.statuses, self.is_followed = (
                "mitigating",
                dict.fromkeys(self.slots, "unknown"),
                False,
            )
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

    def start_rung(self, rung: int) -> None:
        self.rung, self.acted_at, self.result, self.withheld = rung, None, None, None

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
    """The agent's latest switch to a fallback. It is kept after it ends, to know how long the next lasts."""

    model: str
    until: float
    tries: int = 0
    action_ids: list[str]
    applied: bool = False
    share: float = 1.0
    first_share: float = 1.0
    # When its lease began, and how many actions have followed its first.
    issued_at: float = 0.0
    orders: int = 0
    # As the watchdog last reported.
    status: SwitchStatus = "open"
    reason: str = ""
    is_verified: bool = False
    has_control: bool = False
    # An operator has resolved its incidents and left it to run out.
    is_kept: bool = False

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

    def of_agent(self) -> list[str]:
        """The ids of the live ones that are about no one run."""
        return [id_at(at) for slot, at in self.live.items() if not run_in(slot)]

    def live_in(self, slots: Iterable[str]) -> list[str]:
        return [id_at(self.live[slot]) for slot in slots if slot in self.live]


class Member(BaseModel):
    """An incident, as its group knows it. Its trouble `began` within `slack` seconds of that time."""

    agent_name: str
    kind: DetectionKind
    joined_at: float
    active: bool
    receivers: list[str] = Field(default_factory=list)
    began: float | None = None
    slack: float = 0.0
    needs_page: bool = False
    awaits_approval: bool = False
    is_escalated: bool = False
    has_paged: bool = False
    # When an event last showed its trouble.
    last_bad: float | None = None
    fleet_id: str | None = None

    @property
    def start(self) -> float:
        return self.began or self.joined_at

    def is_near(self, other: "Member", window: float) -> bool:
        return abs(self.start - other.start) <= window + max(self.slack, other.slack)


class Outage(BaseModel):
    """Of a fleet incident: when its members' troubles began, and every agent that it has had."""

    first: float
    last: float
    last_joined_at: float = 0.0
    recovered: int = 0
    first_recovered_at: float = 0.0
    agents: set[str] = Field(default_factory=set)

    def covers(self, member: Member, window: float) -> bool:
        return self.first - window - member.slack <= member.start <= self.last + window + member.slack

    def take(self, member: Member, now: float) -> None:
        if not member.active:
            self.recovered, self.first_recovered_at = self.recovered + 1, self.first_recovered_at or now
        self.first, self.last = min(self.first, member.start), max(self.last, member.start)
        self.last_joined_at = max(self.last_joined_at, member.joined_at)


class Group(BaseModel):
    """The incidents of one signal on one model, and their fleet incidents, each by its id."""

    members: dict[str, Member] = Field(default_factory=dict)
    outages: dict[str, Outage] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _from_format_2(cls, stored: Any) -> Any:
        """A group had one fleet incident at most, which held all its members."""
        if not (id := stored.get("fleet_id")):
            return stored
        at, members = stored.get("last_joined_at", 0.0), stored.get("members", {})
        outage = {"first": at, "last": at, "last_joined_at": at, "agents": set(stored.get("agents", ()))}
        return {
            "members": {name: each | {"fleet_id": id} for name, each in members.items()},
            "outages": {id: outage},
        }
