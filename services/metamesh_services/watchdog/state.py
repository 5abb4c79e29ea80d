"""All that the watchdog stores of one agent's signals."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct, field, msgpack

from metamesh.events.fleet import Fault
from metamesh_services.watchdog import bulk
from metamesh_services.watchdog.deploys import Deploys
from metamesh_services.watchdog.output_index import OutputIndex
from metamesh_services.watchdog.periods import FIRST_PERIOD, Period, Schedule
from metamesh_services.watchdog.segments import Segments
from metamesh_services.watchdog.series import Series
from metamesh_services.watchdog.signals import FAULTLESS, FAULTS, SIGNALS, TABLE, Key
from metamesh_services.watchdog.timeline import AgentClock

OVERVIEW = "agent"
_FAULTLESS = Key(FAULTLESS.name)


class Overview(Struct, omit_defaults=True, gc=False):
    """What belongs to no one series."""

    clock: AgentClock = field(default_factory=AgentClock)
    # The primary, as its latest output names it.
    model: str | None = None
    # The protocol that last gave a value.
    protocol: str | None = None
    # The protocols that have had a null since their first value. Only they have a series of nulls.
    with_nulls: list[str] = []
    # The faults that it has had. Only they have a series of their own.
    faults: list[Fault] = []
    # How many members each family of signals has.
    members: dict[str, int] = {}
    # The weights of the series that share one budget and can raise a false alarm: those that have varied.
    spending: float = 0.0
    deploys: Deploys = field(default_factory=Deploys)
    schedule: Schedule | None = None
    outputs: OutputIndex | None = None
    segments: Segments | None = None
    # For each model and segment, when confidence or behaviour last changed.
    hints: dict[str, dict[int, float]] = {}
    behaviour_shifted_at: float = 0.0
    traffic_shifted_at: float = 0.0
    # For each series with an episode, how bad that is on each model; and the worst on the one in use.
    ranks: dict[str, dict[str, int]] = {}
    rank: int = 0
    # When an operator last accepted a change.
    accepted_at: float = 0.0
    # Recovery's, as JSON: one for each signal that has an incident.
    notice_requests: list[bytes] = []

    def period_at(self, time: float) -> Period:
        return self.schedule.at(time) if self.schedule else FIRST_PERIOD


_read_overview = msgpack.Decoder(Overview).decode
_READERS = {s.name: msgpack.Decoder(Series[s.scale.sample]).decode for s in TABLE}  # type: ignore[name-defined]


def field_of(key: tuple[str, str, int]) -> str:
    return f"{key[2]} {key[0]} {key[1]}"


class State:
    """A hash of msgpack maps: the overview, and one for each series. A series is decoded when it is used."""

    __slots__ = ("dropped", "opened", "overview", "stored")

    def __init__(self, stored: Mapping[str, bytes]) -> None:
        self.stored = stored
        self.overview = _read_overview(stored[OVERVIEW]) if OVERVIEW in stored else Overview()
        self.opened: dict[tuple[str, str, int], Series[Any]] = {}
        self.dropped: set[str] = set()

    def get(self, key: tuple[str, str, int]) -> Series[Any] | None:
        series = self.opened.get(key)
        if series is None and (packed := self.stored.get(name := field_of(key))) and name not in self.dropped:
            series = self.opened[key] = _READERS[key[0]](packed)
            wanted = (signal := SIGNALS[key[0]]).detectors
            for track in series.tracks.values():
                # A release may have added a detector.
                if len(track.detectors) != len(wanted):
                    kept = {type(detector): detector for detector in track.detectors}
                    track.detectors = [kept.get(detector) or detector() for detector in wanted]
            if signal.scale.is_stratified:
                bulk.attach(signal.name, series, self.stored)
        elif series is None and key[0] in FAULTS and key[0] not in self.overview.faults and not key[2]:
            return self.get(_FAULTLESS)
        return series

    def note_fault(self, fault: Fault) -> None:
        """Call it before the fault is observed. At the first of its kind, its series goes its own way."""
        if fault not in self.overview.faults:
            self.overview.faults.append(fault)
            if shared := self.get(_FAULTLESS):
                self.opened[Key(fault)] = _READERS[fault](msgpack.encode(shared))

    def is_in_episode(self, key: Key, model: str) -> bool:
        """As of the last time that it was stored."""
        return model in self.overview.ranks.get(field_of(key), ())

    def drop(self, key: Key) -> None:
        self.opened.pop(key, None)
        self.dropped.add(field_of(key))

    def series_keys(self) -> list[Key]:
        found = {Key(*key) for key in self.opened}
        for name in self.stored.keys() - self.dropped:
            if name[0].isdigit() and (parts := name.split(" ", 2))[1] in SIGNALS:
                found.add(Key(parts[1], parts[2], int(parts[0])))
        if _FAULTLESS in found:
            found = found - {_FAULTLESS} | {Key(fault) for fault in FAULTS}
        return sorted(found)

    def items(self, like: Key | None = None) -> Iterator[tuple[Key, Series[Any]]]:
        """Every series, or those of the same signal as `like`."""
        for key in self.series_keys():
            if (like is None or key[:2] == like[:2]) and (series := self.get(key)):
                yield key, series
