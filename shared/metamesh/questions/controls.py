"""The operator's controls that take more than one worker, for the command line and the API alike."""

import asyncio
from contextlib import suppress
from typing import Protocol

from metamesh.questions import recovery, watchdog
from metamesh.questions.base import FORGET, A, AboutAgent, AskError, Done, Q, Question


class Asker(Protocol):
    async def ask(self, question: Question[Q, A], request: Q) -> A: ...


async def accept(bus: Asker, request: AboutAgent) -> Done:
    done = await bus.ask(watchdog.ACCEPT, request)
    # Recovery would learn of it at its next check anyway.
    with suppress(AskError):
        await bus.ask(recovery.ACCEPTED, request)
    return done


async def forget(bus: Asker, request: AboutAgent) -> Done:
    async def failure(question: Question[AboutAgent, Done]) -> str | None:
        try:
            await bus.ask(question, request)
        except AskError as error:
            return str(error)
        return None

    if failures := [found for found in await asyncio.gather(*map(failure, FORGET.values())) if found]:
        raise AskError("unavailable", f"Forgotten only in part: {'; '.join(failures)}. Run it again later.")
    return Done(message=f"Forgot {request.agent_name}. Its events leave JetStream as they age out.")
