"""Calls to the operator's model, under a timeout, a concurrency limit and a shared daily budget."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from prometheus_client import Counter

from metamesh.confidence.calls import Caller, ModelError, ModelTimeoutError, connect
from metamesh.events.codec import digest
from metamesh.masking import without_secrets
from metamesh.runtime.database import Database
from metamesh.runtime.errors import StartError
from metamesh.runtime.settings import DAY, Settings

__all__ = ["CALLS", "RESULTS", "Model", "ModelError", "ModelTimeoutError", "OverBudgetError"]

CALLS = Counter("metamesh_model_calls_total", "Calls to the model, by how they ended.", ["worker", "result"])
RESULTS = ("ok", "timeout", "rate_limited", "error", "over_budget", "skipped")

# After this many timeouts in a row, waiting out each call would only pile up work.
HANGING_AFTER = 10


class OverBudgetError(ModelError):
    pass


class Model:
    def __init__(self, name: str, settings: Settings, database: Database) -> None:
        self.name = name
        self.limits = limits = settings.model_calls
        self._database = database
        self._slots = asyncio.Semaphore(limits.concurrency)
        self._timeouts = 0
        self._probing = False
        try:
            backend = connect(name, settings.model_url.get_secret_value() if settings.model_url else None)
        except Exception as error:
            raise StartError(
                f"The setting model = {name!r} cannot be used: {without_secrets(str(error))}"
            ) from None
        self._caller = Caller(
            backend, limits.timeout, limits.retries, limits.max_tokens, "model_calls.max_tokens"
        )

    def sampled(self, *identity: str, share: float = 1.0) -> bool:
        """By a hash, so that a redelivery gets the same answer. `share` is a worker's own sample rate."""
        return int.from_bytes(digest("sample", *identity)[:4]) < share * self.limits.sample_rate * 2**32

    @staticmethod
    def _budget_key() -> str:
        return f"mm:{{fleet}}:model:calls:{int(time.time() // DAY)}"

    async def budget_left(self) -> int:
        (used,) = await self._database.run([("GET", self._budget_key())])
        return max(0, self.limits.daily_budget - int(used or 0))

    async def complete(
        self, worker: str, instructions: str, prompt: str, spend: Callable[[], Awaitable[None]] | None = None
    ) -> str:
        """The model's reply, or `ModelError`. Every attempt is taken from the budget, or by `spend`.

        While the model hangs, one call at a time finds out whether it is back, and the others fail at once.
        """
        hooks = spend or partial(self._spend, worker), partial(self._count, worker)
        async with self._slots:
            if self._timeouts < HANGING_AFTER:
                return await self._caller.complete(instructions, prompt, *hooks)
            if self._probing:
                CALLS.labels(worker, "skipped").inc()
                raise ModelError("the model failed: it is not answering")
            self._probing = True
            try:
                return await replace(self._caller, retries=0).complete(instructions, prompt, *hooks)
            finally:
                self._probing = False

    def _count(self, worker: str, result: str) -> None:
        CALLS.labels(worker, result).inc()
        self._timeouts = self._timeouts + 1 if result == "timeout" else 0

    async def _spend(self, worker: str) -> None:
        key = self._budget_key()
        used, _ = await self._database.run([("INCR", key), ("EXPIRE", key, 2 * DAY)])
        if used > self.limits.daily_budget:
            CALLS.labels(worker, "over_budget").inc()
            raise OverBudgetError(f"the daily budget of {self.limits.daily_budget:,} model calls is spent")
