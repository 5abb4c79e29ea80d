"""The metrics that every worker has. A worker's own are in its package."""

from prometheus_client import Counter, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

EVENTS = Counter("metamesh_events_total", "Messages a worker has settled.", ["worker", "type"])
DUPLICATES = Counter("metamesh_duplicates_total", "Events skipped as already counted.", ["worker"])
EMITTED = Counter("metamesh_emitted_total", "Messages a worker's decisions caused.", ["worker"])
ERRORS = Counter("metamesh_errors_total", "Failed attempts at work.", ["worker", "cause"])
DEAD_LETTERS = Counter("metamesh_dead_letters_total", "Messages a worker gave up on.", ["worker"])
LATENCY = Histogram(
    "metamesh_event_latency_seconds",
    "From being stored to being settled, for the oldest message of each batch.",
    ["worker"],
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600),
)


def touch(worker: str) -> None:
    """A labelled counter does not exist until touched, and `increase()` would miss its first event."""
    for metric in (DUPLICATES, EMITTED, DEAD_LETTERS, LATENCY):
        metric.labels(worker)
    for cause in ("outage", "handler"):
        ERRORS.labels(worker, cause)
