"""The two consumers that the workers are measured against. Each runs as a process of its own."""

import asyncio
import os
import sys
from contextlib import suppress

import nats
import uvloop
from pydantic import BaseModel

STREAM, SUBJECT = "METAMESH", "metacognition.confidence"
WINDOW = 10


async def bare() -> None:
    """Fetch 500 and acknowledge, with no work: the limit for a consumer on nats-py."""
    client = await nats.connect(os.environ["METAMESH_NATS_URL"])
    subscription = await client.jetstream().pull_subscribe_bind("bare", STREAM)
    while True:
        with suppress(TimeoutError):
            for message in await subscription.fetch(500, timeout=0.2):
                await message.ack()


class Confidence(BaseModel):
    id: str
    agent_name: str
    confidence: float | None
    protocol_name: str


async def textbook() -> None:
    """A handler call and four Redis calls for each message."""
    from faststream import AckPolicy
    from faststream.nats import JStream, NatsBroker, PullSub
    from redis.asyncio import Redis

    broker = NatsBroker(os.environ["METAMESH_NATS_URL"], logger=None)
    redis = Redis.from_url(os.environ["METAMESH_REDIS_URL"])

    @broker.subscriber(
        SUBJECT,
        stream=JStream(STREAM, declare=False),
        durable="textbook",
        pull_sub=PullSub(batch_size=100, timeout=0.2),
        ack_policy=AckPolicy.ACK,
    )
    async def handle(event: Confidence) -> None:
        window = f"window:{event.agent_name}:{event.protocol_name}"
        if await redis.set(f"seen:{event.id}", 1, nx=True, ex=3600):
            await redis.rpush(window, event.confidence)
            await redis.ltrim(window, -WINDOW, -1)
            await redis.lrange(window, 0, -1)

    await broker.start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run({"bare": bare, "textbook": textbook}[sys.argv[1]]())
