"""Chat messages of pydantic-ai, LangChain and plain dicts, read without importing a framework."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from metamesh.agent.plain import as_text

Role = Literal["system", "user", "tool", "other"]

TAG = "metamesh_confidence"
# The name on the messages that carry the mesh's feedback to a LangChain agent.
MONITOR = "metamesh"

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "tool": "tool",
    "function": "tool",
}


def field(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def _parts(message: Any) -> list[Any]:
    parts = field(message, "parts") or field(message, "content")
    return list(parts) if isinstance(parts, list | tuple) else []


def role(message: Any) -> Role:
    """`tool` is whatever answers the message before it, and means nothing without it."""
    if isinstance(message, tuple) and len(message) == 2:
        return _ROLES.get(str(message[0]), "other")
    kinds = {str(field(part, "part_kind") or field(part, "type")) for part in _parts(message)}
    if field(message, "kind") == "request":
        if "system-prompt" in kinds:
            return "system"
        answers = any(field(part, "tool_call_id") for part in _parts(message))
        return "user" if "user-prompt" in kinds and not answers else "tool"
    if "tool_result" in kinds:
        return "tool"
    return _ROLES.get(str(field(message, "role") or field(message, "type")), "other")


def last_prompt(history: Sequence[Any]) -> int | None:
    """The position of the user's latest message."""
    for position in reversed(range(len(history))):
        if role(history[position]) == "user" and field(history[position], "name") != MONITOR:
            return position
    return None


def continues(history: Sequence[Any]) -> bool:
    """Whether the user's latest message follows a reply."""
    return any(role(message) in ("other", "tool") for message in history[: last_prompt(history) or 0])


def text(message: Any) -> str:
    """About what a model would be sent for it."""
    if parts := field(message, "parts"):
        pieces = [field(part, "content") or field(part, "args") or part for part in parts]
    else:
        pieces = [field(message, name) for name in ("content", "tool_calls", "output")]
        if all(piece is None for piece in pieces):
            pieces = [message]
    return "\n".join(as_text(piece) for piece in pieces if piece)


def tag(message: Any, confidence: float | None) -> None:
    """Each framework stores and restores this metadata, and sends none of it to a model."""
    name = "response_metadata" if hasattr(message, "response_metadata") else "metadata"
    metadata = {**(field(message, name) or {}), TAG: confidence}
    if isinstance(message, dict):
        message[name] = metadata
    else:
        setattr(message, name, metadata)


def tagged_confidence(message: Any) -> float | None:
    for name in ("metadata", "response_metadata"):
        if isinstance(value := field(field(message, name), TAG), int | float):
            return value
    value = field(message, "confidence")
    return value if isinstance(value, int | float) else None


def logprobs(message: Any) -> list[float] | None:
    """Chat Completions gives them for the message, and the Responses API for each of its texts."""
    tokens = _tokens(message) or [token for part in _parts(message) for token in _tokens(part)]
    return [token if isinstance(token, int | float) else field(token, "logprob") for token in tokens] or None


def _tokens(holder: Any) -> list[Any]:
    details = field(holder, "provider_details") or field(holder, "response_metadata") or holder
    tokens = field(details, "logprobs")
    tokens = tokens if isinstance(tokens, list) else field(tokens, "content")
    return tokens if isinstance(tokens, list) else []


def graph_output(state: Mapping[str, Any]) -> Any:
    """A LangChain agent's answer: its structured response, else the text of its last message."""
    if (structured := state.get("structured_response")) is not None:
        return structured
    return str(state["messages"][-1].text) if state["messages"] else ""
