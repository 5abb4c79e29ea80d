"""The operator's controls: each is a question to the worker that owns the state."""

from contextlib import suppress
from typing import Any

from metamesh.questions import recovery, watchdog
from metamesh.questions.base import FORGET, AboutAgent, AskError, Done, Q, Question
from metamesh.runtime.settings import Settings
from metamesh_services.cli.connection import connected
from metamesh_services.cli.terminal import print_json, say


def _tell(done: Done, as_json: bool) -> None:
    print_json(done) if as_json else say(done.message)


async def control(settings: Settings, question: Question[Q, Done], as_json: bool, **request: Any) -> None:
    asked = question.request(**request)
    async with connected(settings) as bus:
        _tell(await bus.ask(question, asked), as_json)


async def accept(settings: Settings, agent_name: str, as_json: bool) -> None:
    request = AboutAgent(agent_name=agent_name)
    async with connected(settings) as bus:
        done = await bus.ask(watchdog.ACCEPT, request)
        # Recovery would learn of it at its next check anyway.
        with suppress(AskError):
            await bus.ask(recovery.ACCEPTED, request)
    _tell(done, as_json)


async def forget(settings: Settings, agent_name: str, as_json: bool) -> None:
    request, failures = AboutAgent(agent_name=agent_name), []
    async with connected(settings) as bus:
        for question in FORGET.values():
            try:
                await bus.ask(question, request)
            except AskError as error:
                failures.append(str(error))
    if failures:
        raise AskError("unavailable", f"Forgotten only in part: {'; '.join(failures)}. Run it again later.")
    _tell(Done(message=f"Forgot {agent_name}. Its events leave JetStream as they age out."), as_json)
