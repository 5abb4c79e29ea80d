"""The rules that join one series to others. Each runs only when a series has raised an alarm.

- A change is looked for in the traffic and in each segment before the whole agent is blamed.
- A change in confidence or in behaviour is a hint, which lowers the bar for the signals of failure.
- When a hinting signal fails its trial, so do the regressions that came with it.
"""

from dataclasses import dataclass, replace
from typing import Any

from metamesh.events import DetectionKind
from metamesh_services.watchdog.alarm import RETURN_TRIAL, Alarm
from metamesh_services.watchdog.detectors.mix import pooled
from metamesh_services.watchdog.episode import Track
from metamesh_services.watchdog.locate import OneSegment, Traffic, Whole, changed_segment, locate
from metamesh_services.watchdog.series import Origin, Series
from metamesh_services.watchdog.signals import SIGNALS, Key
from metamesh_services.watchdog.state import State


@dataclass(slots=True)
class Finding:
    """An alarm that is to be reported. With `traffic`, it is not the agent's fault."""

    key: Key
    series: Series[Any]
    alarm: Alarm[Any]
    origin: Origin
    since: float
    traffic: Traffic | None = None
    traffic_ruled_out: bool = True
    # At fault, where the series is the whole agent's all the same.
    segment: int = 0


def on_alarm(state: State, key: Key, alarm: Alarm[Any], origin: Origin, since: float = 0.0) -> list[Finding]:
    """`since` is when the change began, if the series' timeline cannot tell."""
    series, model = state.opened[key], origin.period.model
    finding = Finding(key, series, alarm, origin, since or series.timeline.start_of_last(alarm.after.size))
    signal, track = SIGNALS[key.signal], series.tracks[model]
    if alarm.kind is DetectionKind.TRAFFIC_SHIFT:
        _describe_mix(state, finding)
    elif signal.scale.is_stratified:
        _locate_within(state, finding)
    elif alarm.is_proposal and not track.episode:
        if not (located := _locate(state, finding)):
            return []
        finding = located
    if finding.traffic:
        return [finding] if _is_new_traffic(state, finding) else []
    track = finding.series.tracks[model]
    if alarm.is_proposal:
        track.begin(finding.alarm)
    episode = track.episode
    if episode:
        finding.since = episode.since = episode.since or finding.since
    # A shift in confidence has paged already, and its trial only serves the regressions that came with it.
    is_told = alarm.kind is DetectionKind.CONFIDENCE_SHIFT and alarm.detector == RETURN_TRIAL
    findings = [] if is_told or (episode and episode.is_known) else [finding]
    if alarm.kind is DetectionKind.BEHAVIOUR_SHIFT and findings:
        state.overview.behaviour_shifted_at = origin.time
    if signal.shift and findings:
        hints = state.overview.hints.setdefault(model, {})
        hints[finding.key.segment] = hints[finding.segment or finding.key.segment] = finding.since
    if signal.shift and alarm.detector == RETURN_TRIAL:
        findings += _fail_trials(state, finding)
    return findings


def _locate(state: State, finding: Finding) -> Finding | None:
    """The finding as it is for the series at fault, if that is known yet."""
    key, alarm, model = finding.key, finding.alarm, finding.origin.period.model
    scale, whole_key = SIGNALS[key.signal].scale, key._replace(segment=0)
    whole = state.opened[whole_key]
    track = whole.tracks[model]
    length = whole.timeline.count_since(finding.since) if key.segment else alarm.after.size
    verdict = locate(track, scale, length, key.segment)
    if verdict is None:
        return None
    values = track.newest(min(length, track.seen.size - 1))
    if isinstance(verdict, Traffic):
        finding = _refound(finding, whole_key, whole, len(values)) or replace(finding, key=whole_key)
        track.restart(verdict.expected or scale.sample(), values)
        track.has_changed = True
        finding.traffic = verdict
    else:
        at_fault = key._replace(segment=verdict.number) if isinstance(verdict, OneSegment) else whole_key
        if at_fault != key:
            series = state.get(at_fault)
            size = verdict.length if isinstance(verdict, OneSegment) else len(values)
            if not (series and (moved := _refound(finding, at_fault, series, size))):
                return None
            finding = moved
        if at_fault.segment:
            track.disown(len(values))
        finding.traffic_ruled_out = not isinstance(verdict, Whole) or verdict.traffic_ruled_out
    # What the others have seen of this change is accounted for.
    for other, series in state.items(like=key):
        if (
            other.segment
            and other != finding.key
            and (sibling := series.tracks.get(model))
            and not sibling.episode
        ):
            sibling.disown(series.timeline.count_since(finding.since))
    return finding


def _locate_within(state: State, finding: Finding) -> None:
    """A fingerprint's series has compared like with like already."""
    alarm, segments = finding.alarm, state.overview.segments
    finding.traffic_ruled_out = any(alarm.after.strata)
    if segments and alarm.is_proposal:
        finding.segment = changed_segment(alarm.before, alarm.after, segments)


def _describe_mix(state: State, finding: Finding) -> None:
    alarm, segments = finding.alarm, state.overview.segments
    window, sample = finding.series.tracks[finding.origin.period.model].window, type(alarm.after)
    alarm.before, alarm.after = (
        pooled(window[: len(window) // 2], sample),
        pooled(window[len(window) // 2 :], sample),
    )
    shares, alarm.evidence = alarm.evidence or {}, None
    inside = (n for n in segments.watched if segments.strata_of(n) == {shares["stratum"]}) if segments else ()
    finding.traffic = Traffic(next(iter(inside), 0), shares["was"], shares["now"])


def _refound(finding: Finding, key: Key, series: Series[Any], length: int) -> Finding | None:
    """The same change, as another series has seen it."""
    signal, track = SIGNALS[key.signal], series.tracks.get(finding.origin.period.model)
    if track is None or track.episode or not (values := track.newest(min(length, track.seen.size - 1))):
        return None
    before, after = track.seen.minus(values), signal.scale.sample().plus(values)
    has_fallen = signal.scale.has_fallen(after, before, is_sure=False)
    kind = finding.alarm.kind if not signal.shift else signal.regression if has_fallen else signal.shift
    if has_fallen is None:
        return None
    alarm = Alarm(kind, finding.alarm.detector, before, after, is_proposal=True)
    return Finding(key, series, alarm, finding.origin, series.timeline.start_of_last(after.size))


def _is_new_traffic(state: State, finding: Finding) -> bool:
    """One change of mix moves many signals. Leaving a regressed segment out changes the mix too."""
    overview, now, model = state.overview, finding.origin.place, finding.origin.period.model
    is_new = finding.since - (now - finding.since) > overview.traffic_shifted_at
    overview.traffic_shifted_at = now
    tracks = (series.tracks.get(model) for _, series in state.items(like=finding.key))
    return is_new and not any(track and track.episode for track in tracks)


def _fail_trials(state: State, hint: Finding) -> list[Finding]:
    findings, period = [], hint.origin.period
    for key, series in state.items():
        if (
            key.segment == hint.key.segment
            and not SIGNALS[key.signal].shift
            and period.model in series.tracks
        ):
            track = series.track(period, SIGNALS[key.signal])
            if (alarm := track.fail_trial()) and track.episode:
                findings.append(Finding(key, series, alarm, hint.origin, track.episode.since))
    return findings


def take_hint(state: State, segment: int, series: Series[Any], track: Track[Any], origin: Origin) -> None:
    """Call it with the value on the timeline, and before it is judged."""
    time = state.overview.hints.get(origin.period.model, {}).get(segment, 0.0)
    if track.hinted_at < time <= origin.place:
        track.hint(time, max(0, series.timeline.count_since(time) - 1))


def on_learned(state: State, key: Key, model: str) -> None:
    """A shift has become the baseline, so what other series expect of the same values is out of date."""
    segments = state.overview.segments.watched if state.overview.segments else {}
    label = segments[key.segment].label if key.segment in segments else None
    for other, series in state.items(like=key):
        if other == key or not (track := series.tracks.get(model)) or track.episode:
            continue
        if other.segment in segments and segments[other.segment].label == label:
            continue
        kept = track.strata.get(label) if label else None
        track.accept()
        if kept and label:
            kept.seen[key.segment] = state.opened[key].tracks[model].seen.plus(b"")
            parts = [(part.size, part) for part in kept.seen.values() if part.size > 0]
            track.restart(type(track.seen).mixture(parts))
            track.strata = {label: kept}
