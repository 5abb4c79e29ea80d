"""What a run's task tells the client about the run's later events. Any thread may use it."""

import time
from dataclasses import dataclass
from typing import Any

from metamesh.agent.plain import clipped
from metamesh.agent.recent import Recent
from metamesh.agent.sessions import NO_SESSION, Session

# In characters. At four bytes each, a task and a hook's longest output together still fit one event.
MAX_TASK = 40_000
# Not every agent publishes `run_end`, so only this many are remembered.
MAX_OPEN_RUNS = 1000


@dataclass
class _Task:
    text: str
    labels: object
    session: Session
    asked_at: float | None


class OpenRuns:
    def __init__(self) -> None:
        self._tasks: Recent[str, _Task] = Recent(MAX_OPEN_RUNS)

    def begin(self, run_id: str, text: object, labels: object, session: Session, timed: bool) -> None:
        asked_at = time.monotonic() if timed else None
        self._tasks[run_id] = _Task(clipped(str(text), MAX_TASK), labels, session, asked_at)

    def labels(self, run_id: str) -> object:
        task = self._tasks.get(run_id)
        return task and task.labels

    def session(self, run_id: str) -> Session:
        task = self._tasks.get(run_id)
        return task.session if task else NO_SESSION

    def answer(self, run_id: str, timed: bool) -> dict[str, Any]:
        """Fields for an output. Only a task's first answer has a latency."""
        if (task := self._tasks.get(run_id)) is None:
            return {}
        asked_at, task.asked_at = task.asked_at, None
        if asked_at is None or not timed:
            return {"task": task.text}
        return {"task": task.text, "latency_ms": round(1000 * (time.monotonic() - asked_at), 3)}

    def end(self, run_id: str) -> None:
        self._tasks.pop(run_id, None)
