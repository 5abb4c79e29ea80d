"""The `[selfmodel]` table of the settings."""

from metamesh.runtime.settings import Section


class SelfmodelSettings(Section):
    pass
