"""Puts runs together from single model calls, which is all that a wrapped SDK or a proxy sees.

A reply that calls tools leaves its run open, and the request that brings their results goes on with it.
Any other reply is the run's output.
"""

import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from metamesh.agent.errors import RunAbortedError
from metamesh.agent.messages import field
from metamesh.agent.publisher import Publisher
from metamesh.agent.recent import Recent
from metamesh.agent.sessions import NO_SESSION, Session
from metamesh.events.base import MAX_ID
from metamesh.events.codec import digest
from metamesh.integrations import wire
from metamesh.integrations.attachment import Attachment
from metamesh.integrations.run import Run
from metamesh.integrations.switches import Fallback, FollowedSwitch

# An agent may never send a tool's result, or fetch a background reply, so only this many are waited for.
MAX_WAITING = 1000
# How many stored replies are remembered, so that `previous_response_id` goes on with their conversation.
MAX_CONVERSATIONS = 10_000
# Some servers number their tool calls, as in `call_0`. Ids of this length are taken to be unique.
UNIQUE_ID = 16
# A forced tool call is an answer unless the agent runs the tool. Its result is waited for this long.
FORCED_TOOL_WAIT = 30.0

# By client, as programs often wrap a new SDK object for each request.
_is_answer: WeakKeyDictionary[Publisher, Recent[str, bool]] = WeakKeyDictionary()


class _OpenToolCall(NamedTuple):
    run: Run
    call: wire.ToolCall
    number: int


class Queued(NamedTuple):
    """A call whose reply is being written in the background."""

    call: "ModelCall"
    switch: FollowedSwitch | None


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
    """The model calls of one agent. Any thread may use it. `stable_id` undoes a proxy's change to an id."""

    def __init__(self, attachment: Attachment, stable_id: Callable[[str], str] = str) -> None:
        self.attachment, self.client, self.stable_id = attachment, attachment.client, stable_id
        self.waiting: Recent[Hashable, _OpenToolCall] = Recent(MAX_WAITING)
        self.queued: Recent[str, Queued] = Recent(MAX_WAITING)
        # By a reply's id, its session and its run's `share_key`.
        self.conversations: Recent[str, tuple[str, str]] = Recent(MAX_CONVERSATIONS)
        # For each tool seen so far, whether forcing it is a way to get a structured answer.
        self.is_answer = _is_answer.setdefault(self.client, Recent(MAX_WAITING))

    def fetched(self, body: Any) -> None:
        """The agent has fetched a reply again, which a background call may have finished by now."""
        queued = self.queued.pop(self.stable_id(str(field(body, "id"))), None) if self.queued else None
        if queued and field(body, "status") != "cancelled":
            began, ended = field(body, "created_at"), field(body, "completed_at")
            queued.call.answered(body, queued.switch, ended - began if began and ended else None)

    def run_id(self, calls: list[wire.ToolCall]) -> str | None:
        """From a run's first tool call, so that processes that each see a part of the run agree on it."""
        unique = calls and len(calls[0].id) >= UNIQUE_ID
        return digest(self.client.agent_name, calls[0].id).hex() if unique else None


class ModelCall:
    """One request. None of its text is published until `publish_request`."""

    def __init__(self, calls: ModelCalls, request: Mapping[str, Any], session: Session = NO_SESSION) -> None:
        self._calls, self._request = calls, request
        # Set where the caller knows better than the reply: a proxy's price, and whether it can ask again.
        self.cost: float | None = None
        self.can_ask_again = False
        self.second_try: Fallback | None = None
        self._began, self._settled = time.monotonic(), False
        self.turn = turn = wire.read_turn(request)
        self._forced = wire.forced_tool(request)
        self.model = request.get("model")
        waiting = [found for result in turn.fresh if (found := self._take_waiting(result.call_id))]
        self._earlier = {found.call.id: found for found in waiting}
        # With `previous_response_id`, a request holds no earlier calls, and only `waiting` has them.
        self._next_step = len(turn.calls) or max((found.number + 1 for found in waiting), default=0)
        known_id = calls.run_id(turn.calls)
        self._is_first = not (waiting or known_id)
        if waiting and not waiting[0].run.ended:
            self.run = waiting[0].run
        else:
            self.run = self._new_run(known_id, session.over(wire.read_session(request)))
        self.run.model = self.run.model or self.model
        if turn.calls or turn.fresh:
            self.run.tool_called(repeatable=False)
        ran = {call.id: call.tool for call in (*turn.calls, *(found.call for found in waiting))}
        for result in turn.fresh:
            # To force the tool again is to ask for a better answer, as after a validation error.
            if (tool := ran.get(result.call_id)) and tool != self._forced:
                calls.is_answer[tool] = False

    def publish_request(self, turn: wire.Turn) -> None:
        """Take the run's task from `turn`, and publish the tool results that it brings, as steps."""
        self.run.task = self.run.task or turn.task
        made = {call.id: (call, number) for number, call in enumerate(turn.calls)}
        for result in turn.fresh:
            if result.call_id in made:
                self._publish_step(*made[result.call_id], result)
            elif earlier := self._earlier.get(result.call_id):
                self._publish_step(earlier.call, earlier.number, result)

    def with_feedback(self) -> dict[str, Any]:
        """The request with the mesh's feedback. The agent's own history is left as it is."""
        run, request = self.run, dict(self._request)
        try:
            feedback = run.feedback()
        except RunAbortedError as aborted:
            self.failed(None, aborted)
            raise
        if feedback:
            run.notes.add({"role": "user", "content": feedback})
        if "messages" in request:
            request["messages"] = run.notes.among(request["messages"])
        elif notes := run.notes.among([]):
            request |= _for_responses(request, notes)
        return request

    def fallback(self) -> Fallback | None:
        return self.run.fallback(None, self.model)

    def answered(
        self, body: Any, switch: FollowedSwitch | None, seconds: float | None = None, unreadable: bool = False
    ) -> None:
        """`switch` is given if the reply is its model's. Nothing that an `unreadable` reply says is kept."""
        if self._settled:
            return
        if (reply := wire.read_reply(body)) is None:
            self.failed(switch, wire.read_error(body))
            return
        if unreadable:
            calls = [call._replace(args=None) for call in reply.open_calls if call.tool != self._forced]
            reply = replace(reply, calls=calls, is_answer=False)
        if reply.queued:
            self._calls.queued[self._calls.stable_id(str(reply.id))] = Queued(self, switch)
            return
        run, forced = self.run, self._forced_call(reply)
        run.answered(switch, None)
        run.usage.add(reply.tokens._replace(cost=self.cost or reply.tokens.cost), reply.finish_reason)
        if "input" in self._request and reply.id:
            conversation = run.session.session_id or run.id, run.share_key
            self._calls.conversations[self._calls.stable_id(reply.id)] = conversation
        run.usage.spend(time.monotonic() - self._began if seconds is None else seconds)
        if self._is_first and reply.open_calls and not forced:
            run.id = self._calls.run_id(reply.calls) or run.id
        self._settle(switch)
        for number, call in enumerate(reply.calls, self._next_step):
            if result := reply.results.get(call.id):
                self._publish_step(call, number, result)
            else:
                self._calls.waiting[self._key(call.id)] = _OpenToolCall(run, call, number)
        if forced:
            self._finish_unless_run(forced, reply)
        elif reply.open_calls:
            return
        elif not reply.is_answer:
            run.end(success=True)
        elif not self._ask_again(reply):
            run.finish(reply.text, reply.logprobs, trace_id=reply.id)

    def cached(self, turn: wire.Turn, body: Any) -> None:
        """A cache answered, which says nothing about the model. Only a run that had begun is published."""
        self._settled = True
        if not self._earlier:
            return
        self.publish_request(turn)
        if (reply := wire.read_reply(body)) and reply.open_calls:
            for number, call in enumerate(reply.calls, self._next_step):
                self._calls.waiting[self._key(call.id)] = _OpenToolCall(self.run, call, number)
        else:
            self.run.end(success=True)

    def failed(self, switch: FollowedSwitch | None, error: BaseException | str) -> None:
        """`switch` is given if the failure is its model's."""
        if self._settled:
            return
        if switch and isinstance(error, Exception | str):
            switch.failed(ValueError(error) if isinstance(error, str) else error)
        if self.second_try:
            # The first reply stands, and has been published.
            self._settled = True
            self.run.end(success=True)
        else:
            self._settle(switch)
            self.run.end(success=False, error=error)

    def _new_run(self, run_id: str | None, session: Session) -> Run:
        calls, request, share_key = self._calls, self._request, None
        if previous := request.get("previous_response_id"):
            previous = calls.stable_id(previous)
            session_id, share_key = calls.conversations.get(previous, (previous[-MAX_ID:], None))
            session = session.over(Session(session_id))
        run = Run(calls.attachment, run_id or calls.client._new_id(), None, wire.continues(request), session)
        run.share_key = share_key or run.share_key
        return run

    def _key(self, call_id: str) -> Hashable:
        return call_id if len(call_id) >= UNIQUE_ID else (self.turn.task and self.turn.task[:1000], call_id)

    def _take_waiting(self, call_id: str) -> _OpenToolCall | None:
        self._calls.client._held.cancel(self._key(call_id))
        return self._calls.waiting.pop(self._key(call_id), None)

    def _settle(self, switch: FollowedSwitch | None) -> None:
        self._settled = True
        self.run.model = switch.name if switch else self.model
        if self._is_first:
            self._is_first = False
            self.run.publish_task(self.run.model)

    def _ask_again(self, reply: wire.Reply) -> bool:
        # A provider that keeps the conversation would store the question twice.
        if not self.can_ask_again or reply.calls or self._request.get("conversation"):
            return False
        self.second_try = self.run.second_try(reply.text, None, trace_id=reply.id)
        if self.second_try:
            self._began, self._settled = time.monotonic(), False
        return self.second_try is not None

    def _forced_call(self, reply: wire.Reply) -> wire.ToolCall | None:
        """The call that the request forced, unless the agent is known to run that tool."""
        call = next((call for call in reply.open_calls if call.tool == self._forced), None)
        return call if call and self._calls.is_answer.get(call.tool, True) else None

    def _finish_unless_run(self, forced: wire.ToolCall, reply: wire.Reply) -> None:
        def finish() -> None:
            self._calls.is_answer.setdefault(forced.tool, True)
            self.run.finish(forced.args, reply.logprobs, trace_id=reply.id)

        if forced.tool in self._calls.is_answer:
            finish()
        else:
            # Requests whose tool calls are numbered can share a key, and each has an answer.
            self._calls.client._held.release(self._key(forced.id))
            self._calls.client._held.hold(self._key(forced.id), FORCED_TOOL_WAIT, finish)

    def _publish_step(self, call: wire.ToolCall, number: int, result: wire.ToolResult) -> None:
        # A request that the agent sends again brings the same results, and so the same id.
        step_id = digest(self.run.id, call.id, number).hex()
        self.run.finished_step(call.tool, call.args, result.observation, result.failed, number, id=step_id)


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
