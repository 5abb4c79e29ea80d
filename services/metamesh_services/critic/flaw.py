"""Something that a check found, and the issues that are published for it."""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from metamesh.clipping import clip
from metamesh.credentials import mask
from metamesh.dangerous.commands import SEVERITIES, Severity
from metamesh.events import Issue

__all__ = ["SEPARATOR", "SEVERITIES", "Flaw", "Severity", "as_issues", "line_at", "one_line"]

MAX_ISSUES = 10
MAX_DETAIL = 200
# In a rule's summary, what comes before this is the same every time, and what follows is from the output.
SEPARATOR = ": "


class Flaw(NamedTuple):
    """`title` never holds text of the output, and `detail` and `line` may."""

    kind: str
    severity: Severity
    title: str
    detail: str = ""
    line: str = ""


def line_at(text: str, at: int) -> str:
    """The line that holds this place. A long one starts at a word shortly before it."""
    start = text.rfind("\n", 0, at) + 1
    if at - start > MAX_DETAIL // 2 and (space := text.find(" ", at - MAX_DETAIL // 2, at)) >= 0:
        return "…" + text[space + 1 : at + 4 * MAX_DETAIL].partition("\n")[0]
    return text[start : at + 4 * MAX_DETAIL].partition("\n")[0]


def one_line(text: str, limit: int) -> str:
    return clip(" ".join(text[: 4 * limit].split()), limit)


def as_issues(
    flaws: Iterable[Flaw], source: Literal["rules", "model"], store_text: bool, hidden: Collection[str] = ()
) -> list[Issue]:
    """The worst first, each once, and with the credentials in `hidden` masked."""
    issues: dict[str, Issue] = {}
    for flaw in sorted(flaws, key=lambda flaw: SEVERITIES.index(flaw.severity)):
        detail = one_line(mask(flaw.detail, hidden), MAX_DETAIL) if store_text else ""
        summary = flaw.title + SEPARATOR + detail if detail else flaw.title
        if summary not in issues:
            line = one_line(mask(flaw.line, hidden), MAX_DETAIL) if store_text else None
            issues[summary] = Issue(
                kind=flaw.kind, severity=flaw.severity, summary=summary, source=source, line=line or None
            )
        if len(issues) == MAX_ISSUES:
            break
    return list(issues.values())
