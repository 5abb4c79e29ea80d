import pytest

from metamesh import Client
from tests.integrations.agents import LangChain, LangChainSync, PydanticAI


@pytest.fixture(params=[PydanticAI, LangChain, LangChainSync], ids=lambda framework: framework.__name__)
def framework(request):
    return request.param


@pytest.fixture
async def client(mesh):
    async with Client("bot", nats_url=mesh.nats.url) as client:
        assert await client.ready(60)
        yield client
