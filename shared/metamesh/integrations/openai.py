"""metamesh for the OpenAI SDK and the Agents SDK: `client = watched(OpenAI(), "name")`."""

import asyncio
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any, TypeVar

from openai import AsyncOpenAI, OpenAI

from metamesh.agent.publisher import Publisher
from metamesh.agent.sessions import Session
from metamesh.integrations import azure, wire
from metamesh.integrations.attachment import attach, shared_client
from metamesh.integrations.calls import ModelCall, ModelCalls, never_raising
from metamesh.integrations.escalations import EscalationHandler
from metamesh.integrations.streams import Listener
from metamesh.integrations.switches import Fallback

__all__ = ["client_of", "watched"]

SDK = TypeVar("SDK", bound=OpenAI | AsyncOpenAI)

_PATHS = ("/chat/completions", "/responses")


def watched(
    openai: SDK,
    client: Publisher | str,
    *,
    labels: Mapping[str, str] | None = None,
    on_escalate: EscalationHandler | None = None,
    models: Mapping[str, str] | None = None,
    retry_model: str | None = None,
) -> SDK:
    """A copy of `openai` that publishes its runs and carries out the mesh's actions.

    `client` is a client or an agent name. `models` maps the fallback names in the mesh's policy to the
    names that this server knows. `retry_model` is asked once more for a reply that is empty or garbled.
    """
    if not isinstance(openai, OpenAI | AsyncOpenAI):
        raise TypeError(f"expected an OpenAI or AsyncOpenAI client, not {type(openai).__name__}")
    if not isinstance(client, Publisher):
        client = shared_client(client, blocking=isinstance(openai, OpenAI))
    calls = ModelCalls(attach(client, labels, on_escalate, models, _model_name, retry_model=retry_model))
    # A subclass, so that frameworks' type checks pass and `with_options` gives a watched client too.
    own = getattr(openai, "_unwatched", type(openai))
    request = _async_request(own, calls) if isinstance(openai, AsyncOpenAI) else _sync_request(own, calls)
    duplicate: Any = openai.copy()
    members = {"request": request, "_unwatched": own, "_metamesh": client}
    duplicate.__class__ = type(own.__name__, (own,), members)
    result: SDK = duplicate
    return result


def client_of(openai: OpenAI | AsyncOpenAI) -> Any:
    """The mesh's client behind a `watched` copy, for outcomes, `ready`, `flush` and `close`.

    Where `watched` was given a name, it is a `SyncClient` for `OpenAI`, and a `Client` for `AsyncOpenAI`.
    """
    if (client := getattr(openai, "_metamesh", None)) is None:
        raise TypeError("expected a client that watched() returned")
    return client


def _model_name(name: str, _own: Any) -> str:
    """A policy may name its models as the frameworks do."""
    prefix, _, rest = name.partition(":")
    return rest if prefix in ("openai", "openai-chat", "openai-responses") else name


# Every method of the SDK, with its raw, parsing and streaming variants, ends in `request`, above its retries.
def _sync_request(own: Any, calls: ModelCalls) -> Any:
    def request(self: Any, cast_to: Any, options: Any, *args: Any, **kwargs: Any) -> Any:
        if not (exchange := _exchange(calls, self, options)):
            return _read_if_queued(calls, options, own.request(self, cast_to, options, *args, **kwargs))
        for attempt in exchange.attempts():
            with attempt.catching():
                attempt.read(own.request(attempt.sdk, cast_to, attempt.options, *args, **kwargs))
        return exchange.result()

    return request


def _async_request(own: Any, calls: ModelCalls) -> Any:
    async def request(self: Any, cast_to: Any, options: Any, *args: Any, **kwargs: Any) -> Any:
        calls.attachment.escalations.loop = asyncio.get_running_loop()
        if not (exchange := _exchange(calls, self, options)):
            return _read_if_queued(calls, options, await own.request(self, cast_to, options, *args, **kwargs))
        for attempt in exchange.attempts():
            with attempt.catching():
                attempt.read(await own.request(attempt.sdk, cast_to, attempt.options, *args, **kwargs))
        return exchange.result()

    return request


def _path(options: Any) -> str:
    """`client.beta.responses` adds a query to the same paths."""
    return str(options.url).partition("?")[0]


def _exchange(calls: ModelCalls, sdk: Any, options: Any) -> "_Exchange | None":
    """None for a request that is not watched."""
    if options.method == "post" and _path(options) in _PATHS and isinstance(options.json_data, Mapping):
        with never_raising(calls.client):
            call = ModelCall(calls, options.json_data, _agents_sdk_session())
            call.publish_request(call.turn)
            return _Exchange(call, sdk, options)
    return None


def _agents_sdk_session() -> Session:
    """The Agents SDK links the runs of a conversation by their trace's `group_id`."""
    current_trace = getattr(sys.modules.get("agents.tracing"), "get_current_trace", None)
    return Session.of(current_trace and getattr(current_trace(), "group_id", None), None)


def _read_if_queued(calls: ModelCalls, options: Any, result: Any) -> Any:
    """A background call is answered when the agent fetches its reply. A failure to fetch is not its own."""
    if options.method == "get" and _path(options).removeprefix("/responses/") in calls.queued:
        streamed = options.params.get("stream") is True
        Listener(calls.client, streamed, calls.fetched, lambda _: None).listen(result)
    return result


class _Exchange:
    """One request of the agent's: the fallback if there is one, else its own model, then any second try."""

    def __init__(self, call: ModelCall, sdk: Any, options: Any) -> None:
        self._call = call
        self._attempt = partial(_Attempt, call, sdk, options, call.with_feedback())
        self._chosen = self._attempt(call.fallback())

    def attempts(self) -> Iterator["_Attempt"]:
        yield self._chosen
        if self._chosen.switch and not self._chosen.replied:
            self._chosen = self._attempt(None)
            yield self._chosen
        if self._call.second_try:
            yield (second := self._attempt(self._call.second_try))
            if second.replied and not second.reports_error:
                self._chosen = second

    def result(self) -> Any:
        if self._chosen.error:
            raise self._chosen.error
        return self._chosen.result


class _Attempt:
    def __init__(
        self, call: ModelCall, sdk: Any, options: Any, body: dict[str, Any], fallback: Fallback | None
    ) -> None:
        self._call, self._streamed = call, bool(body.get("stream"))
        self.switch = fallback.switch if fallback else None
        self.sdk = azure.for_model(sdk, fallback.model) if fallback else sdk
        self.options = copy(options)
        self.options.json_data = body | {"model": fallback.model} if fallback else body
        self.replied = self.reports_error = self._seen = False
        self.result: Any = None
        self.error: Exception | None = None
        if callable(parse := options.post_parser) and not self._streamed:
            # `parse` raises at a reply that is cut off or malformed, which is an output all the same.
            self.options.post_parser = lambda reply: parse(self._answered(reply))

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Keeps the error, which the agent gets only if no later attempt is answered."""
        call = self._call
        # A reply that is read after this block is in the agent's hands already.
        call.can_ask_again = not self._streamed
        try:
            yield
        except Exception as error:
            self.error = error
            if self.replied:
                return
            if self.switch and not call.second_try:
                self.switch.failed(error)
            else:
                call.failed(self.switch, error)
        except BaseException as error:
            call.failed(self.switch, error)
            raise
        finally:
            call.can_ask_again = False

    def read(self, result: Any) -> None:
        self.result = result
        failed = partial(self._call.failed, self.switch)
        Listener(self._call.run.client, self._streamed, self._answered, failed).listen(result)
        self.replied = True

    def _answered(self, reply: Any) -> Any:
        # With `parse`, a reply comes here twice.
        if not self._seen:
            self._seen = self.replied = True
            with never_raising(self._call.run.client):
                self.reports_error = wire.is_failure(reply)
                self._call.answered(reply, self.switch)
        return reply
