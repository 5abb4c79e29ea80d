"""Clusters, credentials and TLS, on loopback."""

import asyncio
import subprocess

import pytest

from metamesh.runtime.errors import StartError
from metamesh_services.cli.servers import free_port, nats_server, redis_server
from tests.clusters import NatsCluster, RedisCluster
from tests.harness import TestMesh
from tests.runtime.test_delivery import count, start, task


async def test_a_jetstream_cluster_and_redis_cluster_count_once_though_the_leader_is_killed(tmp_path):
    with NatsCluster(tmp_path) as nats, RedisCluster(tmp_path) as redis:
        async with TestMesh(nats, redis, tmp_path, nats_replicas=3) as mesh:
            worker = await start(mesh, delivery={"ack_wait": 2})
            tasks = [task(n, agent=f"agent {n % 40}") for n in range(400)]
            await mesh.publish(*tasks[:300])
            await nats.kill_leader(mesh.bus)
            await mesh.publish_patiently(*tasks)
            await mesh.settle()
            assert [await count(worker, f"agent {n}") for n in range(40)] == [10] * 40
            assert len({event["id"] for event in await mesh.events("escalation")}) == 400
            assert (await mesh.bus.jetstream.stream_info("METAMESH")).config.num_replicas == 3


@pytest.fixture
def secured(tmp_path):
    """Servers that demand a password and a client certificate, and the settings that satisfy them."""
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    command = ["openssl", *request.split(), "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    port = free_port()
    nats_options = (
        f"--tlsverify --tlscert {cert} --tlskey {key} --tlscacert {cert} --user mesh --pass hunter2"
    )
    redis_options = f"--tls-port {port} --tls-cert-file {cert} --tls-key-file {key} --tls-ca-cert-file {cert}"
    with (
        nats_server(tmp_path / "nats", *nats_options.split()) as nats,
        redis_server(tmp_path / "redis", *redis_options.split(), "--requirepass", "hunter2") as redis,
    ):
        nats.url, redis.url = (
            f"tls://mesh:hunter2@127.0.0.1:{nats.port}",
            f"rediss://:hunter2@127.0.0.1:{port}",
        )
        files = {"ca_file": cert, "cert_file": cert, "key_file": key}
        mesh = TestMesh(nats, redis, tmp_path)
        mesh.common |= {"nats": files, "redis": files}
        yield mesh


async def test_workers_use_passwords_and_mutual_tls(secured):
    async with secured as mesh:
        worker = await start(mesh)
        await mesh.publish(task(1))
        await mesh.settle()
        assert await count(worker) == 1


@pytest.mark.parametrize("server", ["nats", "redis"])
async def test_a_wrong_password_stops_the_start_and_is_not_repeated(secured, server):
    url = getattr(secured, server).url.replace("hunter2", "wr0ng-secret")
    async with secured as mesh:
        with pytest.raises(StartError, match=f"(?i){server}") as refusal:
            await asyncio.wait_for(start(mesh, **{f"{server}_url": url}), 30)
    assert "wr0ng-secret" not in str(refusal.value)
