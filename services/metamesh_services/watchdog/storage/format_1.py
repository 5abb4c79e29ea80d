"""Reads the state of format 1, in which each record was an array of its fields in order, into format 2."""

import struct
from collections.abc import Mapping
from typing import Any

from msgspec import msgpack

Record = dict[str, Any]

# A point of format 2: its time, its stream sequence and its value.
TIMED_POINT = struct.Struct(">dQf")
_CONFIDENCE, _OUTCOMES, _SWITCHES = "confidence:", "outcomes", "switches"
_CENTRES = (*range(0, 101, 5), 98, 99)


def is_in(stored: Mapping[str, bytes]) -> bool:
    return "confidence_rank" in stored


def open_page(stored: Mapping[str, bytes]) -> dict[str, bytes]:
    """The page of traced outputs that was being filled, under the number after the last."""
    return {"16": msgpack.decode(stored[_SWITCHES])[4]} if _SWITCHES in stored else {}


def to_format_2(stored: Mapping[str, bytes], overview: Record, series: dict[str, Record]) -> None:
    """Add to the records that format 2 may have beside these."""
    if _SWITCHES in stored and not overview.get("schedule"):
        _switches(overview, msgpack.decode(stored[_SWITCHES]))
    rows = {name: msgpack.decode(stored[name]) for name in stored if name.startswith(_CONFIDENCE)}
    found: dict[str, Record] = {}
    for name, row in sorted(rows.items(), key=lambda each: each[1][1]):
        found |= _confidences(overview, name.removeprefix(_CONFIDENCE), row)
    if _OUTCOMES in stored:
        found["0 accuracy "] = _outcomes(msgpack.decode(stored[_OUTCOMES]))
    for field, record in found.items():
        _, signal, member = field.split(" ", 2)
        if field in series:
            series[field]["events"] = series[field].get("events", 0) + record["events"]
        else:
            series[field], members = record, overview.setdefault("members", {})
            members |= {signal: members.get(signal, 0) + 1} if member else {}


def _named(names: str, values: Any) -> Record:
    return dict(zip(names.split(), values, strict=False))


def _series(row: list[Any], stamp: float, order: list[Any], history: list[Any], tracks: Record) -> Record:
    newest, page_starts, pages = history[:3]
    points = sorted(struct.iter_unpack("<dH", newest), key=lambda point: point[0])
    sequences = ([0] * len(points) + [place[1] for place in struct.iter_unpack(">dQ", order[0])])[
        -len(points) :
    ]
    mean = sum(value for _, value in points) / max(1, len(points)) / 10_000
    timeline = {
        "newest": b"".join(
            TIMED_POINT.pack(at, n, value / 10_000) for (at, value), n in zip(points, sequences, strict=False)
        ),
        "summaries": b"".join(TIMED_POINT.pack(start, 0, mean) for start in page_starts),
        "pages": pages,
    }
    return _named(
        "events last_seen last_stamp unit timeline tracks", (*row[:2], stamp, 1.0, timeline, tracks)
    )


def _percents(row: list[Any]) -> Record:
    return _named(
        "counts size total", ({c: n for c, n in zip(_CENTRES, row[0], strict=True) if n}, *row[1:3])
    )


def _tally(right: int, size: int) -> Record:
    counts = {value: n for value, n in ((100, right), (0, size - right)) if n}
    return {"counts": counts, "size": size, "total": 100 * right}


def _episode(baseline: Record, kind: str, test: list[Any], *rest: Any) -> Record:
    return _named(
        "baseline kind test since follows_hint", (baseline, kind, _named("score on_trial steps", test), *rest)
    )


def _confidences(overview: Record, protocol: str, row: list[Any]) -> dict[str, Record]:
    overview["model"], has_output_ids, order, history, presence, old_tracks = row[2:8]
    tracks = {}
    for model, ((seen, window, *factors), episode, former, *rest) in old_tracks.items():
        kind = "confidence_regression" if episode and episode[1] else "confidence_shift"
        tracks[model] = _named("period taken set_aside has_changed", rest) | {
            "detectors": [{"detector": "bayes_factor"} | _named("tick factors bursts", factors[:3])],
            "seen": _percents(seen),
            "window": window,
            "episode": episode and _episode(_percents(episode[0]), kind, *episode[2:4]),
            "former": former and _percents(former),
        }
        if changed_at := rest[5]:
            overview.setdefault("hints", {}).setdefault(model, {})[0] = changed_at
    series = _series(row, row[8] if len(row) > 8 else row[1], order, history, tracks) | {
        "first_seen": presence[3]
    }
    found = {f"0 confidence {protocol}": series}
    if has_output_ids and "outputs" in overview:
        overview["outputs"]["sequence"] = max(overview["outputs"].get("sequence", 0), presence[7])
    if presence[0]:
        overview["protocol"] = protocol
    if presence[0] and (presence[1] or presence[2]) and protocol not in overview.setdefault("with_nulls", []):
        overview["with_nulls"].append(protocol)
        found[f"0 missing_confidence {protocol}"] = _presence(overview, presence, series)
    return found


def _presence(overview: Record, row: list[Any], confidences: Record) -> Record:
    values, nulls, run, since, is_lost, returning, time, sequence = row[:8]
    length = min(run, 256)
    track: Record = {
        "detectors": [{"detector": "null_run", "run": run, "returning": returning}],
        "window": bytes(length),
    }
    track["seen"] = _tally(0, length) if is_lost else _tally(values, values + nulls + length)
    if is_lost:
        track |= {"episode": _episode(_tally(values, values + nulls), "signal_lost", [], since)}
    # Format 1 counted nulls for all models together.
    periods = overview.get("schedule", {}).get("periods", [("", 0.0, 0.0)])
    model, period, _ = [each for each in periods if each[2] <= confidences["last_seen"]][-1]
    stints = {name: each["period"] for name, each in confidences["tracks"].items()} | {model: period}
    tracks = {name: track | {"period": each} for name, each in stints.items()}
    timeline = {"newest": TIMED_POINT.pack(time, sequence, bool(run))}
    return confidences | {"unit": -1.0, "timeline": timeline, "tracks": tracks, "first_seen": 0.0}


def _outcomes(row: list[Any]) -> Record:
    tracks = {}
    for model, (right, size, window, sums, drop, *rest) in row[4].items():
        bursts = {"bursts": _named("running next in_use earlier", rest[5])} if len(rest) > 5 else {}
        tracks[model] = _named("period set_aside has_changed hinted_at since_hint", rest) | {
            "detectors": [{"detector": "shiryaev_roberts", "sums": sums[:3]} | bursts],
            "seen": _tally(right, size),
            "window": bytes(100 * correct for correct in window),
            "episode": drop and _episode(_tally(*drop[:2]), "accuracy_regression", *drop[2:5]),
        }
    return _series(row, row[5] if len(row) > 5 else row[1], row[2], row[3], tracks)


def _switches(overview: Record, row: list[Any]) -> None:
    switches, periods, names_fallback, traced, _, _, outputs_since, waiting = row[:8]
    overview["schedule"] = {
        "switches": [_named("action_id model issued expires applied", switch) for switch in switches],
        "periods": [period[:3] for period in periods],
        "names_fallback": names_fallback,
        "outputs_since": outputs_since,
    }
    overview["outputs"] = {
        "former_periods": [period[:3] for period in traced],
        "waiting": [_named("id correct cause sequence time", (*each, 0, each[2][3])) for each in waiting],
    }
