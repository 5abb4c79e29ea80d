"""What recovery answers."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from metamesh.events.base import Name, Wire
from metamesh.events.mesh import Action, IncidentState
from metamesh.questions.base import AboutAgent, Done, Nothing, Page, Paged, Question

Mode = Literal["enforce", "approve", "advise", "shadow"]
NoteText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]


class Entry(Wire):
    """One line of an incident's audit trail."""

    time: datetime
    what: Literal["detection", "action", "result", "state", "note"]
    summary: str
    id: str | None = None
    detail: dict[str, Any] = Field(default_factory=dict)


class Note(Wire):
    """What a person wrote on an incident. `token_name` is that of the token that they used, if any."""

    time: datetime
    text: str
    token_name: str | None = None


class IncidentRow(Wire):
    """A fleet incident has no `agent_name`; it names the `model` and its `agents`.

    With `recovery.trace_url` set, it and each of its `examples` have a `trace_link`.
    """

    incident_id: str
    agent_name: str | None = None
    kind: str
    state: IncidentState
    summary: str
    opened_at: datetime
    updated_at: datetime
    run_id: str | None = None
    protocol_name: str | None = None
    model: str | None = None
    agents: list[str] = Field(default_factory=list)
    fleet_incident_id: str | None = None
    mode: Mode = "enforce"
    # Of a fleet incident. `agents` lists at most 1,000 of them.
    agent_count: int = 0
    signal: str | None = None
    # The segment at fault, or for a run its labels.
    labels: dict[str, str] | None = None
    examples: list[dict[str, Any]] = Field(default_factory=list)
    coincides_with: dict[str, Any] | None = None
    trace_link: str | None = None
    # It relies on the agent's switch of model, so resolving it by hand can end that.
    holds_switch: bool = False
    # A switch waits for a person to approve it. For a fleet incident, those of its members may.
    awaits_approval: bool = False
    # What a person should know of the mesh's own part: a switch, one that it would make, or one withdrawn.
    advice: str | None = None
    timeline: list[Entry] = Field(default_factory=list)
    notes: list[Note] = Field(default_factory=list)


class IncidentsRequest(Paged):
    """With `fleet_incident_id`, the answer is one incident for each agent of that one."""

    incident_id: str | None = None
    fleet_incident_id: str | None = None
    unresolved: bool = False
    resolved: bool = False
    # The next two are for `unresolved`.
    order: Literal["newest", "urgent"] = "newest"
    without_members: bool = False


class Incidents(Page[IncidentRow]):
    """The counts are over all pages: of the `unresolved` asked for, or of a fleet incident's agents."""

    unresolved: int | None = Field(default=None, exclude_if=lambda count: count is None)
    escalated: int | None = Field(default=None, exclude_if=lambda count: count is None)


class Trouble(Wire):
    """An agent's most urgent unresolved incident."""

    agent_name: str
    incident_id: str
    kind: str
    state: IncidentState


class StandingSwitch(Wire):
    """An agent's order to use a fallback model. `applied` is whether it has said that it does.

    `share` of the traffic is to go there, and `is_verified` is whether grades show that it is good enough.
    """

    agent_name: str
    model: str
    until: datetime
    applied: bool
    share: float = 1.0
    is_verified: bool = False
    incident_id: str | None = None


class Switches(Page[StandingSwitch]):
    total: int = 0


class StandingRequest(AboutAgent):
    """`with_runs` adds the unexpired actions on runs and outputs, for a client that was disconnected."""

    with_runs: bool = False


class Control(Wire):
    """The gateway sets `token_name`, for the audit trail."""

    token_name: Name | None = None


class AgentControl(Control, AboutAgent):
    pass


class SilenceRequest(AgentControl):
    """Zero seconds lifts a silence."""

    seconds: Annotated[float, Field(ge=0, le=90 * 86_400)]


class ResolveRequest(Control):
    """Unless `keep_switch` is set, agents that it moved to a fallback go back to their primary model."""

    incident_id: str
    keep_switch: bool = False


class ApproveRequest(Control):
    """A fleet incident's id stands for all its members. With `decline` there is no switch."""

    incident_id: str
    decline: bool = False


class NoteRequest(Control):
    incident_id: str
    text: NoteText


class AcceptedRequest(AgentControl):
    keep_switch: bool = False


class Controls(Wire):
    paused: bool
    paused_by: str | None = None
    silences: dict[str, datetime]


INCIDENTS = Question("incidents", "recovery", IncidentsRequest, Incidents)
# Newest first. The cursor is `metamesh.questions.history.position` of the last item.
ACTIONS = Question("actions", "recovery", Paged, Page[Action])
# What every replica of the agent should be following now, oldest first.
STANDING = Question("standing", "recovery", StandingRequest, Page[Action])
# Agents with an unresolved incident, by name.
TROUBLED_AGENTS = Question("troubled_agents", "recovery", Paged, Page[str])
# The most urgent first, with no cursor.
TROUBLES = Question("troubles", "recovery", Paged, Page[Trouble])
SWITCHES = Question("switches", "recovery", Paged, Switches)
END_SWITCH = Question("end_switch", "recovery", AgentControl, Done)
CONTROLS = Question("controls", "recovery", Nothing, Controls)
SILENCE = Question("silence", "recovery", SilenceRequest, Done)
RESOLVE = Question("resolve", "recovery", ResolveRequest, Done)
APPROVE = Question("approve", "recovery", ApproveRequest, Done)
ADD_NOTE = Question("add_note", "recovery", NoteRequest, Done)
# Ask it after the watchdog's `ACCEPT`, to close the incidents about the old baseline.
ACCEPTED = Question("accepted", "recovery", AcceptedRequest, Done)
PAUSE = Question("pause", "recovery", Control, Done)
RESUME = Question("resume", "recovery", Control, Done)
