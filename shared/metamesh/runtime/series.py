"""Which agents get their own Prometheus series."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from metamesh.questions.base import AskError, Paged
from metamesh.questions.recovery import TROUBLES
from metamesh.runtime.worker import Mesh

# However low `metric_agents` is, this many agents with incidents have series, so that their alerts can fire.
TROUBLED_WITH_SERIES = 500


async def agents_with_series(mesh: Mesh, ranked: Iterable[str]) -> list[str]:
    """The agents with the most urgent incidents, and then `ranked` in its order, up to `metric_agents`."""
    troubled: list[str] = []
    with suppress(AskError):
        page = await mesh.bus.ask(TROUBLES, Paged(limit=TROUBLED_WITH_SERIES), timeout=2)
        troubled = [trouble.agent_name for trouble in page.items]
    return list(islice(dict.fromkeys([*troubled, *ranked]), max(mesh.settings.metric_agents, len(troubled))))
