"""Three-node JetStream and Redis clusters on loopback."""

import subprocess
import time
from contextlib import ExitStack

from metamesh.events.subjects import EVENT_STREAM
from metamesh_services.cli.servers import free_port, nats_server, redis_server

NODES = range(3)


class NatsCluster(ExitStack):
    def __init__(self, directory):
        super().__init__()
        routes = [f"nats://127.0.0.1:{free_port()}" for _ in NODES]
        self.nodes = {
            f"n{n}": nats_server(
                directory / f"nats-{n}",
                *(
                    "--name",
                    f"n{n}",
                    "--cluster_name",
                    "test",
                    "--cluster",
                    routes[n],
                    "--routes",
                    ",".join(routes),
                ),
            )
            for n in NODES
        }
        self.url = ",".join(node.url for node in self.nodes.values())

    def __enter__(self):
        for node in self.nodes.values():
            self.enter_context(node)
        return self

    async def kill_leader(self, bus):
        leader = self.nodes[(await bus.jetstream.stream_info(EVENT_STREAM)).cluster.leader]
        leader.stop(kill=True)
        return leader


class RedisCluster(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.nodes = [
            redis_server(
                directory / f"redis-{n}", "--cluster-enabled", "yes", "--cluster-port", str(free_port())
            )
            for n in NODES
        ]
        self.url = self.nodes[0].url

    def __enter__(self):
        addresses = [f"127.0.0.1:{self.enter_context(node).port}" for node in self.nodes]
        subprocess.run(
            ["redis-cli", "--cluster", "create", *addresses, "--cluster-yes"], check=True, capture_output=True
        )
        for node in self.nodes:
            while b"cluster_state:ok" not in subprocess.check_output(
                ["redis-cli", "-p", str(node.port), "cluster", "info"]
            ):
                time.sleep(0.05)
        return self
