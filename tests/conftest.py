import os

import pytest
import structlog
from hypothesis import HealthCheck, settings

from metamesh.runtime.process import collect_rarely
from metamesh_services.cli.servers import nats_server, redis_server
from tests.containers import docker_answers, nats_container, redis_container
from tests.harness import TestMesh

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
# The default renderer takes seconds to draw one traceback.
structlog.configure(processors=[structlog.processors.format_exc_info, structlog.processors.JSONRenderer()])


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """With every framework imported, one full pass of the garbage collector takes about a second."""
    collect_rarely()
    try:
        return (yield)
    finally:
        collect_rarely()


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    """No test may find the developer's own mesh, settings or model."""
    for name in list(os.environ):
        if name.startswith(("METAMESH_", "OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("METAMESH_DATA_DIR", str(tmp_path / "data"))
    # Each HTTP client would take a tenth of a second to load certificates, and no test leaves loopback.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))


@pytest.fixture
def nats(tmp_path):
    with nats_container() if docker_answers() else nats_server(tmp_path / "nats") as server:
        yield server


@pytest.fixture
def redis(tmp_path):
    with redis_container() if docker_answers() else redis_server(tmp_path / "redis") as server:
        yield server


@pytest.fixture
async def mesh(nats, redis, tmp_path):
    async with TestMesh(nats, redis, tmp_path) as mesh:
        yield mesh
