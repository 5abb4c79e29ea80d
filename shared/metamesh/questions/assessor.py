"""What the assessor answers."""

from typing import Annotated

from pydantic import Field

from metamesh.events.base import Lenient, Wire
from metamesh.events.mesh import Approach, Assessment, Escalation
from metamesh.questions.base import AnyAgent, Page, Paged, Question

Judged = Annotated[Assessment | Escalation, Field(discriminator="type")]


class AssessRequest(Wire):
    text: str
    continues: Annotated[bool, Lenient] | None = None


class Decisions(Wire):
    decisions: dict[str, int]
    total_escalations: int


ASSESS = Question("assess", "assessor", AssessRequest, Approach)
# Newest first. The cursor is `metamesh.questions.history.position` of the last item.
ASSESSMENTS = Question("assessments", "assessor", Paged, Page[Judged])
DECISIONS = Question("decisions", "assessor", AnyAgent, Decisions)
