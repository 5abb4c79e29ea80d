"""`Connection` overrides a private method of nats-py. These fail when that needs another look."""

import inspect

import pytest
from nats.aio.client import Client

from metamesh.agent.link import Connection


def test_the_overridden_method_is_as_it_was():
    assert inspect.signature(Client._close, eval_str=True) == inspect.signature(Connection._close)
    assert (Client()._pending, Client()._pending_data_size) == ([], 0)


async def test_the_override_is_still_needed_and_still_works(nats):
    async def close_with_unsent_bytes_on_a_broken_socket(connection):
        await connection.connect(nats.url, allow_reconnect=False)
        connection._transport._io_reader.set_exception(ConnectionResetError())
        connection._reading_task.cancel()
        await connection._send_command(b"PING\r\n")
        try:
            await connection.close()
        finally:
            connection._transport.close()

    await close_with_unsent_bytes_on_a_broken_socket(Connection())
    with pytest.raises(ConnectionResetError):
        await close_with_unsent_bytes_on_a_broken_socket(Client())
