"""Finds the question and the answer in an envelope of messages.

The envelopes are those of OpenAI's Chat and Responses, Anthropic, Gemini, LangChain and the GenAI
conventions, and what agent frameworks put around them.
"""

import ast
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

REDACTED = "__REDACTED__"
# Python's parser needs about a hundred times its input in memory.
MAX_REPR = 100_000

_ROLES = (
    dict.fromkeys(("user", "human", "humanmessage"), "user")
    | dict.fromkeys(("assistant", "ai", "model", "aimessage", "aimessagechunk", "chatbot"), "assistant")
    | dict.fromkeys(("tool", "function", "toolmessage", "system", "developer", "systemmessage"), "other")
)
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_THOUGHT_PARTS = ("reasoning", "thinking", "redacted_thinking")
_CALL_ENDINGS = ("_call", "-call", "tool_use")
# What frameworks call the one field of their state that matters.
_QUESTION_FIELDS = ("input", "task", "question", "query", "prompt", "message", "user_msg", "query_str")
_ANSWER_FIELDS = ("output", "answer", "result", "response", "text")


class Message(NamedTuple):
    """`text` is None where none was recorded. With `wants_tool`, it is only a remark on the way."""

    role: str
    text: str | None
    wants_tool: bool = False


class Reply(NamedTuple):
    """`value` is None where there is no answer."""

    value: Any = None
    wants_tool: bool = False
    finish_reason: Any = None


def parsed(value: Any) -> Any:
    """Attributes seldom nest, so objects and arrays come as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, TypeError):
            return from_json(value, allow_inf_nan=False)
    return value


def structure(value: Any) -> Any:
    """Some instrumentations write Python's `repr` where others write JSON."""
    if isinstance(value, str) and value.startswith(("{'", "[{'")) and len(value) <= MAX_REPR:
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return from_json(to_json(ast.literal_eval(value)))
    return parsed(value)


def _first(fields: dict[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def _is_call(part: Any) -> bool:
    if not isinstance(part, dict):
        return False
    names = ("function_call", "functionCall", "toolUse", "toolCallId", "function")
    return str(part["type"]).endswith(_CALL_ENDINGS) if part.get("type") else bool(_first(part, *names))


def _said(role: str, content: Any) -> Message:
    """Only what follows the last tool call is an answer."""
    if not isinstance(content, list):
        content = [content]
    texts: list[Any] = []
    wants_tool = False
    for part in content:
        if _is_call(part):
            texts, wants_tool = [], True
        elif not isinstance(part, dict):
            texts.append(part)
        elif not part.get("thought") and part.get("type") not in _THOUGHT_PARTS:
            is_text = (part.get("type") or "text") in _TEXT_PARTS
            texts.append(_first(part, "text", "content", "refusal") if is_text else None)
    found = [text for text in texts if isinstance(text, str)]
    if wants_tool and not any(found):
        return Message(role, None, True)
    return Message(role, "\n".join(found) if found or not texts else None)


def _message(value: Any) -> Message | None:
    match value:
        case [str(role), content] if role in _ROLES:
            return _said(_ROLES[role], content)
        case {"lc": _, "id": [*_, str(role)], "kwargs": dict(fields)} | {
            "type": str(role),
            "data": dict(fields),
        }:
            pass
        case {"role": str(role)} | {"type": str(role), "content": _} | {"kwargs": {"type": str(role)}}:
            fields = value["kwargs"] if isinstance(value.get("kwargs"), dict) else value
        case _:
            return None
    if (role := role.lower().rpartition(".")[2]) not in _ROLES:
        return None
    extra = fields["additional_kwargs"] if isinstance(fields.get("additional_kwargs"), dict) else {}
    if any(source.get(name) for source in (fields, extra) for name in ("tool_calls", "function_call")):
        return Message(_ROLES[role], None, True)
    content = fields.get("refusal") or extra.get("refusal")
    return _said(_ROLES[role], content or _first(fields, "parts", "content", "contents", "blocks", "text"))


def conversation(value: Any) -> list[Any] | None:
    """The messages in an envelope, or None if it is something else."""
    match value := parsed(value):
        case {"messages": [[dict(), *_] as batch]}:
            return list(batch)
        case {"messages": list(items)} | {"contents": list(items)} | {"input": [dict(), *_] as items}:
            return list(items)
        case {"messages": message} | {"new_message": message} | {"contents": message}:
            return [message]
        case list() if any(map(_message, value)):
            return value
    return [value] if _message(value) else None


def is_cut_envelope(value: Any) -> bool:
    """A limit on the length of attributes leaves half of an envelope, which is neither task nor answer."""
    if not isinstance(value, str) or not value.startswith(("{", "[")) or parsed(value) is not value:
        return False
    try:
        start = from_json(value, allow_partial="trailing-strings")
    except ValueError:
        return False
    return bool(conversation(start) or _from_provider(start))


def question(value: Any) -> str | None:
    """The last thing that the user said."""
    envelope = structure(value)
    match envelope:
        case {"inputs": inner} | {"input": dict(inner)}:
            return question(inner)
        case {"args": [inner, *_]} | {"args": [], "kwargs": inner}:
            return question(inner)
    if (items := conversation(envelope)) is not None:
        said = (Message("user", item) if isinstance(item, str) else _message(item) for item in items[::-1])
        value = next((each.text for each in said if each and each.role == "user" and each.text), None)
    elif isinstance(envelope, dict):
        fields = (envelope.get(name) for name in _QUESTION_FIELDS)
        value = next((text for text in fields if isinstance(text, str)), to_json(envelope).decode())
    return value if isinstance(value, str) and value not in ("", "{}", "[]", REDACTED) else None


def _finish_reason(value: Any) -> Any:
    match value:
        case {"kwargs": inner} | {"data": inner} | {"response_metadata": inner} | {"generation_info": inner}:
            return _finish_reason(inner)
        case {"incomplete_details": {"reason": reason}}:
            return reason
        case dict():
            return _first(value, "finish_reason", "finishReason", "stop_reason", "stopReason")
    return None


def _from_message(value: Any, around: Any = None) -> Reply:
    # An earlier turn's answer is not this run's.
    message = _message(value)
    reason = _finish_reason(around) or _finish_reason(value)
    if not message or message.role != "assistant":
        return Reply(wants_tool=bool(message and message.role == "other"))
    # A provider writes null for an empty reply. An instrumentation that records no content leaves it out.
    empty = isinstance(value, dict) and value.get("content", "") is None and not message.wants_tool
    return Reply("" if empty and message.text is None else message.text, message.wants_tool, reason)


def _from_items(items: list[Any], response: Any) -> Reply:
    """The Responses API puts messages, reasoning and calls side by side."""
    parts: list[Any] = []
    for item in items:
        is_message = isinstance(item, dict) and isinstance(item.get("content"), list) and "role" in item
        parts += item["content"] if is_message else [item]
    return _from_message({"role": "assistant", "content": parts}, response)


def _from_provider(value: Any) -> Reply | None:
    match value:
        case {"choices": [choice, *_]} | {"candidates": [choice, *_]} | {"generations": [[choice, *_], *_]}:
            if isinstance(choice, dict) and isinstance(text := choice.get("text"), str):
                return _from_provider(choice) or Reply(text, False, _finish_reason(choice))
            # Gemini sends a candidate without content when it is blocked, or out of tokens.
            reason = _finish_reason(choice)
            return _from_provider(choice) or (Reply("", False, reason) if reason else None)
        case {"object": "response", "output": list(items)}:
            return _from_items(items, value)
        case dict() if _message(value):
            return _from_message(value)
        case {"message": dict(message)} if _message(message):
            return _from_message(message, value)
        case {"content": {"parts": _} as message}:
            return _from_message(message | {"role": "model"}, value)
        case [*_, last] if _message(last):
            return _from_message(last)
        case [*_, last] if _is_call(last):
            return Reply(wants_tool=True)
    return None


def _from_state(value: Any) -> Reply | None:
    """What frameworks return. A dict of the agent's own, such as an answer with a confidence, stays whole."""
    match value:
        case {"__interrupt__": _} | {"calls": list(), "approvals": list()}:
            return Reply(wants_tool=True)
        case {"structured_response": inner} if inner is not None:
            return Reply(inner)
        case {"raw": raw, "json_dict": inner}:
            return Reply(inner or raw)
        case {"content": inner, "content_type": _} | {"response": inner, "source_nodes": _}:
            return Reply(inner)
        case {"messages": list(items)}:
            return _from_message(items[-1]) if items else Reply()
        case {"messages": message}:
            return _from_message(message)
        case {"outputs": inner} if value.keys() <= {"outputs", "kwargs"}:
            return reply(inner)
        case {"response": dict(inner)} if _message(inner):
            return _from_message(inner)
        case dict() if not any("confidence" in str(name) for name in value):
            # A chain returns its answer beside the question that it was given.
            echoes = any(name in value for name in _QUESTION_FIELDS)
            names = _ANSWER_FIELDS if echoes else ("output",) if len(value) == 1 else ()
            if (inner := _first(value, *names)) is not None:
                return unwrapped(inner) or Reply(inner)
    return None


def unwrapped(value: Any) -> Reply | None:
    """None if `value` is no envelope."""
    envelope = structure(value)
    return _from_provider(envelope) or _from_state(envelope)


def reply(value: Any) -> Reply:
    return unwrapped(value) or Reply(parsed(value))


def tool_arguments(value: Any) -> Any:
    """Without a wrapper's step numbers and ids, which would make each turn of a loop look like news."""
    match value := structure(value):
        case {"input_str": text}:
            return value.get("inputs") or structure(text)
        case {"type": "tool_call", "args": inner}:
            return inner
        case {"input": dict(inner)} if len(value) == 1:
            return inner
    return value


def tool_result(value: Any) -> tuple[Any, bool]:
    """The result without its wrapper, and whether it reports an error."""
    match value := parsed(value):
        case {"output": inner} if value.keys() <= {"output", "kwargs"}:
            return tool_result(inner)
        case {"lc": _, "kwargs": {"content": content} as message} | {
            "type": "tool",
            "data": {"content": content} as message,
        }:
            return parsed(content), message.get("status") == "error"
        case {"type": "tool", "content": content} | {"tool_call_id": _, "content": content}:
            return parsed(content), value.get("status") == "error"
        case {"id": _, "name": _, "response": inner}:
            return inner, False
        case {"content": [{"type": "text"}, *_] as parts}:
            return parsed(_said("other", parts).text), bool(_first(value, "isError", "is_error"))
    return value, False
