"""How an enriched run and a framework hook inside it agree to count an output once.

The hook hands over its finished run instead of publishing it. Once the output is scored, its
confidence goes out, and then the output under the same id, marked for the scorer to leave alone.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from metamesh.agent.publisher import Publisher


@dataclass(frozen=True)
class HeldRun:
    """`publish` sends the output and the run's end. It takes the output's `protocol`."""

    client: Publisher
    run_id: str
    output_id: str
    model: str | None
    labels: Mapping[str, object] | None
    output: Any
    publish: Callable[[str | None], None]


@dataclass
class Handover:
    """`sampling` marks an ensemble's rerun, of which nothing is published."""

    sampling: bool
    held: HeldRun | None = None
    open: bool = True

    def hold(self, run: HeldRun) -> None:
        """Of several runs inside one enriched call, the last to finish gave the answer."""
        self.release()
        self.held = run

    def release(self, protocol: str | None = None) -> None:
        held, self.held = self.held, None
        if held:
            held.publish(protocol)


_current: ContextVar[Handover | None] = ContextVar("metamesh_handover", default=None)


def current_handover() -> Handover | None:
    handover = _current.get()
    return handover if handover and handover.open else None


@contextmanager
def handing_over(sampling: bool = False) -> Iterator[Handover]:
    outer = current_handover()
    handover = Handover(sampling or bool(outer and outer.sampling))
    token = _current.set(handover)
    try:
        yield handover
    finally:
        _current.reset(token)
        handover.open = False
        handover.release()
