"""Whether a change came with a new version or model, or only happened to be seen after one."""

from typing import Any

from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.series.alarm import Alarm
from metamesh_services.watchdog.series.series import Series
from metamesh_services.watchdog.series.timeline import Moment
from metamesh_services.watchdog.signals import QUALITY, SIGNALS, Key

# A shift may be dated late, so a deploy counts from as many values before it as it has, and this many more.
SHIFT_SLACK = 50
# In log evidence. A deploy explains a fall if it dates it nearly as well as the likeliest moment does.
NEARLY, NEARLY_SHARE = 4.0, 0.8
# The log evidence that a version is worse than those that run beside it.
WORSE_THAN_OTHERS, MIN_BESIDE = 4.0, 10
# A fall was under way if this many values before the deploy had gone this share of the way, beyond chance.
JUST_BEFORE, UNDER_WAY = 100, 0.25


def came_with(agent: Agent, key: Key, alarm: Alarm[Any], model: str) -> dict[str, str]:
    """By the event's field. Call it while the series still holds the values from before the change."""
    deploys, signal, series = agent.overview.deploys, SIGNALS[key.signal], agent.series[key]
    found: dict[str, str] = {}
    for arrived, field, name in () if model else deploys.arrivals():
        is_version = field == "agent_version"
        if is_version and deploys.is_retired(name):
            continue
        if alarm.kind is signal.shift:
            earliest = series.timeline.start_of_last(2 * alarm.after.size + SHIFT_SLACK)
            fits = arrived.ordinal >= min(alarm.since.ordinal, earliest) or _is_rolling_out(
                agent, field, name
            )
        else:
            deploy = deploys.known(field)[name]
            is_cleared = (
                key.signal in QUALITY and not key.segment and deploy.verdict in ("no_worse", "better")
            )
            fits = not is_cleared and _dates_the_fall(agent, key, alarm, arrived)
            fits |= is_version and _is_worse_than_others(series, key, name)
        found |= {field: name} if fits else {}
    return found


def _is_rolling_out(agent: Agent, field: str, name: str) -> bool:
    """Its answers are known to differ, so the whole agent's change as it takes over."""
    deploys = agent.overview.deploys
    if field != "agent_version" or not deploys.versions[name].changes:
        return False
    return (previous := deploys.before(name)) is not None and not deploys.is_retired(previous)


def _is_worse_than_others(series: Series[Any], key: Key, version: str) -> bool:
    own, scale = series.versions.get(version), SIGNALS[key.signal].scale
    others = [each for name, each in series.versions.items() if name != version and each.size >= MIN_BESIDE]
    return bool(own and others and not SIGNALS[key.signal].shift) and all(
        scale.evidence(own, each) >= WORSE_THAN_OTHERS for each in others
    )


def _dates_the_fall(agent: Agent, key: Key, alarm: Alarm[Any], arrived: Moment) -> bool:
    series, scale = agent.series[key], SIGNALS[key.signal].scale
    if key.segment and series.timeline.start_of_last(series.events) > arrived.ordinal:
        # A segment's series starts at the agent's first failure, so only the agent's has the time between.
        series = agent.series[key._replace(segment=0)]
    track = series.tracks[""]
    since_deploy, since_fall = (series.timeline.count_since(each.ordinal) for each in (arrived, alarm.since))
    if not 0 < since_deploy <= min(len(track.window), track.seen.size - 1):
        return False

    def evidence(length: int) -> float:
        values = track.newest(min(length, track.seen.size - 1))
        return scale.evidence(scale.sample().plus(values), track.seen.minus(values)) if values else 0.0

    best = evidence(since_fall)
    if evidence(since_deploy) < min(best - NEARLY, NEARLY_SHARE * best):
        return False
    values = track.newest(since_deploy)
    last = track.window[:-since_deploy][-JUST_BEFORE:]
    earlier = track.seen.minus(last + values)
    if not last or earlier.size < len(last):
        return True
    fall = earlier.mean - scale.sample().plus(values).mean
    return not scale.sample().plus(last).is_below(earlier, UNDER_WAY * fall, 1.0)
