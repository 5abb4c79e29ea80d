"""A tool call as a step, which `abort` can cut short, and `retry` can start again if that is safe."""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent import futures
from typing import Any, TypeVar

from metamesh.agent.plain import clipped
from metamesh.events.mesh import Action, DetectionKind, RecoveryAction
from metamesh.integrations.run import MAX_STEP_TEXT, Run

T = TypeVar("T")

# A result's observation, and whether it is an error.
Observe = Callable[[Any], tuple[Any, bool]]


def tool_names(names: Iterable[str]) -> frozenset[str]:
    """The `safe_to_repeat` option. One string would otherwise be read as its letters."""
    given = list(names)
    if isinstance(names, str) or not all(isinstance(name, str) for name in given):
        raise TypeError('safe_to_repeat: expected the names of tools, such as ["search"]')
    return frozenset(given)


class ToolExecution:
    """`pauses` are the exceptions with which a framework suspends a call, as for an approval."""

    def __init__(
        self,
        run: Run,
        tool: str,
        args: Any,
        observe: Observe,
        pauses: tuple[type[BaseException], ...],
        *,
        repeatable: bool,
    ) -> None:
        self._run, self._tool, self._args = run, tool, clipped(args, MAX_STEP_TEXT)
        self._observe, self._pauses, self._repeatable = observe, pauses, repeatable
        run.tool_called(repeatable)

    async def call(self, tool: Callable[[], Awaitable[T]]) -> T:
        while True:
            self._begin()
            running = asyncio.ensure_future(tool())
            try:
                while not running.done():
                    with self._run.inbox.arrival() as arrival:
                        if self._retry_asked():
                            break
                        waits: list[asyncio.Future[Any]] = [running, asyncio.wrap_future(arrival)]
                        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
                else:
                    return self._returned(running.result())
            except BaseException as error:
                self._raised(error)
                if isinstance(error, asyncio.CancelledError) and running.cancel():
                    await asyncio.wait([running])
                raise
            finally:
                running.cancel()
                running.add_done_callback(lambda done: done.cancelled() or done.exception())

    def call_sync(self, tool: Callable[[], T]) -> T:
        """A thread cannot be stopped, so a call that is given up runs on, and its result is not used."""
        while True:
            self._begin()
            running = _in_thread(tool)
            try:
                while not running.done():
                    with self._run.inbox.arrival() as arrival:
                        if self._retry_asked():
                            break
                        waits: list[futures.Future[Any]] = [running, arrival]
                        futures.wait(waits, return_when=futures.FIRST_COMPLETED)
                else:
                    return self._returned(running.result())
            except BaseException as error:
                self._raised(error)
                raise

    def _begin(self) -> None:
        run = self._run
        run.check_abort()
        if not run.steps_running:
            for late in run.take(lambda action: action.action is RecoveryAction.RETRY):
                run.client.report(late, "declined", "the tool call had finished")
        self._index = next(run.step_numbers)
        run.steps_running.add(self._index)
        self._started_id = run.client._new_id()
        self._publish(status="started", id=self._started_id)

    def _retry_asked(self) -> bool:
        self._run.check_abort()
        retries = self._run.take(self._is_my_retry)
        if not self._repeatable:
            for action in retries:
                why = f"{self._tool} is not marked safe to repeat, so its call was left running"
                self._run.client.report(action, "declined", why)
            return False
        for action in retries:
            self._run.client.report(action, "applied")
        if retries:
            self._finish(error="given up, to be tried again")
        return bool(retries)

    def _is_my_retry(self, action: Action) -> bool:
        """A retry is for the call that stalled, or else for the one that has run longest."""
        if action.action is not RecoveryAction.RETRY or action.output_id:
            return False
        if action.params.get("kind") == DetectionKind.STALL and action.cause_id:
            return action.cause_id == self._started_id
        return self._index == min(self._run.steps_running.copy(), default=None)

    def _returned(self, result: T) -> T:
        observation, failed = self._observe(result)
        self._finish(observation=clipped(observation, MAX_STEP_TEXT), error=failed or None)
        return result

    def _raised(self, error: BaseException) -> None:
        if isinstance(error, self._pauses):
            self._finish(observation="pending: the call is deferred")
        else:
            self._finish(error=clipped(f"{type(error).__name__}: {error}", MAX_STEP_TEXT))

    def _finish(self, **fields: Any) -> None:
        self._run.steps_running.discard(self._index)
        self._publish(**fields)

    def _publish(self, **fields: Any) -> None:
        self._run.step(self._tool, index=self._index, args=self._args, **fields)


def _in_thread(tool: Callable[[], T]) -> futures.Future[T]:
    running: futures.Future[T] = futures.Future()

    def work() -> None:
        try:
            running.set_result(tool())
        except BaseException as error:
            running.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(work,), name="metamesh-tool", daemon=True).start()
    return running
