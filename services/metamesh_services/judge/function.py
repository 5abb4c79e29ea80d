"""The operator's own grading function."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from pkgutil import resolve_name
from typing import SupportsFloat

from metamesh.events import Output
from metamesh.runtime.errors import StartError
from metamesh.runtime.settings import ModelCalls


class Function:
    def __init__(self, path: str, limits: ModelCalls) -> None:
        try:
            self._function = resolve_name(path)
        except Exception as error:
            raise StartError(
                f"The setting judge.function names {path!r}, which cannot be loaded: {error}"
            ) from None
        if not callable(self._function):
            raise StartError(f"The setting judge.function names {path!r}, not a function.")
        # Threads of its own, so that a function that hangs takes none from other workers.
        self._threads, self._timeout = ThreadPoolExecutor(limits.concurrency), limits.timeout

    async def grade(self, output: Output) -> float | None:
        async with asyncio.timeout(self._timeout):
            grade = await asyncio.get_running_loop().run_in_executor(self._threads, self._function, output)
            if inspect.isawaitable(grade):
                grade = await grade
        if grade is None:
            return None
        if not isinstance(grade, SupportsFloat) or not 0 <= float(grade) <= 1:
            raise ValueError("judge.function must return a number from 0 to 1, or None")
        return float(grade)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
