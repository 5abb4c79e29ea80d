"""Calls to the operator's model, under a timeout, a concurrency limit and a shared daily budget."""

import asyncio
import os
import time
from typing import TYPE_CHECKING

from prometheus_client import Counter

from metamesh.events.codec import digest
from metamesh.runtime.database import Database
from metamesh.runtime.errors import StartError
from metamesh.runtime.logs import without_secrets
from metamesh.runtime.settings import DAY, Settings

if TYPE_CHECKING:
    from pydantic_ai.models import Model as Backend

CALLS = Counter("metamesh_model_calls_total", "Calls to the model, by how they ended.", ["worker", "result"])
RESULTS = ("ok", "timeout", "rate_limited", "error", "over_budget")

# Longer than this, and the answer would come too late to be of use.
MAX_RETRY_AFTER = 90.0


class ModelError(Exception):
    """The model gave no reply. The message never quotes the prompt or the provider."""


def _backend(name: str, url: str | None) -> "Backend":
    from pydantic_ai.models import infer_model

    if url is None:
        backend = infer_model(name)
    else:
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        provider = OpenAIProvider(base_url=url, api_key=os.environ.get("OPENAI_API_KEY") or "none")
        backend = OpenAIChatModel(name.removeprefix("openai:"), provider=provider)
    # The SDK's own retries would escape the budget.
    if hasattr(client := getattr(backend, "client", None), "max_retries"):
        setattr(client, "max_retries", 0)  # noqa: B010 - only some SDKs have it
    return backend


class Model:
    def __init__(self, name: str, settings: Settings, database: Database) -> None:
        self.name = name
        self.limits = settings.model_calls
        self._database = database
        self._slots = asyncio.Semaphore(self.limits.concurrency)
        try:
            self._backend = _backend(
                name, settings.model_url.get_secret_value() if settings.model_url else None
            )
        except Exception as error:
            raise StartError(
                f"The setting model = {name!r} cannot be used: {without_secrets(str(error))}"
            ) from None

    def sampled(self, event_id: str) -> bool:
        """By a hash, so that a redelivery gets the same answer."""
        return int.from_bytes(digest("sample", event_id)[:4]) < self.limits.sample_rate * 2**32

    @staticmethod
    def _budget_key() -> str:
        return f"mm:{{fleet}}:model:calls:{int(time.time() // DAY)}"

    async def budget_left(self) -> int:
        (used,) = await self._database.run([("GET", self._budget_key())])
        return max(0, self.limits.daily_budget - int(used or 0))

    async def complete(self, worker: str, instructions: str, prompt: str) -> str:
        """The model's reply, or `ModelError`. Every attempt is taken from the budget."""
        from pydantic_ai.exceptions import ModelHTTPError

        async with self._slots:
            for attempt in range(self.limits.retries + 1):
                await self._spend(worker)
                pause = 0.25 * 2**attempt
                try:
                    text = await self._request(instructions, prompt)
                except TimeoutError:
                    result, reason = "timeout", f"no reply in {self.limits.timeout:g} seconds"
                except ModelHTTPError as error:
                    status = error.status_code
                    result, reason = "rate_limited" if status == 429 else "error", f"HTTP {status}"
                    passing = status in (408, 409, 429) or status >= 500
                    pause = (error.retry_after or pause) if passing else float("inf")
                except Exception as error:
                    result, reason = "error", type(error).__name__
                else:
                    CALLS.labels(worker, "ok").inc()
                    return text
                CALLS.labels(worker, result).inc()
                if attempt == self.limits.retries or pause > MAX_RETRY_AFTER:
                    break
                await asyncio.sleep(pause)
        raise ModelError(f"the model failed: {reason}")

    async def _spend(self, worker: str) -> None:
        key = self._budget_key()
        used, _ = await self._database.run([("INCR", key), ("EXPIRE", key, 2 * DAY)])
        if used > self.limits.daily_budget:
            CALLS.labels(worker, "over_budget").inc()
            raise ModelError(f"the daily budget of {self.limits.daily_budget:,} model calls is spent")

    async def _request(self, instructions: str, prompt: str) -> str:
        from pydantic_ai.direct import model_request
        from pydantic_ai.messages import ModelRequest

        async with asyncio.timeout(self.limits.timeout):
            response = await model_request(
                self._backend,
                [ModelRequest.user_text_prompt(prompt, instructions=instructions)],
                model_settings={"max_tokens": self.limits.max_tokens},
            )
        return response.text or ""
