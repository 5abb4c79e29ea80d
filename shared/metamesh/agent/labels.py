"""Labels for the events of one piece of work, whichever client or hook publishes them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

from metamesh.events.base import MAX_LABELS, MAX_NAME, Event

_current: ContextVar[Mapping[str, object]] = ContextVar("metamesh_labels", default=MappingProxyType({}))

current_labels = _current.get


def valid_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    """For labels that are set once, at start-up, where a mistake can be raised."""
    valid = Event(type="", agent_name="any", labels=labels or None).labels or {}
    if len(valid) != len(labels or ()):
        raise ValueError(
            f"labels: expected up to {MAX_LABELS} pairs of text, each of up to {MAX_NAME} characters"
        )
    return valid


@contextmanager
def labelled(labels: Mapping[str, object] | None = None, /, **more: object) -> Iterator[None]:
    """Put these labels on the events that the block publishes, and on the runs that it starts."""
    token = _current.set({**_current.get(), **(labels or {}), **more})
    try:
        yield
    finally:
        _current.reset(token)
