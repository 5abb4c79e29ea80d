"""What middleware is not told, from LangChain's callbacks: failed graphs, retrievers and models called."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp

from metamesh.agent.recent import Recent
from metamesh.integrations.run import Run

# LangChain reports no end for some work that is abandoned.
MAX_RUNNING = 100_000


class _Running(NamedTuple):
    parent: UUID | None
    is_node: bool = False
    # A retriever's name and query.
    retrieval: tuple[str, str] | None = None


class _Graph(NamedTuple):
    run: Run
    on_failure: Callable[[BaseException], None]


@dataclass
class ModelsCalled:
    """`answered` names the models that gave a reply, in order. If `streamed`, the caller has seen it."""

    streamed: bool
    started: dict[UUID, str] = field(default_factory=dict)
    answered: list[str] = field(default_factory=list)


_models_called: ContextVar[ModelsCalled | None] = ContextVar("metamesh_models_called", default=None)


def _callbacks() -> Any:
    return (var_child_runnable_config.get() or {}).get("callbacks")


@contextmanager
def models_called() -> Iterator[ModelsCalled]:
    # The handlers behind `stream_mode="messages"` and `astream_events` have this method.
    streamed = any(hasattr(each, "tap_output_iter") for each in getattr(_callbacks(), "handlers", ()))
    token = _models_called.set(called := ModelsCalled(streamed))
    try:
        yield called
    finally:
        _models_called.reset(token)


class GraphWatcher(BaseCallbackHandler):
    """Callbacks name each chain, tool and retriever that runs, and its parent. A node's parent is a graph."""

    run_inline = True
    ignore_retry = ignore_custom_event = True

    def __init__(self) -> None:
        self._running: Recent[UUID, _Running] = Recent(MAX_RUNNING)
        self._graphs: Recent[UUID, _Graph] = Recent(MAX_RUNNING)

    def watch(self, run: Run, on_failure: Callable[[BaseException], None]) -> None:
        """Call this within a node, to say that its graph is `run`."""
        for _, running in self._ancestors(getattr(_callbacks(), "parent_run_id", None)):
            if running.is_node and running.parent:
                self._graphs[running.parent] = _Graph(run, on_failure)
                return

    def on_chain_start(
        self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, tags: Any = None, **__: Any
    ) -> None:
        is_node = any(tag.startswith("graph:step:") for tag in tags or ())
        self._running[run_id] = _Running(parent_run_id, is_node)

    def on_chain_end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._running.pop(run_id, None)
        self._graphs.pop(run_id, None)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        graph = self._graphs.get(run_id)
        self.on_chain_end(run_id=run_id)
        # Neither a pause nor a caller who stops reading the stream is the agent's failure.
        if graph and not isinstance(error, GraphBubbleUp | GeneratorExit):
            graph.on_failure(error)

    on_tool_start = on_chain_start
    on_tool_end = on_tool_error = on_chain_end

    def on_retriever_start(
        self, serialized: Any, query: str, *, run_id: UUID, parent_run_id: UUID | None = None, **more: Any
    ) -> None:
        self._running[run_id] = _Running(parent_run_id, retrieval=(more.get("name") or "retriever", query))

    def on_retriever_end(self, documents: Sequence[Document], *, run_id: UUID, **_: Any) -> None:
        self._retrieved(run_id, [getattr(each, "page_content", each) for each in documents], False)

    def on_retriever_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._retrieved(run_id, f"{type(error).__name__}: {error}", True)

    def on_chat_model_start(self, *_: Any, run_id: UUID, metadata: Any = None, **__: Any) -> None:
        if (called := _models_called.get()) and (name := (metadata or {}).get("ls_model_name")):
            called.started[run_id] = name

    def on_llm_new_token(self, *_: Any, **__: Any) -> None:
        if called := _models_called.get():
            called.streamed = True

    def on_llm_end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        if (called := _models_called.get()) and run_id in called.started:
            called.answered.append(called.started[run_id])

    def _ancestors(self, run_id: UUID | None) -> Iterator[tuple[UUID, _Running]]:
        while run_id and (running := self._running.get(run_id)):
            yield run_id, running
            run_id = running.parent

    def _retrieved(self, run_id: UUID, observation: Any, failed: bool) -> None:
        if not ((ended := self._running.pop(run_id, None)) and ended.retrieval):
            return
        name, query = ended.retrieval
        for ancestor, running in self._ancestors(ended.parent):
            # A retriever that calls others is one step.
            if running.retrieval:
                return
            if graph := self._graphs.get(ancestor):
                graph.run.finished_step(name, {"query": query}, observation, failed)
                return


@cache
def graph_watcher() -> GraphWatcher:
    """Middleware cannot add a callback to its graph, so one is added to all that the process runs."""
    watcher = GraphWatcher()
    register_configure_hook(ContextVar("metamesh_graph_watcher", default=watcher), inheritable=True)
    return watcher
