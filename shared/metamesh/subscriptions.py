"""Making sure that NATS knows of a connection's subscriptions."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nats.aio.client import Client


async def confirm_subscriptions(connection: "Client") -> None:
    # nats-py sends its ping ahead of what is buffered, so only the second proves anything.
    await connection.flush()
    await connection.flush()
