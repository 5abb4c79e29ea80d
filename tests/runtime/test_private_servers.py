import asyncio
import os
import signal

import pytest
from redis import Redis

from metamesh.runtime.errors import StartError
from metamesh_services.cli import private
from metamesh_services.cli.config import MeshSettings
from tests.harness import eventually


async def test_the_private_redis_comes_back_on_its_port_and_a_damaged_aof_says_what_to_do(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(private, "WATCH_EVERY", 0.01)
    # With NATS named, only Redis is started. Nothing connects to this.
    settings = MeshSettings(data_dir=tmp_path, nats_url="nats://unused.invalid")
    with private.started_servers(settings, tmp_path, announce=True) as servers:
        url = servers["redis"].url
        with Redis.from_url(url) as client:
            client.set("kept", 1)
    with private.started_servers(settings, tmp_path, announce=True) as servers:
        server, keeping = servers["redis"], asyncio.create_task(private.keep_running(servers))
        os.kill(first := server.pid, signal.SIGKILL)
        await eventually(lambda: server.pid not in (None, first) and b"to accept" in server.log.read_bytes())
        with Redis.from_url(url) as client:
            assert client.get("kept") == b"1"

        (aof,) = tmp_path.glob("redis/appendonlydir/*.incr.aof")
        aof.write_bytes(b"damage" + aof.read_bytes())
        await asyncio.sleep(0.1)
        os.kill(server.pid, signal.SIGKILL)
        with pytest.raises(StartError, match=r"redis-check-aof --fix \S+appendonly.aof.manifest"):
            await asyncio.wait_for(keeping, 30)
