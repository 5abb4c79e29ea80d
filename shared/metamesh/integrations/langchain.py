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
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import get_runtime
from langgraph.types import Command

from metamesh.agent import messages
from metamesh.agent.publisher import Publisher
from metamesh.agent.recent import Recent
from metamesh.agent.sessions import Session
from metamesh.integrations.attachment import attach
from metamesh.integrations.escalations import EscalationHandler
from metamesh.integrations.langchain_callbacks import graph_watcher
from metamesh.integrations.langchain_models import lookup
from metamesh.integrations.langchain_turns import ModelTurn, from_monitor, has_media, text_of
from metamesh.integrations.run import Run
from metamesh.integrations.steps import ToolExecution, tool_names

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
    `retry_model` is asked once more for a reply that is empty or garbled.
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
        retry_model: str | None = None,
    ) -> None:
        self._safe_to_repeat = tool_names(safe_to_repeat)
        self._attachment = attach(
            client, labels, on_escalate, models, lookup(), review_seconds, max_revisions, retry_model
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
            turn = ModelTurn(run, request)
            for each in turn.requests():
                with turn.trying():
                    turn.response = handler(each)
            return turn.response

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        with self._watching(request.state) as run:
            turn = ModelTurn(run, request)
            for each in turn.requests():
                with turn.trying():
                    turn.response = await handler(each)
            return turn.response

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
            run.notes.add(*rejected, from_monitor(feedback))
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
            if not (run := self._runs.get(run_id)):
                continues = messages.continues(state.get("messages") or [])
                run = self._runs[run_id] = Run(self._attachment, run_id, _task(state), continues, _session())
                run.step_numbers = count(done := _tool_calls_done(state))
                if done:
                    run.tool_called(repeatable=False)
            return run

    @contextmanager
    def _watching(self, state: Mapping[str, Any]) -> Iterator[Run]:
        run = self._run(state)

        def failed(error: BaseException) -> None:
            run.end(success=False, error=error)
            self._runs.pop(run.id, None)

        # In every hook, as a run that is resumed does not pass through `before_agent`.
        self._graphs.watch(run, failed)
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


def _session() -> Session:
    """LangSmith reads a thread from the metadata under three names. A user has no one place."""
    config, runtime = get_config(), get_runtime()
    given = {**config.get("metadata", {}), **config.get("configurable", {})}
    threads = [given.get(name) for name in ("thread_id", "session_id", "conversation_id")]
    signed_in = messages.field(messages.field(runtime.server_info, "user"), "identity")
    users = [given.get("user_id"), messages.field(runtime.context, "user_id"), signed_in]
    return Session.of(*(next((each for each in ids if each is not None), None) for ids in (threads, users)))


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
    return text_of(reply) if reply and output == "" else output, messages.logprobs(reply)


def _is_media(state: Mapping[str, Any]) -> bool:
    """The mesh cannot read an answer that is an image or a sound, with no text."""
    return bool(state["messages"]) and messages.graph_output(state) == "" and has_media(state["messages"][-1])


def _observe(result: Any) -> tuple[Any, bool]:
    if isinstance(result, Command):
        update = result.update if isinstance(result.update, dict) else {}
        said = [messages.text(message) for message in update.get("messages") or ()]
        return update | {"messages": said}, False
    return getattr(result, "content", result), getattr(result, "status", None) == "error"
