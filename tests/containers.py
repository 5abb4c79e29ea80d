"""NATS and Redis in containers, behind the same `url`, `start` and `stop` as a local server."""

from functools import cache

from metamesh_services.cli.servers import free_port


@cache
def docker_answers():
    try:
        import docker

        return docker.from_env(timeout=3).ping()
    except Exception:
        return False


class Container:
    def __init__(self, image, command, scheme, inner_port, ready):
        from testcontainers.core.container import DockerContainer

        self.port = free_port()
        self.url = f"{scheme}://127.0.0.1:{self.port}"
        self._container = DockerContainer(image, command=command)
        self._container.with_bind_ports(inner_port, ("127.0.0.1", self.port))
        self._ready, self._starts = ready, 0

    def start(self):
        from testcontainers.core.waiting_utils import wait_for_logs

        (self._container.get_wrapped_container() if self._starts else self._container).start()
        self._starts += 1
        wait_for_logs(self._container, lambda logs: logs.count(self._ready) >= self._starts)
        return self

    def stop(self, kill=False):
        running = self._container.get_wrapped_container()
        running.kill() if kill else running.stop()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self._container.stop()


def nats_container():
    return Container("nats:2.10", "-js -sd /data", "nats", 4222, "Server is ready")


def redis_container():
    command = "redis-server --appendonly yes --appendfsync always"
    return Container("redis:7", command, "redis", 6379, "Ready to accept connections")
