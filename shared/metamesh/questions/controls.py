"""The operator's controls that take more than one worker, for the command line and the API alike."""

import asyncio
from contextlib import suppress
from typing import Protocol

from metamesh.questions import gateway, recovery, watchdog
from metamesh.questions.base import FORGET, A, AboutAgent, AskError, Done, Forgotten, Q, Question

# Seconds that a silence waits to learn whether its agent is known.
NAME_CHECK = 2


class Asker(Protocol):
    async def ask(self, question: Question[Q, A], request: Q) -> A: ...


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
    async def ask(question: Question[AboutAgent, Forgotten]) -> Forgotten | AskError:
        try:
            return await bus.ask(question, request)
        except AskError as error:
            # A mesh need not have a gateway. The traces that one left behind expire within an hour.
            is_absent = question is gateway.FORGET_TRACES and "is not running" in str(error)
            return Forgotten(message=str(error), was_known=False) if is_absent else error

    questions, name = (*FORGET.values(), gateway.FORGET_TRACES), request.agent_name
    answers = await asyncio.gather(*map(ask, questions))
    if failures := [str(answer) for answer in answers if isinstance(answer, AskError)]:
        raise AskError("unavailable", f"Forgotten only in part: {'; '.join(failures)}. Run it again later.")
    if not any(isinstance(answer, Forgotten) and answer.was_known for answer in answers):
        return Done(message=f"Warning: no worker knew an agent named {name!r}; check the spelling.")
    return Done(message=f"Forgot {name}. Its events leave JetStream as they age out.")
