"""Puts runs together from single model calls, which is all that a wrapped SDK or a proxy sees.

A reply that calls tools leaves its run open, and the request that brings their results goes on with it.
Any other reply is the run's output.
"""

import time
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from metamesh.agent.errors import RunAbortedError
from metamesh.agent.plain import clipped
from metamesh.agent.publisher import Publisher
from metamesh.events.codec import digest
from metamesh.integrations import wire
from metamesh.integrations.run import Attachment, Run
from metamesh.integrations.steps import MAX_STEP_TEXT
from metamesh.integrations.switches import FollowedSwitch

# An agent may never send a tool's result, so only this many calls are waited for.
MAX_WAITING = 1000
# Some servers number their tool calls, as in `call_0`. Ids of this length are taken to be unique.
UNIQUE_ID = 16


class _OpenToolCall(NamedTuple):
    run: Run
    call: wire.ToolCall


@contextmanager
def never_raising(client: Publisher) -> Iterator[None]:
    """A request or reply of an unforeseen shape must not become the agent's error."""
    try:
        yield
    except RunAbortedError:
        raise
    except Exception as error:
        client._warn("a model call could not be read", type(error).__name__)


class ModelCalls:
    """The model calls of one agent. Any thread may use it."""

    def __init__(self, attachment: Attachment) -> None:
        self.attachment, self.client = attachment, attachment.client
        self._waiting: OrderedDict[object, _OpenToolCall] = OrderedDict()

    def wait_for(self, run: Run, call: wire.ToolCall) -> None:
        self._waiting[_key(run.task, call.id)] = _OpenToolCall(run, call)
        if len(self._waiting) > MAX_WAITING:
            with suppress(KeyError):
                self._waiting.popitem(last=False)

    def pop(self, task: str | None, call_id: str) -> _OpenToolCall | None:
        return self._waiting.pop(_key(task, call_id), None)

    def run_id(self, calls: list[wire.ToolCall]) -> str | None:
        """From a run's first tool call, so that processes that each see a part of the run agree on it."""
        unique = calls and len(calls[0].id) >= UNIQUE_ID
        return digest(self.client.agent_name, calls[0].id).hex() if unique else None


def _key(task: str | None, call_id: str) -> object:
    return call_id if len(call_id) >= UNIQUE_ID else (task and task[:1000], call_id)


class ModelCall:
    """One request. Making it publishes the tool results that it brings, as steps."""

    def __init__(self, calls: ModelCalls, request: Mapping[str, Any]) -> None:
        self._calls, self._request = calls, request
        self._began, self._settled = time.monotonic(), False
        turn = wire.read_turn(request)
        waiting = [found for result in turn.fresh if (found := calls.pop(turn.task, result.call_id))]
        known_id = calls.run_id(turn.calls)
        self._is_first = not (waiting or known_id)
        self.run = (
            waiting[0].run
            if waiting
            else Run(calls.attachment, known_id or calls.client._new_id(), turn.task, wire.continues(request))
        )
        self.run.model = self.run.model or request.get("model")
        made = {call.id: call for call in (*turn.calls, *(found.call for found in waiting))}
        # With `previous_response_id`, a request holds no earlier calls to count.
        indexes = {call.id: index for index, call in enumerate(turn.calls)}
        for result in turn.fresh:
            if call := made.get(result.call_id):
                self._publish_step(call, result, indexes.get(call.id, next(self.run.step_numbers)))

    def with_feedback(self) -> dict[str, Any]:
        """The request with the mesh's feedback. The agent's own history is left as it is."""
        run, request = self.run, dict(self._request)
        try:
            feedback = run.feedback()
        except RunAbortedError:
            self.failed()
            raise
        if feedback:
            run.notes.add({"role": "user", "content": feedback})
        if "messages" in request:
            request["messages"] = run.notes.among(request["messages"])
        elif notes := run.notes.among([]):
            request |= _for_responses(request, notes)
        return request

    def answered(self, body: Any, switch: FollowedSwitch | None = None, seconds: float | None = None) -> None:
        """`switch` is given if the reply is its model's."""
        if self._settled:
            return
        if (reply := wire.read_reply(body)) is None:
            self.failed(switch, ValueError("the reply reports an error"))
            return
        run, final = self.run, self._final_call(reply)
        if switch:
            switch.answered()
        run.usage.add(reply.input_tokens, reply.output_tokens, reply.finish_reason)
        run.usage.spend(time.monotonic() - self._began if seconds is None else seconds)
        if self._is_first and not final:
            run.id = self._calls.run_id(reply.calls) or run.id
        self._settle(switch)
        if reply.calls and not final:
            for call in reply.calls:
                self._calls.wait_for(run, call)
        elif reply.pending:
            run.end(success=True)
        else:
            run.finish(final.args if final else reply.text, reply.logprobs, trace_id=reply.id)

    def failed(self, switch: FollowedSwitch | None = None, error: Exception | None = None) -> None:
        if self._settled:
            return
        if switch and error:
            switch.failed(error)
        self._settle(switch)
        self.run.end(success=False)

    def _settle(self, switch: FollowedSwitch | None) -> None:
        self._settled = True
        self.run.model = switch.name if switch else self._request.get("model")
        if self._is_first:
            self.run.publish_task(self.run.model)

    def _final_call(self, reply: wire.Reply) -> wire.ToolCall | None:
        """A call of the only tool, which the request named, is a way to get a structured answer."""
        forced = isinstance(self._request.get("tool_choice"), Mapping) and len(self._request["tools"]) == 1
        return reply.calls[0] if forced and reply.calls else None

    def _publish_step(self, call: wire.ToolCall, result: wire.ToolResult, index: int) -> None:
        self.run.step(
            call.tool,
            # A request that the agent sends again brings the same results.
            id=digest(self.run.id, call.id, index).hex(),
            index=index,
            args=clipped(call.args, MAX_STEP_TEXT),
            observation=clipped(result.observation, MAX_STEP_TEXT),
            error=result.failed or None,
        )


def _for_responses(request: Mapping[str, Any], notes: list[dict[str, str]]) -> dict[str, Any]:
    """The Responses API stores its input for later turns, but not its instructions."""
    if request.get("prompt") and not request.get("instructions"):
        # Here instructions could take the place of the stored prompt's own.
        given = request.get("input") or []
        return {
            "input": [*([{"role": "user", "content": given}] if isinstance(given, str) else given), *notes]
        }
    texts = [request.get("instructions"), *(note["content"] for note in notes)]
    return {"instructions": "\n\n".join(filter(None, texts))}
