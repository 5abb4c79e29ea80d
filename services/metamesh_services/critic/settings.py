"""The `[critic]` table of the settings."""

from typing import Annotated

from pydantic import Field

from metamesh.runtime.settings import Section, Share


class CriticSettings(Section):
    # These two choose what the model reviews. The rules check every output that they apply to.
    sample_rate: Share = 0.05
    doubt_below: Share = 0.5
    reflections: Annotated[int, Field(ge=1, le=1000)] = 100
