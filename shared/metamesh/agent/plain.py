"""Any Python value as something that JSON can hold."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from metamesh.clipping import clip_middle
from metamesh.events.codec import digest

# Well inside the mesh's limit on nesting, and what ends a circular reference.
MAX_DEPTH = 40
MAX_VALUES = 200_000


def foreign(value: Any) -> Any:
    """What to send for a value that pydantic does not know. NumPy's and PyTorch's have `tolist`."""
    return value.tolist() if hasattr(type(value), "tolist") else str(value)


def plain(value: Any) -> Any:
    """Broken Unicode is replaced, and what JSON has no form for becomes its text."""
    budget = MAX_VALUES

    def convert(value: Any, parents: tuple[int, ...]) -> Any:
        nonlocal budget
        budget -= 1
        if value is None or isinstance(value, bool | int | float):
            return value
        if isinstance(value, str):
            return value.encode(errors="replace").decode()
        if isinstance(value, bytes | bytearray):
            return value.decode(errors="replace")
        if budget < 0 or len(parents) >= MAX_DEPTH or id(value) in parents:
            return "..."
        inside = (*parents, id(value))
        if isinstance(value, dict):
            return {convert(str(key), inside): convert(item, inside) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [convert(item, inside) for item in value]
        # Reading an iterator would take its items from the agent.
        if not isinstance(value, Iterator):
            with suppress(Exception):
                return convert(to_jsonable_python(value, fallback=foreign), inside)
        return f"<{type(value).__name__}>"

    return convert(value, ())


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    if isinstance(value, str):
        return value
    if not isinstance(value, Iterator):
        with suppress(Exception):
            return to_json(value, fallback=foreign).decode()
    return to_json(plain(value)).decode()


def clipped(value: Any, limit: int) -> Any:
    """`value`, or if its text is over `limit` characters, both ends of that and a hash of the whole."""
    text = as_text(value)
    if len(text) <= limit:
        return text if isinstance(value, Iterator) else value
    return clip_middle(text, limit, f"\n[clipped {digest(text).hex()}]\n")
