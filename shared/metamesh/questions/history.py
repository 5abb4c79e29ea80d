"""One order and one cursor for lists of events, so that two workers' pages can be merged."""

from collections.abc import Iterable
from typing import TypeVar

from metamesh.events.base import Event, epoch
from metamesh.questions.base import Page

E = TypeVar("E", bound=Event)

# Leaves room in a NATS reply for the rest of the answer.
MAX_PAGE_BYTES = 800_000


def position(event: Event) -> str:
    """Text that sorts as events do, oldest first."""
    seconds = max(0.0, epoch(event.timestamp)) if event.timestamp else 0.0
    return f"{seconds:019.6f}-{event.id}"


def newest_first(events: Iterable[E], limit: int, cursor: str | None = None, more: bool = False) -> Page[E]:
    """The page after `cursor`. `more` says that `events` is itself only a page."""
    ranked = sorted((e for e in events if not cursor or position(e) < cursor), key=position, reverse=True)
    items: list[E] = []
    size = 0
    for event in ranked[:limit]:
        size += len(event.__pydantic_serializer__.to_json(event))
        if items and size > MAX_PAGE_BYTES:
            break
        items.append(event)
    goes_on = bool(items) and (more or len(items) < len(ranked))
    return Page(items=items, next=position(items[-1]) if goes_on else None)
