"""The `[judge]` table of the settings."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from metamesh.events.base import Name
from metamesh.runtime.settings import Section, Share

# The name of the function's grades, and of the default rubric's.
DEFAULT_NAME = "judge"


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class Rubric(Section):
    name: Name
    instructions: Annotated[str, Field(min_length=1, max_length=20_000)]
    # Patterns such as "billing-*".
    agents: Annotated[tuple[Name, ...], BeforeValidator(_listed)] = ("*",)


class JudgeSettings(Section):
    # "module:name"
    function: Annotated[str, Field(min_length=1)] | None = None
    rubrics: tuple[Rubric, ...] = ()
    sample_rate: Share = 0.02
    daily_budget: Annotated[int, Field(ge=0)] = 10_000

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if "review" in (names := [rubric.name for rubric in self.rubrics]):
            raise ValueError("no rubric can be named 'review', which is the name of people's grades")
        if self.function and DEFAULT_NAME in names:
            raise ValueError(
                f"no rubric can be named {DEFAULT_NAME!r}, which is the name of the function's grades"
            )
        return self
