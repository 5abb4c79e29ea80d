"""Passes questions from a replica that is cut off from Redis to one that is not.

It goes on listening, because when no replica has Redis it can still say why, and answer what needs none.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from metamesh.runtime.bus import ASK_TIMEOUT, nats_outages
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.tasks import cancel_all
from metamesh.runtime.worker import Mesh

Reply = Callable[[bytes], Awaitable[bytes]]

PROBE_EVERY = 0.5


class Relay:
    def __init__(self, mesh: Mesh) -> None:
        self._bus, self._database = mesh.bus, mesh.database
        self._patience = ASK_TIMEOUT + mesh.settings.model_calls.timeout
        self._replies: dict[str, Reply] = {}
        self._listening: dict[str, Subscription] = {}
        self._answering: set[asyncio.Task[None]] = set()

    def shared(self, question: str, reply: Reply) -> Reply:
        subject = f"metacognition.relay.{question}"
        self._replies[subject] = reply

        async def here_or_there(body: bytes) -> bytes:
            if not self._database.is_cut_off:
                return await reply(body)
            try:
                with nats_outages():
                    return bytes((await self._bus.client.request(subject, body, self._patience)).data)
            except UnavailableError:
                return await reply(body)

        return here_or_there

    async def run(self) -> None:
        """Probe Redis, and take other replicas' questions for as long as it answers."""
        try:
            while True:
                await self._database.probe()
                with suppress(UnavailableError), nats_outages():
                    await self._follow()
                await asyncio.sleep(PROBE_EVERY)
        finally:
            await cancel_all(list(self._answering))

    async def _follow(self) -> None:
        for subject in self._replies:
            if self._database.is_cut_off and subject in self._listening:
                await self._listening.pop(subject).unsubscribe()
            elif not self._database.is_cut_off and subject not in self._listening:
                self._listening[subject] = await self._bus.client.subscribe(subject, "relay", self._take)

    async def _take(self, message: Msg) -> None:
        task = asyncio.create_task(self._answer(message))
        self._answering.add(task)
        task.add_done_callback(self._answering.discard)

    async def _answer(self, message: Msg) -> None:
        answer = await self._replies[message.subject](message.data)
        with suppress(UnavailableError), nats_outages():
            await message.respond(answer)
