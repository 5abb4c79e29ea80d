from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from nats.js.api import ConsumerConfig

from metamesh.runtime import puller
from metamesh.runtime.errors import UnavailableError


async def test_one_request_dropped_without_a_word_is_no_outage_but_several_are(monkeypatch):
    monkeypatch.setattr(puller, "POLL", 0)
    monkeypatch.setattr(puller, "GRACE", 0)
    mute = SimpleNamespace(client=AsyncMock(), max_body=1000)
    pulling = puller.Puller(mute, "stream", ConsumerConfig(name="durable"))
    for _ in range(puller.SILENCES):
        assert await pulling.fetch(10, 0.01) == []
    with pytest.raises(UnavailableError, match="durable does not answer"):
        await pulling.fetch(10, 0.01)
