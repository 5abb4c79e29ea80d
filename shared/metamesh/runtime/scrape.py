"""What `/metrics` shows: this process's counters, and what is read from the servers at each scrape."""

import asyncio
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass

import structlog
from prometheus_client import REGISTRY, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily

from metamesh.questions.base import AskError
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.host import Host
from metamesh.runtime.logs import describe

log = structlog.get_logger()

# Under Prometheus's default scrape timeout of ten seconds.
READ_TIMEOUT = 5.0


@dataclass
class _Collected:
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


async def _backlog(host: Host) -> Iterable[Metric]:
    backlog = GaugeMetricFamily(
        "metamesh_backlog_messages", "Messages not yet acknowledged.", labels=["worker", "consumer"]
    )
    for consumer in host.consumers:
        info = await consumer.puller.info()
        waiting = (info.num_pending or 0) + (info.num_ack_pending or 0)
        backlog.add_metric([consumer.worker.name, consumer.puller.name], waiting)
    return [backlog]


async def _readiness(host: Host) -> Iterable[Metric]:
    ready = GaugeMetricFamily("metamesh_worker_ready", "1 if this replica can work.", labels=["worker"])
    problems = await host.problems()
    for worker in host.workers:
        ready.add_metric([worker.name], not problems)
    return [ready]


async def _budget(host: Host) -> Iterable[Metric]:
    if host.mesh.model is None:
        return []
    left = await host.mesh.model.budget_left()
    return [GaugeMetricFamily("metamesh_model_budget_remaining_calls", "Model calls left today.", left)]


async def _or_nothing(reading: Awaitable[Iterable[Metric]]) -> Iterable[Metric]:
    """A server that is away must not hide the metrics that say so."""
    try:
        async with asyncio.timeout(READ_TIMEOUT):
            return await reading
    except (UnavailableError, AskError, TimeoutError):
        return []
    except Exception as error:
        log.error("metrics could not be read", error=describe(error, with_text=False))
        return []


async def scrape(host: Host) -> bytes:
    readings = [
        _readiness(host),
        _backlog(host),
        _budget(host),
        *(worker.metrics() for worker in host.workers),
    ]
    families = [family for read in await asyncio.gather(*map(_or_nothing, readings)) for family in read]
    return generate_latest(REGISTRY) + generate_latest(_Collected(families))
