"""One address on loopback in front of a test's own server, and the ways in which a network fails."""

import asyncio
import socket
import struct
from contextlib import suppress

# With this, closing a socket sends a reset.
_NO_LINGER = struct.pack("ii", 1, 0)


class Proxy:
    """New connections go to `port`, or with None are closed at once."""

    def __init__(self, port, scheme="redis"):
        self.port, self._scheme = port, scheme
        self._writers, self._stranded, self._tasks = set(), set(), set()
        self._flowing = asyncio.Event()
        self._flowing.set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.url = f"{self._scheme}://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def reset(self):
        """Reset both ends of every connection, and lose what was on its way."""
        for writer in self._writers:
            if not writer.is_closing():
                writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)
            writer.transport.abort()

    def cut(self):
        self.port = None
        self.reset()

    def hold(self):
        """A black hole: nothing passes, not even a close, and neither end is told."""
        self._flowing.clear()

    def release(self):
        """What was held arrives late, as TCP would resend it."""
        self._flowing.set()

    def strand(self):
        """A black hole for ever for the open connections, as when a firewall forgets them."""
        self._stranded |= self._writers

    def close_stranded(self):
        for writer in self._stranded:
            writer.transport.abort()

    def _accept(self, reader, writer):
        task = asyncio.create_task(self._join(reader, writer))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _join(self, reader, writer):
        ends = {writer}
        self._writers |= ends
        try:
            await self._flowing.wait()
            with suppress(OSError):
                if self.port is not None:
                    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)
                    ends.add(far_writer)
                    self._writers |= ends
                    await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))
        finally:
            self._writers -= ends
            for end in ends:
                end.close()

    async def _copy(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(65_536):
                await self._passage(writer)
                if writer.is_closing():
                    return
                writer.write(data)
                await writer.drain()
        await self._passage(writer)
        writer.close()

    async def _passage(self, writer):
        await self._flowing.wait()
        if writer in self._stranded:
            await asyncio.Future()
