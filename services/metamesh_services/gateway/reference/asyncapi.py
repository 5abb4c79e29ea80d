"""The subjects as an AsyncAPI 3 document, for fleets in other languages."""

import re
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from metamesh.events.codec import EVENT_TYPES, FLEET_TYPES, MESH_TYPES
from metamesh.events.subjects import event_subject
from metamesh.questions import assessor, base, critic, gateway, recovery, scorer, selfmodel, watchdog
from metamesh.questions.base import Question
from metamesh.questions.rollups import ROLLUPS
from metamesh_services.gateway.errors import Failure

QUESTIONS: list[Question[Any, Any]] = [
    *(
        value
        for module in (assessor, scorer, critic, watchdog, recovery, selfmodel, gateway, base)
        for value in vars(module).values()
        if isinstance(value, Question)
    ),
    *base.FORGET.values(),
    *base.MATCHING.values(),
    *ROLLUPS.values(),
]
_TOKEN = "The agent's name in UTF-8, with every byte outside `A-Z a-z 0-9 _ -` written as `%XX`."


class _Portable(GenerateJsonSchema):
    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> JsonSchemaValue:
        """pydantic writes OpenAPI's `discriminator`, which is not valid in AsyncAPI."""
        return {key: value for key, value in super().tagged_union_schema(schema).items() if key == "oneOf"}

    def normalize_name(self, name: str) -> str:
        """Code generators name their classes after these, and a page of a union has its whole repr."""
        name = re.sub(r"Annotated\[|Union\[|, FieldInfo\(.*\)", "", name)
        return re.sub(r"\W+", "_", name).strip("_")


def schemas_of(models: list[type[BaseModel]]) -> tuple[dict[type[BaseModel], Any], dict[str, Any]]:
    """A reference to each model, and the components that they point to."""
    references, document = models_json_schema(
        [(model, "validation") for model in dict.fromkeys(models)],
        ref_template="#/components/schemas/{model}",
        schema_generator=_Portable,
    )
    schemas = document["$defs"]
    for schema in schemas.values():
        for name in ("timestamp", "valid_to"):
            if moment := schema.get("properties", {}).get(name):
                moment["anyOf"].insert(1, {"type": "number", "description": "Seconds since 1970."})
    return {model: references[model, "validation"] for model in models}, schemas


def _operation(action: str, channel: str) -> dict[str, Any]:
    return {"action": action, "channel": {"$ref": f"#/channels/{channel}"}}


def asyncapi() -> dict[str, Any]:
    asked = [model for question in QUESTIONS for model in (question.request, question.answer)]
    references, schemas = schemas_of([*EVENT_TYPES.values(), *asked, Failure])

    def channel(address: str | None, **payloads: type[BaseModel]) -> dict[str, Any]:
        return {
            "address": address,
            "messages": {name: {"payload": references[m]} for name, m in payloads.items()},
        }

    channels, operations = {}, {}
    for name, model in EVENT_TYPES.items():
        channels[name] = channel(event_subject(name), **{name: model}) | {"description": model.__doc__}
        if name in FLEET_TYPES:
            operations[f"receive_{name}"] = _operation("receive", name)
        if name in MESH_TYPES or name == "confidence":
            operations[f"send_{name}"] = _operation("send", name)
    channels["agent"] = channel("metacognition.agent.{token}", action=MESH_TYPES["action"]) | {
        "description": "One agent's own actions.",
        "parameters": {"token": {"description": _TOKEN}},
    }
    operations["send_agent_action"] = _operation("send", "agent")
    for question in QUESTIONS:
        name = "ask_" + question.name.replace(".", "_")
        channels[name] = channel(question.subject, request=question.request) | {
            "description": f"Request/reply, answered by: {question.worker}."
        }
        channels[f"{name}_reply"] = channel(None, answer=question.answer, refusal=Failure)
        operations[name] = _operation("receive", name) | {
            "reply": {"channel": {"$ref": f"#/channels/{name}_reply"}}
        }
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "metamesh",
            "version": version("metamesh"),
            "description": "Seen from the mesh: agents publish what it receives, and hear what it sends. "
            "An agent with a NATS user of its own asks on `metacognition.own.<token>.<question>`.",
        },
        "defaultContentType": "application/json",
        "servers": {
            "nats": {
                "host": "{address}",
                "protocol": "nats",
                "variables": {"address": {"default": "localhost:4222"}},
            }
        },
        "channels": channels,
        "operations": operations,
        "components": {"schemas": schemas},
    }
