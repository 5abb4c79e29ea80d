"""The operator's controls: each is a question to the worker that owns the state."""

from collections.abc import Awaitable, Callable
from typing import Any

from metamesh.questions import controls
from metamesh.questions.base import Done, Q, Question
from metamesh.runtime.settings import Settings
from metamesh_services.cli.connection import connected
from metamesh_services.cli.terminal import print_json, say


def _tell(done: Done, as_json: bool) -> None:
    print_json(done) if as_json else say(done.message)


async def control(settings: Settings, question: Question[Q, Done], as_json: bool, **request: Any) -> None:
    asked = question.request(**request)
    async with connected(settings) as bus:
        _tell(await bus.ask(question, asked), as_json)


async def joint_control(
    settings: Settings, send: Callable[[controls.Asker, Q], Awaitable[Done]], request: Q, as_json: bool
) -> None:
    """One that takes more than one worker."""
    async with connected(settings) as bus:
        _tell(await send(bus, request), as_json)
