"""The console's logins that have not been signed out, in JetStream, so that every replica agrees.

The oldest are evicted at about 8,000, and their users sign in again.
"""

from hashlib import sha256

from metamesh.events.codec import Outgoing
from metamesh.events.subjects import LOGIN_STREAM, login_subject
from metamesh_services.gateway.publisher import Publisher
from metamesh_services.gateway.traces.store import delete_message, last_message


def _subject(cookie: str) -> str:
    return login_subject(sha256(cookie.encode()).hexdigest())


class Logins:
    def __init__(self, publisher: Publisher) -> None:
        self._bus, self._mending = publisher.mesh.bus, publisher.mending_streams

    async def start(self, cookie: str) -> None:
        async with self._mending():
            await self._bus.send([Outgoing(_subject(cookie), b"")])

    async def _sequence(self, cookie: str) -> int:
        async with self._mending():
            return (await last_message(self._bus, LOGIN_STREAM, _subject(cookie)))[1]

    async def holds(self, cookie: str) -> bool:
        return await self._sequence(cookie) > 0

    async def end(self, cookie: str) -> None:
        if sequence := await self._sequence(cookie):
            await delete_message(self._bus, LOGIN_STREAM, sequence)
