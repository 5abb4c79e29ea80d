"""From one event to its observations, and each of those to its series: the agent's, and its segments'."""

from math import copysign
from statistics import median
from typing import Any
from zlib import crc32

from msgspec import structs

from metamesh.events import Confidence, Measurement, Outcome
from metamesh.events.cause import Delivery
from metamesh.events.fleet import UNSPECIFIED_PROTOCOL, Measured
from metamesh.events.mesh import SHIFTS
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.detections import of_outputs, of_series
from metamesh_services.watchdog.detectors.base import Sensitivity
from metamesh_services.watchdog.diagnosis import alarms, attribution
from metamesh_services.watchdog.diagnosis.segments import Segments
from metamesh_services.watchdog.observations import Faults, Presence
from metamesh_services.watchdog.quality import grading, opening, switching, verdicts
from metamesh_services.watchdog.series import thinning
from metamesh_services.watchdog.series.hours import Hours
from metamesh_services.watchdog.series.scales import BYTE
from metamesh_services.watchdog.series.series import Origin, Series
from metamesh_services.watchdog.series.strata import TASK
from metamesh_services.watchdog.series.timeline import points
from metamesh_services.watchdog.series.track import Track
from metamesh_services.watchdog.settings import WatchdogSettings
from metamesh_services.watchdog.signals import BY_SOURCE, CONFIDENCE, MISSING, SIGNALS, Key, Signal

MAX_SCORES, RESCALE_EVERY, CULPRITS, RUNS_REMEMBERED = 16, 12, 12, 16
_FLAWLESS = (100).to_bytes()

_Key = tuple[str, str, int]


def take_output(
    agent: Agent,
    delivery: Delivery[Confidence] | Delivery[Measurement],
    time: float,
    settings: WatchdogSettings,
) -> None:
    """What the scorer measured of an output, its confidence, or both. `time` is by the mesh's clock."""
    event, overview = delivery.event, agent.overview
    measured: Measured | None = event if isinstance(event, Measurement) else event.measurement
    origin = attribution.of_output(agent, delivery, time, measured)
    if measured:
        for fault in measured.faults:
            agent.note_fault(fault)
        observe(agent, Faults(measured.faults, overview.faults), origin, settings)
        observe(agent, measured, origin, settings)
        if event.run_id and (run := agent.run(event.run_id)):
            run.task_kind = measured.task_kind
        elif event.run_id and overview.has_steps and measured.task_kind:
            latest = [*overview.stepless.items(), (crc32(event.run_id.encode()), measured.task_kind)]
            overview.stepless = dict(latest[-RUNS_REMEMBERED:])
    if isinstance(event, Confidence):
        _take_confidence(agent, delivery, origin, settings)
    if measured and origin.is_judged:
        grading.take_output(
            agent, origin, attribution.sequence_of(delivery), _stratum(agent, origin.tags), measured
        )
    elif overview.schedule and origin.is_judged and not delivery.output:
        switching.on_output(agent, origin, delivery.sequence)
    grading.go_on(agent, origin, settings.questions)


def _take_confidence(
    agent: Agent, delivery: Delivery[Any], origin: Origin, settings: WatchdogSettings
) -> None:
    event, overview = delivery.event, agent.overview
    protocol, limit = event.protocol, settings.protocols_per_agent
    if not agent.get((CONFIDENCE.name, protocol, 0)) and overview.members.get(CONFIDENCE.name, 0) >= limit:
        # Its measurement is counted, so that must not come back with the dead letter.
        delivery.body = event.model_dump_json(exclude={"measurement"}).encode()
        delivery.refuse(
            f"a new protocol would pass the limit of {limit} for one agent (watchdog.protocols_per_agent)"
        )
        return
    if event.confidence is None:
        _take_null(agent, protocol, origin, settings)
    else:
        overview.protocol = protocol
        if protocol in overview.with_nulls:
            observe(agent, Presence(protocol, False), origin, settings)
    observe(agent, event, origin, settings)
    of_outputs.take_confidence(agent, delivery, settings)


def _take_null(agent: Agent, protocol: str, origin: Origin, settings: WatchdogSettings) -> None:
    """Nulls before a protocol's first value say nothing of it, and most never have one after."""
    overview = agent.overview
    if not ((series := agent.get((CONFIDENCE.name, protocol, 0))) and series.tracks):
        # A null that names no protocol is a gap in the one that last had a value.
        if protocol != UNSPECIFIED_PROTOCOL or overview.protocol is None:
            return
        protocol = overview.protocol
    if protocol not in overview.with_nulls:
        overview.with_nulls.append(protocol)
        for key, confidences in list(agent.items(like=Key(CONFIDENCE.name, protocol))):
            agent.series[key._replace(signal=MISSING.name)] = confidences.without_failures(MISSING)
    observe(agent, Presence(protocol, True), origin, settings)


def take_outcome(agent: Agent, delivery: Delivery[Outcome], time: float, settings: WatchdogSettings) -> None:
    origin = attribution.of_outcome(agent, delivery, time)
    grading.take_outcome(agent, delivery, origin, _stratum(agent, origin.tags))
    observe(agent, delivery.event, origin, settings)
    grading.go_on(agent, origin, settings.questions)


def observe(agent: Agent, source: Any, origin: Origin, settings: WatchdogSettings) -> None:
    for signal in BY_SOURCE[type(source)]:
        reading = signal.read(source)
        if type(reading) is dict:
            for member, number in reading.items():
                _observe(agent, signal, member, number, origin, settings)
        elif reading is not None:
            if reading and signal.culprit:
                earlier = agent.overview.culprits.get(signal.name, [])
                agent.overview.culprits[signal.name] = [*earlier[1 - CULPRITS :], source.name]
            _observe(agent, signal, "", reading, origin, settings)


def _observe(
    agent: Agent, signal: Signal, member: str, number: Any, origin: Origin, settings: WatchdogSettings
) -> None:
    key, scale = (signal.name, member, 0), signal.scale
    if (whole := agent.series.get(key) or _open(agent, signal, key, settings)) is None:
        return
    if number is None:
        whole.count(origin, settings.report_again_after)
        return
    if not whole.unit:
        whole.unit = scale.unit_for(number) * _direction(signal, member, settings)
    elif scale.is_relative and not whole.events % RESCALE_EVERY:
        whole = _rescaled(agent, signal, key, whole)
    value = scale.encode(number, whole.unit)
    if scale.is_stratified:
        value = BYTE[_stratum(agent, origin.tags)] + value
    elif signal.shares_budget and not whole.spends_budget and value != _FLAWLESS:
        whole.spends_budget = True
        agent.overview.spending += signal.weight
    # A fallback's work is not the version's, or a switch would clear the release that caused it.
    if origin.version and len(value) == 1 and not origin.period.model and origin.other_model is None:
        whole.count_version(origin.version, value)
    if not origin.is_judged:
        whole.count(origin, settings.report_again_after)
        return
    _plot(agent, key, whole, number, origin, settings)
    segments = [n for name, n in origin.tags.items() if name != TASK] if origin.tags else ()
    # No segment needs a series of its own for a failure that the agent has never had.
    if not segments or scale.is_stratified or (signal.shares_budget and not whole.spends_budget):
        _judge(agent, signal, key, value, origin, _sensitivity(agent, signal, 1, settings))
        return
    model, keys = origin.period.model, [(signal.name, member, segment) for segment in segments]
    parts = [(each, agent.get(each) or _open_segment(agent, signal, each, whole)) for each in keys]
    # A segment in an episode keeps its values to itself, so that its trouble is reported once.
    regressed = [part for part in parts if (track := part[1].tracks.get(model)) and track.episode]
    # The whole agent keeps half of the budget of false alarms, and an event's segments share the rest.
    if not regressed:
        if _judge(agent, signal, key, value, origin, _sensitivity(agent, signal, 2, settings)):
            return
        if (track := whole.tracks.get(model)) and track.episode:
            return
    for each, series in regressed or parts:
        _plot(agent, each, series, number, origin, settings)
        if _judge(agent, signal, each, value, origin, _sensitivity(agent, signal, 2 * len(parts), settings)):
            return


def _open(agent: Agent, signal: Signal, key: _Key, settings: WatchdogSettings) -> Series[Any] | None:
    overview, member = agent.overview, key[1]
    if not (direction := _direction(signal, member, settings)):
        return None
    if (series := agent.get(key)) and series.unit * direction >= 0:
        return series
    if series:
        # The operator has changed which way is better.
        for other, _ in list(agent.items(like=Key(*key))):
            agent.drop(other)
    elif member:
        if signal.name == "score" and overview.members.get("score", 0) >= MAX_SCORES:
            overview.segments = overview.segments or Segments()
            overview.segments.leave_out("name")
            return None
        overview.members[signal.name] = overview.members.get(signal.name, 0) + 1
    return agent.series.setdefault(key, Series())


def _open_segment(agent: Agent, signal: Signal, key: _Key, whole: Series[Any]) -> Series[Any]:
    """It starts from what the whole agent's series knows of the segment."""
    series = agent.series[key] = Series(unit=whole.unit)
    for model, track in whole.tracks.items():
        if known := track.stratum(key[2]):
            series.tracks[model] = Track.start(signal, track.stint.period)
            series.tracks[model].seen = known.plus(b"")
    return series


def _rescaled(agent: Agent, signal: Signal, key: _Key, whole: Series[Any]) -> Series[Any]:
    """Start again if the bins were laid around a value that proves to be far from the usual ones."""
    sizes = [abs(point.value) for point in points(whole.timeline.newest) if point.value]
    unit = signal.scale.unit_for(median(sizes)) if len(sizes) >= RESCALE_EVERY // 2 else 0.0
    if not unit or 1 / 8 < unit / abs(whole.unit) < 16 or any(t.episode for t in whole.tracks.values()):
        return whole
    for other, _ in list(agent.items(like=Key(*key))):
        agent.drop(other)
    fresh = Series[Any](whole.events, unit=copysign(unit, whole.unit), spends_budget=whole.spends_budget)
    return agent.series.setdefault(key, fresh)


def _stratum(agent: Agent, tags: dict[str, int] | None) -> int:
    segments = agent.overview.segments
    return 0 if not tags else segments.stratum(tags) if segments else tags.get(TASK, 0)


def _direction(signal: Signal, member: str, settings: WatchdogSettings) -> int:
    if signal.worse == "as_configured":
        return {"higher_is_better": 1, "lower_is_better": -1}.get(settings.measures.get(member, ""), 0)
    return 1 if signal.worse == "lower" else -1


def _sensitivity(agent: Agent, signal: Signal, split: int, settings: WatchdogSettings) -> Sensitivity:
    sharing = max(1.0, agent.overview.spending) if signal.shares_budget else 1.0
    return Sensitivity(settings.false_alarms_per_100k * signal.weight / sharing / split, settings.classic)


def _plot(
    agent: Agent, key: _Key, series: Series[Any], number: Any, origin: Origin, settings: WatchdogSettings
) -> None:
    series.count(origin, settings.report_again_after)
    if origin.period.model and series.timeline.newest and SIGNALS[key[0]].culprit != "tool":
        # A timeline is the primary's, so that it dates and charts one model's changes.
        return
    # A point holds a float of 32 bits.
    shown = 0.0 if type(number) is bytes else number if -1e38 < number < 1e38 else copysign(1e38, number)
    page = series.timeline.add(int(origin.moment.ordinal), shown)
    if page and key[0] == CONFIDENCE.name and not key[2]:
        agent.keep_page(key[1], series.timeline.pages, page)


def _judge(
    agent: Agent, signal: Signal, key: _Key, value: bytes, origin: Origin, sensitivity: Sensitivity
) -> bool:
    """Return whether that raised a detection."""
    if signal.culprit == "tool" and agent.overview.schedule:
        # A tool is as broken under one model as under the other.
        origin = structs.replace(origin, period=agent.overview.primary_at(origin.time), other_model=None)
    series, period = agent.series[key], origin.period
    track = series.tracks.get(period.model)
    if track is None or period.id > track.stint.period:
        track = series.track(origin, signal)
    if origin.other_model is not None or period.id < track.stint.period:
        if not agent.overview.schedule:
            # The switches are forgotten, and their periods with them.
            track.stint.period = period.id
        if not series.admits(track, origin):
            return False
    if signal.has_daily_cycle and not period.model:
        series.hours = series.hours or Hours()
        series.hours.add(origin.moment.time, value[0])
    if agent.overview.hints and not (signal.shift or period.model):
        alarms.take_hint(agent, key[2], series, track, origin)
    tags, episode = None if key[2] or signal.scale.is_stratified else origin.tags, track.episode
    score = episode.score if episode else 0.0
    marks = thinning.of_people(origin.marks) if signal.is_of_task else origin.marks
    alarm = track.add(value, signal, sensitivity, series.other(origin), tags, marks)
    if episode and episode.score <= score:
        episode.borne_out_at = origin.moment.time
    if episode and track.former:
        alarms.on_learned(agent, Key(*key), period.model)
    elif episode and signal.question and not (track.episode or period.model):
        opening.on_returned(agent, signal.question)
    confirmed = alarms.diagnose(agent, Key(*key), alarm, origin) if alarm else []
    for at_fault, each in confirmed:
        detection = of_series.report(agent, at_fault, each, origin)
        raises = signal.question if detection.kind is (signal.shift or signal.regression) else None
        if period.model:
            if detection.kind not in SHIFTS:
                switching.on_regression(agent, at_fault)
        elif raises and at_fault.signal == signal.name:
            opening.on_shift(agent, detection, each.since, each.segment or at_fault.segment, origin, raises)
        elif detection.kind not in SHIFTS:
            verdicts.on_regression(agent, at_fault, each, detection, origin)
    return bool(confirmed)
