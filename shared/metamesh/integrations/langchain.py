"""metamesh for LangChain and LangGraph: `create_agent(..., middleware=[MetameshMiddleware("name")])`."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse, hook_config
from langchain.agents.middleware.types import OmitFromInput, PrivateStateAttr
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from metamesh.agent import messages
from metamesh.agent.publisher import Publisher
from metamesh.agent.recent import Recent
from metamesh.integrations.escalations import EscalationHandler
from metamesh.integrations.langchain_callbacks import graph_watcher
from metamesh.integrations.langchain_models import lookup
from metamesh.integrations.run import Run, attach
from metamesh.integrations.steps import ToolExecution, tool_names
from metamesh.integrations.switches import FollowedSwitch

__all__ = ["MetameshMiddleware"]

# A run that is interrupted may never come back, so only this many are remembered.
MAX_OPEN_RUNS = 10_000

Update = dict[str, Any] | None
ToolResult = ToolMessage | Command[Any]


class _State(AgentState[Any]):
    metamesh_run_id: NotRequired[Annotated[str, PrivateStateAttr]]
    metamesh_output_id: NotRequired[Annotated[str, OmitFromInput]]


class MetameshMiddleware(AgentMiddleware[_State, Any, Any]):
    """Publishes an agent's runs and carries out the mesh's actions. `client` is a client or an agent name.

    `models` maps the fallback names in the mesh's policy to models. With `review_seconds`, each answer
    waits that long for an action about it, and is revised at most `max_revisions` times. A stalled tool
    is called again only if it is in `safe_to_repeat`, or its metadata has `readOnlyHint` or `idempotentHint`.
    List it first, so that it sees what the other middleware makes of errors and answers.
    """

    state_schema = _State

    def __init__(
        self,
        client: Publisher | str,
        *,
        labels: Mapping[str, str] | None = None,
        on_escalate: EscalationHandler | None = None,
        models: Mapping[str, BaseChatModel | str] | None = None,
        review_seconds: float = 0.0,
        max_revisions: int = 2,
        safe_to_repeat: Iterable[str] = (),
    ) -> None:
        self._safe_to_repeat = tool_names(safe_to_repeat)
        self._attachment = attach(
            client, labels, on_escalate, models, lookup(), review_seconds, max_revisions
        )
        self.client = self._attachment.client
        self._runs: Recent[str, Run] = Recent(MAX_OPEN_RUNS)
        self._graphs = graph_watcher()
        self._lock = threading.Lock()

    def before_agent(self, state: _State, runtime: Any) -> Update:
        run_id = self.client._new_id()
        with self._watching({**state, "metamesh_run_id": run_id}) as run:
            run.start(None)
        return {"metamesh_run_id": run_id}

    async def abefore_agent(self, state: _State, runtime: Any) -> Update:
        self._attachment.escalations.loop = asyncio.get_running_loop()
        return self.before_agent(state, runtime)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        with self._watching(request.state) as run:
            request = _with_feedback(run, request)
            if fallback := run.fallback(request.model):
                with _falling_back(fallback.switch.failed):
                    return _counted(run, fallback.switch, handler(request.override(model=fallback.model)))
            run.answered(None, _name(request.model))
            return _counted(run, None, handler(request))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        with self._watching(request.state) as run:
            request = _with_feedback(run, request)
            if fallback := run.fallback(request.model):
                with _falling_back(fallback.switch.failed):
                    response = await handler(request.override(model=fallback.model))
                    return _counted(run, fallback.switch, response)
            run.answered(None, _name(request.model))
            return _counted(run, None, await handler(request))

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]
    ) -> ToolResult:
        with self._watching(request.state) as run:
            return self._step(run, request).call_sync(lambda: handler(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        with self._watching(request.state) as run:
            return await self._step(run, request).call(lambda: handler(request))

    @hook_config(can_jump_to=["model"])
    def after_agent(self, state: _State, runtime: Any) -> Update:
        with self._watching(state) as run:
            return self._conclude(run, state, None if _is_media(state) else run.review_sync(*_answer(state)))

    @hook_config(can_jump_to=["model"])
    async def aafter_agent(self, state: _State, runtime: Any) -> Update:
        with self._watching(state) as run:
            return self._conclude(run, state, None if _is_media(state) else await run.review(*_answer(state)))

    def _conclude(self, run: Run, state: _State, feedback: str | None) -> Update:
        if feedback:
            # The rejected answer, and what was wrong with it, are for the model alone.
            rejected = [last for last in state["messages"][-1:] if isinstance(last, AIMessage)]
            run.notes.add(*rejected, _from_monitor(feedback))
            return {"messages": [RemoveMessage(str(each.id)) for each in rejected], "jump_to": "model"}
        if _is_media(state):
            run.end(success=True)
        else:
            run.finish(*_answer(state))
        self._runs.pop(run.id, None)
        return {"metamesh_output_id": run.output_id}

    def _run(self, state: Mapping[str, Any]) -> Run:
        """The id is in the graph's state, so a run that another process began can go on here."""
        run_id = state.get("metamesh_run_id") or self.client._new_id()
        with self._lock:
            if run_id not in self._runs:
                continues = messages.continues(state.get("messages") or [])
                self._runs[run_id] = Run(self._attachment, run_id, _task(state), continues)
                self._runs[run_id].step_numbers = count(_tool_calls_done(state))
                self._runs[run_id].has_side_effects = _tool_calls_done(state) > 0
            return self._runs[run_id]

    @contextmanager
    def _watching(self, state: Mapping[str, Any]) -> Iterator[Run]:
        run = self._run(state)

        def failed(error: BaseException) -> None:
            run.end(success=False)
            self._runs.pop(run.id, None)

        # In every hook, as a run that is resumed does not pass through `before_agent`.
        self._graphs.watch(failed)
        with run.usage.working():
            yield run

    def _step(self, run: Run, request: ToolCallRequest) -> ToolExecution:
        name, marks = request.tool_call["name"], getattr(request.tool, "metadata", None) or {}
        safe = name in self._safe_to_repeat or True in (
            marks.get("readOnlyHint"),
            marks.get("idempotentHint"),
        )
        return ToolExecution(
            run, name, request.tool_call["args"], _observe, (GraphBubbleUp,), repeatable=safe
        )


@contextmanager
def _falling_back(failed: Callable[[Exception], None]) -> Iterator[None]:
    try:
        yield
    except GraphBubbleUp:
        raise
    except Exception as error:
        failed(error)


def _with_feedback(run: Run, request: ModelRequest[Any]) -> ModelRequest[Any]:
    if feedback := run.feedback():
        run.notes.add(_from_monitor(feedback))
    return request.override(messages=run.notes.among(request.messages))


def _counted(run: Run, switch: FollowedSwitch | None, response: ModelResponse[Any]) -> ModelResponse[Any]:
    if switch:
        run.answered(switch, None)
    for reply in response.result:
        if isinstance(reply, AIMessage):
            tokens: Mapping[str, Any] = reply.usage_metadata or {}
            run.usage.add(tokens.get("input_tokens"), tokens.get("output_tokens"), _finish_reason(reply))
            _publish_hosted_steps(run, reply.content_blocks)
    return response


def _publish_hosted_steps(run: Run, blocks: list[Any]) -> None:
    calls = {block["id"]: block for block in blocks if block["type"] == "server_tool_call"}
    for block in blocks:
        if block["type"] == "server_tool_result" and (call := calls.get(block["tool_call_id"])):
            run.has_side_effects = True
            # Each tool of an MCP server is called `remote_mcp`.
            tool = call.get("extras", {}).get("tool_name") or call["name"]
            failed = block.get("status") == "error"
            run.finished_step(tool, call.get("args"), block.get("output", block.get("status")), failed)


def _finish_reason(reply: AIMessage) -> str | None:
    """LangChain leaves it under each provider's own name."""
    details = reply.response_metadata
    reasons = [messages.field(details.get("incomplete_details"), "reason")]
    reasons += [details.get(name) for name in ("finish_reason", "stop_reason", "stopReason", "done_reason")]
    return next((str(reason) for reason in reasons if reason), None)


def _from_monitor(feedback: str) -> HumanMessage:
    return HumanMessage(feedback, name=messages.MONITOR)


def _name(model: Any) -> str | None:
    name = (
        getattr(model, "model_name", None)
        or getattr(model, "model", None)
        or getattr(model, "model_id", None)
    )
    return name if isinstance(name, str) else None


def _this_turn(state: Mapping[str, Any]) -> list[Any]:
    history = state.get("messages") or []
    return list(history[messages.last_prompt(history) or 0 :])


def _task(state: Mapping[str, Any]) -> str | None:
    return next((str(m.text) for m in _this_turn(state)[:1] if isinstance(m, HumanMessage)), None)


def _tool_calls_done(state: Mapping[str, Any]) -> int:
    return sum(isinstance(message, ToolMessage) for message in _this_turn(state))


def _answer(state: Mapping[str, Any]) -> tuple[Any, list[float] | None]:
    reply = next((m for m in reversed(state["messages"]) if isinstance(m, AIMessage)), None)
    output = messages.graph_output(state)
    if reply and output == "":
        # OpenAI puts a refusal beside the text, in one place for each of its APIs.
        holders = [reply.additional_kwargs, *(reply.content if isinstance(reply.content, list) else ())]
        output = next(filter(None, (messages.field(holder, "refusal") for holder in holders)), "")
    return output, messages.logprobs(reply)


def _is_media(state: Mapping[str, Any]) -> bool:
    """The mesh cannot read an answer that is an image or a sound, with no text."""
    if not state["messages"] or messages.graph_output(state) != "":
        return False
    reply = state["messages"][-1]
    beside = any(reply.additional_kwargs.get(name) for name in ("audio", "images"))
    return beside or any(
        block["type"] in ("image", "audio", "video", "file") for block in reply.content_blocks
    )


def _observe(result: Any) -> tuple[Any, bool]:
    if isinstance(result, Command):
        update = result.update if isinstance(result.update, dict) else {}
        said = [messages.text(message) for message in update.get("messages") or ()]
        return update | {"messages": said}, False
    return getattr(result, "content", result), getattr(result, "status", None) == "error"
