"""FastAPI's document, with what it cannot see: the token, the bodies that are read by hand, and words."""

import tomllib
from copy import deepcopy
from importlib.resources import files
from typing import Any

from fastapi import FastAPI

from metamesh.events.codec import FLEET_TYPES
from metamesh_services.gateway.errors import CODES, error_body
from metamesh_services.gateway.guard import API, role_for
from metamesh_services.gateway.keyring import COOKIE
from metamesh_services.gateway.reference.asyncapi import schemas_of


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(name).read_text(encoding="utf-8"))


def _body(schemas: dict[str, Any]) -> dict[str, Any]:
    return {"required": True, "content": {media: {"schema": schema} for media, schema in schemas.items()}}


def _explain(document: dict[str, Any], glossary: dict[str, Any]) -> None:
    document["info"]["description"] = glossary["introduction"]

    def describe(owner: str, fields: dict[str, dict[str, Any]]) -> None:
        meanings = glossary["fields"] | glossary.get(owner, {})
        for name in fields.keys() & meanings.keys():
            fields[name].setdefault("description", meanings[name])

    for name, schema in document["components"]["schemas"].items():
        describe(name, schema.get("properties", {}))
        if example := glossary["examples"].get(name):
            schema["examples"] = [example]
    for methods in document["paths"].values():
        for operation in methods.values():
            describe(
                operation["operationId"], {each["name"]: each for each in operation.get("parameters", ())}
            )
    events = {name: {"value": glossary["examples"][model.__name__]} for name, model in FLEET_TYPES.items()}
    body = document["paths"][f"{API}/events"]["post"]["requestBody"]["content"]["application/json"]
    body["examples"] = {"output": events["output"]} | events


def _state_roles(document: dict[str, Any]) -> None:
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            if "security" not in operation:
                role = role_for(method.upper(), path)
                operation["description"] += f"\n\nRole: `{role}`." if role else "\n\nAny role will do."
            if parameters := operation.get("parameters"):
                # The gateway fills it in from the token.
                operation["parameters"] = [each for each in parameters if each["name"] != "among"]


def _give_errors_examples(document: dict[str, Any], glossary: dict[str, Any]) -> None:
    for path, methods in document["paths"].items():
        for operation in methods.values():
            examples = glossary["errors"] | glossary["errors"].get(operation["operationId"], {})
            for status, response in operation["responses"].items():
                if int(status) >= 400:
                    more = dict(examples[CODES[int(status)]])
                    body = error_body(path, int(status), more.pop("message")) | more
                    response["content"]["application/json"]["example"] = body


def openapi(app: FastAPI) -> dict[str, Any]:
    document = deepcopy(app.openapi())
    references, schemas = schemas_of(list(FLEET_TYPES.values()))
    for model in FLEET_TYPES.values():
        # On the bus the subject gives the type; here only the event can.
        schemas[model.__name__]["required"].insert(0, "type")
    event = {"$ref": "#/components/schemas/FleetEvent"}
    document["components"]["schemas"] |= schemas | {"FleetEvent": {"oneOf": list(references.values())}}
    document["paths"][f"{API}/events"]["post"]["requestBody"] = _body(
        {
            "application/json": {"anyOf": [event, {"type": "array", "items": event}]},
            "application/x-ndjson": event,
        }
    )
    traces = {
        "type": "object",
        "properties": {"resourceSpans": {"type": "array", "items": {"type": "object"}}},
    }
    document["paths"]["/v1/traces"]["post"]["requestBody"] = _body(
        {"application/json": traces, "application/x-protobuf": {"type": "string", "format": "binary"}}
    )
    document["components"]["securitySchemes"] = {
        "token": {
            "type": "http",
            "scheme": "bearer",
            "description": "METAMESH_TOKEN, or one of gateway.tokens.",
        },
        "login": {"type": "apiKey", "in": "cookie", "name": COOKIE},
    }
    document["security"] = [{"token": []}, {"login": []}]
    _state_roles(document)
    glossary = _read("glossary.toml") | _read("examples.toml")
    _explain(document, glossary)
    _give_errors_examples(document, glossary)
    return document
