"""Grades a small random sample of all outputs, and those that the watchdog asks for."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, get_args

import structlog
from prometheus_client import Counter

from metamesh.events import Outcome, Output, Step
from metamesh.events.base import moment
from metamesh.events.cause import Delivery
from metamesh.events.codec import digest
from metamesh.events.internal import GradeRequest, NoGrade, Ungraded
from metamesh.events.subjects import event_subject
from metamesh.runtime.errors import StartError, UnavailableError
from metamesh.runtime.heartbeat import AGENT_NAME as HEARTBEAT
from metamesh.runtime.logs import describe
from metamesh.runtime.messages import Message, read_back
from metamesh.runtime.model import ModelTimeoutError, OverBudgetError
from metamesh.runtime.settings import HOUR
from metamesh.runtime.worker import Mesh, SlowWork, Worker, deferred
from metamesh_services.judge import rubrics, store
from metamesh_services.judge.function import Function
from metamesh_services.judge.settings import DEFAULT_NAME, JudgeSettings, Rubric

log = structlog.get_logger()

GRADES = Counter("metamesh_judge_grades_total", "Tries at grading an output, by how they ended.", ["result"])
_OUTPUT, _STEP = event_subject("output"), event_subject("step")
# A new judge starts from the oldest event, and its budget is not spent on history.
STALE_AFTER = HOUR

Spend = Callable[[], Awaitable[None]]


class _GoneError(Exception):
    """JetStream no longer holds all that is to be graded."""


_RESULTS: dict[type[Exception], NoGrade] = {
    OverBudgetError: "over_budget",
    TimeoutError: "timeout",
    ModelTimeoutError: "timeout",
    _GoneError: "gone",
}


class Judge(Worker[None]):
    name = "judge"
    takes = (Output, Step, GradeRequest)
    parts = (store.STEPS,)

    def __init__(self, mesh: Mesh, settings: JudgeSettings) -> None:
        super().__init__(mesh)
        if settings.rubrics and not mesh.model:
            raise StartError("The setting judge.rubrics needs a model to grade with: set METAMESH_MODEL.")
        self.settings, path = settings, settings.function
        self._function = Function(path, mesh.settings.model_calls) if path else None
        self._grades = bool(settings.daily_budget and (path or mesh.model))
        self._uses_model = self._grades and bool(settings.rubrics or not path)
        for result in ("graded", *get_args(NoGrade)) if self._grades else ():
            GRADES.labels(result)

    def skips(self, message: Message) -> bool:
        if not self._grades or message.subject == _STEP:
            return not self._uses_model
        # By a hash, so that a second reading picks the same outputs.
        drawn = int.from_bytes(digest("judge", message.position.sequence)[:4]) / 2**32
        return message.subject == _OUTPUT and drawn >= self.settings.sample_rate

    async def handle(self, deliveries: list[Delivery[Any]]) -> None:
        steps = [each for each in deliveries if type(each.event) is Step and each.event.status == "finished"]
        for tx in {tx for tx, _ in await self.cache.count(steps)} if steps else ():
            store.note_steps(tx, tx.deliveries)
        # Before any output is graded, its steps must be there to find.
        await self.cache.finish()
        for each in deliveries:
            if self._waited(each) > STALE_AFTER or (name := each.event.agent_name) == HEARTBEAT:
                continue
            if type(each.event) is GradeRequest:
                self.defer(each)
            elif type(each.event) is Output:
                request = GradeRequest(
                    agent_name=name, timestamp=moment(each.time), output_sequence=each.sequence
                )
                body, id = request.model_dump_json().encode(), f"judge-{each.sequence}-{each.stored_at}"
                self.cache.unsent.append(deferred(self.name, body, id, each.sequence, each.stored_at))

    def _waited(self, delivery: Delivery[Any]) -> float:
        return self.mesh.clock.at(delivery.stored_at) - delivery.stored_at

    def slow_work(self) -> SlowWork[GradeRequest]:
        return SlowWork(GradeRequest, self._grade, self.mesh.settings.model_calls.concurrency)

    async def _grade(self, delivery: Delivery[GradeRequest]) -> None:
        request, name = delivery.event, delivery.event.agent_name
        output = await read_back(self.mesh, name, request.output_sequence)
        results: dict[str, float | NoGrade] = {DEFAULT_NAME: "gone"}
        if output and type(output.event) is Output:
            now, budget = self.mesh.clock.at(delivery.time), self.settings.daily_budget
            results = await self._results(
                output, partial(store.spend, self.store, budget, name, request.is_routine, now)
            )
        for result in results.values():
            GRADES.labels(result if isinstance(result, str) else "graded").inc()
        about: dict[str, Any] = request.model_dump(include={"agent_name", "output_sequence", "question_id"})
        about["timestamp"] = moment(delivery.time + self._waited(delivery))
        outcomes = [
            Outcome(
                id=digest(name, output.id, grader).hex(),
                output_id=output.id,
                name=grader,
                score=grade,
                graded_by="judge",
                **about,
            )
            for grader, grade in results.items()
            if output and not isinstance(grade, str)
        ]
        await self.mesh.bus.publish(outcomes)
        if request.question_id and not outcomes:
            why: Any = next(iter(results.values()), "abstained")
            await self.mesh.bus.publish([Ungraded(id=delivery.id, result=why, **about)])

    async def _results(self, output: Delivery[Output], spend: Spend) -> dict[str, float | NoGrade]:
        """By the name of each grader: its grade, or why it has none."""
        graders: dict[str, Callable[[], Awaitable[float | None]]] = {}
        if self._function:
            graders[DEFAULT_NAME] = partial(self._by_function, self._function, output, spend)
        for rubric in rubrics.rubrics_for(self.settings, output.event.agent_name) if self._uses_model else ():
            graders[rubric.name] = partial(self._by_rubric, rubric, output, spend)
        return {name: await self._try(name, grader) for name, grader in graders.items()}

    async def _try(self, name: str, grader: Callable[[], Awaitable[float | None]]) -> float | NoGrade:
        try:
            grade = await grader()
        except UnavailableError:
            raise
        except Exception as error:
            if (result := _RESULTS.get(type(error), "error")) in ("error", "timeout"):
                log.warning(
                    "an output went ungraded", by=name, error=describe(error, self.mesh.settings.store_text)
                )
            return result
        return "abstained" if grade is None else grade

    async def _by_function(self, function: Function, output: Delivery[Output], spend: Spend) -> float | None:
        await spend()
        return await function.grade(output.event.model_copy(update={"id": output.id}))

    async def _by_rubric(self, rubric: Rubric, output: Delivery[Output], spend: Spend) -> float | None:
        assert self.mesh.model
        name, run_id = output.event.agent_name, output.event.run_id
        sequences = await store.steps_before(self.store, name, run_id, output.sequence) if run_id else []
        steps = await asyncio.gather(*(read_back(self.mesh, name, each) for each in sequences or ()))
        if sequences is None or not all(steps):
            # Without its steps an old output would seem worse than a new one.
            raise _GoneError
        prompt = rubrics.prompt(
            output.event, [each.event for each in steps if each and type(each.event) is Step]
        )
        reply = await self.mesh.model.complete(self.name, rubrics.instructions(rubric), prompt, spend)
        return rubrics.read_grade(reply)

    async def close(self) -> None:
        if self._function:
            self._function.close()
