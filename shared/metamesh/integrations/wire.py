"""Requests and replies of OpenAI's Chat Completions and Responses APIs, as JSON or as an SDK's objects.

LiteLLM gives every provider's replies in these shapes. Its proxy also takes Anthropic's requests.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from metamesh.agent import messages
from metamesh.agent.messages import field

# How the OpenAI Agents SDK tells a model that a tool raised.
_TOOL_RAISED = "An error occurred while running the tool"


class ToolCall(NamedTuple):
    id: str
    tool: str
    args: Any


class ToolResult(NamedTuple):
    call_id: str
    observation: Any
    failed: bool


class Turn(NamedTuple):
    """A request from the user's last message on. `fresh` is the results that the model has yet to see."""

    task: str | None
    calls: list[ToolCall]
    fresh: list[ToolResult]


@dataclass(frozen=True)
class Reply:
    """A `pending` reply waits for an approval, or is being written in the background."""

    id: str | None
    text: str
    calls: list[ToolCall]
    finish_reason: str | None
    input_tokens: int | None
    output_tokens: int | None
    logprobs: list[float] | None
    pending: bool = False


def read_turn(request: Mapping[str, Any]) -> Turn:
    history = request.get("messages") or request.get("input") or []
    if isinstance(history, str):
        return Turn(history, [], [])
    asked = messages.last_prompt(history)
    calls: list[ToolCall] = []
    fresh: list[ToolResult] = []
    for message in history[asked or 0 :]:
        if made := list(_calls(message)):
            calls, fresh = calls + made, []
        fresh += _results(message)
    return Turn(None if asked is None else _text(field(history[asked], "content")) or None, calls, fresh)


def continues(request: Mapping[str, Any]) -> bool:
    """Whether there were earlier turns, in the request or kept by the provider."""
    history = request.get("messages") or request.get("input") or []
    stored = request.get("previous_response_id") or request.get("conversation")
    return bool(stored) or (not isinstance(history, str) and messages.continues(history))


def read_reply(body: Any) -> Reply | None:
    """None if it reports a failure."""
    usage = field(body, "usage")
    if choices := field(body, "choices"):
        message = field(choices[0], "message")
        said = [
            field(message, "content"),
            field(message, "refusal"),
            field(field(message, "audio"), "transcript"),
        ]
        return Reply(
            field(body, "id"),
            next(filter(None, map(_text, said)), ""),
            list(_calls(message)),
            field(choices[0], "finish_reason"),
            field(usage, "prompt_tokens"),
            field(usage, "completion_tokens"),
            messages.logprobs(choices[0]),
        )
    items, status = field(body, "output"), field(body, "status")
    if items is None or status in ("failed", "cancelled"):
        return None
    # A model may talk between its hosted tool calls. Its answer is the last message.
    answer = next((item for item in reversed(items) if field(item, "type") == "message"), None)
    reason = field(field(body, "incomplete_details"), "reason") or "stop"
    return Reply(
        field(body, "id"),
        _text(field(answer, "content")),
        [call for item in items for call in _calls(item)],
        "length" if reason == "max_output_tokens" else reason,
        field(usage, "input_tokens") or field(usage, "prompt_tokens"),
        field(usage, "output_tokens") or field(usage, "completion_tokens"),
        messages.logprobs(answer),
        status in ("queued", "in_progress") or any(field(i, "type") == "mcp_approval_request" for i in items),
    )


def _blocks(content: Any) -> list[Any]:
    return list(content) if isinstance(content, list | tuple) else []


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    texts = [field(block, "text") or field(block, "refusal") for block in _blocks(content)]
    return "\n".join(text for text in texts if isinstance(text, str))


def _calls(message: Any) -> Iterator[ToolCall]:
    for call in field(message, "tool_calls") or ():
        yield _call(field(call, "id"), field(call, "function") or field(call, "custom"))
    if legacy := field(message, "function_call"):
        yield _call(field(legacy, "name"), legacy)
    if field(message, "call_id") and str(field(message, "type")).endswith("_call"):
        yield _call(field(message, "call_id"), message)
    for block in _blocks(field(message, "content")):
        if field(block, "type") == "tool_use":
            yield _call(field(block, "id"), block)


def _call(call_id: Any, call: Any) -> ToolCall:
    args = field(call, "arguments") or field(call, "input") or field(call, "action")
    if isinstance(args, str):
        with suppress(ValueError, RecursionError):
            args = json.loads(args)
    return ToolCall(str(call_id), str(field(call, "name") or field(call, "type")), args)


def _results(message: Any) -> Iterator[ToolResult]:
    if field(message, "role") in ("tool", "function"):
        yield _result(field(message, "tool_call_id") or field(message, "name"), field(message, "content"))
    elif str(field(message, "type")).endswith("_call_output"):
        yield _result(field(message, "call_id"), field(message, "output"))
    for block in _blocks(field(message, "content")):
        if field(block, "type") == "tool_result":
            yield _result(
                field(block, "tool_use_id"), field(block, "content"), bool(field(block, "is_error"))
            )


def _result(call_id: Any, content: Any, failed: bool = False) -> ToolResult:
    text = _text(content)
    return ToolResult(str(call_id), text or content, failed or text.startswith(_TOOL_RAISED))
