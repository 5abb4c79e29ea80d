"""The routes that an operator posts to: the controls, and a trial assessment."""

from collections.abc import Awaitable
from typing import Annotated

import structlog
from fastapi import APIRouter
from pydantic import AliasChoices, BeforeValidator, Field

from metamesh.events.base import MAX_NAME, Wire
from metamesh.events.mesh import Approach
from metamesh.questions import assessor, controls, recovery, watchdog
from metamesh.questions.base import AboutAgent, Done
from metamesh.runtime.bus import ASK_TIMEOUT
from metamesh.runtime.settings import DAY, MINUTE, Settings, parse_duration
from metamesh_services.gateway.caller import Asking, Caller
from metamesh_services.gateway.guard import API

log = structlog.get_logger()


class Trial(Wire):
    message: Annotated[str, Field(min_length=1)]


def _seconds(value: object) -> float:
    # The parser is meant for settings, and is slow on a very long run of digits.
    if len(str(value)) > 100:
        raise ValueError("expected seconds, or a duration such as 30m")
    return parse_duration(value)


class Silence(AboutAgent):
    """`seconds` may be text such as `2h`, and may be named `for` or `duration`. Zero lifts a silence."""

    seconds: Annotated[
        float,
        Field(ge=0, le=90 * DAY, validation_alias=AliasChoices("seconds", "for", "duration")),
        BeforeValidator(_seconds, json_schema_input_type=float | str),
    ] = 30 * MINUTE


class ResolveRequest(Wire):
    """Unless `keep_switch` is set, agents that it moved to a fallback go back to their primary model."""

    incident_id: str
    keep_switch: bool = False


class ApproveRequest(Wire):
    """A fleet incident's id stands for all its members. With `decline` there is no switch."""

    incident_id: str
    decline: bool = False


class NoteRequest(Wire):
    incident_id: str
    text: recovery.NoteText


async def _audited(caller: Caller, control: str, doing: Awaitable[Done], **about: object) -> Done:
    """The log has every control, also those that no incident's trail can hold, and those that failed."""
    succeeded, about = False, {k: v[:MAX_NAME] if isinstance(v, str) else v for k, v in about.items()}
    try:
        done, succeeded = await doing, True
        return done
    finally:
        log.info("control", control=control, token_name=caller.grant.name, succeeded=succeeded, **about)


def command_routes(settings: Settings) -> APIRouter:
    router = APIRouter(prefix=API, tags=["Controls"])

    @router.post("/test")
    async def test(trial: Trial, caller: Asking) -> Approach:
        """Assess a task. Nothing is stored."""
        patience = ASK_TIMEOUT + settings.model_calls.timeout
        return await caller.ask(assessor.ASSESS, assessor.AssessRequest(text=trial.message), patience)

    @router.post("/accept")
    async def accept(request: watchdog.AcceptRequest, caller: Asking) -> Done:
        """Take an agent's present behaviour as its baseline, resolve its incidents, and end its switch."""
        return await _audited(caller, "accept", controls.accept(caller, request), **dict(request))

    @router.post("/review")
    async def grade(request: watchdog.ReviewGrade, caller: Asking) -> Done:
        """Grade one output of the review queue from 0 to 1, or skip it with null."""
        return await _audited(caller, "review", caller.ask(watchdog.GRADE, request), **dict(request))

    @router.post("/silence")
    async def silence(request: Silence, caller: Asking) -> Done:
        """Hold back an agent's actions and pages."""
        doing = controls.silence(caller, recovery.SilenceRequest(**dict(request)))
        return await _audited(caller, "silence", doing, **dict(request))

    @router.post("/resolve")
    async def resolve(request: ResolveRequest, caller: Asking) -> Done:
        """Close an incident, and end its switch of model unless `keep_switch` is set."""
        doing = caller.ask(recovery.RESOLVE, recovery.ResolveRequest(**dict(request)))
        return await _audited(caller, "resolve", doing, **dict(request))

    @router.post("/approve")
    async def approve(request: ApproveRequest, caller: Asking) -> Done:
        """Approve or decline the switch of model that an incident is holding for a person's decision."""
        doing = caller.ask(recovery.APPROVE, recovery.ApproveRequest(**dict(request)))
        return await _audited(caller, "approve", doing, **dict(request))

    @router.post("/note")
    async def note(request: NoteRequest, caller: Asking) -> Done:
        """Add a note to an incident, open or resolved. It is signed with the token's name."""
        doing = caller.ask(recovery.ADD_NOTE, recovery.NoteRequest(**dict(request)))
        return await _audited(caller, "note", doing, incident_id=request.incident_id)

    @router.post("/end-switch")
    async def end_switch(request: AboutAgent, caller: Asking) -> Done:
        """Send an agent back to its primary model now, even while actions are paused."""
        doing = caller.ask(recovery.END_SWITCH, recovery.AgentControl(**dict(request)))
        return await _audited(caller, "end-switch", doing, **dict(request))

    @router.post("/pause")
    async def pause(caller: Asking) -> Done:
        """The kill switch: stop all actions. A token with `agents` cannot."""
        return await _audited(caller, "pause", caller.ask(recovery.PAUSE, recovery.Control()))

    @router.post("/resume")
    async def resume(caller: Asking) -> Done:
        """Let actions go out again. A token with `agents` cannot."""
        return await _audited(caller, "resume", caller.ask(recovery.RESUME, recovery.Control()))

    @router.post("/forget")
    async def forget(request: AboutAgent, caller: Asking) -> Done:
        """Erase what every worker keeps of an agent."""
        return await _audited(caller, "forget", controls.forget(caller, request), **dict(request))

    return router
