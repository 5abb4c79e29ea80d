"""A Redis that fails over, fills up or is out of one replica's reach, and an event that kills its worker."""

import asyncio
import json
from urllib.parse import urlsplit

import pytest

from metamesh.questions import controls, recovery
from metamesh.questions.base import FORGET, STATEFUL_WORKERS, AboutAgent, AskError
from metamesh.runtime.database import Database
from metamesh.runtime.errors import StartError, UnavailableError
from metamesh.runtime.host import Host
from metamesh.runtime.pipeline import loop
from metamesh_services.cli.config import MeshSettings
from metamesh_services.cli.programs import require
from metamesh_services.cli.servers import Server, free_port, redis_server
from tests.harness import eventually
from tests.proxy import Proxy
from tests.runtime.test_delivery import Counter, count, kill, start, task


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(loop, "OUTAGE_PAUSE", 0.05)
    monkeypatch.setattr(loop, "RENEW_EVERY", 0.05)


async def test_work_resumes_when_the_address_of_redis_leads_to_a_new_primary(mesh, tmp_path):
    with redis_server(tmp_path / "old") as old:
        async with Proxy(old.port) as address:
            worker = await start(mesh, redis_url=address.url)
            await worker.store.run([("REPLICAOF", "127.0.0.1", old.port)])
            address.port = urlsplit(mesh.redis.url).port
            await mesh.publish(task(1))
            await mesh.settle(30)
            assert await mesh.database.run([("HGET", worker.store.key("a", "count"), "n")]) == [b"1"]


async def test_a_sentinel_is_refused_with_what_to_do_instead(tmp_path):
    port, config = free_port(), tmp_path / "sentinel.conf"
    config.write_text(f"bind 127.0.0.1\nport {port}\n")
    command = [require("redis-server"), str(config), "--sentinel"]
    with Server(command, "redis", port, tmp_path / "log", b"Sentinel ID") as sentinel:
        for url in (sentinel.url, sentinel.url.replace("redis", "redis+sentinel")):
            database = Database(MeshSettings(redis_url=url))
            with pytest.raises(StartError, match=r"Sentinel.*leads to the primary"):
                await database.connect()
            await database.close()


async def test_the_kill_switch_and_forget_work_while_redis_is_full(mesh):
    await mesh.start(*STATEFUL_WORKERS)
    output = {"type": "output", "agent_name": "hog", "output": {"self_confidence": 0.1}}
    await mesh.publish(task(agent="hog"), output)
    await mesh.settle()
    assert await mesh.database.run([("KEYS", "*hog*")]) != [[]]
    await mesh.database.run([("CONFIG", "SET", "maxmemory", 1)])
    await mesh.ask(recovery.PAUSE)
    assert (await mesh.ask(recovery.CONTROLS)).paused
    await controls.forget(mesh.bus, AboutAgent(agent_name="hog"))
    assert await mesh.database.run([("KEYS", "*hog*")]) == [[]]
    await mesh.ask(recovery.RESUME)
    with pytest.raises(UnavailableError, match="maxmemory"):
        await mesh.database.run([("SET", "anything else", 1)])


async def test_a_replica_cut_off_from_redis_gives_up_its_partitions_and_its_questions(mesh):
    port = urlsplit(mesh.redis.url).port
    async with Proxy(port) as address:
        cut_off = await start(mesh, redis_url=address.url, delivery={"ack_wait": 1})

        async def cut():
            cut_off.after_batch = None
            address.cut()

        cut_off.after_batch = cut
        await mesh.publish(task(1))
        await eventually(
            lambda: mesh.hosts[0].pipelines[0].outage and not mesh.hosts[0].pipelines[0].desks[0].listening
        )
        with pytest.raises(AskError, match="waiting for Redis"):
            await mesh.ask(FORGET["assessor"], agent_name="b")
        healthy = await start(mesh, delivery={"ack_wait": 1})
        await mesh.settle(30)
        assert await count(healthy) == 1
        for _ in range(12):
            await mesh.ask(FORGET["assessor"], agent_name="b")

        address.port = port
        await mesh.stop(mesh.hosts[1])
        await mesh.publish(task(2))
        await mesh.settle(30)
        assert await count(cut_off) == 2


async def test_an_event_that_keeps_killing_its_worker_becomes_a_dead_letter_and_costs_no_other(mesh):
    died = asyncio.Event()

    class Mortal(Counter):
        async def take(self, tx, task):
            if task.event.text == "fatal":
                died.set()
                await asyncio.Future()
            await super().take(tx, task)

    async def dead_or_done():
        return died.is_set() or await count(host.workers[0]) == 7

    await mesh.publish(*(task(n, "fatal" if n == 3 else "t") for n in range(8)))
    # Two deaths at one checkpoint have it read one event at a time. Two more convict the event.
    for _ in range(5):
        died.clear()
        settings = mesh.settings(delivery={"ack_wait": 1, "tries": 2})
        host = await mesh.adopt(Host(settings, lambda m: [Mortal(m)]))
        await eventually(dead_or_done)
        if died.is_set():
            await kill(mesh, host.workers[0])
    await mesh.settle()
    (letter,) = await mesh.events("deadletter")
    assert (json.loads(letter["payload"])["id"], await count(host.workers[0])) == (3, 7)
    assert "died 2 times" in letter["reason"]
