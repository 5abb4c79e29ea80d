import json

import jsonschema

from metamesh.events.codec import EVENT_TYPES
from metamesh_services.gateway.errors import CODES


def references(node):
    if isinstance(node, dict) and "$ref" in node:
        yield node["$ref"]
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from references(child)


def resolves(document, reference):
    for name in reference.split("/")[1:]:
        document = document.get(name, {})
    return bool(document)


async def test_the_documents_describe_every_route_and_subject_with_examples_that_fit(serve):
    client = await serve()
    routes, subjects = [(await client.get(f"/{name}.json")).json() for name in ("openapi", "asyncapi")]
    for document in (routes, subjects):
        assert [each for each in references(document) if not resolves(document, each)] == []

    assert '"discriminator"' not in json.dumps(subjects), "AsyncAPI's parser refuses OpenAPI's form of it"
    assert max(map(len, subjects["components"]["schemas"])) < 60
    addresses = {channel["address"] for channel in subjects["channels"].values()}
    assert {f"metacognition.{name}" for name in [*EVENT_TYPES, "ask.agents", "agent.{token}"]} <= addresses
    assert {"send_verdict", "ask_review", "ask_grade"} <= subjects["operations"].keys()
    payload = subjects["channels"]["confidence"]["messages"]["confidence"]["payload"]
    validator = jsonschema.Draft7Validator({"allOf": [payload], "components": subjects["components"]})
    assert validator.is_valid({"agent_name": "a", "confidence": None, "timestamp": 1.5})
    assert not validator.is_valid({"agent_name": "a", "confidence": 1.5})

    schemas = routes["components"]["schemas"]
    operations = [operation for methods in routes["paths"].values() for operation in methods.values()]
    parameters = [each for operation in operations for each in operation.get("parameters", ())]
    assert [each["name"] for each in parameters if not each.get("description")] == []
    verdicts = ("Verdict", "QuestionRow", "Release", "Comparison", "ReviewQueue", "ReviewGrade", "Outcome")
    incidents = (
        "IncidentRow",
        "StandingSwitch",
        "ApproveRequest",
        "ActionResult",
        "Impact",
        "Counts",
        "Note",
    )
    for name in (*verdicts, *incidents, "FleetRow"):
        assert [
            field for field, each in schemas[name]["properties"].items() if "description" not in each
        ] == []
    examples = {name: schema["examples"][0] for name, schema in schemas.items() if "examples" in schema}
    assert {"Output", "IncidentRow", "AcceptRequest"} <= examples.keys()
    for name, example in examples.items():
        jsonschema.validate(
            example, {"$ref": f"#/components/schemas/{name}", "components": routes["components"]}
        )
        assert example.keys() <= schemas[name]["properties"].keys()


async def test_each_error_has_an_example_of_its_own_in_the_shape_that_its_route_answers(serve):
    client = await serve()
    document = (await client.get("/openapi.json")).json()

    def example(path, method, status):
        return document["paths"][path][method]["responses"][str(status)]["content"]["application/json"][
            "example"
        ]

    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            errors = {
                int(s): example(path, method, s)["error"] for s in operation["responses"] if int(s) >= 400
            }
            assert {status: error["code"] for status, error in errors.items()}.items() <= CODES.items()
            assert len({error["message"] for error in errors.values()}) == len(errors) > 5

    events, task = "/api/metacognition/events", {"type": "task", "text": "t"}
    for path, request in [
        (events, {"json": [task | {"agent_name": "a"}, task]}),
        (events, {"content": b""}),
        ("/v1/traces", {"json": []}),
        ("/v1/logs", {"content": b"{}"}),
    ]:
        answer = await client.post(path, **request)
        assert answer.json() == example(path, "post", answer.status_code)
