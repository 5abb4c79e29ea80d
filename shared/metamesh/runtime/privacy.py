"""Masks credentials and personal ids in every event, once, on its way into a worker."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from metamesh import credentials
from metamesh.events.cause import E
from metamesh.events.codec import decode, digest

# Two of these that differ must still differ when masked.
_IDENTIFIERS = frozenset({"agent_name", "id", "run_id", "trace_id", "output_id", "fact_id", "action_id"})
_PERSONAL = ("session_id", "user_id")
# Only its numbers are read, and each of its many entries is named `token`.
_UNREAD = "logprobs"


def pseudonym(text: str) -> str:
    return f"[hashed {digest(text).hex()[:16]}]"


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if type(value) is str:
        yield key, value
    elif type(value) is dict:
        yield "", "\n".join(value)
        for name, each in value.items():
            yield from _texts(each, name)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _texts(each, key)
    elif isinstance(value, BaseModel):
        for name, each in value.__dict__.items():
            if each is not None and name != _UNREAD:
                yield from _texts(each, name)


def _masked(value: Any, key: str = "") -> Any:
    if isinstance(value, str):
        found = credentials.find([(key, value)])
        return credentials.MASK if value in found else credentials.masked(value) if found else value
    if isinstance(value, dict):
        return {_masked(name): _masked(each, name) for name, each in value.items()}
    return [_masked(each, key) for each in value] if isinstance(value, list | tuple) else value


def masked_name(name: str) -> str:
    return pseudonym(name) if credentials.find([("", name)]) else name


def sanitised(event: E, store_text: bool) -> tuple[E, bytes] | None:
    """The event as workers may see it, and its JSON. None if that is how it came."""
    personal = [] if store_text else [name for name in _PERSONAL if getattr(event, name)]
    if not (personal or credentials.holds_any(_texts(event))):
        return None
    fields = event.model_dump(mode="json", exclude_unset=True)
    for name, value in fields.items():
        if name in personal:
            fields[name] = pseudonym(value)
        elif value and name in _IDENTIFIERS.union(_PERSONAL):
            fields[name] = masked_name(value)
        elif name != _UNREAD:
            fields[name] = _masked(value, name)
    body = to_json(fields)
    return decode(type(event), body, len(body), 200), body
