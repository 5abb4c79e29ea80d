"""Tells recovery when the health that it last heard of has changed. Other agents pay nothing for this."""

from collections.abc import Callable, Hashable
from typing import Any

from metamesh.events import DetectionKind
from metamesh.events.mesh import ABOUT_A_RUN, SHIFTS
from metamesh.questions.notices import NOTICES, Notice, NoticeRequest
from metamesh.questions.watchdog import Health, HealthRequest
from metamesh.runtime.clock import Clock
from metamesh.runtime.transaction import Transaction
from metamesh.runtime.worker import queued
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.runs.run import FORGOTTEN, Run
from metamesh_services.watchdog.state import State
from metamesh_services.watchdog.transitions import Transitions
from metamesh_services.watchdog.views.health import health, series_asked

_read = NoticeRequest.model_validate_json


def with_request(waiting: list[bytes], request: NoticeRequest) -> list[bytes]:
    """Replicas may take two requests out of order, so one that repeats another asks for no less."""
    kept = []
    for packed in waiting:
        other = _read(packed)
        if (other.timer, other.about, other.status) != (request.timer, request.about, request.status):
            kept.append(packed)
            continue
        events = min((each.events for each in (other, request) if each.events is not None), default=None)
        request = request.model_copy(update={"events": events, "until": max(other.until, request.until)})
    return [*kept, request.model_dump_json(exclude_defaults=True).encode()]


def _run_key(agent_name: str, run_id: str | None, kind: DetectionKind) -> Hashable:
    return agent_name, run_id, kind is DetectionKind.STALL


class Notices:
    def __init__(self, clock: Clock) -> None:
        self._clock, self._transitions = clock, Transitions()

    def about_agent(self, tx: Transaction[Any], agent: Agent) -> None:
        """Call this before the agent is stored."""
        state, overview, now = agent.state, agent.overview, self._clock.now()
        for key, before, after, time in agent.watch.transitions if self._clock.runs_ahead else ():
            if before not in SHIFTS and (after is None or after in SHIFTS):
                self._transitions.add_return((tx.agent_name, key, False), time)
            if after is None:
                self._transitions.add_return((tx.agent_name, key, True), time)
        overview.notice_requests = self._answer(
            tx, overview.notice_requests, lambda about: health(state, about, now), overview.clock.time, state
        )

    def about_run(self, tx: Transaction[Any], run_id: str, run: Run, time: float, is_gone: bool) -> None:
        """Call this after each change to a run."""

        def health_of(kind: DetectionKind) -> Health:
            return FORGOTTEN if is_gone else run.health(kind)

        if run.was_stuck and self._clock.runs_ahead:
            for kind in (DetectionKind.STALL, DetectionKind.LOOP):
                self._transitions.add(_run_key(tx.agent_name, run_id, kind), time, health_of(kind))
        if run.notice_requests:
            run.notice_requests = self._answer(tx, run.notice_requests, lambda a: health_of(a.kind), time)

    def about_nothing(self, tx: Transaction[Any], request: NoticeRequest, known: Health) -> None:
        """For an agent or a run that has no state to keep the request in."""
        self._answer(tx, with_request([], request), lambda _: known, request.since)

    def as_of(self, request: HealthRequest, latest: Health, state: State | None = None) -> Health:
        """The health at the time that is asked about, which in a replay may be before the latest event."""
        if request.at is None or not self._clock.runs_ahead:
            return latest
        return self._transitions.health_at(self._key(request, state), request.at, latest)

    def _key(self, about: HealthRequest, state: State | None) -> Hashable:
        if about.kind in ABOUT_A_RUN:
            return _run_key(about.agent_name, about.run_id, about.kind)
        keys = [key for key, _ in series_asked(state, about)] if state else []
        return about.agent_name, keys[0] if len(keys) == 1 else None, about.kind in SHIFTS

    def _answer(
        self,
        tx: Transaction[Any],
        waiting: list[bytes],
        health_of: Callable[[HealthRequest], Health],
        time: float,
        state: State | None = None,
    ) -> list[bytes]:
        """Send the notices that are due after an event at `time`, and return the requests that still wait."""
        kept, time = [], self._clock.at(time)
        for packed in waiting:
            request = _read(packed)
            latest, due = health_of(request.about), None
            if self._clock.runs_ahead:
                due = self._transitions.next_after(self._key(request.about, state), request.since)
            has_events = request.events is not None and latest.events >= request.events
            if due is None and (has_events or latest.status != request.status):
                due = max(request.not_before, time)
            if due is not None:
                notice = Notice(agent_name=tx.agent_name, timer=request.timer, due=due)
                tx.outgoing.append(queued("recovery", NOTICES, notice))
            elif time < request.until:
                kept.append(packed)
        return kept
