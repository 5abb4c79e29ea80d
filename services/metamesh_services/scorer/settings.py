"""The `[scorer]` table of the settings."""

from metamesh.runtime.settings import Section


class ScorerSettings(Section):
    pass
