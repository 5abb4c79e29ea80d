"""The `[assessor]` table of the settings."""

from metamesh.runtime.settings import Section


class AssessorSettings(Section):
    pass
