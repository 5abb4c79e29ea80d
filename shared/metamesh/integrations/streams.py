"""Putting a reply together from the bytes of its HTTP response, as the agent reads them."""

import json
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing, contextmanager, suppress
from typing import Any

from metamesh.agent.publisher import Publisher
from metamesh.integrations.calls import never_raising


class WholeBody:
    """A reply that is one JSON object."""

    over = complete = False

    def __init__(self) -> None:
        self._bytes = bytearray()

    def feed(self, chunk: bytes) -> None:
        self._bytes += chunk

    def body(self) -> Any:
        return json.loads(self._bytes)


class EventStream:
    """Server-sent events. A stream can be `complete` before it is `over`, as token counts come last."""

    def __init__(self) -> None:
        self.over = False
        self._line = b""
        # The Responses API ends with the whole reply, and an error ends either API.
        self._last: Any = None
        self._head: dict[str, Any] = {}
        self._finish_reason: str | None = None
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._logprobs: list[Any] = []
        self._has_media = False
        self._calls: dict[Any, dict[str, Any]] = {}

    @property
    def complete(self) -> bool:
        return self._finish_reason is not None

    def feed(self, chunk: bytes) -> None:
        *lines, self._line = (self._line + chunk).replace(b"\r", b"\n").split(b"\n")
        for line in lines:
            if not line.startswith(b"data:"):
                continue
            if (data := line[5:].strip()) == b"[DONE]":
                self.over = True
            else:
                with suppress(ValueError):
                    self._take(json.loads(data))

    def body(self) -> Any:
        """As it would have been without streaming."""
        if self._last is not None or not self._head:
            return self._last
        message: dict[str, Any] = {name: "".join(pieces) for name, pieces in self._texts.items()}
        message["tool_calls"] = list(self._calls.values())
        message["audio"] = self._has_media and {"transcript": message.pop("transcript", "")}
        choice = {"message": message, "finish_reason": self._finish_reason, "logprobs": self._logprobs}
        return self._head | {"choices": [choice]}

    def _take(self, event: dict[str, Any]) -> None:
        kind = event.get("type")
        if kind in ("response.completed", "response.incomplete", "response.failed", "error") or event.get(
            "error"
        ):
            self._last, self.over = event.get("response") or {"error": event.get("error") or event}, True
        elif "choices" in event:
            self._head |= {name: event[name] for name in ("id", "usage") if event.get(name)}
            self._head.setdefault("id", None)
            for choice in event["choices"] or ():
                if not choice.get("index"):
                    self._take_choice(choice)

    def _take_choice(self, choice: dict[str, Any]) -> None:
        delta = choice.get("delta") or {}
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        self._logprobs += (choice.get("logprobs") or {}).get("content") or ()
        self._has_media |= bool(delta.get("audio") or delta.get("images"))
        delta = delta | {"transcript": (delta.get("audio") or {}).get("transcript")}
        for name in ("content", "refusal", "transcript"):
            if isinstance(delta.get(name), str):
                self._texts[name].append(delta[name])
        legacy = [{"function": delta["function_call"]}] if delta.get("function_call") else []
        for piece in delta.get("tool_calls") or legacy:
            function = piece.get("function") or piece.get("custom") or {}
            tool = function.get("name")
            new = {"id": piece.get("id") or tool, "function": {"name": tool, "arguments": ""}}
            call = self._calls.setdefault(piece.get("index", piece.get("id")), new)
            call["function"]["arguments"] += function.get("arguments") or function.get("input") or ""


class Listener:
    """Gives `on_reply` the reply in whatever the OpenAI SDK returns, once the agent has read it."""

    def __init__(
        self,
        client: Publisher,
        streamed: bool,
        on_reply: Callable[[Any], object],
        on_error: Callable[[Exception], object],
    ) -> None:
        self._client, self._on_reply, self._on_error = client, on_reply, on_error
        self._reader = EventStream() if streamed else WholeBody()

    def listen(self, result: Any) -> None:
        with never_raising(self._client):
            # A raw response has the first, and a stream the second.
            response: Any = getattr(result, "http_response", None) or getattr(result, "response", None)
            if not hasattr(response, "iter_bytes"):
                self._on_reply(result)
            elif response.is_closed:
                with self._reading():
                    self._feed(response.content)
            else:
                self._intercept(response)

    def _intercept(self, response: Any) -> None:
        read, aread = response.iter_bytes, response.aiter_bytes

        def iter_bytes(*args: Any, **kwargs: Any) -> Iterator[bytes]:
            with self._reading(), closing(read(*args, **kwargs)) as chunks:
                for chunk in chunks:
                    yield self._feed(chunk)

        async def aiter_bytes(*args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
            with self._reading():
                async with aclosing(aread(*args, **kwargs)) as chunks:
                    async for chunk in chunks:
                        yield self._feed(chunk)

        response.iter_bytes, response.aiter_bytes = iter_bytes, aiter_bytes

    def _feed(self, chunk: bytes) -> bytes:
        with never_raising(self._client):
            self._reader.feed(chunk)
        # Before the agent has the last chunk, as it need not ask for more.
        if self._reader.over:
            self._conclude()
        return chunk

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if self._reader.complete:
                self._conclude()
            elif isinstance(error, Exception):
                self._on_error(error)
            # Otherwise the agent stopped reading, which says nothing about the model.
            raise
        self._conclude()

    def _conclude(self) -> None:
        with never_raising(self._client):
            self._on_reply(self._reader.body())
