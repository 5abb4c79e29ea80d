"""Which agents get their own Prometheus series."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from metamesh.questions.base import AskError, Paged
from metamesh.questions.recovery import TROUBLED_AGENTS
from metamesh.runtime.worker import Mesh


async def agents_with_series(mesh: Mesh, ranked: Iterable[str]) -> list[str]:
    """Every agent with an open incident, and then `ranked` in its order, up to `metric_agents` in all."""
    cap = mesh.settings.metric_agents
    troubled: list[str] = []
    with suppress(AskError):
        cursor = None
        while True:
            page = await mesh.bus.ask(TROUBLED_AGENTS, Paged(limit=500, cursor=cursor), timeout=2)
            troubled += page.items
            if (cursor := page.next) is None:
                break
    return list(islice(dict.fromkeys([*troubled, *ranked]), max(cap, len(troubled))))
