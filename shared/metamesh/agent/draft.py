"""An event in two stages: a snapshot in the agent's call, and the rest on the background thread.

An agent publishes between long waits, when the CPU's caches are cold and each step costs many times
what it does in a loop. So the call does only what cannot wait.
"""

from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import to_json

from metamesh.agent.plain import foreign, plain
from metamesh.events.base import Event
from metamesh.events.codec import MAX_EVENT_BYTES, Outgoing, encode, explain


class Draft(NamedTuple):
    """`body` is the fields as JSON, so the agent is free to change its values afterwards."""

    model: type[Event]
    body: bytes


def draft(model: type[Event], values: dict[str, Any]) -> Draft:
    try:
        body = to_json(values, by_alias=False, fallback=foreign)
    except ValueError:
        body = to_json({name: plain(value) for name, value in values.items()})
    _check_size(body, MAX_EVENT_BYTES)
    return Draft(model, body)


def finish(draft: Draft, max_bytes: int) -> Outgoing:
    """The message to send, or a ValueError that says why the mesh would refuse it."""
    try:
        (message,) = encode(draft.model.__pydantic_validator__.validate_json(draft.body))
    except ValidationError as error:
        raise ValueError(explain(error)) from None
    _check_size(message.body, min(max_bytes, MAX_EVENT_BYTES))
    return message


def _check_size(body: bytes, limit: int) -> None:
    if len(body) > limit:
        raise ValueError(f"it has {len(body):,} bytes; the limit is {limit:,}")
