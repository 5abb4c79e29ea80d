"""The `[watchdog.runs]` table of the settings."""

from typing import Annotated

from pydantic import Field

from metamesh.runtime.settings import HOUR, Period, Section, Share


class RunSettings(Section):
    stall_after: Period = 60
    # Two would flag one successful run in twenty. Past six, a cycle would outgrow a run's window.
    repeats: Annotated[int, Field(ge=2, le=6)] = 3
    # Confidence that stays flat counts against a run only under this. Zero turns that off.
    flat_below: Share = 0.5
    forget_after: Period = HOUR
