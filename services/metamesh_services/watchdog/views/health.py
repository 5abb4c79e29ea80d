"""Whether what a detection reported is still so."""

from typing import Any

from metamesh.events import DetectionKind
from metamesh.events.base import moment
from metamesh.events.mesh import SHIFTS
from metamesh.questions.watchdog import Health, HealthRequest
from metamesh_services.watchdog.episode import Track
from metamesh_services.watchdog.periods import PRIMARY, Period
from metamesh_services.watchdog.scales import Status
from metamesh_services.watchdog.series import Series
from metamesh_services.watchdog.signals import ACCURACY, CONFIDENCE, MISSING, SIGNALS, Key
from metamesh_services.watchdog.state import State

Verdict = tuple[Status, str]

UNSEEN = Health(status="unknown", reason="nothing has been seen of this signal")
_WORST_FIRST = ("unwell", "unknown", "well")
_TOO_SOON: Verdict = ("unknown", "too little has been seen since the model changed")
# For a question that names no signal.
_SIGNAL_OF = {
    DetectionKind.CONFIDENCE_REGRESSION: CONFIDENCE.name,
    DetectionKind.CONFIDENCE_SHIFT: CONFIDENCE.name,
    DetectionKind.ACCURACY_REGRESSION: ACCURACY.name,
    DetectionKind.SIGNAL_LOST: MISSING.name,
}


def _level(key: Key, series: Series[Any], sample: Any) -> str:
    level = SIGNALS[key.signal].scale.level(sample, series.unit)
    return "" if level is None else f"{level:.2f}" if abs(level) < 10 else f"{level:,.0f}"


def _verdict(key: Key, series: Series[Any], kind: DetectionKind, period: Period) -> Verdict:
    track: Track[Any] | None = series.tracks.get(period.model)
    if track is None or track.period < period.id or (period.model and not track.is_warm):
        return _TOO_SOON
    episode, now = track.episode, _level(key, series, track.seen)
    if episode and (episode.is_regression or kind in SHIFTS):
        if episode.test.on_trial:
            return _TOO_SOON
        was = _level(key, series, episode.baseline)
        return "unwell", f"{key.name} is {now} against {was}" if now else f"its {key.name} are still changed"
    if period.model and (primary := series.tracks.get(PRIMARY)) and primary.baseline.size:
        changed = primary.seen if primary.episode else None
        status = SIGNALS[key.signal].scale.stands_in(track.seen, track.window, primary.baseline, changed)
        if status == "unknown":
            return _TOO_SOON
        if status == "unwell":
            wanted = _level(key, series, primary.baseline)
            return status, f"the fallback's {key.name} is {now} against the primary's {wanted}"
    if not track.is_warm:
        return "well", "a new baseline is being learned"
    if track.former and kind in SHIFTS:
        return "well", "the change has become the baseline"
    return "well", f"{key.name} is steady at {now}" if now else f"its {key.name} are steady"


def _wanted(request: HealthRequest) -> Key:
    return Key.named(request.signal or _SIGNAL_OF.get(request.kind, ""), request.protocol_name)


def series_asked(state: State, request: HealthRequest) -> list[tuple[Key, Series[Any]]]:
    wanted = _wanted(request)
    segments = state.overview.segments
    # Fingerprints have no series for each segment.
    labels = None if request.kind is DetectionKind.BEHAVIOUR_SHIFT else request.labels
    return [
        (key, series)
        for key in state.series_keys()
        if key.signal == wanted.signal
        and wanted.member in ("", key.member)
        and (segments.labels_of(key.segment) if segments else None) == labels
        and (series := state.get(key))
    ]


def health(state: State, request: HealthRequest, now: float) -> Health:
    asked, period = series_asked(state, request), state.overview.period_at(now)
    verdicts = [
        _verdict(key, series, request.kind, period)
        for key, series in asked
        if series.tracks or len(asked) == 1
    ]
    if not verdicts and _wanted(request).signal == MISSING.name and state.overview.protocol:
        return Health(status="well", reason="no confidence has been missing")
    if not verdicts:
        return UNSEEN
    status, reason = min(verdicts, key=lambda verdict: _WORST_FIRST.index(verdict[0]))
    return Health(
        status=status,
        reason=reason,
        events=sum(series.events for _, series in asked),
        last_seen=moment(max(series.last_stamp for _, series in asked)),
        heard_at=max(series.last_seen for _, series in asked),
    )
