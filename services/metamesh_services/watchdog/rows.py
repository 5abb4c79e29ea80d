"""An agent's state, as people and programs are shown it."""

from typing import Any

from metamesh.events.base import moment
from metamesh.events.fleet import UNSPECIFIED_PROTOCOL
from metamesh.questions.watchdog import AgentRow, Point, SignalDetail
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.histogram import Histogram
from metamesh_services.watchdog.history import PAGE, points
from metamesh_services.watchdog.presence import MIN_NULLS
from metamesh_services.watchdog.signals import Confidences

# How many values make up "now" in a distribution.
RECENT = 50


def signals_of(agent: Agent) -> list[tuple[str, Confidences]]:
    """An agent known only by its runs or outcomes still has a row."""
    return sorted(agent.signals.items()) or [(UNSPECIFIED_PROTOCOL, Confidences())]


def _is_blind(agent: Agent) -> bool:
    return not any(signal.presence.values for signal in agent.signals.values())


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)


def _fields(agent: Agent, signal: Confidences, now: float) -> dict[str, Any]:
    model = agent.turn_at(now).model
    track, state = signal.tracks.get(model), signal.state(model)
    accuracy = agent.outcomes.tracks.get(model) if agent.outcomes else None
    starts = [episode.since for each in (track, accuracy) if each and (episode := each.episode)]
    if accuracy and accuracy.episode:
        state = "regressed"
    elif state == "warming_up" and signal.presence.run >= MIN_NULLS and _is_blind(agent):
        # It never had a value to lose, so nobody is paged, but neither is it watched.
        state = "signal_lost"
    if state == "signal_lost":
        starts = [signal.presence.since]
    newest = [value for _, value in sorted(points(signal.history.newest), key=lambda point: point[0])]
    window = track.regime.window[-PAGE:] if track and not signal.presence.lost else b""
    last_seen = signal.last_seen or (agent.outcomes.last_seen if agent.outcomes else 0)
    return {
        "events": signal.events,
        "state": state,
        "since": moment(min(starts)) if starts else None,
        "last_seen": moment(last_seen) if last_seen else None,
        "model": model or signal.model,
        "confidence": round(sum(window) / len(window) / 100, 4) if window else None,
        "baseline_confidence": round(track.baseline.mean, 4) if track and track.baseline.size else None,
        "accuracy": _rounded(accuracy.recent) if accuracy else None,
        "baseline_accuracy": _rounded(accuracy.baseline) if accuracy else None,
        "sparkline": newest[-PAGE:],
    }


def rows(name: str, agent: Agent, now: float) -> list[AgentRow]:
    return [
        AgentRow(agent_name=name, protocol_name=protocol, **_fields(agent, signal, now))
        for protocol, signal in signals_of(agent)
    ]


def detail(
    name: str, agent: Agent, protocol: str, older: list[tuple[float, float]], now: float
) -> SignalDetail:
    signal = agent.signals.get(protocol) or Confidences()
    track = signal.tracks.get(agent.turn_at(now).model)
    return SignalDetail(
        agent_name=name,
        protocol_name=protocol,
        points=[
            Point(time=moment(time), confidence=value)
            for time, value in sorted(older + points(signal.history.newest), key=lambda point: point[0])
        ],
        recent_distribution=Histogram.of(track.regime.window[-RECENT:]).shares() if track else [],
        baseline_distribution=track.baseline.shares() if track else [],
        **_fields(agent, signal, now),
    )
