"""Which issues keep coming back in an agent's critiques."""

from collections import Counter
from collections.abc import Iterable

from metamesh.events import Critique, Issue
from metamesh.questions.critic import RecurringIssue
from metamesh_services.critic.flaw import SEPARATOR, SEVERITIES


def recurring(critiques: Iterable[Critique]) -> list[RecurringIssue]:
    """Those found in two outputs or more, commonest first. `critiques` come oldest first."""
    counts: Counter[str] = Counter()
    latest: dict[str, Issue] = {}
    for critique in critiques:
        # Issues are listed worst first, and the worst of each title stands for it.
        titled = {issue.summary.partition(SEPARATOR)[0]: issue for issue in reversed(critique.issues)}
        counts.update(titled.keys())
        latest |= titled
    found = [
        RecurringIssue(kind=issue.kind, severity=issue.severity, summary=issue.summary, count=counts[title])
        for title, issue in latest.items()
        if counts[title] > 1
    ]
    return sorted(found, key=lambda each: (-each.count, SEVERITIES.index(each.severity), each.summary))
