"""Finds the question and the answer in the many shapes that instrumentations give them."""

from typing import Any

from pydantic_core import from_json

REDACTED = "__REDACTED__"

_USER, _ASSISTANT = ("user", "human"), ("assistant", "ai", "model")
# What frameworks call the one field of their state that matters.
_QUESTION_FIELDS = ("input", "task", "question", "query", "prompt")


def parsed(value: Any) -> Any:
    """Attributes seldom nest, so objects and arrays come as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return from_json(value, allow_inf_nan=False)
        except ValueError:
            return value
    return value


def _text_of(content: Any) -> str:
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    texts = [
        part.get("content", part.get("text")) if isinstance(part, dict) else part
        for part in content
        if not isinstance(part, dict) or part.get("type", "text") == "text"
    ]
    return "\n".join(text for text in texts if isinstance(text, str))


def _role_and_text(message: Any) -> tuple[Any, str]:
    match message:
        case str():
            return "user", message
        case [role, content]:
            return role, _text_of(content)
        case {"type": role, "data": dict(data)} | {"kwargs": {"type": role} as data}:
            return role, _text_of(data.get("content"))
        case dict():
            return message.get("role", message.get("type")), _text_of(
                message.get("parts", message.get("content"))
            )
    return None, ""


def _messages(value: Any) -> list[Any] | None:
    match value:
        case {"messages": list(messages)}:
            return messages
        case {"messages": message}:
            return [message]
        case [{"role": _}, *_]:
            return list(value)
    return None


def _last_text(messages: list[Any], roles: tuple[str, ...]) -> str | None:
    return next(
        (text for role, text in map(_role_and_text, reversed(messages)) if text and role in roles), None
    )


def question(value: Any) -> str | None:
    structure = parsed(value)
    if (messages := _messages(structure)) is not None:
        value = _last_text(messages, _USER)
    elif isinstance(structure, dict):
        value = next(
            (structure[name] for name in _QUESTION_FIELDS if isinstance(structure.get(name), str)), value
        )
    return value if isinstance(value, str) and value not in ("", REDACTED) else None


def answer(value: Any) -> Any:
    """None where there is no answer, or it is hidden."""
    value = parsed(value)
    if isinstance(value, dict) and value.get("structured_response") is not None:
        value = value["structured_response"]
    elif (messages := _messages(value)) is not None:
        # An earlier turn's answer, or a remark on the way to a tool call, is not this run's answer.
        role, text = _role_and_text(messages[-1]) if messages else (None, "")
        value = text if role in _ASSISTANT and (text or "tool_call" not in str(messages[-1])) else None
    elif isinstance(value, dict) and value.keys() <= {"input", "output"} and "output" in value:
        value = value["output"]
    return None if value == REDACTED else value


def tool_result(value: Any) -> tuple[Any, bool]:
    """The result, and whether it reports an error. LangChain's wrapper has a new id at every call, which
    would make each turn of a loop look like news."""
    match value := parsed(value):
        case {"type": "tool", "data": {"content": content} as message}:
            return parsed(content), message.get("status") == "error"
        case {"type": "tool", "content": content}:
            return parsed(content), value.get("status") == "error"
    return value, False
