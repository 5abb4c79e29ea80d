"""One agent's state during one step, and what the decisions about it add up to."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from metamesh.events import Action, Detection, Event, Incident, RecoveryAction
from metamesh.events.base import epoch, moment
from metamesh.events.codec import digest
from metamesh.events.mesh import IncidentState
from metamesh_services.recovery.policy import Policy, policy_for
from metamesh_services.recovery.records import AgentState, Cooldown, IncidentIndex, IncidentRecord
from metamesh_services.recovery.settings import RecoverySettings

MAX_COOLDOWNS = 1000

# Timers are named by one of these, a space, and slots, an incident's id, a group or nothing.
CHECK, PAGE, JOIN, GROUP, HELD, SWITCH = "check", "page", "join", "group", "held", "switch"


class Claim(NamedTuple):
    """An action that needs the kill switch off and room under the cap. `incident` is None for an output."""

    action: Action
    now: float
    incident: IncidentRecord | None = None
    is_of_new_agent: bool = False


@dataclass
class Case:
    agent_name: str
    settings: RecoverySettings
    state: AgentState = field(default_factory=AgentState)
    index: IncidentIndex = field(default_factory=IncidentIndex)
    # False while the scorer or the watchdog is down, when silence says nothing of the agent.
    is_watched: bool = True
    # Those that this step concerns, by id. All of them are written back.
    incidents: dict[str, IncidentRecord] = field(default_factory=dict)
    # The ids of those that may have a rung to take, in order.
    touched: list[str] = field(default_factory=list)

    claims: list[Claim] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    # Each with the name of the receiver to try.
    pages: list[tuple[IncidentRecord, str]] = field(default_factory=list)
    timers: dict[str, float | None] = field(default_factory=dict)
    withheld: list[str] = field(default_factory=list)

    def policy(self, detection: Detection) -> Policy:
        policy = policy_for(self.settings, self.agent_name, detection.kind, detection.signal)
        # No other model mends a bad release. Only a person can roll it back.
        return (
            policy._replace(ladder=(RecoveryAction.ESCALATE,))
            if detection.release and policy.ladder
            else policy
        )

    def touch(self, incident: IncidentRecord) -> None:
        if incident.id not in self.touched:
            self.touched.append(incident.id)

    def silenced(self, now: float) -> bool:
        return now < self.state.silenced_until

    def set_timer(self, kind: str, subject: str, due: float | None) -> None:
        self.timers[f"{kind} {subject}"] = due

    def cools(self, key: str, owner: str, length: float, now: float) -> bool:
        """Whether `key` is in a cooldown that another owner started. If not, `owner` starts one."""
        cooldowns = self.state.cooldowns
        if (running := cooldowns.get(key)) and running.owner != owner and running.covers(now):
            return True
        cooldowns.pop(key, None)
        # They are in order of starting, so the spent ones gather at the front.
        while cooldowns:
            oldest = next(iter(cooldowns))
            if cooldowns[oldest].covers(now) and len(cooldowns) < MAX_COOLDOWNS:
                break
            del cooldowns[oldest]
        if length:
            cooldowns[key] = Cooldown(start=now, length=length, owner=owner)
        return False

    def issue(self, action: Action, now: float) -> None:
        self.events.append(action)
        if action.mode == "enforce" and not (action.run_id or action.output_id):
            standing = {name: a for name, a in self.state.standing.items() if epoch(a.expires_at) > now}
            standing.pop(action.action, None)
            self.state.standing = standing | {action.action: action}

    def move(self, incident: IncidentRecord, state: IncidentState, why: str, now: float) -> None:
        if incident.state != state:
            incident.state = state
            incident.log(now, "state", f"{state}: {why}", state=state)
            self.announce(incident, why, now)

    def announce(self, incident: IncidentRecord, summary: str, now: float, *what: object) -> None:
        inherited = {"agent_name", "cause_id", "run_id", "agent_version", "trace_id", "labels"}
        about: dict[str, Any] = incident.detection.model_dump(include=inherited) if incident.detection else {}
        self.events.append(
            Incident(
                id=digest(incident.id, incident.state, incident.mode, incident.actions, *what).hex(),
                timestamp=moment(now),
                incident_id=incident.id,
                state=incident.state,
                kind=incident.kind,
                summary=summary,
                signal=incident.detection.signal if incident.detection else incident.signal,
                model=incident.model,
                **about,
            )
        )
