"""metamesh for the OpenAI SDK and the Agents SDK: `client = watched(OpenAI(), "name")`."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any, TypeVar

from openai import AsyncOpenAI, OpenAI

from metamesh.agent.publisher import Publisher
from metamesh.integrations import azure
from metamesh.integrations.calls import ModelCall, ModelCalls, never_raising
from metamesh.integrations.escalations import EscalationHandler
from metamesh.integrations.run import attach, shared_client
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
) -> SDK:
    """A copy of `openai` that publishes its runs and carries out the mesh's actions.

    `client` is a client or an agent name. `models` maps the fallback names in the mesh's policy to the
    names that this server knows.
    """
    if not isinstance(openai, OpenAI | AsyncOpenAI):
        raise TypeError(f"expected an OpenAI or AsyncOpenAI client, not {type(openai).__name__}")
    if not isinstance(client, Publisher):
        client = shared_client(client, blocking=isinstance(openai, OpenAI))
    calls = ModelCalls(attach(client, labels, on_escalate, models, _model_name, 0, 0))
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
        for attempt in _attempts(calls, self, options):
            with attempt.falling_through():
                return attempt.read(own.request(attempt.sdk, cast_to, attempt.options, *args, **kwargs))
        return _read_if_queued(calls, options, own.request(self, cast_to, options, *args, **kwargs))

    return request


def _async_request(own: Any, calls: ModelCalls) -> Any:
    async def request(self: Any, cast_to: Any, options: Any, *args: Any, **kwargs: Any) -> Any:
        calls.attachment.escalations.loop = asyncio.get_running_loop()
        for attempt in _attempts(calls, self, options):
            with attempt.falling_through():
                return attempt.read(await own.request(attempt.sdk, cast_to, attempt.options, *args, **kwargs))
        return _read_if_queued(calls, options, await own.request(self, cast_to, options, *args, **kwargs))

    return request


def _path(options: Any) -> str:
    """`client.beta.responses` adds a query to the same paths."""
    return str(options.url).partition("?")[0]


def _attempts(calls: ModelCalls, sdk: Any, options: Any) -> list["_Attempt"]:
    """The fallback if there is one, then the agent's own model. Empty for a request that is not watched."""
    if options.method == "post" and _path(options) in _PATHS and isinstance(options.json_data, Mapping):
        with never_raising(calls.client):
            call = ModelCall(calls, options.json_data)
            call.publish_request(call.turn)
            attempt = partial(_Attempt, call, sdk, options, call.with_feedback())
            fallback = call.run.fallback(None)
            return [attempt(fallback), attempt(None)] if fallback else [attempt(None)]
    return []


def _read_if_queued(calls: ModelCalls, options: Any, result: Any) -> Any:
    """A background call is answered when the agent fetches its reply. A failure to fetch is not its own."""
    if options.method == "get" and _path(options).removeprefix("/responses/") in calls.queued:
        streamed = options.params.get("stream") is True
        Listener(calls.client, streamed, calls.fetched, lambda _: None).listen(result)
    return result


class _Attempt:
    def __init__(
        self, call: ModelCall, sdk: Any, options: Any, body: dict[str, Any], fallback: Fallback | None
    ) -> None:
        self._call, self._streamed, self._replied = call, bool(body.get("stream")), False
        self._switch = fallback.switch if fallback else None
        self.sdk = azure.for_model(sdk, fallback.model) if fallback else sdk
        self.options = copy(options)
        self.options.json_data = body | {"model": fallback.model} if fallback else body
        if callable(parse := options.post_parser) and not self._streamed:
            # `parse` raises at a reply that is cut off or malformed, which is an output all the same.
            self.options.post_parser = lambda reply: parse(self._answered(reply))

    @contextmanager
    def falling_through(self) -> Iterator[None]:
        """Swallows the error of a fallback that gave no reply, so that the next attempt is made."""
        try:
            yield
        except BaseException as error:
            if self._switch and isinstance(error, Exception) and not self._replied:
                self._switch.failed(error)
            else:
                if not self._replied:
                    self._call.failed(self._switch)
                raise

    def read(self, result: Any) -> Any:
        failed = partial(self._call.failed, self._switch)
        Listener(self._call.run.client, self._streamed, self._answered, failed).listen(result)
        return result

    def _answered(self, reply: Any) -> Any:
        self._replied = True
        with never_raising(self._call.run.client):
            self._call.answered(reply, self._switch)
        return reply
