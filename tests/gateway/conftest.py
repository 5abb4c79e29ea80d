from contextlib import AsyncExitStack

import httpx
import pytest


@pytest.fixture
async def serve(mesh):
    """Start the gateway, with any other workers, and return a client of its port."""
    async with AsyncExitStack() as stack:

        async def start(*workers, **settings):
            url = await mesh.http(await mesh.start("gateway", *workers, **settings))
            client = httpx.AsyncClient(base_url=url, verify=False, trust_env=False, timeout=60)
            return await stack.enter_async_context(client)

        yield start
