"""The operator's controls that take more than one worker, for the command line and the API alike."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from metamesh.questions import gateway, recovery, watchdog
from metamesh.questions.base import (
    ERASE,
    FORGET,
    OPTIONAL_WORKERS,
    A,
    AboutAgent,
    AskError,
    Done,
    EraseRequest,
    Forgotten,
    Q,
    Question,
)

# Seconds that a silence waits to learn whether its agent is known.
NAME_CHECK = 2
STILL_QUEUED = " Some events are still queued for the watchdog: run this again once it has caught up."


class Asker(Protocol):
    async def ask(self, question: Question[Q, A], request: Q) -> A: ...


def is_absent(question: Question[Q, A], error: AskError) -> bool:
    """Whether the question was for a worker that this mesh does without."""
    return question.worker in OPTIONAL_WORKERS and "is not running" in str(error)


async def accept(bus: Asker, request: watchdog.AcceptRequest) -> Done:
    done = await bus.ask(watchdog.ACCEPT, request)
    try:
        closed = await bus.ask(recovery.ACCEPTED, recovery.AcceptedRequest(**dict(request)))
    except AskError as error:
        return Done(message=f"{done.message} Its incidents and any switch were left as they are: {error}.")
    return Done(message=f"{done.message} {closed.message}")


async def silence(bus: Asker, request: recovery.SilenceRequest) -> Done:
    """An agent may be silenced before its first event, so an unknown name is only warned of."""
    done, name = await bus.ask(recovery.SILENCE, request), request.agent_name
    with suppress(AskError, TimeoutError):
        async with asyncio.timeout(NAME_CHECK):
            known = await bus.ask(watchdog.AGENTS, watchdog.RankedAgentsRequest(agent_name=name, limit=1))
        if not known.total:
            warning = f"Warning: the watchdog has seen no agent named {name!r}; check the spelling."
            return Done(message=f"{done.message} {warning}")
    return done


async def forget(bus: Asker, request: AboutAgent) -> Done:
    name = request.agent_name
    is_whole = await erase_from_streams(bus, [name])
    if not await forget_in_workers(bus, request):
        return Done(message=f"Warning: no worker knew an agent named {name!r}; check the spelling.")
    return Done(message=f"Forgot {name}.{'' if is_whole else STILL_QUEUED}")


async def erase_from_streams(bus: Asker, names: Sequence[str]) -> bool:
    """Before the workers forget, or events that are still unread would bring the agents back."""
    erased = await bus.ask(ERASE, request := EraseRequest(agent_names=tuple(names)))
    while erased.next:
        erased = await bus.ask(ERASE, request.model_copy(update={"cursor": erased.next}))
    return erased.is_whole


async def forget_in_workers(bus: Asker, request: AboutAgent) -> bool:
    """Return whether any of them knew the agent."""

    async def ask(question: Question[AboutAgent, Forgotten]) -> Forgotten | AskError:
        try:
            return await bus.ask(question, request)
        except AskError as error:
            # What one of those has left behind holds no text, or expires within an hour.
            return Forgotten(message=str(error), was_known=False) if is_absent(question, error) else error

    answers = await asyncio.gather(*map(ask, (*FORGET.values(), gateway.FORGET_TRACES)))
    if failures := [str(answer) for answer in answers if isinstance(answer, AskError)]:
        raise AskError("unavailable", f"Forgotten only in part: {'; '.join(failures)}. Run it again later.")
    return any(isinstance(answer, Forgotten) and answer.was_known for answer in answers)
