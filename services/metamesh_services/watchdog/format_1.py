"""Reads the state of format 1, in which each record was an array of its fields in order.

An agent is converted whenever it is loaded, and stored in today's format when it next changes.
"""

import struct
from collections.abc import Mapping
from typing import Any

from msgspec import msgpack

from metamesh.events import DetectionKind
from metamesh.events.cause import Cause
from metamesh_services.watchdog.detectors.base import WINDOW
from metamesh_services.watchdog.detectors.bayes_factor import BayesFactor
from metamesh_services.watchdog.detectors.null_run import NullRun
from metamesh_services.watchdog.detectors.overdispersion import Overdispersion
from metamesh_services.watchdog.detectors.shiryaev_roberts import ShiryaevRoberts
from metamesh_services.watchdog.episode import Episode, Track
from metamesh_services.watchdog.histogram import Histogram, Percents
from metamesh_services.watchdog.output_index import WAIT, OutputIndex, Waiting
from metamesh_services.watchdog.periods import IssuedSwitch, Period, Schedule
from metamesh_services.watchdog.return_test import ReturnTest
from metamesh_services.watchdog.series import Series
from metamesh_services.watchdog.signals import ACCURACY, CONFIDENCE, MISSING, Key, Signal
from metamesh_services.watchdog.state import State
from metamesh_services.watchdog.timeline import POINT, Timeline

_CONFIDENCE, _OUTCOMES, _SWITCHES = "confidence:", "outcomes", "switches"
# Every agent of format 1 has the first.
_RANKS = ("confidence_rank", "accuracy_rank")
_CENTRES = (*range(0, 101, 5), 98, 99)


def is_in(stored: Mapping[str, bytes]) -> bool:
    return _RANKS[0] in stored


def migrate(state: State) -> None:
    stored, overview = state.stored, state.overview
    if _SWITCHES in stored and not overview.schedule:
        _switches(state, msgpack.decode(stored[_SWITCHES]))
    rows = {name: msgpack.decode(stored[name]) for name in stored if name.startswith(_CONFIDENCE)}
    for name, row in sorted(rows.items(), key=lambda each: each[1][1]):
        _confidences(state, name.removeprefix(_CONFIDENCE), row)
    if _OUTCOMES in stored:
        _outcomes(state, msgpack.decode(stored[_OUTCOMES]))
    state.dropped |= stored.keys() & {*rows, _OUTCOMES, _SWITCHES, *_RANKS}


def open_page(stored: Mapping[str, bytes]) -> dict[str, bytes]:
    """The page of traced outputs that was being filled, under the number after the last."""
    return {"16": msgpack.decode(stored[_SWITCHES])[4]} if _SWITCHES in stored else {}


def _add(state: State, key: Key, series: Series[Any]) -> None:
    if known := state.get(key):
        # A replica of the first release found the agent converted, and began again.
        known.events += series.events
        return
    state.opened[key] = series
    if key.member:
        state.overview.members[key.signal] = state.overview.members.get(key.signal, 0) + 1
    clock = state.overview.clock
    if series.timeline.newest and (time := series.timeline.start_of_last(1)) > clock.time:
        clock.time, clock.stored_at = time, series.last_seen


def _timeline(order: list[Any], history: list[Any]) -> Timeline:
    (places, *disorder), (newest, page_starts, page_number) = order[:4], history[:3]
    points = sorted(struct.iter_unpack("<dH", newest), key=lambda point: point[0])
    sequences = ([0] * len(points) + [place[1] for place in struct.iter_unpack(">dQ", places)])[
        -len(points) :
    ]
    packed = [
        POINT.pack(time, n, value / 10_000) for (time, value), n in zip(points, sequences, strict=False)
    ]
    mean = sum(value for _, value in points) / max(1, len(points)) / 10_000
    summaries = b"".join(POINT.pack(start, 0, mean) for start in page_starts)
    return Timeline(b"".join(packed), summaries, page_number, *disorder)


def _track(signal: Signal, detector: Any, **fields: Any) -> Track[Any]:
    detectors = [detector if type(detector) is kind else kind() for kind in signal.detectors]
    return Track(detectors=detectors, **fields)


def _percents(row: list[Any]) -> Percents:
    return Percents({centre: n for centre, n in zip(_CENTRES, row[0], strict=True) if n}, row[1], row[2])


def _tally(right: int, size: int) -> Histogram:
    return Histogram({value: n for value, n in ((100, right), (0, size - right)) if n}, size, 100 * right)


def _confidences(state: State, protocol: str, row: list[Any]) -> None:
    events, last_seen, model, has_output_ids, order, history, presence, tracks = row[:8]
    overview, last_stamp = state.overview, row[8] if len(row) > 8 else last_seen
    series = Series[Percents](events, last_seen, last_stamp, 1.0, _timeline(order, history), {}, presence[3])
    for name, old in tracks.items():
        (seen, window, *factors), episode, former, period, taken, set_aside, has_changed, _, changed_at = old[
            :9
        ]
        if episode:
            kind = CONFIDENCE.regression if episode[1] else DetectionKind.CONFIDENCE_SHIFT
            episode = Episode(_percents(episode[0]), kind, ReturnTest(*episode[2][:3]), episode[3])
        series.tracks[name] = _track(
            CONFIDENCE,
            BayesFactor(*factors[:3]),
            seen=_percents(seen),
            window=window,
            episode=episode,
            former=former and _percents(former),
            has_changed=has_changed,
            period=period,
            taken=taken,
            set_aside=set_aside,
        )
        if changed_at:
            overview.hints.setdefault(name, {})[0] = changed_at
    _add(state, Key(CONFIDENCE.name, protocol), series)
    overview.model = model
    if has_output_ids and overview.outputs:
        overview.outputs.sequence = max(overview.outputs.sequence, presence[7])
    if presence[0]:
        overview.protocol = protocol
    if presence[0] and (presence[1] or presence[2]) and protocol not in overview.with_nulls:
        overview.with_nulls.append(protocol)
        _add(state, Key(MISSING.name, protocol), _presence(state, presence, series))


def _presence(state: State, row: list[Any], confidences: Series[Percents]) -> Series[Histogram]:
    values, nulls, run, since, is_lost, returning, time, sequence = row[:8]
    baseline, window = _tally(values, values + nulls), bytes(min(run, WINDOW))
    # Format 1 counted nulls for all models together.
    now, tracks = state.overview.period_at(confidences.last_seen), {}
    for model, period in ({m: t.period for m, t in confidences.tracks.items()} | {now.model: now.id}).items():
        track = _track(
            MISSING, NullRun(run, returning), seen=baseline.plus(window), window=window, period=period
        )
        if is_lost:
            track.seen, track.has_changed = Histogram().plus(window), True
            track.episode = Episode(baseline, DetectionKind.SIGNAL_LOST, since=since)
        tracks[model] = track
    timeline = Timeline(POINT.pack(time, sequence, bool(run)))
    counted = confidences.events, confidences.last_seen, confidences.last_stamp
    return Series(*counted, -1.0, timeline, tracks)


def _outcomes(state: State, row: list[Any]) -> None:
    events, last_seen, order, history, tracks = row[:5]
    series = Series[Histogram](
        events, last_seen, row[5] if len(row) > 5 else last_seen, 1.0, _timeline(order, history)
    )
    for name, old in tracks.items():
        right, size, window, sums, drop, period, set_aside, has_changed, hinted_at, since_hint = old[:10]
        bursts = Overdispersion(*map(tuple, old[10][:3]), old[10][3]) if len(old) > 10 else Overdispersion()  # type: ignore[arg-type, call-arg]
        series.tracks[name] = _track(
            ACCURACY,
            ShiryaevRoberts((sums[0], sums[1], sums[2]), bursts),
            seen=_tally(right, size),
            window=bytes(100 * correct for correct in window),
            episode=drop
            and Episode(_tally(*drop[:2]), ACCURACY.regression, ReturnTest(*drop[2][:3]), *drop[3:5]),
            has_changed=has_changed,
            period=period,
            set_aside=set_aside,
            hinted_at=hinted_at,
            since_hint=since_hint,
        )
    _add(state, Key(ACCURACY.name), series)


def _switches(state: State, row: list[Any]) -> None:
    switches, periods, names_fallback, traced, _, _, outputs_since, waiting = row[:8]
    state.overview.schedule = Schedule(
        [IssuedSwitch(*switch[:5]) for switch in switches],
        tuple(Period(*period[:3]) for period in periods),
        names_fallback,
        outputs_since,
    )
    index = state.overview.outputs = OutputIndex(former_periods=[Period(*period[:3]) for period in traced])
    for id, correct, fields in waiting:
        cause = Cause(*fields)
        index.waiting.append(Waiting(id, cause, 0, cause.time, cause.time, cause.time + WAIT, correct))
