"""Whether a change came with a new version or model, or only happened to be seen after one."""

from math import inf, log
from typing import Any

from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.diagnosis.deploys import Deploy
from metamesh_services.watchdog.diagnosis.onset import Value, step_odds
from metamesh_services.watchdog.series.alarm import Alarm
from metamesh_services.watchdog.series.scales import BYTE
from metamesh_services.watchdog.series.series import Series
from metamesh_services.watchdog.series.timeline import Moment
from metamesh_services.watchdog.signals import QUALITY, SIGNALS, Key

# A shift may be dated late, so a deploy counts from as many values before it as it has, and this many more.
SHIFT_SLACK = 50
# In log evidence. A deploy explains a fall if it dates it nearly as well as the likeliest moment does.
NEARLY, NEARLY_SHARE = 4.0, 0.8
# The log evidence that a version is worse than those that run beside it.
WORSE_THAN_OTHERS, MIN_BESIDE = 4.0, 10
# The log odds of a step, against a slow decline, that it takes to blame a deploy: if it is known to behave
# differently, if nothing is known of it, and if it has been graded and was not blamed.
IF_CHANGED, IF_UNKNOWN, IF_GRADED = 0.0, 1.5, 4.0
# A decline is slow if it takes this many values or more.
SLOW = 80
# The rarer deploys are, the less likely a fall is to meet one by chance. So a gap of more than this many
# events before a deploy makes it easier to blame, by up to this much in log odds.
USUAL_GAP, MOST_FOR_RARITY = 600, 2.0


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
            odds = _odds_of_step(agent, key, alarm, arrived)
            fits = odds is not None and odds >= _odds_needed(agent, key, name, deploys.known(field)[name])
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


def _odds_needed(agent: Agent, key: Key, name: str, deploy: Deploy) -> float:
    if any(episode.release == name for episode in agent.primary_episodes()):
        return IF_CHANGED
    if key.signal in QUALITY and not key.segment and deploy.measure:
        return IF_GRADED
    return IF_CHANGED if deploy.changes else IF_UNKNOWN


def _rarity(agent: Agent, arrived: Moment) -> float:
    earlier = (each.ordinal for each, _, _ in agent.overview.deploys.arrivals() if each < arrived)
    return min(MOST_FOR_RARITY, log(max(1.0, (arrived.ordinal - max(earlier, default=0)) / USUAL_GAP)))


def _odds_of_step(agent: Agent, key: Key, alarm: Alarm[Any], arrived: Moment) -> float | None:
    """None if the fall does not date from the deploy."""
    series, scale = agent.series[key], SIGNALS[key.signal].scale
    if key.segment and series.timeline.start_of_last(series.events) > arrived.ordinal:
        # A segment's series starts at the agent's first failure, so only the agent's has the time between.
        series = agent.series[key._replace(segment=0)]
    track = series.tracks[""]
    since_deploy, since_fall = (series.timeline.count_since(each.ordinal) for each in (arrived, alarm.since))
    if not 0 < since_deploy <= min(len(track.window), track.seen.size - 1):
        return None

    def evidence(length: int) -> float:
        values = track.newest(min(length, track.seen.size - 1))
        return scale.evidence(scale.sample().plus(values), track.seen.minus(values)) if values else 0.0

    best, rarity = evidence(since_fall), _rarity(agent, arrived)
    if evidence(since_deploy) + rarity < min(best - NEARLY, NEARLY_SHARE * best):
        return None

    def level(value: int) -> float:
        """A fall in confidence can be a change of shape, which the values' mean would not show."""
        return scale.return_odds(BYTE[value], alarm.before, alarm.after)

    levels, older = {value: level(value) for value in set(track.window)}, track.seen.minus(track.window)
    values = [Value(age, levels[value]) for age, value in enumerate(reversed(track.window), 1)]
    values += [Value(inf, level(value), count) for value, count in older.counts.items()]
    return step_odds(values, since_deploy, SLOW) + rarity
