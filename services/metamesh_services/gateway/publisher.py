"""Puts what the gateway was sent onto the bus."""

import collections
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from prometheus_client import Counter

from metamesh.events.codec import FLEET_TYPES, Outgoing
from metamesh.runtime import metrics
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.settings import Limits
from metamesh.runtime.streams import ensure_streams
from metamesh.runtime.worker import Mesh

# Each send has its own deadline, which a very large request would overrun.
MESSAGES_PER_SEND = 2000

# Exporters seldom log a partial success, so this may be the only sign of one.
REFUSED = Counter("metamesh_gateway_refused_total", "Rows and spans that were not valid events.", ["route"])
for _route in ("events", "traces", "logs"):
    REFUSED.labels(_route)


class Publisher:
    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        for name in FLEET_TYPES:
            metrics.EVENTS.labels("gateway", name)

    def limits(self) -> Limits:
        stated = self.mesh.settings.limits
        return stated.model_copy(update={"event_bytes": min(stated.event_bytes, self.mesh.bus.max_body)})

    @asynccontextmanager
    async def mending_streams(self) -> AsyncIterator[None]:
        """NATS may have come back without its streams, and no other worker need be running."""
        try:
            yield
        except UnavailableError as error:
            if "stream" in str(error):
                await ensure_streams(self.mesh.bus, self.mesh.settings)
            raise

    async def publish(self, messages: Sequence[Outgoing]) -> None:
        for first in range(0, len(messages), MESSAGES_PER_SEND):
            await self.mesh.bus.send(messages[first : first + MESSAGES_PER_SEND])
        for subject, count in collections.Counter(message.subject for message in messages).items():
            metrics.EVENTS.labels("gateway", subject.rpartition(".")[2]).inc(count)
