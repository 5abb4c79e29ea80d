"""What the critic answers."""

from metamesh.events.base import Wire
from metamesh.events.mesh import Critique
from metamesh.questions.base import AboutAgent, Page, Paged, Question


class RecurringIssue(Wire):
    kind: str
    severity: str
    summary: str
    count: int


# Newest first. The cursor is `metamesh.questions.history.position` of the last item.
CRITIQUES = Question("critiques", "critic", Paged, Page[Critique])
RECURRING_ISSUES = Question("recurring_issues", "critic", AboutAgent, Page[RecurringIssue])
