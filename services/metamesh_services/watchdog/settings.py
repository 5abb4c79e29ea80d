"""The `[watchdog]` table of the settings."""

from typing import Annotated, Literal

from pydantic import Field

from metamesh.runtime.settings import DAY, Count, Period, Section, Share
from metamesh_services.watchdog.runs.settings import RunSettings

Direction = Literal["higher_is_better", "lower_is_better"]


class ClassicSettings(Section):
    enabled: bool = False
    window_n: Annotated[int, Field(ge=2, le=256)] = 10
    drop_threshold: Annotated[float, Field(gt=0, le=1)] = 0.2


class QuestionSettings(Section):
    # The most outputs that the judge is asked to grade for one question.
    budget: Annotated[int, Field(ge=30, le=600)] = 600
    unverified_for: Period = 7 * DAY


class WatchdogSettings(Section):
    false_alarms_per_100k: Annotated[float, Field(ge=1e-6, le=1000)] = 2
    # Unset, the scorer's floor holds for what it scored, and 0.3 for the rest.
    confidence_floor: Share | None = None
    protocols_per_agent: Count = 32
    # Unless set, `recovery.close_idle_after`.
    report_again_after: Period = DAY
    # How often recovery hears that a trouble goes on. Unless set, a quarter of `recovery.expires_after`.
    report_every: Period = 75
    # Which way each of an output's `measures` is better. One that is not named here is not watched.
    measures: dict[str, Direction] = Field(default_factory=dict, max_length=64)
    classic: ClassicSettings = ClassicSettings()
    questions: QuestionSettings = QuestionSettings()
    runs: RunSettings = RunSettings()
