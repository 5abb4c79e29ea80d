"""What middleware is not told, from LangChain's callbacks: that a graph has failed."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp

from metamesh.agent.recent import Recent

# LangChain reports no end for some work that is abandoned.
MAX_RUNNING = 100_000


class _Running(NamedTuple):
    parent: UUID | None
    is_node: bool


class GraphWatcher(BaseCallbackHandler):
    """Callbacks name each chain that runs, and its parent. A graph is the parent of its nodes."""

    run_inline = True
    ignore_llm = ignore_chat_model = ignore_retry = ignore_custom_event = True

    def __init__(self) -> None:
        self._running: Recent[UUID, _Running] = Recent(MAX_RUNNING)
        self._on_failure: Recent[UUID, Callable[[BaseException], None]] = Recent(MAX_RUNNING)

    def watch(self, on_failure: Callable[[BaseException], None]) -> None:
        """Call this within a node, to hear if its graph fails."""
        callbacks = (var_child_runnable_config.get() or {}).get("callbacks")
        current = getattr(callbacks, "parent_run_id", None)
        while current and (running := self._running.get(current)):
            current = running.parent
            if running.is_node and current:
                self._on_failure[current] = on_failure
                return

    def on_chain_start(
        self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, tags: Any = None, **__: Any
    ) -> None:
        is_node = any(tag.startswith("graph:step:") for tag in tags or ())
        self._running[run_id] = _Running(parent_run_id, is_node)

    def on_chain_end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._running.pop(run_id, None)
        self._on_failure.pop(run_id, None)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        on_failure = self._on_failure.get(run_id)
        self.on_chain_end(run_id=run_id)
        # Neither a pause nor a caller who stops reading the stream is the agent's failure.
        if on_failure and not isinstance(error, GraphBubbleUp | GeneratorExit):
            on_failure(error)


@cache
def graph_watcher() -> GraphWatcher:
    """Middleware cannot add a callback to its graph, so one is added to all that the process runs."""
    watcher = GraphWatcher()
    register_configure_hook(ContextVar("metamesh_graph_watcher", default=watcher), inheritable=True)
    return watcher
