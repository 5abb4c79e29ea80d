"""The routes' only way to the workers: it asks in a token's name, and within that token's agents."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from typing import Annotated, Any, cast, get_args

from fastapi import Depends
from starlette.exceptions import HTTPException
from starlette.requests import Request

from metamesh.events.mesh import Decision
from metamesh.questions import assessor, critic, recovery, scorer, selfmodel, watchdog
from metamesh.questions.base import ERASE, MATCHING, A, MatchingRequest, Page, Paged, Q, Question
from metamesh.questions.history import newest_first, position
from metamesh.questions.rollups import ROLLUPS
from metamesh.runtime.bus import ASK_TIMEOUT, Bus
from metamesh_services.gateway.grants import Grant, not_covered

AGENTS_AT_ONCE = 16

# Their workers keep to `among`. The name is that of the answer's list.
_NARROWED = (watchdog.AGENTS, scorer.CALIBRATION, recovery.INCIDENTS, recovery.TROUBLES, recovery.SWITCHES)
# The fleet's lists of these are short, and a busy team would push out a quiet one. So each agent's is read.
_MERGED = (recovery.ACTIONS, assessor.ASSESSMENTS, critic.CRITIQUES)
# These name an incident, and are allowed if the token can see it.
_ABOUT_AN_INCIDENT = (recovery.RESOLVE, recovery.APPROVE, recovery.ADD_NOTE)


class Caller:
    def __init__(self, request: Request) -> None:
        self.grant: Grant = request.state.grant
        self._bus: Bus = request.app.state.bus

    async def ask(self, question: Question[Q, A], request: Q, timeout: float = ASK_TIMEOUT) -> A:
        # Whatever the request itself said of these.
        own = {"among": self.grant.agents, "token_name": self.grant.name}
        request = request.model_copy(update={k: own[k] for k in own.keys() & type(request).model_fields})
        if self.grant.agents is None:
            return await self._bus.ask(question, request, timeout)
        return cast(A, await self._ask_for_some(question, request, timeout))

    async def _ask_for_some(self, question: Question[Any, Any], request: Any, timeout: float) -> Any:
        """A question that names no agent, and has no case here, is refused."""
        grant, name = self.grant, getattr(request, "agent_name", None)
        if name and not grant.covers(name):
            raise HTTPException(403, not_covered(name))
        if question in _NARROWED and getattr(request, "fleet_incident_id", None) is None:
            return await self._bus.ask(question, request, timeout)
        if question in ROLLUPS.values():
            return await self._bus.ask(question, request, timeout)
        if question is ERASE and all(map(grant.covers, request.agent_names)):
            return await self._bus.ask(question, request, timeout)
        if (name and question not in _NARROWED) or question is assessor.ASSESS:
            return await self._bus.ask(question, request, timeout)
        if question in _MERGED:
            return await self._merged(question, request)
        if question is assessor.DECISIONS:
            return await self._decisions(request)
        if question is selfmodel.KNOWING_AGENTS:
            after = [each for each in await self._agents_of("selfmodel") if each > (request.cursor or "")]
            page = after[: request.limit]
            return Page(items=page, next=page[-1] if len(after) > len(page) else None)
        if question is recovery.CONTROLS:
            controls = await self._bus.ask(recovery.CONTROLS, request)
            silences = {each: until for each, until in controls.silences.items() if grant.covers(each)}
            return controls.model_copy(update={"silences": silences})
        if question in _ABOUT_AN_INCIDENT:
            asked = recovery.IncidentsRequest(incident_id=request.incident_id)
            if not (await self.ask(recovery.INCIDENTS, asked)).items:
                raise HTTPException(403, "no agent that the token is for has this incident")
            return await self._bus.ask(question, request, timeout)
        return grant.require_fleet()

    async def _agents_of(self, worker: str) -> list[str]:
        names: set[str] = set()
        for pattern in self.grant.agents or ():
            cursor: str | None = ""
            while cursor is not None:
                page = await self._bus.ask(MATCHING[worker], MatchingRequest(pattern=pattern, cursor=cursor))
                names.update(page.items)
                cursor = page.next
        return sorted(names)

    async def _of_each(self, question: Question[Q, A], request: Q) -> AsyncIterator[list[A]]:
        requests = [
            request.model_copy(update={"agent_name": n}) for n in await self._agents_of(question.worker)
        ]
        for first in range(0, len(requests), AGENTS_AT_ONCE):
            some = requests[first : first + AGENTS_AT_ONCE]
            yield await asyncio.gather(*(self._bus.ask(question, each) for each in some))

    async def _merged(self, question: Question[Paged, Page[Any]], request: Paged) -> Page[Any]:
        merged: Page[Any] = Page(items=[])
        async for answers in self._of_each(question, request):
            pages = [merged, *answers]
            # A page that was cut short has older items still to come, which no other may overtake.
            floor = max(page.next or "" for page in pages)
            events = (event for page in pages for event in page.items if position(event) >= floor)
            merged = newest_first(events, request.limit, more=bool(floor))
        return merged

    async def _decisions(self, request: Any) -> assessor.Decisions:
        counts, escalations = Counter(dict.fromkeys(get_args(Decision), 0)), 0
        async for answers in self._of_each(assessor.DECISIONS, request):
            for answer in answers:
                counts.update(answer.decisions)
                escalations += answer.total_escalations
        return assessor.Decisions(decisions=counts, total_escalations=escalations)


Asking = Annotated[Caller, Depends(Caller)]
