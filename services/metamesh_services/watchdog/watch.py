"""Takes each observation to its series: the whole agent's, and one for each of its segments."""

from math import copysign
from statistics import median
from typing import Any

from metamesh.events import DetectionKind
from metamesh_services.watchdog import joins
from metamesh_services.watchdog.detectors.base import Sensitivity
from metamesh_services.watchdog.episode import Track
from metamesh_services.watchdog.reports import Report, report_of
from metamesh_services.watchdog.scales import BYTE
from metamesh_services.watchdog.segments import Segments
from metamesh_services.watchdog.series import YOUNG, Origin, Series
from metamesh_services.watchdog.settings import WatchdogSettings
from metamesh_services.watchdog.signals import BY_SOURCE, CONFIDENCE, SIGNALS, Key, Signal
from metamesh_services.watchdog.state import State
from metamesh_services.watchdog.strata import TASK
from metamesh_services.watchdog.timeline import points

MAX_SCORES, RESCALE_EVERY = 16, 12
_FLAWLESS = (100).to_bytes()

_Key = tuple[str, str, int]


class Watch:
    __slots__ = ("_late", "_sensitivities", "pages", "reports", "settings", "state", "transitions")

    def __init__(self, state: State, settings: WatchdogSettings) -> None:
        self.state, self.settings = state, settings
        self.reports: list[Report] = []
        # Episodes that ended or became another kind: the series, the kind before and after, and when.
        self.transitions: list[tuple[_Key, DetectionKind | None, DetectionKind | None, float]] = []
        # Of confidences, for the chart: the protocol, the page's number, and its points.
        self.pages: list[tuple[str, int, bytes]] = []
        self._sensitivities: dict[tuple[str, int], Sensitivity] = {}
        # For each series and model that is to be judged again: its latest origin, and its late values.
        self._late: dict[tuple[_Key, str], tuple[Origin, list[tuple[bytes, Origin]]]] = {}

    def observe(self, source: object, origin: Origin) -> None:
        for signal in BY_SOURCE[type(source)]:
            reading = signal.read(source)
            if type(reading) is dict:
                for member, number in reading.items():
                    self._observe(signal, member, number, origin)
            elif reading is not None:
                self._observe(signal, "", reading, origin)

    def _observe(self, signal: Signal, member: str, number: Any, origin: Origin) -> None:
        key, opened = (signal.name, member, 0), self.state.opened
        whole = opened.get(key) or self._open(signal, key)
        if whole is None:
            return
        if number is None or not origin.is_judged:
            whole.count(origin, self.settings.report_again_after)
            return
        if not whole.unit:
            whole.unit = signal.scale.unit_for(number) * self._direction(signal, member)
        elif signal.scale.is_relative and not whole.events % RESCALE_EVERY:
            whole = self._rescaled(signal, key, whole)
        value = signal.scale.encode(number, whole.unit)
        if signal.scale.is_stratified:
            value = BYTE[self._stratum(origin.tags)] + value
        elif signal.shares_budget and not whole.spends_budget and value != _FLAWLESS:
            whole.spends_budget = True
            self.state.overview.spending += signal.weight
            self._sensitivities.clear()
        if origin.version and len(value) == 1:
            whole.count_version(origin.version, value)
        depth = self._place(signal, key, whole, number, origin)
        segments = [n for name, n in origin.tags.items() if name != TASK] if origin.tags else ()
        # No segment needs a series of its own for a failure that the agent has never had.
        if not segments or signal.scale.is_stratified or (signal.shares_budget and not whole.spends_budget):
            self._judge(signal, key, whole, value, depth, origin, 0)
            return
        model, keys = origin.period.model, [(signal.name, member, segment) for segment in segments]
        parts = [(each, self.state.get(each) or self._open_segment(signal, each, whole)) for each in keys]
        # A segment in an episode keeps its values to itself, so that its trouble is reported once.
        unwell = [part for part in parts if (track := part[1].tracks.get(model)) and track.episode]
        if not unwell:
            if self._judge(signal, key, whole, value, depth, origin, 2):
                return
            if (track := whole.tracks.get(model)) and track.episode:
                return
        for each, series in unwell or parts:
            depth = self._place(signal, each, series, number, origin)
            if self._judge(signal, each, series, value, depth, origin, 2 * len(parts)):
                return

    def _open_segment(self, signal: Signal, key: _Key, whole: Series[Any]) -> Series[Any]:
        """It starts from what the whole agent's series knows of the segment."""
        series = self.state.opened[key] = Series(unit=whole.unit)
        for model, track in whole.tracks.items():
            if known := track.stratum(key[2]):
                series.tracks[model] = Track.start(signal, track.period)
                series.tracks[model].seen = known.plus(b"")
        return series

    def _rescaled(self, signal: Signal, key: _Key, whole: Series[Any]) -> Series[Any]:
        """Start again if the bins were laid around a value that proves to be far from the usual ones."""
        sizes = [abs(point.value) for point in points(whole.timeline.newest) if point.value]
        unit = signal.scale.unit_for(median(sizes)) if len(sizes) >= RESCALE_EVERY // 2 else 0.0
        if not unit or 1 / 8 < unit / abs(whole.unit) < 16 or any(t.episode for t in whole.tracks.values()):
            return whole
        for other, _ in list(self.state.items(like=Key(*key))):
            self.state.drop(other)
        fresh = Series[Any](whole.events, unit=copysign(unit, whole.unit), spends_budget=whole.spends_budget)
        return self.state.opened.setdefault(key, fresh)

    def _stratum(self, tags: dict[str, int] | None) -> int:
        segments = self.state.overview.segments
        return 0 if not tags else segments.stratum(tags) if segments else tags.get(TASK, 0)

    def _open(self, signal: Signal, key: _Key) -> Series[Any] | None:
        state, member = self.state, key[1]
        if not (direction := self._direction(signal, member)):
            return None
        if (series := state.get(key)) and series.unit * direction >= 0:
            return series
        if series:
            # The operator has changed which way is better.
            for other, _ in list(state.items(like=Key(*key))):
                state.drop(other)
        elif member:
            members = state.overview.members
            if signal.name == "score" and members.get("score", 0) >= MAX_SCORES:
                state.overview.segments = state.overview.segments or Segments()
                state.overview.segments.leave_out("name")
                return None
            members[signal.name] = members.get(signal.name, 0) + 1
        return state.opened.setdefault(key, Series())

    def _direction(self, signal: Signal, member: str) -> int:
        if signal.worse == "as_configured":
            return {"higher_is_better": 1, "lower_is_better": -1}.get(
                self.settings.measures.get(member, ""), 0
            )
        return 1 if signal.worse == "lower" else -1

    def _sensitivity(self, signal: Signal, split: int) -> Sensitivity:
        """With labels, the whole agent keeps half of the budget, and an event's segments share the rest."""
        sharing = max(1.0, self.state.overview.spending) if signal.shares_budget else 1.0
        budget = self.settings.false_alarms_per_100k * signal.weight / sharing / max(split, 1)
        sensitivity = self._sensitivities[signal.name, split] = Sensitivity(budget, self.settings.classic)
        return sensitivity

    def _place(
        self, signal: Signal, key: _Key, series: Series[Any], number: Any, origin: Origin
    ) -> int | None:
        series.count(origin, self.settings.report_again_after)
        timeline = series.timeline
        # A point holds a float of 32 bits.
        shown = 0.0 if type(number) is bytes else number if -1e38 < number < 1e38 else copysign(1e38, number)
        depth = timeline.add(origin.place, origin.sequence, shown, origin.stored_at)
        if (page := timeline.turn_page()) and signal is CONFIDENCE and not key[2]:
            self.pages.append((key[1], timeline.pages, page))
        return depth

    def _judge(
        self,
        signal: Signal,
        key: _Key,
        series: Series[Any],
        value: bytes,
        depth: int | None,
        origin: Origin,
        split: int,
    ) -> bool:
        """Return whether that found a change."""
        state, period = self.state, origin.period
        track = series.tracks.get(period.model)
        if track is None or period.id > track.period:
            track = series.track(period, signal)
        tags = None if key[2] or signal.scale.is_stratified else origin.tags
        if depth != 0 or origin.other_model is not None or period.id < track.period:
            if not state.overview.schedule:
                # The switches are forgotten, and their periods with them.
                track.period = period.id
            if not series.admits(track, depth or 0, origin):
                return False
            if depth is None or (depth and not track.has_changed and track.seen.size <= YOUNG):
                late = self._late.get((key, period.model), (origin, []))[1]
                self._late[key, period.model] = origin, late
                if depth is None:
                    late.append((value, origin))
                else:
                    track.count(value, depth, tags)
                return False
        if state.overview.hints and not signal.shift:
            joins.take_hint(state, key[2], series, track, origin)
        sensitivity = self._sensitivities.get((signal.name, split)) or self._sensitivity(signal, split)
        other, episode = None if origin.other_model is None else series.other(origin), track.episode
        kind = episode.kind if episode else None
        alarm = track.add(value, signal, sensitivity, depth, other, tags)
        if episode and track.open_kind is not kind:
            self.transitions.append((key, kind, track.open_kind, origin.place))
            if not track.episode and track.former:
                joins.on_learned(state, Key(*key), period.model)
        return alarm is not None and self._report(joins.on_alarm(state, Key(*key), alarm, origin))

    def _report(self, findings: list[joins.Finding]) -> bool:
        for finding in findings:
            self.reports.append(
                report_of(finding, self.state.overview, self.state.get(finding.key._replace(segment=0)))
            )
            finding.series.timeline.note_alarm()
        return bool(findings)

    def finish(self) -> None:
        """Judge again, in order, the series that this batch has added late values to."""
        for (key, model), (last, late) in self._late.items():
            series, signal = self.state.opened[key], SIGNALS[key[0]]
            if not (track := series.tracks.get(model)) or track.has_changed:
                continue
            if key[2]:
                for value, _ in late:
                    track.backfill(value)
                continue
            for alarm, origin, since in series.relearn(model, late, signal, self._sensitivity(signal, 0)):
                alarm.is_proposal = False
                self._report(joins.on_alarm(self.state, Key(*key), alarm, origin or last, since))
        self._late.clear()
