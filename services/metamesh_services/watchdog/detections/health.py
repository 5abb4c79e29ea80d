"""Whether what a detection reported is still so."""

from typing import Any, Literal

from metamesh.events import DetectionKind
from metamesh.events.internal import Subject
from metamesh.events.mesh import SHIFTS
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.detections.followed import Condition, Followed
from metamesh_services.watchdog.diagnosis.periods import PRIMARY, Period
from metamesh_services.watchdog.quality.opening import RECHECK_EVERY
from metamesh_services.watchdog.series.series import Series
from metamesh_services.watchdog.series.track import Track
from metamesh_services.watchdog.settings import WatchdogSettings
from metamesh_services.watchdog.signals import MISSING, QUALITY, SIGNAL_OF, SIGNALS, Key

Status = Literal["unwell", "well", "unknown"]

# After an operator's `accept`, recovery gets this long to record who ended its incidents.
AFTER_ACCEPT = 2.0
_WORST_FIRST = ("unwell", "unknown", "well")
_TOO_SOON: tuple[Status, str] = ("unknown", "too little has been seen of the primary since")


def _level(key: Key, series: Series[Any], sample: Any) -> str:
    level = series.level(SIGNALS[key.signal], sample)
    if level is None:
        return ""
    if 0 < abs(level) < 0.01:
        return f"{level:.2g}"
    return f"{level:.2f}" if abs(level) < 10 else f"{level:,.0f}"


def _status(key: Key, series: Series[Any], kind: DetectionKind, period: Period) -> tuple[Status, str]:
    track: Track[Any] | None = series.tracks.get(PRIMARY)
    if track is None or (track.episode and track.stint.period < period.id):
        return _TOO_SOON
    episode, now = track.episode, _level(key, series, track.seen)
    if episode and (episode.is_regression or kind in SHIFTS):
        if episode.is_on_trial:
            return _TOO_SOON
        was = _level(key, series, episode.baseline)
        return "unwell", f"{key.name} is {now} against {was}" if now else f"its {key.name} are still changed"
    if not track.is_warm:
        return "well", "a new baseline is being learned"
    return "well", f"{key.name} is steady at {now}" if now else f"its {key.name} are steady"


def _of_shift(agent: Agent, statuses: list[tuple[Status, str]]) -> tuple[Status, str]:
    """Getting used to a change says nothing of it. Only its question can."""
    quality, own = agent.overview.quality, min(statuses, key=lambda each: _WORST_FIRST.index(each[0]))
    if quality.doubt and (agent.overview.has_open_question or quality.convicted):
        return "unwell", "the change is worse" if quality.convicted else "the change is not yet verified"
    question = quality.question
    is_answered = own[0] == "well" and question and question.verdict and question.change.detection_id
    return ("well", question.summary) if is_answered and question else own


def _series_of(agent: Agent, about: Followed | Subject) -> list[tuple[Key, Series[Any]]]:
    wanted = Key.named(about.signal or SIGNAL_OF.get(about.kind, ""), about.protocol_name)
    segments = agent.overview.segments
    # Fingerprints have no series for each segment.
    labels = None if about.kind is DetectionKind.BEHAVIOUR_SHIFT else about.labels
    number = (segments.numbers() if segments else {}).get(next(iter(labels.items())), -1) if labels else 0
    keys = [wanted._replace(segment=number)] if wanted.signal in SIGNALS else []
    if keys and not agent.get(keys[0]) and not wanted.member:
        keys = [key for key in agent.series_keys() if (key.signal, key.segment) == (wanted.signal, number)]
    return [(key, series) for key in keys if (series := agent.get(key))]


def retry(agent: Agent, about: Followed | Subject) -> None:
    """Its incident is closed while it may still be bad. New values now either clear it or detect it again."""
    for _, series in _series_of(agent, about):
        if track := series.tracks.get(PRIMARY):
            track.retry()
    agent.overview.quality.outputs_since += RECHECK_EVERY * bool(agent.overview.quality.convicted)


def condition(agent: Agent, about: Followed, now: float) -> Condition:
    """Of the primary. How a fallback fares is its experiment's to say."""
    found, period = _series_of(agent, about), agent.overview.primary_at(now)
    statuses = [
        _status(key, each, about.kind, period) for key, each in found if each.tracks or len(found) == 1
    ]
    if about.kind in SHIFTS and statuses:
        statuses = [_of_shift(agent, statuses)]
    if (
        not statuses
        and (about.signal or SIGNAL_OF.get(about.kind)) == MISSING.name
        and agent.overview.protocol
    ):
        return Condition("well", "no confidence has been missing")
    if not statuses:
        return Condition("unknown", "nothing has been seen of this signal")
    episodes = [track.episode for _, series in found if (track := series.tracks.get(PRIMARY))]
    stamps = [each.borne_out_at for each in episodes if each and each.is_regression]
    # Grades can be days apart, and an agent that is still at work is not idle.
    heard_at = agent.overview.heard_at if found[0][0].signal in QUALITY and not about.labels else 0.0
    return Condition(
        *min(statuses, key=lambda each: _WORST_FIRST.index(each[0])),
        events=sum(series.events for _, series in found),
        stamp=max(series.last_stamp for _, series in found),
        heard_at=max(heard_at, *(series.last_seen for _, series in found)),
        period=period.id,
        borne_out_at=max(stamps, default=None),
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
        if found.status == "idle":
            retry(agent, each)
        if health := each.report(found, agent.name, None, now, settings.report_every):
            agent.findings.append(health)
    overview.followed = [each for each in overview.followed if not each.is_over]
