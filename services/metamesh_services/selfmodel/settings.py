"""The `[selfmodel]` table of the settings."""

from metamesh.runtime.settings import DAY, Count, Period, Section


class SelfmodelSettings(Section):
    facts_per_agent: Count = 1_000_000
    topics_per_agent: Count = 50_000
    # In place of `retention.idle_agents`, whose 30 days would erase facts before they turn stale.
    idle_agents: Period = 180 * DAY
