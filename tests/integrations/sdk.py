"""A watched OpenAI client for a local server, and what it has published."""

import openai

from metamesh.integrations.openai import watched

HI = [{"role": "user", "content": "Hi"}]


def sdk(model, client, kind=openai.OpenAI, **options):
    return watched(kind(base_url=model.url, api_key="own", max_retries=0), client, **options)


async def published(mesh, client, name, *fields):
    assert await client.flush(60)
    return [tuple(event.get(field) for field in fields) for event in await mesh.events(name)]
