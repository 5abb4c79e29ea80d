import json
import re

import jsonschema

from metamesh.events.codec import EVENT_TYPES


def references(node):
    if isinstance(node, dict) and "$ref" in node:
        yield node["$ref"]
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from references(child)


def resolves(document, reference):
    for name in reference.split("/")[1:]:
        document = document.get(name, {})
    return bool(document)


async def test_the_documents_describe_every_route_and_subject_and_need_nothing_from_outside(serve):
    client = await serve()
    routes, subjects = [(await client.get(f"/{name}.json")).json() for name in ("openapi", "asyncapi")]
    for document in (routes, subjects):
        assert [each for each in references(document) if not resolves(document, each)] == []

    assert '"discriminator"' not in json.dumps(subjects), "AsyncAPI's parser refuses OpenAPI's form of it"
    assert max(map(len, subjects["components"]["schemas"])) < 60
    addresses = {channel["address"] for channel in subjects["channels"].values()}
    assert {f"metacognition.{name}" for name in [*EVENT_TYPES, "ask.agents", "agent.{token}"]} <= addresses
    payload = subjects["channels"]["confidence"]["messages"]["confidence"]["payload"]
    validator = jsonschema.Draft7Validator({"allOf": [payload], "components": subjects["components"]})
    assert validator.is_valid({"agent_name": "a", "confidence": None, "timestamp": 1.5})
    assert not validator.is_valid({"agent_name": "a", "confidence": 1.5})

    page = (await client.get("/docs")).text
    assert all(path in page for path in [*routes["paths"], "/v1/traces", "/api/metacognition/self-model"])
    assert "//" not in page
    for link in set(re.findall(r'href="([^"]+)"', page)):
        assert f'id="{link[1:]}"' in page if link.startswith("#") else (await client.get(link)).is_success
