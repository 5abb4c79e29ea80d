"""The rules that join one series to others. Each runs only when a series has raised an alarm.

- A change is looked for in the traffic and in each segment before the whole agent is blamed.
- A change in confidence or in behaviour is a hint, which lowers the bar for the signals of failure.
- When a hinting signal fails its trial, so do the regressions that came with it.
"""

from typing import Any

from metamesh.events import DetectionKind
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.detectors.habit_shift import HabitShift
from metamesh_services.watchdog.detectors.normal_scores import LargeRise
from metamesh_services.watchdog.diagnosis.locate import OneSegment, Whole, changed_segment, locate
from metamesh_services.watchdog.diagnosis.releases import came_with
from metamesh_services.watchdog.series.alarm import RETURN_TRIAL, WITHDRAWN_EXCUSE, Alarm, Traffic
from metamesh_services.watchdog.series.series import Origin, Series
from metamesh_services.watchdog.series.timeline import Moment
from metamesh_services.watchdog.series.track import Track
from metamesh_services.watchdog.signals import SIGNALS, Key

# An alarm, with the series that is at fault.
Located = tuple[Key, Alarm[Any]]


def diagnose(agent: Agent, key: Key, alarm: Alarm[Any], origin: Origin) -> list[Located]:
    """Return what is to be reported: nothing yet, or the alarm where it belongs with any that it implies."""
    model, signal, overview = origin.period.model, SIGNALS[key.signal], agent.overview
    alarm.since = origin.moment if model else _start(agent, agent.series[key], alarm.after.size)
    if alarm.is_proposal and not model and _is_time_of_day(agent.series[key], alarm):
        agent.series[key].tracks[model].disown(0)
        return []
    deployed = came_with(agent, key, alarm, model) if alarm.is_proposal else {}
    if alarm.kind is DetectionKind.TRAFFIC_SHIFT:
        _describe_mix(agent, alarm, agent.series[key].tracks[model].window)
    elif signal.scale.is_stratified:
        # A fingerprint's series has compared like with like already.
        alarm.traffic_ruled_out = any(alarm.after.strata)
        if overview.segments and alarm.is_proposal:
            alarm.segment = changed_segment(alarm.before, alarm.after, overview.segments)
    elif (
        alarm.is_proposal
        and not model
        and alarm.detector != WITHDRAWN_EXCUSE
        and not agent.series[key].tracks[model].episode
    ):
        if not (located := _locate(agent, key, alarm, model)):
            return []
        key, alarm = located
    if alarm.traffic:
        return [(key, alarm)] if _is_new_traffic(agent, key, alarm, origin) else []
    track = agent.series[key].tracks[model]
    alarm.release, alarm.new_model = deployed.get("agent_version"), deployed.get("model")
    if alarm.is_proposal:
        track.begin(alarm)
    if alarm.detector == HabitShift().name:
        # With no like to compare with, a return could not be seen. Its question keeps the agent unverified.
        track.accept()
    if episode := track.episode:
        alarm.since = episode.since
        alarm.release = None if overview.deploys.is_retired(episode.release) else episode.release
    # A shift in confidence has paged already, and its trial only serves the regressions that came with it.
    is_told = alarm.kind is DetectionKind.CONFIDENCE_SHIFT and alarm.detector == RETURN_TRIAL
    found = [] if is_told or (episode and episode.is_known) else [(key, alarm)]
    if alarm.kind is DetectionKind.BEHAVIOUR_SHIFT and found:
        overview.behaviour_shifted = Moment(origin.moment.ordinal, origin.time)
    if signal.shift and found:
        hints = overview.hints.setdefault(model, {})
        hints[key.segment] = hints[alarm.segment or key.segment] = alarm.since.ordinal
    if signal.shift and alarm.detector == RETURN_TRIAL:
        found += _fail_trials(agent, key.segment, origin)
    return found


def _is_time_of_day(series: Series[Any], alarm: Alarm[Any]) -> bool:
    since, hours = alarm.since.time, series.hours
    age = series.last_stamp - series.first_seen
    return bool(hours and hours.explain(alarm.before, alarm.after, since, age, LargeRise.TOLERANCE))


def _start(agent: Agent, series: Series[Any], length: int) -> Moment:
    return agent.pruned_log.moment(series.timeline.start_of_last(length))


def _locate(agent: Agent, key: Key, alarm: Alarm[Any], model: str) -> Located | None:
    """The alarm as it is for the series at fault, if that is known yet."""
    scale, whole_key = SIGNALS[key.signal].scale, key._replace(segment=0)
    whole = agent.series[whole_key]
    track = whole.tracks[model]
    length = whole.timeline.count_since(alarm.since.ordinal) if key.segment else alarm.after.size
    if (place := locate(track, scale, length, key.segment)) is None:
        return None
    values = track.newest(min(length, track.seen.size - 1))
    at_fault = key._replace(segment=place.number) if isinstance(place, OneSegment) else whole_key
    if isinstance(place, Traffic):
        alarm = _as_seen_by(agent, whole_key, alarm, len(values), model) or alarm
        track.rebase(place.expected or scale.sample(), values)
        alarm.traffic, track.excuse = place, track.excuse or place.excuse
    else:
        if at_fault != key:
            size = place.length if isinstance(place, OneSegment) else len(values)
            if not (moved := _as_seen_by(agent, at_fault, alarm, size, model)):
                return None
            alarm = moved
        if at_fault.segment:
            track.disown(len(values))
        alarm.traffic_ruled_out = not isinstance(place, Whole) or place.traffic_ruled_out
    # What the others have seen of this change is accounted for.
    for other, series in agent.items(like=key):
        if (
            other.segment
            and other != at_fault
            and (sibling := series.tracks.get(model))
            and not sibling.episode
        ):
            sibling.disown(series.timeline.count_since(alarm.since.ordinal))
    return at_fault, alarm


def _describe_mix(agent: Agent, alarm: Alarm[Any], window: bytes) -> None:
    segments, half, sample = agent.overview.segments, len(window) // 2, type(alarm.after)
    alarm.before, alarm.after = (sample().plus(part).pooled() for part in (window[:half], window[half:]))
    shares, alarm.evidence = alarm.evidence or {}, None
    inside = (n for n in segments.watched if segments.strata_of(n) == {shares["stratum"]}) if segments else ()
    alarm.traffic = Traffic(next(iter(inside), 0), shares["was"], shares["now"])


def _as_seen_by(agent: Agent, key: Key, alarm: Alarm[Any], length: int, model: str) -> Alarm[Any] | None:
    """The same change, in the newest values of another series."""
    signal, series = SIGNALS[key.signal], agent.get(key)
    track = series.tracks.get(model) if series else None
    if (
        not (series and track)
        or track.episode
        or not (values := track.newest(min(length, track.seen.size - 1)))
    ):
        return None
    before, after = track.seen.minus(values), signal.scale.sample().plus(values)
    if (has_fallen := signal.scale.has_fallen(after, before, is_sure=False)) is None:
        return None
    kind = alarm.kind if not signal.shift else signal.regression if has_fallen else signal.shift
    return Alarm(
        kind, alarm.detector, before, after, is_proposal=True, since=_start(agent, series, after.size)
    )


def _is_new_traffic(agent: Agent, key: Key, alarm: Alarm[Any], origin: Origin) -> bool:
    """One change of mix moves many signals. Leaving a regressed segment out changes the mix too."""
    overview, since, now = agent.overview, alarm.since.ordinal, origin.moment.ordinal
    is_new = not overview.traffic_shifted or since - (now - since) > overview.traffic_shifted
    overview.traffic_shifted = now
    tracks = (series.tracks.get(origin.period.model) for _, series in agent.items(like=key))
    return is_new and not any(track and track.episode for track in tracks)


def _fail_trials(agent: Agent, segment: int, origin: Origin) -> list[Located]:
    found = []
    for key, series in agent.items():
        signal = SIGNALS[key.signal]
        if key.segment == segment and not signal.shift and origin.period.model in series.tracks:
            alarm = series.track(origin, signal).fail_trial()
            found += [(key, alarm)] if alarm else []
    return found


def take_hint(agent: Agent, segment: int, series: Series[Any], track: Track[Any], origin: Origin) -> None:
    """Call it with the value on the timeline, and before it is judged."""
    if track.hinted_at < (ordinal := agent.overview.hints.get(origin.period.model, {}).get(segment, 0.0)):
        track.hint(ordinal, max(0, series.timeline.count_since(ordinal) - 1))


def on_learned(agent: Agent, key: Key, model: str) -> None:
    """A shift has become the baseline, so what other series expect of the same values is out of date."""
    segments = agent.overview.segments.watched if agent.overview.segments else {}
    label = segments[key.segment].label if key.segment in segments else None
    for other, series in agent.items(like=key):
        if other == key or not (track := series.tracks.get(model)) or track.episode:
            continue
        if other.segment in segments and segments[other.segment].label == label:
            continue
        kept = track.strata.get(label) if label else None
        track.accept()
        if kept and label:
            kept.seen[key.segment] = agent.series[key].tracks[model].seen.plus(b"")
            parts = [(part.size, part) for part in kept.seen.values() if part.size > 0]
            track.rebase(type(track.seen).mixture(parts))
            track.strata = {label: kept}
