"""A simulated fleet of healthy agents, whose events take turns."""

import itertools
import json
import random
import time
from collections.abc import Callable, Iterator
from typing import Any

from metamesh.events.codec import Outgoing
from metamesh.events.subjects import event_subject

# Stated confidences take few values, mostly high ones.
VALUES = (0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.98, 1.0)
WEIGHTS = tuple(itertools.accumulate((1, 3, 3, 8, 15, 30, 28, 7, 5)))
ANSWER = "The invoice was paid on the third of March, and the refund is due within ten working days."


class Fleet:
    def __init__(self, agents: int, prefix: str = "agent") -> None:
        self.names = [f"{prefix}-{number:05}" for number in range(agents)]
        self.sent = 0
        self._turns = itertools.cycle(self.names)
        self._random = random.Random(1)

    def _message(self, event_type: str, fields: Callable[[str, str, float], dict[str, Any]]) -> Outgoing:
        self.sent += 1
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
            return {"output": {"answer": ANSWER, "self_confidence": 0.4 if degraded(name) else value}}

        return (self._message("output", fields) for _ in range(count))

    def unrated_outputs(self, count: int) -> Iterator[Outgoing]:
        """They state no confidence, so the scorer must ask its model."""
        return (self._message("output", lambda *_: {"output": ANSWER}) for _ in range(count))
