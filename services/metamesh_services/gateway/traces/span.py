"""A span as it was sent, and what it means whatever its convention."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from msgspec import Struct

# A chain is a framework's own unit of work. An aside, such as a judge, does not speak for the agent.
# A retrieval is a step, as a tool is, but neither makes its chain a run nor lets a call inside it be one.
Kind = Literal["agent", "model", "tool", "retrieval", "chain", "aside", "other"]
STEPS = ("tool", "retrieval")
USAGE = ("input_tokens", "output_tokens", "cached_input_tokens", "cost")


class SpanEvent(NamedTuple):
    name: str
    time: float
    attributes: dict[str, Any]


@dataclass(slots=True)
class RawSpan:
    """Times are epoch seconds or 0. `link` is the trace and span id of the first link.

    A log record is a span that holds one event and is `from_log`.
    """

    trace_id: str
    span_id: str
    parent_id: str = ""
    name: str = ""
    start: float = 0.0
    end: float = 0.0
    failed: bool = False
    status_message: str = ""
    attributes: dict[str, Any] = field(default_factory=dict)
    resource: dict[str, Any] = field(default_factory=dict)
    events: list[SpanEvent] = field(default_factory=list)
    link: tuple[str, str] | None = None
    from_log: bool = False
    # The SDK's limit on their number cost it some.
    lost_attributes: bool = False


class Score(Struct, frozen=True):
    """An evaluation's result. `assumed` is its share of the best, should the settings not know its name."""

    name: str
    value: Any
    label: str
    time: float
    assumed: float | None = None


class Span(Struct, eq=False, omit_defaults=True):
    """For a step, `args` and `answer` are its arguments and result. None is absent, and "" is empty."""

    trace_id: str
    span_id: str
    parent_id: str = ""
    name: str = ""
    start: float = 0.0
    end: float = 0.0
    kind: Kind = "other"
    agent: str = ""
    service: str = ""
    version: str = ""
    run_id: str = ""
    model: str = ""
    labels: dict[str, str] = {}
    # Its `session_id` and `user_id`, where it has them.
    who: dict[str, str] = {}
    task: str | None = None
    args: Any = None
    answer: Any = None
    hidden: bool = False
    wants_tool: bool = False
    finish_reason: str = ""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_input_tokens: int | None = None
    cost: float | None = None
    error: str | bool = False
    # The error in a word, such as `429` or `TimeoutError`.
    failure: str = ""
    paused: bool = False
    # It ran in a node of a graph, so the graph's own span is still to come.
    in_graph: bool = False
    scores: list[Score] = []
    link: tuple[str, str] | None = None
    from_log: bool = False

    @property
    def id(self) -> str:
        """The id of its events, so that a span that is sent again gives the same ones."""
        return f"{self.trace_id}-{self.span_id}"

    def fill_from(self, other: "Span") -> None:
        """Take what this span lacks from another record of the same call."""
        if self.answer is None and not self.wants_tool:
            self.answer, self.wants_tool = other.answer, other.wants_tool
        for name in ("task", "model", "finish_reason", *USAGE):
            if getattr(self, name) in (None, ""):
                setattr(self, name, getattr(other, name))
