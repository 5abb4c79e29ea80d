"""Events to and from JSON, with errors that name the cause and never repeat the input."""

import re
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from metamesh.events import fleet, mesh
from metamesh.events.base import Event
from metamesh.events.subjects import agent_subject, event_subject

E = TypeVar("E", bound=Event)

# NATS's default limit is 1 MiB and counts headers, which nats-py's own check leaves out.
MAX_EVENT_BYTES = 1_000_000
MAX_DEPTH = 100


def type_of(model: type[Event]) -> str:
    return str(model.model_fields["type"].default)


def _by_type(*models: type[Event]) -> dict[str, type[Event]]:
    return {type_of(model): model for model in models}


FLEET_TYPES = _by_type(
    fleet.Task,
    fleet.Output,
    fleet.Step,
    fleet.RunEnd,
    fleet.Outcome,
    fleet.Fact,
    fleet.Recall,
    fleet.Confidence,
    fleet.ActionResult,
)
MESH_TYPES = _by_type(
    mesh.Assessment,
    mesh.Escalation,
    mesh.Critique,
    mesh.Measurement,
    mesh.Detection,
    mesh.Verdict,
    mesh.Action,
    mesh.Incident,
    mesh.DeadLetter,
)
EVENT_TYPES = FLEET_TYPES | MESH_TYPES


class BadEventError(ValueError):
    """Input that is not an event. The message says why."""


class Outgoing(NamedTuple):
    """A message ready for JetStream, which drops a repeat of `message_id` for two minutes."""

    subject: str
    body: bytes
    message_id: str | None = None


def digest(*parts: object) -> bytes:
    """96 bits that stand for `parts`. Stored state depends on this never changing."""
    text = "\x00".join(map(str, parts))
    if text.count("\x00") >= len(parts):
        text = "\x00".join([str(part).replace("\x00", "\x00\x01") for part in parts])
    return blake2b(text.encode(errors="surrogatepass"), digest_size=12).digest()


def explain(error: ValidationError) -> str:
    problems = error.errors(include_url=False, include_input=False)
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))[:200]}: {problem['msg']}".removeprefix(": ")
        for problem in problems[:5]
    )


_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[]{}")


def _deeper_than(valid_json: bytes, limit: int) -> bool:
    if len(valid_json) <= 2 * limit or valid_json.count(b"[") + valid_json.count(b"{") <= limit:
        return False
    depth = 0
    for bracket in _STRINGS.sub(b"", valid_json).translate(None, _NOT_BRACKETS):
        depth += 1 if bracket in b"[{" else -1
        if depth > limit:
            return True
    return False


def decode(model: type[E], body: bytes, max_bytes: int = MAX_EVENT_BYTES, max_depth: int = MAX_DEPTH) -> E:
    if len(body) > max_bytes:
        raise BadEventError(f"the event has {len(body):,} bytes; the limit is {max_bytes:,}")
    try:
        event: E = model.__pydantic_validator__.validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        try:
            body.decode()
        except UnicodeDecodeError as undecodable:
            raise BadEventError(f"not UTF-8 at byte {undecodable.start}") from None
        if "recursion limit" not in (reason := explain(error)):
            raise BadEventError(reason) from None
    else:
        if not _deeper_than(body, max_depth):
            return event
    raise BadEventError(f"the event is nested deeper than the limit of {max_depth} levels")


def model_for(row: Mapping[str, Any], types: Mapping[str, type[Event]] = EVENT_TYPES) -> type[Event]:
    """The model that a row of a file or a request names in its `type`."""
    name = row.get("type")
    if isinstance(name, str) and name in types:
        return types[name]
    problem = "type is missing" if name is None else f"type {str(name)[:40]!r} is not accepted"
    raise BadEventError(f"{problem}; expected one of {', '.join(types)}")


def encode(event: Event) -> list[Outgoing]:
    """The messages that carry `event`: one, and for an action a second to its agent."""
    body = event.__pydantic_serializer__.to_json(event, exclude_none=type(event) is mesh.Measurement)
    message_id = digest(event.type, event.agent_name, event.id).hex() if event.id else None
    messages = [Outgoing(event_subject(event.type), body, message_id)]
    if isinstance(event, mesh.Action):
        messages.append(Outgoing(agent_subject(event.agent_name), body, message_id))
    return messages
