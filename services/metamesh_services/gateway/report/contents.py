"""What a report says. This is also its JSON form."""

from datetime import date
from typing import Literal

from pydantic import Field

from metamesh.events.base import Wire
from metamesh.questions.rollups import PastIncident
from metamesh.questions.watchdog import Release

Unit = Literal["count", "usd", "share", "score", "ms", "tokens"]


class Figure(Wire):
    """One measure in the period and in the period before: a total for `count` and `usd`, else a mean.

    `count` is how many values it rests on. `change` is a difference for a share or a score, and else a
    fraction of the earlier figure. It is null if the periods cannot be compared. `trend` is set only for a
    measure of quality that has moved by more than chance. A day with no data is null.
    """

    name: str
    title: str
    unit: Unit
    value: float | None
    count: int
    before: float | None
    count_before: int
    change: float | None
    trend: Literal["up", "down"] | None = None
    days: list[float | None]
    days_before: list[float | None]


class AgentFigures(Wire):
    agent_name: str
    figures: list[Figure]


class AgentRelease(Release):
    agent_name: str
    is_retired: bool = Field(default=False, exclude=True)


class ActionTotals(Wire):
    """What came of one kind of action. Of those `applied`, some `recovered` and some needed a `next_action`.

    The results of actions `on_output`, which are about a single output, are not followed.
    """

    action: str
    issued: int
    shadow: int = 0
    on_output: int = 0
    unanswered: int = 0
    declined: int = 0
    failed: int = 0
    applied: int = 0
    recovered: int = 0
    next_action: int = 0


class Recurring(Wire):
    """An issue of the critic's, or a fault of the scorer's, in two or more of an agent's outputs.

    `is_from_start` means that the agent has had it since its first day on record, with no incident for it.
    """

    agent_name: str
    kind: str
    title: str
    severity: str | None = None
    count: int
    share: float | None
    share_before: float | None
    first_seen: date
    is_from_start: bool


class Report(Wire):
    """Whole UTC days from `first_day` to `last_day`, against as many days just before them.

    The lists are cut at a length, and `totals` says how long each would be. `unavailable` has the error of
    each worker that did not answer, whose sections are then unknown rather than empty.
    """

    agent_name: str | None
    first_day: date
    last_day: date
    is_last_day_over: bool
    figures: list[Figure]
    agents: list[AgentFigures]
    releases: list[AgentRelease]
    incidents: list[PastIncident]
    median_seconds_to_detect: float | None
    median_seconds_to_recover: float | None
    actions: list[ActionTotals]
    recurring: list[Recurring]
    totals: dict[str, int]
    unavailable: dict[str, str]
