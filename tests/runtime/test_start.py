import asyncio
import os
import signal

import pytest

from metamesh.runtime import bus
from metamesh_services.cli.servers import nats_server, redis_server
from metamesh_services.cli.wiring import build_host
from tests.harness import TestMesh, eventually


@pytest.mark.parametrize("trouble", ["down", "frozen"])
async def test_a_worker_that_starts_before_nats_answers_gets_ready_unaided(tmp_path, monkeypatch, trouble):
    with nats_server(tmp_path / "nats") as nats, redis_server(tmp_path / "redis") as redis:
        host = build_host(["watchdog"], TestMesh(nats, redis, tmp_path).settings())
        nats.stop() if trouble == "down" else os.kill(nats.pid, signal.SIGSTOP)

        async def says_why():
            return "NATS" in (await host.problems())[0]

        with monkeypatch.context() as patch:
            patch.setattr(bus, "CONNECT_TIMEOUT", 0.3)
            connecting = asyncio.create_task(host.connect())
            await eventually(says_why)
        nats.start() if trouble == "down" else os.kill(nats.pid, signal.SIGCONT)
        await asyncio.wait_for(connecting, 60)
        assert await host.problems() == []
        await host.stop()
