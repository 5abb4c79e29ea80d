"""The classic regression rule: a window's older half against its newer half."""

import inspect
import logging
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from math import fsum
from typing import TYPE_CHECKING

from metamesh.events import Confidence
from metamesh.events.codec import BadEventError, decode
from metamesh.events.fleet import UNSPECIFIED_PROTOCOL
from metamesh.events.subjects import event_subject
from metamesh.subscriptions import confirm_subscriptions

if TYPE_CHECKING:
    from nats.aio.client import Client
    from nats.aio.msg import Msg
    from nats.aio.subscription import Subscription

log = logging.getLogger("metamesh")

# In floating point, 0.7 - 0.5 is a hair under 0.2.
_ROUNDING = 1e-9
_MAX_WINDOWS = 100_000


def halves_apart(window: Sequence[float], drop_threshold: float) -> tuple[float, float] | None:
    """The means of the older and the newer half, if the first is ahead by the threshold or more."""
    half = len(window) // 2
    older, newer = fsum(window[:half]) / half, fsum(window[half:]) / (len(window) - half)
    return (older, newer) if older - newer >= drop_threshold - _ROUNDING else None


@dataclass(frozen=True, slots=True)
class Regression:
    agent_name: str
    protocol_name: str
    older_mean: float
    newer_mean: float

    @property
    def drop(self) -> float:
        return self.older_mean - self.newer_mean


@dataclass(slots=True)
class _Window:
    values: deque[float]
    ids: deque[str | None] = field(default_factory=lambda: deque(maxlen=32))
    firing: bool = False


class RegressionDetector:
    """Fires when the mean of a window's older half exceeds its newer half's by `drop_threshold` or more.

    It keeps a window in memory for each agent and protocol, and fires again only after the rule has
    stopped holding. The watchdog's default detector is far more accurate.
    """

    def __init__(self, window_n: int = 10, drop_threshold: float = 0.2) -> None:
        if isinstance(window_n, bool) or not isinstance(window_n, int) or window_n < 2:
            raise ValueError(f"window_n must be a whole number of 2 or more, not {window_n!r}")
        if not 0 < drop_threshold <= 1:
            raise ValueError(f"drop_threshold must be above 0 and at most 1, not {drop_threshold!r}")
        self.window_n, self.drop_threshold = window_n, drop_threshold
        self._windows: OrderedDict[tuple[str, str], _Window] = OrderedDict()

    def observe(
        self, agent_name: str, confidence: float | None, protocol_name: str | None = None
    ) -> Regression | None:
        """Take an agent's next value. None is unknown, and never enters a window."""
        if confidence is None:
            return None
        if isinstance(confidence, bool) or not 0 <= confidence <= 1:
            raise ValueError(f"confidence must be from 0 to 1, or None, not {confidence!r}")
        protocol = protocol_name or UNSPECIFIED_PROTOCOL
        window = self._window(agent_name, protocol)
        window.values.append(confidence)
        if len(window.values) < self.window_n:
            return None
        means = halves_apart(list(window.values), self.drop_threshold)
        was_firing, window.firing = window.firing, means is not None
        return Regression(agent_name, protocol, *means) if means and not was_firing else None

    def _window(self, agent_name: str, protocol: str) -> _Window:
        key = agent_name, protocol
        if key not in self._windows:
            self._windows[key] = _Window(deque(maxlen=self.window_n))
            if len(self._windows) > _MAX_WINDOWS:
                self._windows.popitem(last=False)
        self._windows.move_to_end(key)
        return self._windows[key]

    async def subscribe(
        self, bus: "Client", on_regression: Callable[[Regression], Awaitable[object] | object]
    ) -> "Subscription":
        """Observe `metacognition.confidence` on a connected nats-py client, until unsubscribed."""

        async def take(message: "Msg") -> None:
            try:
                event = decode(Confidence, message.data)
            except BadEventError as error:
                log.warning("skipped a confidence event: %s", error)
                return
            ids = self._window(event.agent_name, event.protocol).ids
            if (identity := event.output_id or event.id) and identity in ids:
                return
            ids.append(identity)
            if regression := self.observe(event.agent_name, event.confidence, event.protocol):
                result = on_regression(regression)
                if inspect.isawaitable(result):
                    await result

        subscription = await bus.subscribe(event_subject("confidence"), cb=take)
        await confirm_subscriptions(bus)
        return subscription
