"""What the gateway answers."""

from datetime import datetime

from metamesh.events.base import Wire
from metamesh.questions.base import AboutAgent, Forgotten, Nothing, Question


class SkippedRow(Wire):
    """Spans of one service that gave no event. `example` names the latest, or says what was invalid."""

    cause: str
    explanation: str
    service: str
    example: str
    count: int
    last_seen: datetime


class SkippedSpans(Wire):
    """The causes that were seen in the last hour, most frequent first."""

    items: list[SkippedRow]


SKIPPED_SPANS = Question("skipped_spans", "gateway", Nothing, SkippedSpans)
FORGET_TRACES = Question("forget.gateway", "gateway", AboutAgent, Forgotten)
