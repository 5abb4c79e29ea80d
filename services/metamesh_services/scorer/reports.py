"""Calibration, as answers and as metrics."""

from bisect import bisect_left
from collections.abc import Awaitable, Callable

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from metamesh.confidence.enriched import NO_PROTOCOL
from metamesh.questions.base import AskError, Page, Paged
from metamesh.questions.scorer import CalibrationRow
from metamesh.runtime.series import agents_with_series
from metamesh.runtime.worker import Mesh
from metamesh_services.scorer.account import Account
from metamesh_services.scorer.series import Series
from metamesh_services.scorer.store import Accounts

# Rows of up to three kilobytes each, to stay inside one NATS message.
MAX_ROWS = 250


def _reported(account: Account) -> list[Series]:
    """An agent whose outcomes all miss still gets a row, as that is what its author needs to see."""
    judged = sorted((series for series in account.series if series.outcomes), key=lambda series: series.id)
    if judged or not account.unmatched:
        return judged
    return account.series[-1:] or [Series(0, NO_PROTOCOL, None)]


async def calibration_page(
    accounts: Accounts, request: Paged, window: int, refresh: Callable[[list[str]], Awaitable[None]]
) -> Page[CalibrationRow]:
    """The cursor is `<series id>:<agent>` of the first row of the next page."""
    first_id, colon, first_name = (request.cursor or "0:").partition(":")
    if not (colon and first_id.isdecimal() and len(first_id) <= 12):
        raise AskError("bad_request", "cursor must be the `next` of the page before")
    names = [request.agent_name] if request.agent_name else await accounts.judged_agents()
    names = list(filter(request.asks_for, names))
    limit = min(request.limit, MAX_ROWS)
    found: list[tuple[str, Series, Account]] = []
    for start in range(bisect_left(names, first_name), len(names), limit + 1):
        some = names[start : start + limit + 1]
        await refresh(some)
        for name, account in zip(some, await accounts.read(some), strict=True):
            later = (s for s in _reported(account) if (name, s.id) >= (first_name, int(first_id)))
            found += [(name, series, account) for series in later]
        if len(found) > limit:
            break
    rows = [
        series.report(of.histories.get(series.id, b""), window, name, of.unmatched, accounts.max_error(name))
        for name, series, of in found[:limit]
    ]
    cursor = f"{found[limit][1].id}:{found[limit][0]}" if len(found) > limit else None
    return Page[CalibrationRow](items=rows, next=cursor)


async def calibration_metrics(accounts: Accounts, mesh: Mesh) -> list[Metric]:
    errors = GaugeMetricFamily(
        "metamesh_agent_calibration_error",
        "Expected calibration error of the agent's stated confidence, with the model that it used last.",
        labels=["agent_name", "protocol_name"],
    )
    judged = await accounts.judged_agents()
    names = await agents_with_series(mesh, judged) if len(judged) > mesh.settings.metric_agents else judged
    for name, account in zip(names, await accounts.read(names, with_histories=False), strict=True):
        for protocol, error in {s.protocol: s.ece for s in account.series if s.ece is not None}.items():
            errors.add_metric([name, protocol], error)
    unmatched = CounterMetricFamily(
        "metamesh_unmatched_outcomes",
        "Outcomes that had found no output after a minute or two, in the whole fleet.",
        value=await accounts.unmatched(),
    )
    return [errors, unmatched]
