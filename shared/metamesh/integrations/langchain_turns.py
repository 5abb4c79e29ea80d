"""One turn of a LangChain agent's model: the fallback, the agent's own model, and any second try."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.errors import GraphBubbleUp

from metamesh.agent import messages
from metamesh.agent.messages import field
from metamesh.integrations.langchain_callbacks import ModelsCalled, models_called
from metamesh.integrations.run import Run
from metamesh.integrations.switches import Fallback
from metamesh.integrations.usage import Tokens


class ModelTurn:
    """Send each of `requests` within `trying`, and set `response` to what comes back."""

    response: ModelResponse[Any]

    def __init__(self, run: Run, request: ModelRequest[Any]) -> None:
        if feedback := run.feedback():
            run.notes.add(from_monitor(feedback))
        self._run, self._request = run, request.override(messages=run.notes.among(request.messages))
        self._fallback: Fallback | None = None
        self._answered = self._streamed = False

    def requests(self) -> Iterator[ModelRequest[Any]]:
        run, own = self._run, self._request.model
        if fallback := run.fallback(own, run.client.model or _name(own)):
            yield self._for(fallback)
        if not self._answered:
            run.answered(None, _name(own))
            yield self._for(None)
        reply = self.response.result[-1] if self.response.result else None
        may_repeat = isinstance(reply, AIMessage) and not (self._streamed or _is_more_than_text(reply))
        if may_repeat and (second := run.second_try(text_of(reply), own)):
            yield self._for(second)

    @contextmanager
    def trying(self) -> Iterator[None]:
        """Swallows the error of any model but the agent's own."""
        try:
            with models_called() as called:
                yield
        except Exception as error:
            if self._fallback is None or isinstance(error, GraphBubbleUp):
                raise
            self._fallback.switch.failed(error)
        else:
            self._answered, self._streamed = True, called.streamed
            self._count(called)

    def _for(self, fallback: Fallback | None) -> ModelRequest[Any]:
        self._fallback = fallback
        return self._request.override(model=fallback.model) if fallback else self._request

    def _count(self, called: ModelsCalled) -> None:
        run, (switch, model) = self._run, self._fallback or (None, self._request.model)
        # Middleware that is listed later may have turned to another model.
        traced_as = model._get_ls_params().get("ls_model_name") if isinstance(model, BaseChatModel) else None
        replaced = traced_as and called.answered and traced_as not in called.answered
        run.answered(switch, _name(model), called.answered[-1] if replaced else None)
        for reply in self.response.result:
            if isinstance(reply, AIMessage):
                run.usage.add(_tokens(reply), _finish_reason(reply))
                _publish_hosted_steps(run, reply.content_blocks)


def from_monitor(feedback: str) -> HumanMessage:
    return HumanMessage(feedback, name=messages.MONITOR)


def text_of(reply: Any) -> str:
    """OpenAI puts a refusal beside the text, in one place for each of its APIs."""
    holders = [reply.additional_kwargs, *(reply.content if isinstance(reply.content, list) else ())]
    return str(reply.text or next(filter(None, (field(holder, "refusal") for holder in holders)), ""))


def has_media(reply: Any) -> bool:
    kinds = {block["type"] for block in reply.content_blocks}
    beside = any(reply.additional_kwargs.get(name) for name in ("audio", "images"))
    return beside or not kinds.isdisjoint({"image", "audio", "video", "file"})


def _is_more_than_text(reply: AIMessage) -> bool:
    return bool(reply.tool_calls or reply.invalid_tool_calls) or has_media(reply)


def _name(model: Any) -> str | None:
    names = (getattr(model, each, None) for each in ("model_name", "model", "model_id", "deployment_name"))
    return next((name for name in names if name and isinstance(name, str)), None)


def _tokens(reply: AIMessage) -> Tokens:
    counts: Mapping[str, Any] = reply.usage_metadata or {}
    cached = field(counts.get("input_token_details"), "cache_read")
    details = reply.response_metadata
    cost = details.get("cost", field(details.get("token_usage"), "cost"))
    return Tokens(counts.get("input_tokens"), counts.get("output_tokens"), cached, cost)


def _finish_reason(reply: AIMessage) -> str | None:
    """LangChain leaves it under each provider's own name."""
    details = reply.response_metadata
    reasons = [field(details.get("incomplete_details"), "reason")]
    reasons += [details.get(name) for name in ("finish_reason", "stop_reason", "stopReason", "done_reason")]
    return next((str(reason) for reason in reasons if reason), None)


def _publish_hosted_steps(run: Run, blocks: list[Any]) -> None:
    calls = {block.get("id"): block for block in blocks if block["type"] == "server_tool_call"}
    for block in blocks:
        if block["type"] == "server_tool_result" and (call := calls.get(block.get("tool_call_id"))):
            run.tool_called(repeatable=False)
            # Each tool of an MCP server is called `remote_mcp`.
            tool = call.get("extras", {}).get("tool_name") or call["name"]
            failed = block.get("status") == "error"
            run.finished_step(tool, call.get("args"), block.get("output", block.get("status")), failed)
