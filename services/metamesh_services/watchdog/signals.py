"""An agent's confidence under one protocol, and its outcomes. Each has a track for every model in use."""

from dataclasses import dataclass, field
from typing import TypeVar

from metamesh.questions.watchdog import SignalState
from metamesh_services.watchdog.accuracy import AccuracyTrack
from metamesh_services.watchdog.confidence import ConfidenceTrack
from metamesh_services.watchdog.history import History
from metamesh_services.watchdog.ordering import Order
from metamesh_services.watchdog.presence import Presence
from metamesh_services.watchdog.switches import PRIMARY, Turn

T = TypeVar("T", ConfidenceTrack, AccuracyTrack)

MAX_FALLBACKS = 2


@dataclass(slots=True)
class Confidences:
    events: int = 0
    last_seen: float = 0.0
    model: str | None = None
    has_output_ids: bool = False
    order: Order = field(default_factory=Order)
    history: History = field(default_factory=History)
    presence: Presence = field(default_factory=Presence)
    tracks: dict[str, ConfidenceTrack] = field(default_factory=dict)
    # The latest time that an event claimed. `last_seen` does not believe one that is far behind.
    last_stamp: float = 0.0

    def state(self, model: str) -> SignalState:
        track = self.tracks.get(model)
        if track and track.episode and track.episode.regressed:
            return "regressed"
        if self.presence.lost:
            return "signal_lost"
        if track and track.episode:
            return "shifted"
        return "healthy" if track and track.is_warm else "warming_up"


@dataclass(slots=True)
class Outcomes:
    events: int = 0
    last_seen: float = 0.0
    order: Order = field(default_factory=Order)
    history: History = field(default_factory=History)
    tracks: dict[str, AccuracyTrack] = field(default_factory=dict)
    last_stamp: float = 0.0

    def is_regressed(self, model: str) -> bool:
        return model in self.tracks and self.tracks[model].episode is not None


def track_for(tracks: dict[str, T], turn: Turn, new: type[T]) -> T:
    """The track of the turn's model: a new one, or the one that was kept for its return."""
    track = tracks.get(turn.model)
    if track is None:
        fallbacks = sorted((track.turn, model) for model, track in tracks.items() if model != PRIMARY)
        if turn.model and len(fallbacks) >= MAX_FALLBACKS:
            del tracks[fallbacks[0][1]]
        track = tracks[turn.model] = new(turn=turn.id)
    elif turn.id > track.turn:
        track.resume(turn.id)
    return track
