"""How long a span waits for its parent.

A model call whose parent has not come may be an answer, or an inner call of a run that is still going on.
Its parent may also never be exported. What became of earlier spans of that name tells these apart.
"""

from collections.abc import Hashable, Sequence

from metamesh_services.gateway.settings import GatewaySettings
from metamesh_services.gateway.traces.span import Span
from metamesh_services.gateway.traces.trace import Result

# A span that is not known to be part of a run waits for its parent this many times `span_wait`.
PARENT_WAITS = 6
MAX_NAMES = 10_000


class Patience:
    """Each replica learns for itself. A `sender` stands for the agents of a token, so teams stay apart."""

    def __init__(self, settings: GatewaySettings, longest: float) -> None:
        self._span_wait = settings.span_wait
        self._longest = min(max(settings.run_wait, settings.span_wait), longest)
        self._was_inner: dict[Hashable, bool] = {}

    def learn(self, sender: Hashable, result: Result) -> None:
        if len(self._was_inner) > MAX_NAMES:
            self._was_inner = {}
        for span, is_inner in result.placed:
            key = sender, span.service, span.name
            self._was_inner[key] = is_inner or self._was_inner.get(key, False)

    def due(self, sender: Hashable, orphans: Sequence[Span], since: float, now: float) -> float:
        """When to decide a trace that has waited from `since`, and has just got a span."""
        latest, parent_wait = since + self._longest, PARENT_WAITS * self._span_wait
        if not orphans:
            return min(now + self._span_wait, latest)
        were_inner = [self._was_inner.get((sender, span.service, span.name)) for span in orphans]
        if any(were_inner) or max(orphans, key=lambda span: span.end).wants_tool:
            return latest
        if None not in were_inner:
            return min(since + parent_wait, latest)
        if any(span.agent or span.in_graph for span in orphans):
            return latest
        return min(now + parent_wait, latest)
