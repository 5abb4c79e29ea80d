"""An agent's state, as people and programs are shown it."""

from typing import Any

from metamesh.events import DetectionKind
from metamesh.events.base import moment
from metamesh.events.fleet import UNSPECIFIED_PROTOCOL
from metamesh.questions.watchdog import (
    AgentRow,
    Deploy,
    Point,
    SeriesDetail,
    SeriesRow,
    SignalDetail,
    SignalState,
    Value,
)
from metamesh_services.watchdog.agent import Agent, field_of, rank_of
from metamesh_services.watchdog.detectors.null_run import MIN_RUN
from metamesh_services.watchdog.diagnosis.periods import PRIMARY
from metamesh_services.watchdog.series.histogram import Percents
from metamesh_services.watchdog.series.series import Series
from metamesh_services.watchdog.series.timeline import PAGE, points
from metamesh_services.watchdog.series.track import Track
from metamesh_services.watchdog.signals import ACCURACY, CONFIDENCE, SIGNALS, Key
from metamesh_services.watchdog.views.questions import question_row

# How many values make up "now": in a distribution, and in any level but that of confidence.
RECENT_SHAPE, RECENT_LEVEL = 50, 100
# Of the series in an episode, this many are named in an agent's row.
MAX_UNWELL = 8
# Of an agent that is well, the first of these that it has stands for it.
TELLING = ("confidence", "accuracy", "score", "run_failure", "latency", "tool_error", "refusal")
HEADLINE_POINTS = 16


def state_of(track: Track[Any] | None) -> SignalState:
    """A series' state in one word."""
    if track is None or track.episode is None:
        return "healthy" if track and track.is_warm else "warming_up"
    if track.episode.kind is DetectionKind.SIGNAL_LOST:
        return "signal_lost"
    # On trial it was regressed, and nothing yet shows whether it still is.
    return "regressed" if track.episode.is_regression and not track.episode.is_on_trial else "shifted"


def _level(key: Key, series: Series[Any], sample: Any) -> float | None:
    if not sample.size:
        return None
    level = series.level(SIGNALS[key.signal], sample)
    return None if level is None else float(f"{level:.4g}") if not 0.01 <= abs(level) < 1 else round(level, 4)


def series_row(agent: Agent, key: Key, series: Series[Any]) -> SeriesRow:
    track, signal, segments = series.tracks.get(PRIMARY), SIGNALS[key.signal], agent.overview.segments
    newest = track.newest(PAGE if signal is CONFIDENCE else RECENT_LEVEL) if track else b""
    episode = track and track.episode
    return SeriesRow(
        signal=key.name,
        title=key.title,
        unit=signal.scale.unit_name,
        protocol_name=key.protocol,
        labels=segments.labels_of(key.segment) if segments else None,
        events=series.events,
        state=state_of(track),
        kind=episode.kind if episode else None,
        since=moment(episode.since.time) if episode else None,
        last_seen=moment(series.last_seen) if series.last_seen else None,
        recent=_level(key, series, signal.scale.sample().plus(newest if signal.scale.unit_name else b"")),
        baseline=_level(key, series, track.baseline) if track else None,
    )


def series_rows(agent: Agent) -> list[SeriesRow]:
    """The whole agent's, and those of any segment in an episode."""
    found = []
    for key in agent.series_keys():
        if key.segment and PRIMARY not in agent.overview.ranks.get(field_of(key), ()):
            continue
        if (series := agent.get(key)) and (series.tracks or key.signal == CONFIDENCE.name):
            found.append(series_row(agent, key, series))
    return found


def _means(agent: Agent, series: Series[Any]) -> list[Value]:
    """Oldest first: the stretches kept from past alarms, each page since, and the newest by half pages."""

    def mean(first: int, value: float, count: int, gap: bool = False, last: int | None = None) -> Value:
        time = moment(agent.overview.log.moment(first).time)
        until = None if last is None else max(time, moment(agent.overview.log.moment(last).time))
        return Value(
            time=time, value=float(f"{value:.4g}"), count=count, follows_gap=gap or None, until=until
        )

    newest = points(series.timeline.newest)
    means = [mean(point.ordinal, point.value, PAGE, gap) for point, gap in series.timeline.history()]
    for end in reversed(range(len(newest), 0, -PAGE // 2)):
        ordinals, values = zip(*newest[max(0, end - PAGE // 2) : end], strict=True)
        means.append(mean(ordinals[0], sum(values) / len(values), len(values), last=ordinals[-1]))
    return sorted(means, key=lambda each: each.time)


def series_details(agent: Agent) -> list[SeriesDetail]:
    """Every series. Of the segments, only those that are or were in an episode have points."""
    details = []
    for key, series in agent.items():
        if series.tracks:
            row = series_row(agent, key, series)
            has_points = row.unit and (row.kind or not key.segment or series.timeline.has_alarmed)
            details.append(SeriesDetail(**dict(row), points=_means(agent, series) if has_points else []))
    return sorted(details, key=lambda each: (each.labels is not None, each.kind is None))


def _headline(agent: Agent, unwell: list[SeriesRow], own: list[SeriesRow]) -> SeriesDetail | None:
    def has_values(row: SeriesRow) -> bool:
        series = agent.get(Key.named(row.signal, row.protocol_name))
        return bool(row.unit and series and series.tracks)

    whole = [row for row in own if not row.labels and has_values(row)]
    usual = [row for name in TELLING for row in whole if row.signal.partition(":")[0] == name]
    if not (row := next(iter(unwell + usual + whole), None)):
        return None
    segments = agent.overview.segments
    number = segments.numbers().get(next(iter(row.labels.items())), 0) if row.labels and segments else 0
    series = agent.get(Key.named(row.signal, row.protocol_name)._replace(segment=number))
    return SeriesDetail(
        **dict(row), points=_means(agent, series)[-HEADLINE_POINTS:] if series and row.unit else []
    )


def deploys(agent: Agent) -> list[Deploy]:
    arrivals = agent.overview.deploys.arrivals()
    return [Deploy(time=moment(at.time), field=field, value=value) for at, field, value in arrivals]


def _newest(series: Series[Any] | None) -> list[tuple[int, float]]:
    return (
        [(point.ordinal, round(point.value, 4)) for point in points(series.timeline.newest)] if series else []
    )


def _row(name: str, agent: Agent, protocol: str, everything: list[SeriesRow], now: float) -> AgentRow:
    own = [row for row in everything if row.protocol_name in (None, protocol)]
    by_signal = {row.signal: row for row in own if not row.labels}
    confidence, accuracy = by_signal.get(CONFIDENCE.name), by_signal.get(ACCURACY.name)
    unwell = sorted((row for row in own if row.kind), key=lambda row: -rank_of(row.kind))
    has_confidence = confidence is not None and confidence.baseline is not None
    others = [row for row in own if not row.protocol_name]
    since = min((row.since for row in unwell if row.since), default=None)
    series = agent.get(Key(CONFIDENCE.name, protocol))
    if unwell:
        health = unwell[0].state
    elif confidence and has_confidence:
        health = confidence.state
    elif any(row.state == "healthy" for row in others):
        health = "healthy"
    elif confidence and confidence.events >= MIN_RUN and not others and agent.overview.protocol is None:
        # It never had a value to lose, so nobody is paged, but neither is anything of it watched.
        health, since = "signal_lost", moment(series.first_seen) if series else None
    else:
        health = "warming_up"
    if (question := question_row(agent, now)) and question.is_unverified and not unwell:
        health, since = "shifted", question.since
    if (period := agent.overview.period_at(now)).model and not unwell:
        health, since = "shifted", moment(period.start)
    seen = [row.last_seen for row in own if row.last_seen]
    is_lost = any(row.state == "signal_lost" for row in unwell)
    return AgentRow(
        agent_name=name,
        protocol_name=protocol,
        events=confidence.events if confidence else 0,
        state=health,
        since=since,
        last_seen=(confidence and confidence.last_seen) or max(seen, default=None),
        model=period.model or agent.overview.model,
        fallback=period.model or None,
        confidence=confidence.recent if confidence and not is_lost else None,
        baseline_confidence=confidence and confidence.baseline,
        accuracy=accuracy and accuracy.recent,
        baseline_accuracy=accuracy and accuracy.baseline,
        sparkline=[value for _, value in _newest(series)[-PAGE:]],
        signals_watched=len({row.signal for row in own if row.state != "warming_up"}),
        unwell=unwell[:MAX_UNWELL],
        headline=_headline(agent, unwell, own),
        question=question,
    )


def rows(name: str, agent: Agent, now: float) -> list[AgentRow]:
    """One for each protocol. An agent known only by its runs or outcomes still has one."""
    everything = series_rows(agent)
    protocols = [
        row.protocol_name or "" for row in everything if row.signal == CONFIDENCE.name and not row.labels
    ]
    return [_row(name, agent, protocol, everything, now) for protocol in protocols or [UNSPECIFIED_PROTOCOL]]


def _shares(sample: Percents) -> list[float]:
    """Over 21 equal bins, centred on 0, 0.05 and so on to 1."""
    counts = [0.0] * 21
    for centre, count in sample.counts.items():
        counts[(centre + 2) // 5] += count
    return [round(count / sample.size, 4) for count in counts] if sample.size else []


def detail(row: AgentRow, agent: Agent, older: list[tuple[float, float]]) -> SignalDetail:
    series = agent.get(Key(CONFIDENCE.name, row.protocol_name))
    track: Track[Percents] | None = series.tracks.get(PRIMARY) if series else None
    newest = [(agent.overview.log.moment(ordinal).time, value) for ordinal, value in _newest(series)]
    ordered = sorted(older + newest, key=lambda point: point[0])
    return SignalDetail(
        **dict(row),
        points=[Point(time=moment(time), confidence=value) for time, value in ordered],
        recent_distribution=_shares(Percents().plus(track.newest(RECENT_SHAPE))) if track else [],
        baseline_distribution=_shares(track.baseline) if track else [],
    )
