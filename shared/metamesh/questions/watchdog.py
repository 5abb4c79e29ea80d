"""What the watchdog answers."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from metamesh.events.base import Label, Name, Unit, Wire
from metamesh.events.mesh import Detection, DetectionKind, QuestionCause, Verdict, VerdictName
from metamesh.questions.base import AboutAgent, Done, Paged, Question

SignalState = Literal["warming_up", "healthy", "shifted", "regressed", "signal_lost"]


class AgentsRequest(Paged):
    limit: Annotated[int, Field(ge=1, le=1000)] = 500
    search: str | None = None
    order: Literal["name", "worst"] = "name"


class RankedAgentsRequest(AgentsRequest):
    """The watchdog knows nothing of incidents, so it is told whom they put ahead in the `worst` order."""

    escalated: list[str] = Field(default_factory=list)
    troubled: list[str] = Field(default_factory=list)


class SeriesRow(Wire):
    """One signal of the whole agent, or with `labels` of one segment, on the model in use.

    `recent` and `baseline` are means: of a share or a score from 0 to 1, or of an amount on a log scale.
    `kind` and `since` are of the open episode.
    """

    signal: str
    title: str
    unit: Literal["share", "score", "amount"] | None = None
    protocol_name: str | None = None
    labels: dict[str, str] | None = None
    events: int
    state: SignalState
    kind: DetectionKind | None = None
    since: datetime | None = None
    last_seen: datetime | None = None
    recent: float | None = None
    baseline: float | None = None


class Value(Wire):
    """The mean of `count` values. `follows_gap` means that those just before them are no longer kept.

    `time` is of the first value. `until` is of the last, and is known only for the newest means.
    """

    time: datetime
    value: float
    count: int
    follows_gap: bool | None = None
    until: datetime | None = None


class SeriesDetail(SeriesRow):
    """Each point is the mean of up to 24 values, from its time on, whichever model gave them."""

    points: list[Value] = Field(default_factory=list)


class Difference(Wire):
    """Mean grades from 0 to 1, like with like. `interval` is of `after` less `before`."""

    signal: str
    before: float
    after: float
    interval: tuple[float, float]
    judged: int


class Agreement(Wire):
    """On this `share` of the `outputs` that both have graded, the judge and people are under 0.5 apart.

    `judge_difference` is what the judge alone makes of the change.
    """

    share: float
    outputs: int
    judge_difference: float | None = None


class QuestionRow(Wire):
    """Whether a change made the agent worse. `name` is of the version or the model that it is about.

    It `is_unverified` `until` a stated time at most, and `settled_by` says what would end that sooner.
    `estimate` is as the grades stand now, and is corrected by people's once each side has enough of those.
    """

    id: str
    cause: QuestionCause
    name: str | None = None
    since: datetime
    is_unverified: bool
    until: datetime | None = None
    verdict: VerdictName | None = None
    summary: str
    settled_by: str | None = None
    estimate: Difference | None = None
    judge_calls: int = 0
    ungraded: int = 0
    reviewed: int = 0
    agreement: Agreement | None = None


class Release(Wire):
    """An `agent_version`: how it behaves differently, and its verdict `against` the last good one."""

    agent_version: str
    time: datetime
    against: str | None = None
    changes: list[str] = Field(default_factory=list)
    verdict: VerdictName | None = None
    summary: str | None = None
    is_retired: bool = False


class AgentRow(Wire):
    """One agent under one protocol. `events` is how many confidence events were counted.

    `state` is the worst of all its signals, and `unwell` names those in an episode, worst first.
    It is `shifted` at best while its latest `question` is unverified.
    `headline` is the worst of those, or else the signal that says most of the agent's quality.
    """

    agent_name: str
    protocol_name: str
    events: int
    state: SignalState
    since: datetime | None = None
    last_seen: datetime | None = None
    model: str | None = None
    # While a switch stands. The signals are the primary's, and the agent is never `healthy`.
    fallback: str | None = None
    confidence: float | None = None
    baseline_confidence: float | None = None
    accuracy: float | None = None
    baseline_accuracy: float | None = None
    sparkline: list[float] = Field(default_factory=list)
    signals_watched: int = 0
    unwell: list[SeriesRow] = Field(default_factory=list)
    headline: SeriesDetail | None = None
    question: QuestionRow | None = None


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


class Deploy(Wire):
    """The arrival of a new `agent_version` or `model`."""

    time: datetime
    field: str
    value: str


class TargetCount(Wire):
    target: str
    count: int


class AgentDetail(Wire):
    """`signals` is confidence under each protocol, and `series` all that is watched.

    `unwatched_labels` have more values than there is room to watch.
    """

    agent_name: str
    signals: list[SignalDetail]
    detections: list[Detection]
    uncertainty_targets: list[TargetCount]
    series: list[SeriesDetail] = Field(default_factory=list)
    deploys: list[Deploy] = Field(default_factory=list)
    versions: list[str] = Field(default_factory=list)
    unwatched_labels: list[str] = Field(default_factory=list)
    releases: list[Release] = Field(default_factory=list)
    verdicts: list[Verdict] = Field(default_factory=list)


class CompareRequest(AboutAgent):
    """`by` is `agent_version` or a label. By default the newest value is compared with the one beside it."""

    by: Name = "agent_version"
    baseline: Label | None = None
    candidate: Label | None = None


class Estimate(Wire):
    """A mean with its 95% interval."""

    count: int
    mean: float | None = None
    low: float | None = None
    high: float | None = None


class ComparedSignal(Wire):
    """`verdict` is about the candidate."""

    signal: str
    title: str
    unit: Literal["share", "score", "amount"]
    protocol_name: str | None = None
    baseline: Estimate
    candidate: Estimate
    verdict: Literal["worse", "better", "no_worse", "too_soon"]


class Comparison(Wire):
    """The candidate is `worse` if any signal is, and `no_worse` once every signal is settled.

    It is `unverified` if it behaves differently, as `changes` says, and its quality is not measured.
    `unmeasured` says what the verdict does not cover. `is_final` means that waiting will tell no more.
    """

    agent_name: str
    by: str
    baseline: str
    candidate: str
    verdict: Literal["worse", "no_worse", "too_soon", "unverified"]
    summary: str
    signals: list[ComparedSignal]
    changes: list[str] = Field(default_factory=list)
    # The verdict of the release's own question, in words.
    graded: str | None = None
    unmeasured: list[str] = Field(default_factory=list)
    is_final: bool = False


class ReviewRequest(AboutAgent):
    limit: Annotated[int, Field(ge=1, le=10)] = 10


class ReviewItem(Wire):
    id: str
    task: str | None = None
    output: str


class ReviewQueue(Wire):
    """Outputs from both sides of the agent's latest question, shuffled. `note` says why there are none."""

    question: QuestionRow
    items: list[ReviewItem]
    note: str | None = None


class ReviewGrade(AboutAgent):
    """A `score` of null skips the output."""

    item_id: Label
    score: Unit | None


class AcceptRequest(AboutAgent):
    """`keep_switch` leaves a switched agent on its fallback, and its primary's baseline as it is.

    With `relearn`, signals in which no change was detected start their baselines afresh too.
    """

    keep_switch: bool = False
    relearn: bool | None = False


AGENTS = Question("agents", "watchdog", RankedAgentsRequest, Agents)
AGENT = Question("agent", "watchdog", AboutAgent, AgentDetail)
COMPARE = Question("compare", "watchdog", CompareRequest, Comparison)
ACCEPT = Question("accept", "watchdog", AcceptRequest, Done)
REVIEW = Question("review", "watchdog", ReviewRequest, ReviewQueue)
GRADE = Question("grade", "watchdog", ReviewGrade, Done)
