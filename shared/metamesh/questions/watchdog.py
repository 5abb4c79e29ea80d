"""What the watchdog answers."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from metamesh.events.base import Wire
from metamesh.events.mesh import Detection, DetectionKind
from metamesh.questions.base import AboutAgent, Done, Paged, Question

SignalState = Literal["warming_up", "healthy", "shifted", "regressed", "signal_lost"]


class AgentsRequest(Paged):
    limit: Annotated[int, Field(ge=1, le=1000)] = 500
    search: str | None = None
    order: Literal["name", "worst"] = "name"


class AgentRow(Wire):
    """One agent under one protocol. `events` is how many confidence events were counted."""

    agent_name: str
    protocol_name: str
    events: int
    state: SignalState
    since: datetime | None = None
    last_seen: datetime | None = None
    model: str | None = None
    confidence: float | None = None
    baseline_confidence: float | None = None
    accuracy: float | None = None
    baseline_accuracy: float | None = None
    sparkline: list[float] = Field(default_factory=list)


class Agents(Wire):
    """`total` counts agents. One with several protocols has a row for each."""

    agents: list[AgentRow]
    next: str | None = None
    total: int = 0


class Point(Wire):
    time: datetime
    confidence: float


class SignalDetail(AgentRow):
    """The distributions are shares over equal bins from 0 to 1."""

    points: list[Point] = Field(default_factory=list)
    recent_distribution: list[float] = Field(default_factory=list)
    baseline_distribution: list[float] = Field(default_factory=list)


class TargetCount(Wire):
    target: str
    count: int


class AgentDetail(Wire):
    agent_name: str
    signals: list[SignalDetail]
    detections: list[Detection]
    uncertainty_targets: list[TargetCount]


class HealthRequest(Wire):
    agent_name: str
    kind: DetectionKind
    protocol_name: str | None = None
    run_id: str | None = None


class Health(Wire):
    """Whether what a detection reported is still so. Recovery checks its actions with this.

    `events` only grows, and counts what has been seen of that signal: confidences, outcomes or a
    run's steps. `unknown` means too little evidence either way, as just after a change of model.
    `last_seen` goes by the events' own timestamps, so that old ones published now are still old.
    """

    status: Literal["unwell", "well", "unknown", "ended"]
    events: int = 0
    reason: str = ""
    last_seen: datetime | None = None


AGENTS = Question("agents", "watchdog", AgentsRequest, Agents)
AGENT = Question("agent", "watchdog", AboutAgent, AgentDetail)
HEALTH = Question("health", "watchdog", HealthRequest, Health)
ACCEPT = Question("accept", "watchdog", AboutAgent, Done)
