"""What the self-model answers."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from metamesh.events.base import Wire
from metamesh.questions.base import AboutAgent, Page, Paged, Question

Coverage = Literal["expert", "familiar", "aware", "minimal", "blind"]
Freshness = Literal["current", "recent", "aging", "stale"]
Advice = Literal["trust_recall", "verify", "ask"]
Aspect = Literal["coverage", "trends", "gaps", "strengths", "all"]


class EntityRow(Wire):
    entity: str
    kind: str | None
    coverage: Coverage
    freshness: Freshness
    fact_count: int
    avg_worth: float | None
    avg_confidence: float | None
    newest_fact: datetime | None
    oldest_fact: datetime | None
    # Fact events that had no `fact_id`, and so only declared the entity.
    declarations: int = 0


class EntityCoverage(EntityRow):
    advice: Advice


class Trend(Wire):
    current: float | None
    previous: float | None
    delta: float | None


class Gap(Wire):
    topic: str
    recall_attempts: int
    hit_rate: float
    suggested_action: Literal["wait_for_data", "ask_user", "search_codebase"]


class Strength(Wire):
    topic: str
    avg_worth: float
    fact_count: int


class SelfModelRequest(AboutAgent):
    """`entity` keeps only the entity, gap and strength of exactly that name. `limit` is for each list."""

    aspect: Aspect = "all"
    entity: str | None = None
    limit: Annotated[int, Field(ge=1, le=1000)] = 200
    cursor: str | None = None


class SelfModel(Wire):
    """`next` continues `confidence_map`."""

    confidence_map: list[EntityRow] = Field(default_factory=list)
    trends: dict[str, Trend] = Field(default_factory=dict)
    knowledge_gaps: list[Gap] = Field(default_factory=list)
    strengths: list[Strength] = Field(default_factory=list)
    next: str | None = None


class CoverageRequest(AboutAgent):
    entity: str


SELF_MODEL = Question("self_model", "selfmodel", SelfModelRequest, SelfModel)
COVERAGE = Question("coverage", "selfmodel", CoverageRequest, EntityCoverage)
KNOWING_AGENTS = Question("knowing_agents", "selfmodel", Paged, Page[str])
