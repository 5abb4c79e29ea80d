"""nats-py's TCP transport, mended so that no state of a socket can end or hang its reconnecting."""

import asyncio
from collections.abc import Iterable

import nats.aio.client
from nats.aio.transport import TcpTransport

# What a closing connection gets to send its last bytes.
CLOSE_TIMEOUT = 1.0


class Transport(TcpTransport):
    def write(self, payload: bytes) -> None:
        self.writelines([payload])

    def writelines(self, payload: Iterable[bytes]) -> None:
        # After a reset asyncio drops a write, and the next read or drain says why. uvloop raises a
        # RuntimeError instead, which nats-py does not expect: it never reconnects again.
        if self._io_writer and not self._io_writer.is_closing():
            self._io_writer.writelines(payload)

    async def wait_closed(self) -> None:
        """Bytes unsent to a silent peer would hold up the close, and so the next connection, for minutes."""
        if writer := self._io_writer:
            abort = asyncio.get_running_loop().call_later(CLOSE_TIMEOUT, writer.transport.abort)
            try:
                await writer.wait_closed()
            finally:
                abort.cancel()


def install() -> None:
    """nats-py makes a transport for each attempt to connect, and takes no argument for it."""
    nats.aio.client.TcpTransport = Transport  # type: ignore[attr-defined]
