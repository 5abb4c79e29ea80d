"""A series' state in one word."""

from typing import Any

from metamesh.events import DetectionKind
from metamesh.questions.watchdog import SignalState
from metamesh_services.watchdog.episode import Track

# Higher is worse.
RANKS: dict[SignalState, int] = {
    "regressed": 3,
    "signal_lost": 2,
    "shifted": 1,
    "healthy": 0,
    "warming_up": 0,
}


def state_of(track: Track[Any] | None) -> SignalState:
    if track is None or track.episode is None:
        return "healthy" if track and track.is_warm else "warming_up"
    if track.episode.kind is DetectionKind.SIGNAL_LOST:
        return "signal_lost"
    return "regressed" if track.episode.is_regression else "shifted"


def rank_of(track: Track[Any]) -> int:
    return RANKS[state_of(track)]
