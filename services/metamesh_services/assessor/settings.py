"""The `[assessor]` table of the settings."""

from metamesh.runtime.settings import Count, Section, Share


class AssessorSettings(Section):
    escalate_below: Share = 0.35
    ask_model_below: Share = 0.6
    history: Count = 200
    fleet_history: Count = 1000
