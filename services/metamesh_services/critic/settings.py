"""The `[critic]` table of the settings."""

from metamesh.runtime.settings import Section


class CriticSettings(Section):
    pass
