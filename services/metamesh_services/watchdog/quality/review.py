"""The review queue: people grade a question's outputs, without knowing which side each is from."""

import asyncio
from itertools import islice
from typing import Any

from metamesh.events import Outcome, Output
from metamesh.events.base import moment
from metamesh.events.codec import digest
from metamesh.questions.base import AskError, Done
from metamesh.questions.watchdog import ReviewGrade, ReviewItem, ReviewQueue, ReviewRequest
from metamesh.runtime.messages import read_back
from metamesh.runtime.worker import Worker
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.detections.examples import shown
from metamesh_services.watchdog.quality.question import PEOPLE, QualityQuestion
from metamesh_services.watchdog.views.questions import question_row

# Of a task and of an output, so many characters are shown.
SHOWN = 12_000


def _item_id(question: QualityQuestion, sequence: int) -> str:
    """A sequence would give away the side."""
    return digest(question.id, sequence).hex()[:16]


def _question_of(agent: Agent) -> QualityQuestion:
    if not (question := agent.overview.quality.shown):
        raise AskError("not_found", f"there is no question about {agent.name!r} to review")
    return question


class Reviews:
    def __init__(self, worker: Worker[Agent]) -> None:
        self._worker, self._mesh = worker, worker.mesh

    async def _require(self, name: str) -> None:
        if not await self._worker.store.knows(name):
            raise AskError("not_found", f"the watchdog has seen no agent named {name!r}")

    async def _output(self, name: str, sequence: int) -> Any:
        found = await read_back(self._mesh, name, sequence)
        return found if found and type(found.event) is Output else None

    async def queue(self, request: ReviewRequest) -> ReviewQueue:
        await self._require(name := request.agent_name)
        async with self._worker.turn():
            agent = (await self._worker.cache.agent(name)).state
            question, quality = _question_of(agent), agent.overview.quality
            row = question_row(agent, self._mesh.clock.now())
            # The judge's first, as it is the pairs of grades that correct it.
            judged = {n for measure in quality.judges for side in question.graded(measure) for n in side}
            waiting = [place.sequence for _, place in question.ungraded(set(question.reviewed), judged)]
        assert row
        if not self._mesh.settings.store_text:
            return ReviewQueue(question=row, items=[], note="No text is shown, as store_text is false.")
        items: list[ReviewItem] = []
        unread = iter(waiting)
        while some := list(islice(unread, request.limit - len(items))):
            for each in filter(None, await asyncio.gather(*(self._output(name, n) for n in some))):
                task, output = each.event.task, shown(each.event.output, SHOWN)
                id = _item_id(question, each.sequence)
                items.append(ReviewItem(id=id, task=task and shown(task, SHOWN), output=output))
        note = "JetStream no longer holds these outputs." if waiting and not items else None
        return ReviewQueue(question=row, items=sorted(items, key=lambda item: item.id), note=note)

    async def grade(self, request: ReviewGrade) -> Done:
        await self._require(name := request.agent_name)
        async with self._worker.updating():
            tx = await self._worker.cache.agent(name)
            question = _question_of(tx.state)
            sequences = (place.sequence for side in question.sides for place in side.places())
            sequence = next((n for n in sequences if _item_id(question, n) == request.item_id), None)
            if sequence is None:
                raise AskError(
                    "not_found", "that output is not in the queue; a newer change may have replaced it"
                )
            if sequence in question.reviewed:
                return Done(message="That output was already graded, and its first grade stands.")
            output = None if request.score is None else await self._output(name, sequence)
            question.reviewed.append(sequence)
            if output:
                tx.emit(
                    Outcome(
                        id=request.item_id,
                        agent_name=name,
                        timestamp=moment(self._mesh.clock.now()),
                        output_id=output.id,
                        name=PEOPLE.partition(":")[2],
                        score=request.score,
                        graded_by="person",
                        question_id=question.id,
                        output_sequence=sequence,
                    )
                )
        return Done(message="Graded." if output else "Skipped.")
