"""Calls to a model through pydantic-ai, with a timeout and retries that honour `Retry-After`."""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic_ai.models import Model as Backend

# Longer than this, and the answer would come too late to be of use.
MAX_RETRY_AFTER = 90.0
# Reasoning counts against the cap. This leaves room for it, and some models refuse a higher one.
MAX_TOKENS = 4096

_URL_ARGUMENTS = {"base_url", "api_base", "azure_endpoint"}


class ModelError(Exception):
    """The model gave no reply. The message never quotes the prompt or the provider."""


class ModelTimeoutError(ModelError):
    pass


class _CutOffError(Exception):
    pass


def _at_url(name: str, url: str) -> "Backend":
    from pydantic_ai.models import infer_model
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers import infer_provider_class
    from pydantic_ai.providers.openai import OpenAIProvider

    prefix, colon, _ = name.partition(":")
    kind: Any = None
    # In `llama3.2:3b` the colon is Ollama's, and so it is in `mistral:7b`.
    if colon and prefix not in ("openai", "mistral"):
        with suppress(ValueError):
            kind = infer_provider_class(prefix)
    if kind is None:
        provider = OpenAIProvider(base_url=url, api_key=os.environ.get("OPENAI_API_KEY") or "none")
        return OpenAIChatModel(name.removeprefix("openai:"), provider=provider)
    if not (arguments := _URL_ARGUMENTS & inspect.signature(kind).parameters.keys()):
        raise ValueError(
            f"the provider {prefix} takes no URL; for an OpenAI-compatible one, say openai:<model>"
        )
    return infer_model(name, lambda _: kind(**{min(arguments): url}))


def connect(name: str, url: str | None = None) -> "Backend":
    """The model called `name`, such as `openai:gpt-4.1`. With no provider, `url` is OpenAI-compatible."""
    from pydantic_ai.models import infer_model

    backend = infer_model(name) if url is None else _at_url(name, url)
    # The SDK's own retries would escape the budget.
    if hasattr(client := getattr(backend, "client", None), "max_retries"):
        setattr(client, "max_retries", 0)  # noqa: B010 - only some SDKs have it
    return backend


@dataclass(frozen=True)
class Caller:
    backend: "Backend"
    timeout: float
    retries: int
    max_tokens: int
    # What the user knows `max_tokens` as.
    cap_name: str = "max_tokens"

    async def complete(
        self,
        instructions: str,
        prompt: str,
        before: Callable[[], Awaitable[None]] | None = None,
        after: Callable[[str], None] | None = None,
    ) -> str:
        """The reply, or `ModelError`. `before` may refuse each attempt; `after` hears how it ended."""
        from pydantic_ai.exceptions import ModelHTTPError

        for attempt in range(self.retries + 1):
            if before:
                await before()
            text, result, pause = "", "ok", 0.25 * 2**attempt
            try:
                text = await self._request(instructions, prompt)
            except TimeoutError:
                result, reason = "timeout", f"no reply in {self.timeout:g} seconds"
            except _CutOffError:
                result, pause = "error", float("inf")
                reason = f"its reply was cut off at {self.max_tokens:,} tokens; raise {self.cap_name}"
            except ModelHTTPError as error:
                status = error.status_code
                result, reason = "rate_limited" if status == 429 else "error", f"HTTP {status}"
                passing = status in (408, 409, 429) or status >= 500
                pause = (error.retry_after or pause) if passing else float("inf")
                if "insufficient_quota" in str(error.body):
                    result, reason, pause = "error", f"HTTP {status}, insufficient_quota", float("inf")
            except Exception as error:
                result, reason = "error", type(error).__name__
            if after:
                after(result)
            if result == "ok":
                return text
            if attempt == self.retries or pause > MAX_RETRY_AFTER:
                break
            await asyncio.sleep(pause)
        raise (ModelTimeoutError if result == "timeout" else ModelError)(f"the model failed: {reason}")

    async def _request(self, instructions: str, prompt: str) -> str:
        from pydantic_ai.direct import model_request
        from pydantic_ai.messages import ModelRequest

        async with asyncio.timeout(self.timeout):
            response = await model_request(
                self.backend,
                [ModelRequest.user_text_prompt(prompt, instructions=instructions)],
                model_settings={"max_tokens": self.max_tokens},
            )
        if response.finish_reason == "length":
            raise _CutOffError
        return response.text or ""
