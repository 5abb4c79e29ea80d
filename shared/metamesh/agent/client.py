"""An agent's connection to the mesh, for async code and for sync code."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from typing import Any, Self

from metamesh.agent import background
from metamesh.agent.gating import GateAnswer, ask_gate
from metamesh.agent.plain import plain
from metamesh.agent.publisher import CLOSE_TIMEOUT, Publisher
from metamesh.events.mesh import Action, Approach
from metamesh.questions.assessor import ASSESS, AssessRequest
from metamesh.questions.base import A, AboutAgent, Q, Question
from metamesh.questions.critic import RECURRING_ISSUES, RecurringIssue
from metamesh.questions.selfmodel import COVERAGE, CoverageRequest, EntityCoverage

READY_TIMEOUT = 2.0
ASK_TIMEOUT = 10.0
GATE_TIMEOUT = 1.0


def _ask(client: Publisher, question: Question[Q, A], request: Q, timeout: float) -> Future[A]:
    return background.submit(client._connect().ask(question, request, timeout))


def _gate(client: Publisher, output: Any, timeout: float, fields: dict[str, Any]) -> Future[GateAnswer]:
    run_id = None if fields.get("run_id") is None else str(fields["run_id"])
    model = client._chosen_model(client._session(fields, run_id), run_id)
    own = {"agent_name": client.agent_name, "model": model}
    given = {name: plain(value) for name, value in (fields | {"output": output}).items()}
    return background.submit(ask_gate(client._connect(), own | given, timeout))


def _take_one(client: Publisher) -> list[Action]:
    client._connect()
    return client._inbox.take(lambda _: True, limit=1)


class Client(Publisher):
    """Publishing never waits and never raises. A question raises `AskError` if it gets no answer.

    It connects in the background, and can be shared by threads and event loops.
    """

    async def __aenter__(self) -> Self:
        await self.ready()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def ready(self, timeout: float = READY_TIMEOUT) -> bool:
        """Wait for the first try to connect and to fetch standing actions. Returns whether it connected."""
        return await asyncio.wrap_future(background.submit(self._connect().ready(timeout)))

    async def flush(self, timeout: float = CLOSE_TIMEOUT) -> bool:
        """Wait until the buffer is empty. Returns whether it is."""
        return await asyncio.wrap_future(self._flush(timeout))

    async def close(self, timeout: float = CLOSE_TIMEOUT) -> None:
        await asyncio.shield(asyncio.wrap_future(self._close(timeout)))

    async def assess(self, text: str, timeout: float = ASK_TIMEOUT, *, continues: bool = False) -> Approach:
        """How a task should be approached. Nothing is stored: `task` does that."""
        return await asyncio.wrap_future(
            _ask(self, ASSESS, AssessRequest(text=text, continues=continues), timeout)
        )

    async def gate(self, output: Any, timeout: float = GATE_TIMEOUT, **fields: Any) -> GateAnswer:
        """Whether to show an answer, given as to `output`, which publishes it. This never raises."""
        return await asyncio.wrap_future(_gate(self, output, timeout, fields))

    async def coverage(self, entity: str, timeout: float = ASK_TIMEOUT) -> EntityCoverage:
        """What this agent knows of `entity`, with `advice`: `trust_recall`, `verify` or `ask`."""
        request = CoverageRequest(agent_name=self.agent_name, entity=entity)
        return await asyncio.wrap_future(_ask(self, COVERAGE, request, timeout))

    async def recurring_issues(self, timeout: float = ASK_TIMEOUT) -> list[RecurringIssue]:
        """What the critic keeps finding in this agent's outputs."""
        request = AboutAgent(agent_name=self.agent_name)
        return (await asyncio.wrap_future(_ask(self, RECURRING_ISSUES, request, timeout))).items

    async def next_action(self, timeout: float | None = None) -> Action | None:
        """None if the time runs out or the client is closed."""
        return next(iter(await self._inbox.wait(lambda: _take_one(self), timeout)), None)

    async def actions(self) -> AsyncIterator[Action]:
        """Each action as it comes, until the client is closed."""
        while action := await self.next_action():
            yield action


class SyncClient(Publisher):
    """`Client` for code with no event loop: the same methods, which block where its are awaited."""

    def __enter__(self) -> Self:
        self.ready()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ready(self, timeout: float = READY_TIMEOUT) -> bool:
        return bool(background.result(background.submit(self._connect().ready(timeout)), timeout))

    def flush(self, timeout: float = CLOSE_TIMEOUT) -> bool:
        return bool(background.result(self._flush(timeout), timeout))

    def close(self, timeout: float = CLOSE_TIMEOUT) -> None:
        background.result(self._close(timeout), timeout)

    def assess(self, text: str, timeout: float = ASK_TIMEOUT, *, continues: bool = False) -> Approach:
        return _ask(self, ASSESS, AssessRequest(text=text, continues=continues), timeout).result()

    def gate(self, output: Any, timeout: float = GATE_TIMEOUT, **fields: Any) -> GateAnswer:
        return _gate(self, output, timeout, fields).result()

    def coverage(self, entity: str, timeout: float = ASK_TIMEOUT) -> EntityCoverage:
        request = CoverageRequest(agent_name=self.agent_name, entity=entity)
        return _ask(self, COVERAGE, request, timeout).result()

    def recurring_issues(self, timeout: float = ASK_TIMEOUT) -> list[RecurringIssue]:
        return _ask(self, RECURRING_ISSUES, AboutAgent(agent_name=self.agent_name), timeout).result().items

    def next_action(self, timeout: float | None = None) -> Action | None:
        return next(iter(self._inbox.wait_sync(lambda: _take_one(self), timeout)), None)

    def actions(self) -> Iterator[Action]:
        while action := self.next_action():
            yield action
