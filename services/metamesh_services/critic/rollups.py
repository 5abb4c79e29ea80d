"""What the critic keeps for the report: how many outputs had each issue on each day."""

from typing import Any

from metamesh.clipping import clip
from metamesh.events import Critique
from metamesh.runtime.pipeline.transaction import Transaction
from metamesh.runtime.rollups import MAX_NAME, Rollups
from metamesh_services.critic.flaw import SEPARATOR

MAX_KIND = 24


async def count_issues(
    rollups: Rollups, tx: Transaction[Any], critique: Critique, time: float, with_titles: bool = True
) -> None:
    """A measure is named by an issue's severity, kind and title, each on a line of its own.

    Only the critic's own titles are known to quote nothing.
    """
    day, worst = await rollups.day(tx, time), dict[str, str]()
    # Issues are listed worst first.
    for issue in critique.issues:
        kind = clip(" ".join(issue.kind.split()), MAX_KIND)
        title = issue.summary.partition(SEPARATOR)[0] if with_titles else kind
        worst.setdefault(f"{kind}\n{title}", issue.severity)
    for name, severity in worst.items():
        day.add(clip(f"{severity}\n{name}", MAX_NAME + MAX_KIND))
