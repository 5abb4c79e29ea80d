"""The `[gateway]` table of the settings."""

from metamesh.runtime.settings import Section


class GatewaySettings(Section):
    pass
