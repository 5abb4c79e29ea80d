"""The `[scorer]` table of the settings."""

from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Annotated, Self

from pydantic import Field, model_validator

from metamesh.confidence.enriched import CONFIDENCE_FLOOR
from metamesh.confidence.gate import DEFAULT_THRESHOLDS, GateThresholds
from metamesh.events.base import Number
from metamesh.runtime.settings import DAY, Period, Section, Share
from metamesh_services.scorer.risk import fewest_outcomes

Text = Annotated[str, Field(min_length=1)]


class GateChanges(Section):
    uncertain_below: Share | None = None
    gather_below: Share | None = None
    max_iterations: Annotated[int, Field(ge=0)] | None = None
    # 1 asks for no promise, which lets an agent out of the fleet's.
    max_error: Annotated[Number, Field(ge=1e-6, le=1)] | None = None

    def over(self, thresholds: GateThresholds) -> GateThresholds:
        return replace(thresholds, **self.model_dump(exclude_none=True, exclude={"agents", "max_error"}))


class GateSettings(GateChanges):
    # By an agent's name, or by a pattern such as "billing-*". The name wins, then the first pattern.
    agents: dict[str, GateChanges] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        fleet = self.over(DEFAULT_THRESHOLDS)
        for pattern, changes in self.agents.items():
            try:
                changes.over(fleet)
            except ValueError as error:
                raise ValueError(f"for {pattern!r}, {error}") from None
        return self

    def _changes(self, agent_name: str) -> GateChanges | None:
        matching = (each for pattern, each in self.agents.items() if fnmatchcase(agent_name, pattern))
        return self.agents.get(agent_name) or next(matching, None)

    def for_agent(self, agent_name: str) -> GateThresholds:
        changes, fleet = self._changes(agent_name), self.over(DEFAULT_THRESHOLDS)
        return changes.over(fleet) if changes else fleet

    def max_error_for(self, agent_name: str) -> float | None:
        changes = self._changes(agent_name)
        max_error = (changes and changes.max_error) or self.max_error
        return None if max_error == 1 else max_error


class ScorerSettings(Section):
    confidence_floor: Share = CONFIDENCE_FLOOR
    confidence_field: Text | None = None
    uncertainty_field: Text = "uncertain_about"
    capability_field: Text = "outside_my_capability"
    scale: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    # "answer", "exact" or "module:function".
    agreement: Text = "answer"
    # Each is "module:name" of a ConfidenceProtocol, or of a class that makes one.
    protocols: list[Text] = Field(default_factory=list)

    keep_outputs: Annotated[int, Field(ge=1, le=200_000)] = 10_000
    keep_outputs_for: Period = 7 * DAY
    min_outcomes: Annotated[int, Field(ge=1)] = 50
    calibration_window: Annotated[int, Field(ge=20, le=20_000)] = 1000

    gate: GateSettings = GateSettings()

    @model_validator(mode="after")
    def _window_can_fill(self) -> Self:
        if self.min_outcomes > self.calibration_window:
            raise ValueError("min_outcomes cannot be more than calibration_window")
        for target in (each.max_error for each in (self.gate, *self.gate.agents.values())):
            if target and target < 1 and (fewest := fewest_outcomes(target)) > self.calibration_window:
                raise ValueError(
                    f"a max_error of {target:g} takes {fewest:,} outcomes or more, "
                    f"and calibration_window keeps {self.calibration_window:,}"
                )
        return self
