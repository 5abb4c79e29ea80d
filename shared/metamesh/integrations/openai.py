"""metamesh for the OpenAI SDK and the Agents SDK: `client = watched(OpenAI(), "name")`."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager
from copy import copy
from typing import Any, TypeVar

from openai import AsyncOpenAI, OpenAI

from metamesh.agent.publisher import Publisher
from metamesh.integrations.calls import ModelCall, ModelCalls, never_raising
from metamesh.integrations.escalations import EscalationHandler
from metamesh.integrations.run import attach, shared_client
from metamesh.integrations.streams import EventStream, WholeBody
from metamesh.integrations.switches import FollowedSwitch

__all__ = ["watched"]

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
    client = client if isinstance(client, Publisher) else shared_client(client)
    calls = ModelCalls(attach(client, labels, on_escalate, models, _model_name, 0, 0))
    # A subclass, so that frameworks' type checks pass and `with_options` gives a watched client too.
    own = getattr(openai, "_unwatched", type(openai))
    request = _async_request(own, calls) if isinstance(openai, AsyncOpenAI) else _sync_request(own, calls)
    duplicate: Any = openai.copy()
    duplicate.__class__ = type(own.__name__, (own,), {"request": request, "_unwatched": own})
    result: SDK = duplicate
    return result


def _model_name(name: str, _own: Any) -> str:
    """A policy may name its models as the frameworks do."""
    prefix, _, rest = name.partition(":")
    return rest if prefix in ("openai", "openai-chat", "openai-responses") else name


# Every method of the SDK, with its raw, parsing and streaming variants, ends in `request`, above its retries.
def _sync_request(own: Any, calls: ModelCalls) -> Any:
    def request(self: Any, cast_to: Any, options: Any, *args: Any, **kwargs: Any) -> Any:
        for attempt in _attempts(calls, options):
            with attempt.falling_through():
                return attempt.read(own.request(self, cast_to, attempt.options, *args, **kwargs))
        return own.request(self, cast_to, options, *args, **kwargs)

    return request


def _async_request(own: Any, calls: ModelCalls) -> Any:
    async def request(self: Any, cast_to: Any, options: Any, *args: Any, **kwargs: Any) -> Any:
        calls.attachment.escalations.loop = asyncio.get_running_loop()
        for attempt in _attempts(calls, options):
            with attempt.falling_through():
                return attempt.read(await own.request(self, cast_to, attempt.options, *args, **kwargs))
        return await own.request(self, cast_to, options, *args, **kwargs)

    return request


def _attempts(calls: ModelCalls, options: Any) -> list["_Attempt"]:
    """The fallback if there is one, then the agent's own model. Empty for a request that is not watched."""
    if options.method == "post" and options.url in _PATHS and isinstance(options.json_data, Mapping):
        with never_raising(calls.client):
            call = ModelCall(calls, options.json_data)
            body = call.with_feedback()
            attempts = [_Attempt(call, options, body, None)]
            if fallback := call.run.fallback(None):
                attempts.insert(0, _Attempt(call, options, body | {"model": fallback.model}, fallback.switch))
            return attempts
    return []


class _Attempt:
    def __init__(
        self, call: ModelCall, options: Any, body: dict[str, Any], switch: FollowedSwitch | None
    ) -> None:
        self._call, self._switch, self._streamed = call, switch, bool(body.get("stream"))
        self._replied = False
        self.options = copy(options)
        self.options.json_data = body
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
                self._call.failed(self._switch)
                raise

    def read(self, result: Any) -> Any:
        with never_raising(self._call.run.client):
            # A raw response has the first, and a stream the second.
            response = getattr(result, "http_response", None) or getattr(result, "response", None)
            if not hasattr(response, "iter_bytes"):
                self._answered(result)
            else:
                self._listen(response)
        return result

    def _answered(self, reply: Any) -> Any:
        self._replied = True
        with never_raising(self._call.run.client):
            self._call.answered(reply, self._switch)
        return reply

    def _listen(self, response: Any) -> None:
        reader = EventStream() if self._streamed else WholeBody()
        if response.is_closed:
            with self._reading(reader):
                self._feed(reader, response.content)
            return
        read, aread = response.iter_bytes, response.aiter_bytes

        def iter_bytes(*args: Any, **kwargs: Any) -> Iterator[bytes]:
            with self._reading(reader), closing(read(*args, **kwargs)) as chunks:
                for chunk in chunks:
                    yield self._feed(reader, chunk)

        async def aiter_bytes(*args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
            with self._reading(reader):
                async with aclosing(aread(*args, **kwargs)) as chunks:
                    async for chunk in chunks:
                        yield self._feed(reader, chunk)

        response.iter_bytes, response.aiter_bytes = iter_bytes, aiter_bytes

    def _feed(self, reader: EventStream | WholeBody, chunk: bytes) -> bytes:
        with never_raising(self._call.run.client):
            reader.feed(chunk)
        # Before the agent has the last chunk, as it need not ask for more.
        if reader.over:
            self._conclude(reader)
        return chunk

    @contextmanager
    def _reading(self, reader: EventStream | WholeBody) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if reader.complete:
                self._conclude(reader)
            elif isinstance(error, Exception):
                self._call.failed(self._switch, error)
            # Otherwise the agent stopped reading, which says nothing about the model.
            raise
        self._conclude(reader)

    def _conclude(self, reader: EventStream | WholeBody) -> None:
        with never_raising(self._call.run.client):
            self._answered(reader.body())
