"""What signals are read from, where that is not an event itself."""

from typing import NamedTuple

from metamesh.events.fleet import Fault


class Presence(NamedTuple):
    """Whether an output had a confidence, under a protocol that has given one before."""

    protocol: str
    is_missing: bool


class Faults(NamedTuple):
    """Those of one output, and those that its agent has ever had."""

    found: list[Fault]
    known: list[Fault]


class ToolCall(NamedTuple):
    """`is_empty` is None if the call failed, or its result was not sent."""

    failed: bool
    is_empty: bool | None
    name: str


class FinishedRun(NamedTuple):
    """A run that got stuck has an empty fingerprint."""

    fingerprint: bytes


class RunResult(NamedTuple):
    """`name` is that of its error."""

    failed: bool
    name: str


class ToolsUsed(NamedTuple):
    """Of a successful run, for an agent whose steps are seen."""

    any: bool
