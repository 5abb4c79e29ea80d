"""One address on loopback in front of a test's own server."""

import asyncio
from contextlib import suppress


class Proxy:
    """New connections go to `port`, or with None are closed at once."""

    def __init__(self, port):
        self.port, self._writers = port, []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._join, "127.0.0.1", 0)
        self.url = f"redis://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()

    def cut(self):
        self.port = None
        for writer in self._writers:
            writer.close()

    async def _join(self, reader, writer):
        if self.port is None:
            return writer.close()
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)
        self._writers += writer, far_writer
        return await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(65_536):
                writer.write(data)
        writer.close()
