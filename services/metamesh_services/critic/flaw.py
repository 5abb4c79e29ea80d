"""Something that a check found, and the issues that are published for it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from metamesh.events import Issue

Severity = Literal["low", "medium", "high"]
SEVERITIES: tuple[Severity, ...] = ("high", "medium", "low")

MAX_ISSUES = 10
MAX_DETAIL = 200
# In a rule's summary, what comes before this is the same every time, and what follows is from the output.
SEPARATOR = ": "


class Flaw(NamedTuple):
    """`title` never holds text of the output, and `detail` may."""

    kind: str
    severity: Severity
    title: str
    detail: str = ""


def clip(text: str, limit: int) -> str:
    text = " ".join(text[: 4 * limit].split())
    return text if len(text) <= limit else text[: limit - 1] + "…"


def as_issues(flaws: Iterable[Flaw], source: Literal["rules", "model"], store_text: bool) -> list[Issue]:
    """The worst first, each once."""
    issues: dict[str, Issue] = {}
    for flaw in sorted(flaws, key=lambda flaw: SEVERITIES.index(flaw.severity)):
        detail = clip(flaw.detail, MAX_DETAIL) if store_text else ""
        summary = flaw.title + SEPARATOR + detail if detail else flaw.title
        if summary not in issues:
            issues[summary] = Issue(kind=flaw.kind, severity=flaw.severity, summary=summary, source=source)
        if len(issues) == MAX_ISSUES:
            break
    return list(issues.values())
