"""The operator's controls: each is a question to the worker that owns the state."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from metamesh.questions import controls
from metamesh.questions.base import MATCHING, AboutAgent, AskError, Done, MatchingRequest, Q, Question
from metamesh.runtime.settings import Settings
from metamesh_services.cli.connection import connected
from metamesh_services.cli.terminal import counted, print_json, say

FORGOTTEN_AT_ONCE = 8
# Each takes one scan of the streams. So many of the longest names still fit in one request.
ERASED_AT_ONCE = 600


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


async def _matching(bus: controls.Asker, pattern: str) -> list[str]:
    names: set[str] = set()
    for question in MATCHING.values():
        cursor: str | None = ""
        while cursor is not None:
            try:
                page = await bus.ask(question, MatchingRequest(pattern=pattern, cursor=cursor))
            except AskError as error:
                if controls.is_absent(question, error):
                    break
                raise
            names.update(page.items)
            cursor = page.next
    return sorted(names)


async def forget_matching(settings: Settings, pattern: str, dry_run: bool, as_json: bool) -> None:
    async with connected(settings) as bus:
        agents = [AboutAgent(agent_name=name) for name in await _matching(bus, pattern)]
        if dry_run:
            for agent in agents:
                print_json(agent) if as_json else say(agent.agent_name)
            return
        names = [agent.agent_name for agent in agents]
        scans = range(0, len(names), ERASED_AT_ONCE)
        is_whole = all([await controls.erase_from_streams(bus, names[n : n + ERASED_AT_ONCE]) for n in scans])
        for first in range(0, len(agents), FORGOTTEN_AT_ONCE):
            some = agents[first : first + FORGOTTEN_AT_ONCE]
            await asyncio.gather(*(controls.forget_in_workers(bus, agent) for agent in some))
    rest = "" if is_whole else controls.STILL_QUEUED
    _tell(Done(message=f"Forgot {counted(len(agents), 'agent')} matching {pattern!r}.{rest}"), as_json)
