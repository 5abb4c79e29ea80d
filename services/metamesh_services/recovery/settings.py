"""The `[recovery]` table of the settings."""

from metamesh.runtime.settings import Section


class RecoverySettings(Section):
    pass
