"""The routes that read. Each asks the worker that owns the state."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from metamesh.events.base import Wire
from metamesh.events.mesh import Action, Assessment, Critique, Escalation
from metamesh.questions import assessor, critic, recovery, scorer, selfmodel, watchdog
from metamesh.questions.base import AboutAgent, AnyAgent, AskError, Nothing, Page, Paged
from metamesh.questions.history import newest_first, position
from metamesh_services.gateway.caller import Asking, Caller
from metamesh_services.gateway.guard import API

RECENT_CRITIQUES = 10
# So many agents' incidents are taken into account, if recovery answers within so many seconds.
TROUBLES_READ, TROUBLES_PATIENCE = 1000, 1.5


class FleetRow(watchdog.AgentRow):
    """One agent under one protocol. `state` is of its worst signal, and `incident` its most urgent one."""

    incident: recovery.Trouble | None = None


class Agents(Page[FleetRow]):
    total: int


class HistoryRequest(Paged):
    critiques: bool = True


class History(Wire):
    """`unavailable` says why critiques are missing, when they are."""

    items: list[Annotated[Assessment | Escalation | Critique, Field(discriminator="type")]]
    next: str | None
    unavailable: list[str]


class Summary(assessor.Decisions):
    """`unavailable` says why critiques are missing, when they are."""

    recent_critiques: list[Critique]
    unavailable: list[str]


async def _critiques(caller: Caller, request: Paged) -> tuple[Page[Critique], list[str]]:
    try:
        return await caller.ask(critic.CRITIQUES, request), []
    except AskError as error:
        if error.code != "unavailable":
            raise
        return Page(items=[]), [str(error)]


async def _troubles(caller: Caller, agent_name: str | None) -> dict[str, recovery.Trouble]:
    try:
        request = Paged(agent_name=agent_name, limit=TROUBLES_READ)
        page = await caller.ask(recovery.TROUBLES, request, TROUBLES_PATIENCE)
    except AskError:
        return {}
    return {trouble.agent_name: trouble for trouble in page.items}


def fleet_routes() -> APIRouter:
    router = APIRouter(prefix=API, tags=["Fleet"])

    @router.get("/agents")
    async def agents(request: Annotated[watchdog.AgentsRequest, Query()], caller: Asking) -> Agents:
        """One row for each agent and protocol, from the watchdog, with its incident if recovery answers."""
        troubles = await _troubles(caller, request.agent_name)
        escalated = [name for name, trouble in troubles.items() if trouble.state == "escalated"]
        troubled = [name for name, trouble in troubles.items() if trouble.state != "escalated"]
        ranked = watchdog.RankedAgentsRequest(**dict(request), escalated=escalated, troubled=troubled)
        found = await caller.ask(watchdog.AGENTS, ranked)
        items = [FleetRow(**dict(row), incident=troubles.get(row.agent_name)) for row in found.agents]
        return Agents(items=items, next=found.next, total=found.total)

    @router.get("/agent")
    async def agent(request: Annotated[AboutAgent, Query()], caller: Asking) -> watchdog.AgentDetail:
        """One agent's signals, detections and uncertainty targets, from the watchdog."""
        return await caller.ask(watchdog.AGENT, request)

    @router.get("/compare")
    async def compare(
        request: Annotated[watchdog.CompareRequest, Query()], caller: Asking
    ) -> watchdog.Comparison:
        """Two versions of one agent side by side in every signal, from the watchdog."""
        return await caller.ask(watchdog.COMPARE, request)

    @router.get("/review")
    async def review(
        request: Annotated[watchdog.ReviewRequest, Query()], caller: Asking
    ) -> watchdog.ReviewQueue:
        """Outputs for people to grade, from both sides of the agent's latest question, blind and shuffled."""
        return await caller.ask(watchdog.REVIEW, request)

    @router.get("/calibration")
    async def calibration(request: Annotated[Paged, Query()], caller: Asking) -> Page[scorer.CalibrationRow]:
        """Stated confidence against outcomes, from the scorer."""
        return await caller.ask(scorer.CALIBRATION, request)

    @router.get("/incidents")
    async def incidents(
        request: Annotated[recovery.IncidentsRequest, Query()], caller: Asking
    ) -> recovery.Incidents:
        """Incidents with their timelines, from recovery."""
        return await caller.ask(recovery.INCIDENTS, request)

    @router.get("/actions")
    async def actions(request: Annotated[Paged, Query()], caller: Asking) -> Page[Action]:
        """Actions, newest first, from recovery."""
        return await caller.ask(recovery.ACTIONS, request)

    @router.get("/standing")
    async def standing(request: Annotated[recovery.StandingRequest, Query()], caller: Asking) -> Page[Action]:
        """The actions that an agent should follow now, oldest first. Answer each with `action_result`."""
        page = await caller.ask(recovery.STANDING, request)
        return Page(items=[action for action in page.items if action.mode == "enforce"])

    @router.get("/switches")
    async def switches(request: Annotated[Paged, Query()], caller: Asking) -> recovery.Switches:
        """The agents that are told to use a fallback model, by name, from recovery."""
        return await caller.ask(recovery.SWITCHES, request)

    @router.get("/controls")
    async def controls(caller: Asking) -> recovery.Controls:
        """Whether actions are paused and which agents are silenced, from recovery."""
        return await caller.ask(recovery.CONTROLS, Nothing())

    return router


def metacognition_routes() -> APIRouter:
    router = APIRouter(prefix=API, tags=["Metacognition"])

    @router.get("/history")
    async def history(request: Annotated[HistoryRequest, Query()], caller: Asking) -> History:
        """Assessments, escalations and critiques, newest first, from the assessor and the critic."""
        if not request.critiques:
            return History(**dict(await caller.ask(assessor.ASSESSMENTS, request)), unavailable=[])
        judged, (critiques, unavailable) = await asyncio.gather(
            caller.ask(assessor.ASSESSMENTS, request), _critiques(caller, request)
        )
        # A page cut short for its size has older items still to come, which the other must not overtake.
        floor = max(judged.next or "", critiques.next or "")
        events: list[Assessment | Escalation | Critique] = [*judged.items, *critiques.items]
        page = newest_first((e for e in events if position(e) >= floor), request.limit, more=bool(floor))
        return History(items=page.items, next=page.next, unavailable=unavailable)

    @router.get("/critiques")
    async def critiques(request: Annotated[Paged, Query()], caller: Asking) -> Page[Critique]:
        """Critiques, newest first, from the critic."""
        return await caller.ask(critic.CRITIQUES, request)

    @router.get("/summary")
    async def summary(request: Annotated[AnyAgent, Query()], caller: Asking) -> Summary:
        """Counts of decisions and the latest critiques, from the assessor and the critic."""
        counts, (critiques, unavailable) = await asyncio.gather(
            caller.ask(assessor.DECISIONS, request),
            _critiques(caller, Paged(agent_name=request.agent_name, limit=RECENT_CRITIQUES)),
        )
        return Summary(**dict(counts), recent_critiques=critiques.items, unavailable=unavailable)

    return router


def knowledge_routes() -> APIRouter:
    router = APIRouter(prefix=API, tags=["Knowledge"])

    @router.get("/self-model")
    async def self_model(
        request: Annotated[selfmodel.SelfModelRequest, Query()], caller: Asking
    ) -> selfmodel.SelfModel:
        """What one agent knows: its confidence map, trends, gaps and strengths."""
        return await caller.ask(selfmodel.SELF_MODEL, request)

    @router.get("/coverage")
    async def coverage(
        request: Annotated[selfmodel.CoverageRequest, Query()], caller: Asking
    ) -> selfmodel.EntityCoverage:
        """What one agent knows of one entity, with advice."""
        return await caller.ask(selfmodel.COVERAGE, request)

    @router.get("/knowing-agents")
    async def knowing_agents(request: Annotated[Paged, Query()], caller: Asking) -> Page[str]:
        """The names of the agents that have a self-model."""
        return await caller.ask(selfmodel.KNOWING_AGENTS, request)

    return router
