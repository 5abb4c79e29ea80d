"""Calling the user's handler for `escalate`, whether or not a run is going on."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from metamesh.agent.calling import resolved
from metamesh.agent.publisher import Publisher
from metamesh.agent.warnings import log
from metamesh.events.mesh import Action, RecoveryAction

EscalationHandler = Callable[[Action], object]


class Escalations:
    """An async handler runs on the agent's event loop if that is running; any other gets a thread."""

    def __init__(self, client: Publisher, handler: EscalationHandler | None) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        self._client, self._handler = client, handler
        inbox = client._inbox
        if handler or not inbox.intercept:
            inbox.intercept = self._intercept
        for action in inbox.take(lambda action: action.action is RecoveryAction.ESCALATE):
            self._intercept(action)

    def _intercept(self, action: Action) -> bool:
        if action.action is not RecoveryAction.ESCALATE:
            return False
        handler, loop = self._handler, self.loop
        if handler is None:
            self._client.report(action, "declined", "the agent has no on_escalate handler")
        elif inspect.iscoroutinefunction(handler) and loop and loop.is_running():
            handled = asyncio.run_coroutine_threadsafe(handler(action), loop)
            handled.add_done_callback(lambda _: self._report(action, handled))
        else:
            threading.Thread(target=self._call, args=(handler, action), name="metamesh-escalate").start()
        return True

    def _call(self, handler: EscalationHandler, action: Action) -> None:
        handled: Future[Any] = Future()
        try:
            handled.set_result(asyncio.run(resolved(handler(action))))
        except Exception as error:
            handled.set_exception(error)
        self._report(action, handled)

    def _report(self, action: Action, handled: Future[Any]) -> None:
        if handled.cancelled():
            self._client.report(action, "failed", "on_escalate was cancelled")
        elif error := handled.exception():
            log.error("metamesh: on_escalate failed", exc_info=error)
            self._client.report(action, "failed", f"on_escalate raised {type(error).__name__}")
        else:
            self._client.report(action, "applied")
