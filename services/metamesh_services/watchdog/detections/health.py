"""Whether what a detection reported is still so."""

from typing import Any

from metamesh.events import DetectionKind
from metamesh.events.mesh import SHIFTS
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.detections.followed import Condition, Followed
from metamesh_services.watchdog.diagnosis.periods import PRIMARY, Period
from metamesh_services.watchdog.series.scales import Status
from metamesh_services.watchdog.series.series import Series
from metamesh_services.watchdog.series.states import OnTrial
from metamesh_services.watchdog.series.track import Track
from metamesh_services.watchdog.settings import WatchdogSettings
from metamesh_services.watchdog.signals import ACCURACY, CONFIDENCE, MISSING, SIGNALS, Key

# After an operator's `accept`, recovery gets this long to record who ended its incidents.
AFTER_ACCEPT = 2.0
_WORST_FIRST = ("unwell", "unknown", "well")
_TOO_SOON: tuple[Status, str] = ("unknown", "too little has been seen since the model changed")
# For a detection that names no signal.
_SIGNAL_OF = {
    DetectionKind.CONFIDENCE_REGRESSION: CONFIDENCE.name,
    DetectionKind.CONFIDENCE_SHIFT: CONFIDENCE.name,
    DetectionKind.ACCURACY_REGRESSION: ACCURACY.name,
    DetectionKind.SIGNAL_LOST: MISSING.name,
}


def _level(key: Key, series: Series[Any], sample: Any) -> str:
    level = SIGNALS[key.signal].scale.level(sample, series.unit)
    return "" if level is None else f"{level:.2f}" if abs(level) < 10 else f"{level:,.0f}"


def _status(key: Key, series: Series[Any], kind: DetectionKind, period: Period) -> tuple[Status, str]:
    track: Track[Any] | None = series.tracks.get(period.model)
    if track is None or track.stint.period < period.id or (period.model and not track.is_warm):
        return _TOO_SOON
    episode, now = track.episode, _level(key, series, track.seen)
    if episode and (episode.is_regression or kind in SHIFTS):
        if isinstance(episode, OnTrial):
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
    return "well", f"{key.name} is steady at {now}" if now else f"its {key.name} are steady"


def _of_shift(agent: Agent, statuses: list[tuple[Status, str]], now: float) -> tuple[Status, str]:
    """Getting used to a change says nothing of it. Only its question can."""
    quality, own = agent.overview.quality, min(statuses, key=lambda each: _WORST_FIRST.index(each[0]))
    if quality.doubt and (agent.overview.is_unverified(now) or quality.convicted):
        return "unwell", "the change is worse" if quality.convicted else "the change is not yet verified"
    question = quality.question
    is_answered = own[0] == "well" and question and question.verdict and question.change.detection_id
    return ("well", question.summary) if is_answered and question else own


def condition(agent: Agent, about: Followed, now: float) -> Condition:
    wanted = Key.named(about.signal or _SIGNAL_OF.get(about.kind, ""), about.protocol_name)
    segments, period = agent.overview.segments, agent.overview.period_at(now)
    # Fingerprints have no series for each segment.
    labels = None if about.kind is DetectionKind.BEHAVIOUR_SHIFT else about.labels
    number = (segments.numbers() if segments else {}).get(next(iter(labels.items())), -1) if labels else 0
    keys = [wanted._replace(segment=number)] if wanted.signal in SIGNALS else []
    if keys and not agent.get(keys[0]) and not wanted.member:
        keys = [key for key in agent.series_keys() if (key.signal, key.segment) == (wanted.signal, number)]
    found = [(key, series) for key in keys if (series := agent.get(key))]
    statuses = [
        _status(key, each, about.kind, period) for key, each in found if each.tracks or len(found) == 1
    ]
    if about.kind in SHIFTS and statuses and not period.model:
        statuses = [_of_shift(agent, statuses, now)]
    if not statuses and wanted.signal == MISSING.name and agent.overview.protocol:
        return Condition("well", "no confidence has been missing")
    if not statuses:
        return Condition("unknown", "nothing has been seen of this signal")
    return Condition(
        *min(statuses, key=lambda each: _WORST_FIRST.index(each[0])),
        events=sum(series.events for _, series in found),
        stamp=max(series.last_stamp for _, series in found),
        heard_at=max(series.last_seen for _, series in found),
        period=period.id,
        on_fallback=bool(period.model),
    )


def report(agent: Agent, now: float, settings: WatchdogSettings, is_timer: bool = False) -> None:
    """Tell recovery what has changed in the series that are followed. Only a timer can find one idle."""
    overview = agent.overview
    if not is_timer and 0 <= now - overview.accepted_at < AFTER_ACCEPT:
        return
    for each in overview.followed:
        found = condition(agent, each, now)
        if is_timer and max(each.heard_at, found.heard_at) + settings.report_again_after <= now:
            found = (
                found if found.status == "well" and not each.until_tested else found._replace(status="idle")
            )
        if health := each.report(found, agent.name, None, now, settings.report_every):
            agent.findings.append(health)
    overview.followed = [each for each in overview.followed if not each.is_over]
