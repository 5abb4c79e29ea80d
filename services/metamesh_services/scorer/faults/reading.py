"""What one output shows by itself."""

from typing import NamedTuple

from metamesh.events import Output
from metamesh.events.mesh import Fault


class Reading(NamedTuple):
    fault: Fault | None = None


def read(output: Output) -> Reading:
    if output.output in (None, "", [], {}):
        return Reading("empty")
    if output.finish_reason in ("content_filter", "refusal"):
        return Reading("refusal")
    return Reading("truncated" if output.finish_reason in ("length", "max_tokens") else None)
