"""Whether what a detection reported is still so."""

from typing import Literal

from metamesh.events import DetectionKind
from metamesh.events.base import moment
from metamesh.questions.watchdog import Health, HealthRequest
from metamesh_services.watchdog import accuracy
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.signals import Confidences, Outcomes
from metamesh_services.watchdog.switches import PRIMARY, Turn

Status = Literal["unwell", "well", "unknown"]
Verdict = tuple[Status, str]

_WORST_FIRST = ("unwell", "unknown", "well")
_TOO_SOON: Verdict = ("unknown", "too little has been seen since the model changed")


def _confidence(signal: Confidences, kind: DetectionKind, turn: Turn) -> Verdict:
    if kind == DetectionKind.SIGNAL_LOST:
        if signal.presence.lost:
            return "unwell", "confidences are still null"
        return "well", "confidences are no longer lost"
    track = signal.tracks.get(turn.model)
    if track is None or track.turn < turn.id or (turn.model and not track.is_warm):
        return _TOO_SOON
    episode = track.episode
    if episode and (episode.regressed or kind == DetectionKind.CONFIDENCE_SHIFT):
        if episode.comeback.on_trial:
            return _TOO_SOON
        return "unwell", f"confidence is {track.regime.seen.mean:.2f} against {episode.baseline.mean:.2f}"
    if not track.is_warm:
        return "well", "a new baseline is being learned"
    return "well", f"confidence is steady at {track.regime.seen.mean:.2f}"


def _accuracy(outcomes: Outcomes, turn: Turn) -> Verdict:
    track = outcomes.tracks.get(turn.model)
    if track is None or track.turn < turn.id or (track.episode and track.episode.comeback.on_trial):
        return _TOO_SOON
    now = f"accuracy is {track.recent or 0:.0%}"
    if track.episode:
        return "unwell", f"{now} against {track.baseline:.0%}"
    if turn.model:
        # Unlike confidence, accuracy means the same for every model.
        wanted = (outcomes.tracks[PRIMARY].baseline if PRIMARY in outcomes.tracks else None) or 0.0
        if track.size >= accuracy.WARM_UP and track.is_far_under(wanted):
            return "unwell", f"the fallback's {now} against the primary's {wanted:.0%}"
        if track.size < accuracy.WARM_UP or (track.size < 100 and track.right / track.size < wanted - 0.1):
            return _TOO_SOON
    return "well", now if track.window else "a new baseline is being learned"


def health(agent: Agent, request: HealthRequest, now: float) -> Health:
    turn = agent.turn_at(now)
    seen: list[Confidences | Outcomes]
    if request.kind == DetectionKind.ACCURACY_REGRESSION:
        seen = [agent.outcomes] if agent.outcomes else []
        verdicts = [_accuracy(agent.outcomes, turn)] if agent.outcomes else []
    else:
        asked = [s for name, s in agent.signals.items() if request.protocol_name in (None, name)]
        verdicts = [_confidence(s, request.kind, turn) for s in asked if s.tracks or len(asked) == 1]
        # Nulls that name no protocol are counted apart from the protocol that they are missing from.
        seen = list(agent.signals.values() if request.kind == DetectionKind.SIGNAL_LOST else asked)
    if not verdicts:
        return Health(status="unknown", reason="nothing has been seen of this signal")
    status, reason = min(verdicts, key=lambda verdict: _WORST_FIRST.index(verdict[0]))
    return Health(
        status=status,
        reason=reason,
        events=sum(signal.events for signal in seen),
        last_seen=moment(max(signal.last_stamp for signal in seen)),
    )
