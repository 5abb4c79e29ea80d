"""What a killed NATS server, or a broken network, leaves behind."""

import asyncio
import json
import shutil
from contextlib import suppress

import pytest
import uvloop

from metamesh.events.codec import Outgoing
from metamesh.events.subjects import WORK_STREAM
from metamesh.runtime import transport
from metamesh.runtime.bus import Bus, nats_outages
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.settings import Settings
from metamesh.runtime.worker import deferred
from metamesh.subscriptions import confirm_subscriptions
from metamesh_services.cli.servers import nats_server
from tests.harness import TestMesh, eventually
from tests.proxy import Proxy
from tests.runtime.test_delivery import start


@pytest.fixture
def nats(tmp_path):
    with nats_server(tmp_path / "nats") as server:
        yield server


def consumer_file(tmp_path, stream, consumer, name):
    return tmp_path / "nats/jetstream/$G/streams" / stream / "obs" / consumer / name


def test_publishing_just_after_a_reset_is_at_worst_an_outage_under_uvloop(nats):
    async def publish_through_a_reset(turns):
        async with Proxy(nats.port, "nats") as network:
            bus = Bus(Settings(nats_url=network.url))
            await bus.connect()
            client = bus.client
            client.options["reconnect_time_wait"] = 0
            await confirm_subscriptions(client)
            network.reset()
            for turn in range(10):
                if turn >= turns:
                    with suppress(UnavailableError), nats_outages():
                        await bus.client.publish("anything", b"")
                await asyncio.sleep(0)
            await eventually(lambda: client.stats["reconnects"])
            await bus.close()

    # In one of these, a publish comes after the socket has closed and before the reader knows.
    for turns in range(4):
        uvloop.run(publish_through_a_reset(turns))


async def test_bytes_unsent_to_a_silent_peer_do_not_hold_up_the_next_connection(nats, monkeypatch):
    monkeypatch.setattr(transport, "CLOSE_TIMEOUT", 0.05)
    async with Proxy(nats.port, "nats") as network:
        bus = Bus(Settings(nats_url=network.url))
        await bus.connect()
        client = bus.client
        network.strand()
        client._transport.write(b"PING\r\n" * 5_000_000)
        await client._process_op_err(TimeoutError())
        await eventually(lambda: client.stats["reconnects"], 20)
        await bus.close()


async def test_a_consumer_is_written_again_only_to_change_it(mesh, tmp_path):
    await start(mesh)
    stored = consumer_file(tmp_path, WORK_STREAM, "assessor-deferred", "meta.inf")
    written = stored.stat().st_mtime_ns
    await start(mesh)
    assert stored.stat().st_mtime_ns == written
    await start(mesh, delivery={"ack_wait": 7})
    assert (await mesh.bus.jetstream.consumer_info(WORK_STREAM, "assessor-deferred")).config.ack_wait == 7


async def test_deferred_work_that_was_done_as_nats_died_is_no_backlog(nats, redis, tmp_path):
    state = consumer_file(tmp_path, WORK_STREAM, "assessor-deferred", "o.dat")
    async with TestMesh(nats, redis, tmp_path) as mesh:
        mesh.use_virtual_clock(0)
        await start(mesh)
        # The first is for a worker that is away, so the stream begins before the one that goes.
        await mesh.bus.send([deferred(worker, b"{}", worker, 1, 0) for worker in ("critic", "assessor")])
        (message,) = await mesh.hosts[0].queues[0].puller.fetch(1)
        before_the_ack = await eventually(lambda: state.exists() and state.read_bytes())
        await message.ack_sync()
    nats.stop()
    state.write_bytes(before_the_ack)
    nats.start()
    async with TestMesh(nats, redis, tmp_path) as mesh:
        await start(mesh)

        async def is_cleared():
            return not (await mesh.hosts[0].queues[0].puller.info()).num_ack_pending

        await eventually(is_cleared, 20)
        assert (await mesh.bus.jetstream.stream_info(WORK_STREAM)).state.messages == 1


async def test_deferred_work_that_a_crash_of_nats_brings_back_does_not_stay(nats, redis, tmp_path):
    async def stored():
        return (await mesh.bus.jetstream.stream_info(WORK_STREAM)).state.messages

    async with TestMesh(nats, redis, tmp_path) as mesh:
        mesh.use_virtual_clock(0)
        await start(mesh)
        await mesh.bus.send([deferred(worker, b"{}", worker, 1, 0) for worker in ("critic", "assessor")])
    messages = consumer_file(tmp_path, WORK_STREAM, "assessor-deferred", "o.dat").parents[2] / "msgs"
    nats.stop()
    shutil.copytree(messages, tmp_path / "before the ack")
    nats.start()
    async with TestMesh(nats, redis, tmp_path) as mesh:
        await start(mesh)
        await mesh.settle()
        assert await stored() == 1
    nats.stop()
    shutil.rmtree(messages)
    shutil.copytree(tmp_path / "before the ack", messages)
    nats.start()
    async with TestMesh(nats, redis, tmp_path) as mesh:
        assert await stored() == 2
        await start(mesh)
        await mesh.settle(20)
        assert await stored() == 1


async def test_deferred_work_is_done_though_a_crash_of_nats_has_set_its_queue_back_to_the_start(
    nats, redis, tmp_path
):
    async def work(count):
        async with TestMesh(nats, redis, tmp_path) as mesh:
            await start(mesh)
            await mesh.bus.send([deferred("assessor", b"{}", f"{count} {n}", n, 0) for n in range(count)])
            await mesh.settle(20)
            return (await mesh.bus.jetstream.stream_info(WORK_STREAM)).state

    assert (await work(5)).last_seq == 5
    nats.stop()
    shutil.rmtree(consumer_file(tmp_path, WORK_STREAM, "assessor-deferred", "o.dat").parents[2] / "msgs")
    nats.start()
    state = await work(2)
    assert (state.last_seq, state.messages) == (2, 0)


async def test_a_clusters_word_that_an_id_is_being_stored_is_no_outage(mesh):
    replies = [
        {"error": {"code": 409, "err_code": 10158, "description": "duplicate message id is in process"}}
    ]
    replies.append({"stream": "ELSEWHERE", "seq": 1, "duplicate": True})

    async def answer_as_a_cluster(message):
        await mesh.bus.client.publish(message.reply, json.dumps(replies.pop(0)).encode())

    await mesh.bus.client.subscribe("elsewhere", cb=answer_as_a_cluster)
    await mesh.bus.send([Outgoing("elsewhere", b"{}", "id")])
    assert replies == []
