"""A simulated fleet of healthy agents, whose events take turns."""

import itertools
import json
import random
import time
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Any

from benchmarks.speed.answers import Pool
from metamesh.events.codec import Outgoing
from metamesh.events.subjects import event_subject

# Stated confidences take few values, mostly high ones.
VALUES = (0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.98, 1.0)
WEIGHTS = tuple(itertools.accumulate((1, 3, 3, 8, 15, 30, 28, 7, 5)))
ANSWER = "The invoice was paid on the third of March, and the refund is due within ten working days."


class Fleet:
    """Each agent answers from one of `pools`."""

    def __init__(self, agents: int, pools: Sequence[Pool] = ()) -> None:
        self.names = [f"agent-{number:05}" for number in range(agents)]
        self._pools = dict(zip(self.names, itertools.cycle(pools), strict=False))
        self._turns = itertools.cycle(self.names)
        self._random = random.Random(1)

    def first(self, agents: int) -> "Fleet":
        """Some of these agents, whose events go on from the whole fleet's."""
        some = copy(self)
        some.names = self.names[:agents]
        some._turns = itertools.cycle(some.names)
        return some

    def _message(self, event_type: str, fields: Callable[[str, str, float], dict[str, Any]]) -> Outgoing:
        name, event_id = next(self._turns), f"{self._random.getrandbits(96):024x}"
        (value,) = self._random.choices(VALUES, cum_weights=WEIGHTS)
        event = {"agent_name": name, "id": event_id, "timestamp": time.time(), "model": "simulated"}
        return Outgoing(event_subject(event_type), json.dumps(event | fields(name, event_id, value)).encode())

    def confidences(self, count: int) -> Iterator[Outgoing]:
        def fields(_: str, event_id: str, value: float) -> dict[str, Any]:
            return {"confidence": value, "protocol_name": "structured", "output_id": event_id}

        return (self._message("confidence", fields) for _ in range(count))

    def outputs(self, count: int, degraded: Callable[[str], bool] = lambda _: False) -> Iterator[Outgoing]:
        def fields(name: str, _: str, value: float) -> dict[str, Any]:
            task, answer = self._random.choice(self._pools[name])
            return {
                "task": task,
                "output": {"answer": answer, "self_confidence": 0.4 if degraded(name) else value},
                "latency_ms": round(self._random.lognormvariate(8, 0.4)),
                "output_tokens": len(answer) // 4,
                "finish_reason": "stop",
            }

        return (self._message("output", fields) for _ in range(count))

    def unrated_outputs(self, count: int) -> Iterator[Outgoing]:
        """They state no confidence, so the scorer must ask its model."""
        return (self._message("output", lambda *_: {"output": ANSWER}) for _ in range(count))
