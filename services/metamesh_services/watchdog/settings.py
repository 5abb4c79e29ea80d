"""The `[watchdog]` table of the settings."""

from metamesh.runtime.settings import Section


class WatchdogSettings(Section):
    pass
