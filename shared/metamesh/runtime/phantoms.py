"""Clears what NATS 2.9 waits for in vain after a crash.

A work queue deletes a message when it is acknowledged, and writes the consumer's state a moment later.
Killed in between, the server counts that message as a backlog, and tries for ever to redeliver it.
"""

import json

from metamesh.runtime.backlog import ack_floor
from metamesh.runtime.bus import Bus, nats_outages
from metamesh.runtime.puller import Puller

# They were acknowledged just before the crash, so they are among the last to be deleted.
NEWEST = 10_000


async def clear_phantoms(bus: Bus, puller: Puller) -> None:
    version, info = bus.client.connected_server_version, await puller.info()
    if (version.major, version.minor) > (2, 9) or not (info.num_ack_pending and info.delivered):
        return
    floor = ack_floor(info)
    with nats_outages():
        reply = await bus.client.request(
            f"$JS.API.STREAM.INFO.{puller.stream}", b'{"deleted_details":true}', 5
        )
        deleted = json.loads(reply.data).get("state", {}).get("deleted", [])
        # It does not say which it waits for, but acknowledging what is gone can lose nothing.
        for sequence in [each for each in deleted if floor < each <= info.delivered.stream_seq][-NEWEST:]:
            await bus.client.publish(f"$JS.ACK.{puller.stream}.{puller.name}.1.{sequence}.1.0.0")
