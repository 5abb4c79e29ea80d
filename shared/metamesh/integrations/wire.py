"""Requests and replies of OpenAI's Chat Completions and Responses APIs, as JSON or as an SDK's objects.

LiteLLM gives every provider's replies in these shapes. Its proxy also takes Anthropic's requests.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel

from metamesh.agent import messages
from metamesh.agent.messages import field
from metamesh.agent.sessions import Session
from metamesh.integrations.notes import FEEDBACK
from metamesh.integrations.usage import Tokens

# How the OpenAI Agents SDK tells a model that a tool raised.
_TOOL_RAISED = "An error occurred while running the tool"
# Ids of the tools that Anthropic runs itself. LiteLLM lists them with the calls that the agent is to run.
_HOSTED_IDS = ("srvtoolu_", "mcptoolu_")
_ARGUMENTS = ("arguments", "input", "action", "operation", "queries", "code", "revised_prompt")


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
    """`results` are those of hosted tools, by call id. A `queued` reply is still being written.

    A reply that waits for an approval, or has an image and no text, is not an answer that the mesh can read.
    """

    id: str | None
    text: str
    calls: list[ToolCall]
    results: dict[str, ToolResult]
    finish_reason: str | None
    tokens: Tokens
    logprobs: list[float] | None
    is_answer: bool
    queued: bool = False

    @property
    def open_calls(self) -> list[ToolCall]:
        """Those that the agent is to run."""
        return [call for call in self.calls if call.id not in self.results]


def read_turn(request: Mapping[str, Any]) -> Turn:
    history = request.get("messages") or request.get("input") or []
    if isinstance(history, str):
        return Turn(history, [], [])
    # LiteLLM logs a request with the mesh's feedback in it.
    history = [message for message in history if not _is_feedback(message)]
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


def read_session(request: Mapping[str, Any]) -> Session:
    conversation, metadata = request.get("conversation"), request.get("metadata")
    return Session.of(
        field(metadata, "session_id") or field(conversation, "id") or conversation or None,
        request.get("safety_identifier") or request.get("user") or field(metadata, "user_id"),
    )


def read_error(body: Any) -> str:
    """Why a reply reports a failure, such as `server_error`."""
    error = field(body, "error")
    return str(field(error, "code") or field(error, "type") or field(body, "status") or "no reply")


def forced_tool(request: Mapping[str, Any]) -> str | None:
    """The request's only tool, if `tool_choice` makes the model call it."""
    choice, tools = request.get("tool_choice"), _blocks(request.get("tools"))
    if not isinstance(choice, Mapping) or len(tools) != 1:
        return None
    return _name(tools[0]) if choice.get("type") == "any" else _name(choice)


def is_failure(body: Any) -> bool:
    has_items = field(body, "output") is not None and field(body, "status") not in ("failed", "cancelled")
    return not (field(body, "choices") or has_items)


def read_reply(body: Any) -> Reply | None:
    """None if it reports a failure."""
    if is_failure(body):
        return None
    if choices := field(body, "choices"):
        return _chat_reply(body, choices[0])
    return _responses_reply(body, [_as_sent(item) for item in field(body, "output")])


def _as_sent(item: Any) -> Any:
    """Without the defaults that an SDK adds, so that a step reads the same whole or streamed."""
    return item.model_dump(exclude_unset=True, warnings=False) if isinstance(item, BaseModel) else item


def _chat_reply(body: Any, choice: Any) -> Reply:
    message = field(choice, "message")
    audio, calls = field(message, "audio"), list(_calls(message))
    said = [field(message, "content"), field(message, "refusal"), field(audio, "transcript")]
    text = next(filter(None, map(_text, said)), "")
    return Reply(
        field(body, "id"),
        text,
        calls,
        {c.id: ToolResult(c.id, "completed", False) for c in calls if c.id.startswith(_HOSTED_IDS)},
        field(choice, "finish_reason"),
        _tokens(field(body, "usage")),
        messages.logprobs(choice),
        is_answer=bool(text) or not (audio or field(message, "images")),
    )


def _responses_reply(body: Any, items: list[Any]) -> Reply:
    # A model may talk between its hosted tool calls. Its answer is the last message.
    answer = next((item for item in reversed(items) if field(item, "type") == "message"), None)
    text = _text(field(answer, "content"))
    reason = field(field(body, "incomplete_details"), "reason") or "stop"
    has_image = any(
        field(item, "type") == "image_generation_call" and field(item, "result") for item in items
    )
    needs_approval = any(field(item, "type") == "mcp_approval_request" for item in items)
    return Reply(
        field(body, "id"),
        text,
        [call for item in items for call in _calls(item)],
        {result.call_id: result for item in items for result in (*_results(item), *_own_result(item))},
        "length" if reason == "max_output_tokens" else reason,
        _tokens(field(body, "usage")),
        messages.logprobs(answer),
        is_answer=not needs_approval and (bool(text) or not has_image),
        queued=field(body, "status") in ("queued", "in_progress"),
    )


def _tokens(usage: Any) -> Tokens:
    """DeepSeek has a name of its own for cached tokens, and OpenRouter sends a cost."""
    details = field(usage, "prompt_tokens_details") or field(usage, "input_tokens_details")
    cached = field(details, "cached_tokens")
    return Tokens(
        field(usage, "prompt_tokens") or field(usage, "input_tokens"),
        field(usage, "completion_tokens") or field(usage, "output_tokens"),
        field(usage, "prompt_cache_hit_tokens") if cached is None else cached,
        field(usage, "cost"),
    )


def _is_feedback(message: Any) -> bool:
    return field(message, "role") == "user" and _text(field(message, "content")).startswith(FEEDBACK)


def _name(tool: Any) -> str | None:
    name: str | None = field(field(tool, "function") or field(tool, "custom") or tool, "name")
    return name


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
    if str(field(message, "type")).endswith("_call"):
        yield _call(field(message, "call_id") or field(message, "id"), message)
    for block in _blocks(field(message, "content")):
        if field(block, "type") == "tool_use":
            yield _call(field(block, "id"), block)


def _call(call_id: Any, call: Any) -> ToolCall:
    args = next(filter(None, (field(call, name) for name in _ARGUMENTS)), None)
    if isinstance(args, str):
        with suppress(ValueError, RecursionError):
            args = json.loads(args)
    return ToolCall(str(call_id), str(field(call, "name") or field(call, "type")), args)


def _results(message: Any) -> Iterator[ToolResult]:
    if field(message, "role") in ("tool", "function"):
        yield _result(field(message, "tool_call_id") or field(message, "name"), field(message, "content"))
    elif field(message, "call_id") and str(field(message, "type")).endswith("_output"):
        yield _result(field(message, "call_id"), field(message, "output") or field(message, "tools") or "")
    for block in _blocks(field(message, "content")):
        if field(block, "type") == "tool_result":
            yield _result(
                field(block, "tool_use_id"), field(block, "content"), bool(field(block, "is_error"))
            )


def _own_result(item: Any) -> Iterator[ToolResult]:
    """A hosted call with no `call_id` holds its own result. Where that is not sent, its status stands in."""
    if str(field(item, "type")).endswith("_call") and not field(item, "call_id"):
        status, error = field(item, "status") or "completed", field(item, "error")
        given = [error, *(field(item, name) for name in ("output", "outputs", "results")), status]
        content = next(each for each in given if each is not None)
        yield _result(field(item, "id"), content, bool(error) or status == "failed")


def _result(call_id: Any, content: Any, failed: bool = False) -> ToolResult:
    text = _text(content)
    return ToolResult(str(call_id), text or content, failed or text.startswith(_TOOL_RAISED))
