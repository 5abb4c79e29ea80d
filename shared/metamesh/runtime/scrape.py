"""What `/metrics` shows: this process's counters, and what is read from the servers at each scrape."""

import asyncio
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass

import structlog
from prometheus_client import REGISTRY, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from metamesh.events.base import DROPPED
from metamesh.questions.base import STATEFUL_WORKERS, AskError
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.host import Host
from metamesh.runtime.logs import describe
from metamesh.runtime.pipeline.progress import backlogs

log = structlog.get_logger()

# Under Prometheus's default scrape timeout of ten seconds.
READ_TIMEOUT = 5.0


@dataclass
class _Collected:
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def _reported(host: Host) -> Sequence[str]:
    """The gateway reports for all, as a backlog matters most when its worker is down."""
    return STATEFUL_WORKERS if host.is_gateway else [worker.name for worker in host.workers]


async def _backlog(host: Host) -> Iterable[Metric]:
    def gauge(name: str, meaning: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(name, meaning, labels=["worker", "consumer"])

    messages = gauge("metamesh_backlog_messages", "Messages that the worker has yet to get past.")
    seconds = gauge("metamesh_backlog_seconds", "The age of the oldest of them.")
    ratio = gauge("metamesh_oldest_unread_ratio", "How near the oldest of them is to eviction, from 0 to 1.")
    meaning = "Messages evicted from the stream before the worker had read that far."
    lost = CounterMetricFamily("metamesh_events_lost", meaning, labels=["worker"])
    found = await backlogs(host.mesh.bus, _reported(host))
    for backlog in found:
        labels = [backlog.worker, f"{backlog.worker}-{backlog.queue}"]
        messages.add_metric(labels, backlog.messages)
        seconds.add_metric(labels, backlog.age)
        ratio.add_metric(labels, backlog.eviction_ratio)
    for worker in _reported(host):
        lost.add_metric([worker], sum(backlog.lost for backlog in found if backlog.worker == worker))
    return [messages, seconds, ratio, lost]


async def _heartbeat(host: Host) -> Iterable[Metric]:
    if host.heartbeat is None:
        return []
    meaning = "When a heartbeat last passed through the whole pipeline; 0 before the first."
    return [GaugeMetricFamily("metamesh_heartbeat_timestamp_seconds", meaning, host.heartbeat.last_passed)]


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


async def _dropped() -> Iterable[Metric]:
    meaning = "Bad values dropped from optional fields, each time that this process read their event."
    dropped = CounterMetricFamily("metamesh_dropped_fields", meaning, labels=["field"])
    for field, count in DROPPED.items():
        dropped.add_metric([field], count)
    return [dropped]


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
        _heartbeat(host),
        _dropped(),
        *(worker.metrics() for worker in host.workers),
    ]
    families = [family for read in await asyncio.gather(*map(_or_nothing, readings)) for family in read]
    return generate_latest(REGISTRY) + generate_latest(_Collected(families))
