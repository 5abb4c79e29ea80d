"""Takes recovery's questions about an incident's health, and its requests for notice of a change."""

from collections import defaultdict
from typing import Any

from metamesh.events.cause import Delivery
from metamesh.events.mesh import ABOUT_A_RUN, ABOUT_AN_OUTPUT
from metamesh.questions.base import AskError
from metamesh.questions.notices import NoticeRequest
from metamesh.questions.watchdog import Health, HealthRequest, HealthRequests, Healths
from metamesh.runtime.clock import Clock
from metamesh.runtime.store import Store
from metamesh.runtime.transaction import Transaction
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.agents import Agents
from metamesh_services.watchdog.notices import with_request
from metamesh_services.watchdog.runs.tracker import Runs
from metamesh_services.watchdog.store import STATE
from metamesh_services.watchdog.views.fleet import Fleet
from metamesh_services.watchdog.views.health import UNSEEN, health


class HealthChecks:
    def __init__(self, store: Store, agents: Agents, runs: Runs, fleet: Fleet, clock: Clock) -> None:
        self._store, self._agents, self._runs, self._fleet, self._clock = store, agents, runs, fleet, clock
        self._notices = agents.notices

    async def answer(self, request: HealthRequest) -> Health:
        if request.kind in ABOUT_A_RUN and not request.run_id:
            raise AskError("bad_request", f"run_id is needed to ask about a {request.kind.value}")
        return (await self.answer_all(HealthRequests(items=[request]))).items[0]

    async def answer_all(self, requests: HealthRequests) -> Healths:
        of_runs = [each for each in requests.items if each.kind in ABOUT_A_RUN]
        names = list({each.agent_name for each in requests.items if each.kind not in ABOUT_A_RUN})
        runs = iter(await self._runs.health(of_runs))
        states = dict(zip(names, await self._fleet.load(names), strict=True))

        def answer(request: HealthRequest) -> Health:
            if request.kind in ABOUT_A_RUN:
                return self._notices.as_of(request, next(runs))
            if request.kind in ABOUT_AN_OUTPUT:
                return Health(status="ended", reason="it was about one output")
            state = states[request.agent_name]
            return self._notices.as_of(request, health(state, request, self._clock.now()), state)

        return Healths(items=list(map(answer, requests.items)))

    async def on_notice_requests(self, deliveries: list[Delivery[NoticeRequest]]) -> None:
        of_runs: dict[str, list[NoticeRequest]] = defaultdict(list)
        of_agents: dict[str, list[NoticeRequest]] = defaultdict(list)
        for request in (delivery.event for delivery in deliveries):
            (of_runs if request.about.kind in ABOUT_A_RUN else of_agents)[request.agent_name].append(request)

        def keep(tx: Transaction[Any], agent: Agent) -> None:
            for request in of_agents[tx.agent_name]:
                agent.overview.notice_requests = with_request(agent.overview.notice_requests, request)

        async def decide(transactions: list[Transaction[Any]]) -> None:
            # A request must not bring back an agent that was forgotten.
            for tx in transactions:
                for request in () if tx.loaded[STATE] else of_agents[tx.agent_name]:
                    self._notices.about_nothing(tx, request, UNSEEN)
            await self._agents.deciding(keep)([tx for tx in transactions if tx.loaded[STATE]])

        await self._store.update(of_agents, decide, lambda _: {STATE: None})
        await self._runs.keep_notice_requests(of_runs)
