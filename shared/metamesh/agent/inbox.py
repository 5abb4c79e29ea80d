"""The actions meant for this replica of an agent. Any thread may use it."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from typing import Literal, TypeVar

from metamesh.agent.recent import Recent
from metamesh.events.base import epoch
from metamesh.events.mesh import Action, RecoveryAction

T = TypeVar("T")
Status = Literal["applied", "declined", "failed"]

# How many runs, outputs and actions are remembered, each.
MEMORY = 10_000
MAX_PENDING = 1000


def _issued(action: Action) -> float:
    return epoch(action.timestamp) if action.timestamp else float("inf")


def stands(action: Action) -> bool:
    """Whether it is for every replica until it expires, and not for one run or output."""
    return not (action.run_id or action.output_id)


class Inbox:
    def __init__(self, clock: Callable[[], float], decline: Callable[[Action, str], None]) -> None:
        self.closed = False
        # Sees each action first, on the background thread, and says whether it has dealt with it.
        self.intercept: Callable[[Action], bool] | None = None
        self._clock, self._decline = clock, decline
        self._lock = threading.RLock()
        self._run_is_over: Recent[str, bool] = Recent(MEMORY)
        self._run_of_output: Recent[str, str | None] = Recent(MEMORY)
        self._heard: Recent[str, None] = Recent(MEMORY)
        self._results: Recent[str, Status] = Recent(MEMORY)
        self._pending: deque[Action] = deque(maxlen=MAX_PENDING)
        self._standing: deque[Action] = deque(maxlen=MAX_PENDING)
        self._waiters: set[Future[None]] = set()

    def own_run(self, run_id: str, reopen: bool = False) -> None:
        with self._lock:
            self._run_is_over[run_id] = not reopen and self._run_is_over.get(run_id, False)

    def own_output(self, output_id: str, run_id: str | None) -> None:
        with self._lock:
            self._run_of_output[output_id] = run_id

    def end_run(self, run_id: str) -> None:
        with self._lock:
            self._run_is_over[run_id] = True
            late = self.take(lambda action: self.run_of(action) == run_id and self._too_late(action))
        for action in late:
            self._decline(action, "the run is over")

    def run_of(self, action: Action) -> str | None:
        return action.run_id or self._run_of_output.get(action.output_id or "")

    def receive(self, action: Action) -> None:
        if action.mode != "enforce" or not action.id or not self.live(action):
            return
        with self._lock:
            if action.id in self._heard or not self._mine(action):
                return
            self._heard[action.id] = None
            if self._too_late(action):
                self._decline(action, "the run is over")
                return
            if stands(action) and not self._stand(action):
                return
            if not (self.intercept and self.intercept(action)):
                self._pending.append(action)
        self.notify()

    def reconcile(self, held: Sequence[Action], standing: Sequence[Action]) -> None:
        """Follow recovery's list. Only what was `held` before it was asked for can have been ended."""
        ended = {action.id for action in held} - {action.id for action in standing}
        with self._lock:
            self._withdraw(lambda action: action.id in ended)
            for action in standing:
                if action.id not in self._heard:
                    self.receive(action)
                elif stands(action) and action.mode == "enforce" and action not in self._standing:
                    self._stand(action)

    def inherit(self, parent: "Inbox") -> None:
        """Follow what stood at a fork until recovery says otherwise. The parent's lock may never be freed."""
        self.intercept, self._standing = parent.intercept, parent._standing.copy()

    def standing(self) -> list[Action]:
        if not self._standing:
            return []
        with self._lock:
            if not all(map(self.live, self._standing)):
                self._withdraw(lambda action: not self.live(action))
            return list(self._standing)

    def switch(self) -> Action | None:
        return next((a for a in self.standing() if a.action is RecoveryAction.SWITCH_MODEL), None)

    def take(self, wanted: Callable[[Action], bool], limit: int = MAX_PENDING) -> list[Action]:
        if not self._pending:
            return []
        with self._lock:
            taken = [action for action in self._pending if self.live(action) and wanted(action)][:limit]
            gone = {action.id for action in taken}
            self._pending = self._without(self._pending, lambda a: a.id in gone or not self.live(a))
        return taken

    def first_result(self, action_id: str, status: Status) -> bool:
        """Whether this result is new. Only a failure may follow an earlier result."""
        with self._lock:
            earlier = self._results.get(action_id)
            if earlier and (earlier, status) != ("applied", "failed"):
                return False
            self._results[action_id] = status
            return True

    def close(self) -> None:
        self.closed = True
        self.notify()

    async def wait(self, check: Callable[[], T], timeout: float | None) -> T:
        """The first true result of `check`, tried after each new action; or its last result."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while True:
                    with self.arrival() as arrival:
                        if (found := check()) or self.closed:
                            return found
                        await asyncio.wrap_future(arrival)
        return check()

    def wait_sync(self, check: Callable[[], T], timeout: float | None) -> T:
        deadline = None if timeout is None else time.monotonic() + timeout
        with suppress(TimeoutError):
            while True:
                with self.arrival() as arrival:
                    if (found := check()) or self.closed:
                        return found
                    arrival.result(None if deadline is None else deadline - time.monotonic())
        return check()

    @contextmanager
    def arrival(self) -> Iterator[Future[None]]:
        """A future that is done once another action has come."""
        waiter: Future[None] = Future()
        with self._lock:
            self._waiters.add(waiter)
        try:
            yield waiter
        finally:
            with self._lock:
                self._waiters.discard(waiter)

    def notify(self) -> None:
        """Have those who wait check again."""
        with self._lock:
            waiters, self._waiters = self._waiters, set()
        for waiter in waiters:
            with suppress(InvalidStateError):
                waiter.set_result(None)

    def live(self, action: Action) -> bool:
        return epoch(action.expires_at) > self._clock()

    def _mine(self, action: Action) -> bool:
        if action.output_id:
            return action.output_id in self._run_of_output
        return not action.run_id or action.run_id in self._run_is_over

    def _too_late(self, action: Action) -> bool:
        # A person can still look at work that is finished.
        over = self._run_is_over.get(self.run_of(action) or "", False)
        return over and action.action is not RecoveryAction.ESCALATE

    def _stand(self, action: Action) -> bool:
        """Of the switches only the latest stands, in whatever order they come."""
        if action.action is RecoveryAction.SWITCH_MODEL and (current := self.switch()):
            if current.timestamp and _issued(current) > _issued(action):
                return False
            self._withdraw(lambda other: other is current)
        self._standing = self._without(self._standing, lambda other: other.id == action.id)
        self._standing.append(action)
        return True

    def _withdraw(self, ended: Callable[[Action], bool]) -> None:
        self._standing = self._without(self._standing, ended)
        self._pending = self._without(self._pending, ended)

    @staticmethod
    def _without(actions: deque[Action], gone: Callable[[Action], bool]) -> deque[Action]:
        return deque((action for action in actions if not gone(action)), MAX_PENDING)
