"""Reads the state of format 2, in which each point had its own time and the watchdog joined outcomes itself.

An agent is converted whenever it is loaded, and stored in today's format at its next checkpoint.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from typing import Any
from zlib import crc32

from msgspec import convert, msgpack

from metamesh.events import Outcome
from metamesh.events.cause import Answered, Cause, Delivery, label_mark
from metamesh.runtime.settings import DAY
from metamesh_services.watchdog.agent import Agent, Overview
from metamesh_services.watchdog.detectors.base import WARM_UP
from metamesh_services.watchdog.series.timeline import ENTRY, POINT, Log, Moment
from metamesh_services.watchdog.storage import format_1
from metamesh_services.watchdog.storage.format_1 import TIMED_POINT, Record

PARTS = INDEX, NOTES, RUN_COUNTS = ("traces", "notes", "run_counts")
# The scorer's default for how long an output waits for its outcome.
INDEX_LIFE = 7 * DAY


def _records(stored: Mapping[str, bytes]) -> tuple[Record, dict[str, Record]]:
    overview = msgpack.decode(stored["agent"]) if "agent" in stored else {}
    series = {name: msgpack.decode(packed) for name, packed in stored.items() if name[0].isdigit()}
    if format_1.is_in(stored):
        format_1.to_format_2(stored, overview, series)
    return overview, series


def _stretches(timeline: Record) -> list[bytes]:
    return [
        timeline.get("newest", b""),
        timeline.get("summaries", b""),
        *(p for _, p in timeline.get("kept", ())),
    ]


def decode(name: str, stored: Mapping[str, bytes]) -> Agent:
    overview, series = _records(stored)
    timelines = [each.setdefault("timeline", {}) for each in series.values()]
    packed = b"".join(stretch for each in timelines for stretch in _stretches(each))
    events = sorted({(time, sequence) for time, sequence, _ in TIMED_POINT.iter_unpack(packed)})

    def ordinal(time: float, sequence: int = 0) -> int:
        return bisect_left(events, (time, sequence)) + 1 if time else 0

    def numbered(points: bytes) -> bytes:
        return b"".join(
            POINT.pack(max(1, ordinal(*each[:2])), each[2]) for each in TIMED_POINT.iter_unpack(points)
        )

    for timeline in timelines:
        timeline["newest"], timeline["summaries"], *kept = map(numbered, _stretches(timeline))
        timeline["kept"] = list(zip((pages for pages, _ in timeline.get("kept", ())), kept, strict=True))
    for field, record in series.items():
        for place, track in enumerate(record.get("tracks", {}).values()):
            _attach_bulk(track, f"{place} {field.split(' ')[1]}", stored)
            track["stint"] = {each: track.get(each, 0) for each in ("period", "taken", "set_aside")}
            track["state"], track["hinted_at"] = _state(track, ordinal), ordinal(track.get("hinted_at", 0))
    for known in overview.get("deploys", {}).values():
        for deploy in known.values() if isinstance(known, dict) else ():
            deploy["arrived"] = deploy["arrived"] and (ordinal(deploy["arrived"]), deploy["arrived"])
    hints = overview.get("hints", {}).items()
    overview["hints"] = {
        model: {segment: ordinal(at) for segment, at in each.items()} for model, each in hints
    }
    agent = Agent(name, convert(overview, Overview))
    new, shifted_at = agent.overview, overview.get("behaviour_shifted_at", 0.0)
    new.log = Log(len(events), b"".join(ENTRY.pack(number, *each) for number, each in enumerate(events, 1)))
    new.behaviour_shifted = Moment(ordinal(shifted_at), shifted_at)
    new.traffic_shifted, new.rank = ordinal(overview.get("traffic_shifted_at", 0)), -1
    new.names_outputs = bool(overview.get("outputs", {}).get("sequence"))
    new.former_index_until = events[-1][0] + INDEX_LIFE if events and "outputs" in overview else 0.0
    agent.packed = {field: msgpack.encode(record) for field, record in series.items()}
    # Decoded, they are written anew.
    for key in agent.stored_keys():
        agent.get(key)
    return agent


def _attach_bulk(track: Record, place: str, stored: Mapping[str, bytes]) -> None:
    """A window of fingerprints and its axes had fields of their own."""
    if detached := track.get("detached"):
        track["window"] = stored[f"window {place}"][-detached:] + track.get("window", b"")
    if axes := stored.get(f"axes {place}"):
        track["detectors"][0]["axes"] = axes


def _state(track: Record, ordinal: Any) -> Record:
    if episode := track.get("episode"):
        test, since = episode.get("test", {}), episode.get("since", 0.0)
        tag = "on_trial" if test.get("on_trial") else "episode"
        return {**episode, **test, "type": tag, "since": (ordinal(since), since)}
    borrowed = track.get("borrowed", 0)
    if track.get("has_changed") or track["seen"].get("size", 0) - borrowed >= WARM_UP:
        return {"type": "steady", "former": track.get("former")}
    return {"type": "warming_up", "borrowed": borrowed}


def add_notes(agent: Agent, notes: Mapping[str, bytes], run_counts: Mapping[str, bytes]) -> None:
    agent.overview.targets = msgpack.decode(notes.get("targets", b"\x80"))
    agent.overview.early_results = msgpack.decode(notes.get("results", b"\x80"))
    agent.overview.open_runs = int(run_counts.get("open", 0))


def open_pages(stored: Mapping[str, bytes]) -> dict[str, bytes]:
    """What the index of outputs had in the state itself, as fields for the index's own hash."""
    index = _records(stored)[0].get("outputs", {})
    pages = {
        "page open": msgpack.encode(index.get("page", {})),
        "periods": msgpack.encode(index.get("former_periods", [])),
    }
    return pages | format_1.open_page(stored) if index else {}


def waiting(stored: Mapping[str, bytes]) -> Iterator[tuple[Delivery[Outcome] | None, Record]]:
    """The outcomes that were waiting for their outputs, and with None the fingerprints of runs that were."""
    for each in _records(stored)[0].get("outputs", {}).get("waiting", ()):
        cause = each["cause"] = Cause(*each["cause"])
        grades = {name: each.get(name) for name in ("correct", "score", "name")}
        outcome = (
            None
            if each.get("run") is not None
            else cause.derive(Outcome, output_id=each["id"].hex(), **grades)
        )
        yield Delivery(outcome, cause.id, cause.time, each["sequence"]) if outcome else None, each


def find_output(agent: Agent, outcome: Outcome, pages: Mapping[str, bytes]) -> Answered | None:
    """An entry knew its output's period, not its model. A time within that period leads to the same."""
    id = crc32((outcome.output_id or outcome.trace_id or "").encode()).to_bytes(4)
    for name, packed in pages.items():
        if name.isdigit():
            periods = msgpack.decode(pages.get("periods", b"\x90"))
            numbers = [packed[at + 4] for at in range(0, len(packed), 5) if packed.startswith(id, at)]
            if known := [periods[number] for number in numbers if number < len(periods)]:
                return Answered(0, max(known[-1][2], 0.0), known[-1][0] or agent.overview.model)
        elif name.startswith("page ") and id in packed:
            page = msgpack.decode(packed)
            for entry in (
                each for n, each in enumerate(page["entries"]) if page["ids"].startswith(id, 4 * n)
            ):
                (model, _, start), version = page["makers"][entry[6]]
                watched = agent.overview.segments.watched if agent.overview.segments else {}
                labels = b"".join(
                    label_mark(watched[n].label, watched[n].value) for n in entry[9:] if n in watched
                )
                made_by = model or agent.overview.model
                return Answered(
                    int.from_bytes(entry[:6]), max(start, 0.0), made_by, version, entry[8], labels
                )
    return None
