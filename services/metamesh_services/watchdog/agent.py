"""All that the watchdog knows of one agent's confidence and accuracy, and how events change it."""

from dataclasses import dataclass, field
from typing import Any

from metamesh.events import Confidence, Detection, Outcome
from metamesh.events.cause import Cause, Delivery
from metamesh.events.fleet import UNSPECIFIED_PROTOCOL
from metamesh.runtime.clock import Clock
from metamesh.runtime.settings import MINUTE
from metamesh_services.watchdog.accuracy import AccuracyTrack
from metamesh_services.watchdog.alarm import Alarm
from metamesh_services.watchdog.confidence import ConfidenceTrack
from metamesh_services.watchdog.histogram import Histogram
from metamesh_services.watchdog.ordering import in_order
from metamesh_services.watchdog.presence import Presence
from metamesh_services.watchdog.settings import WatchdogSettings
from metamesh_services.watchdog.signals import Confidences, Outcomes, track_for
from metamesh_services.watchdog.switches import (
    FIRST_TURN,
    IN_FLIGHT,
    MAX_WAITING,
    PAGES,
    Switches,
    Turn,
    fingerprint,
)

# Just after a switch, this many values that could be either model's are counted but not judged.
SET_ASIDE = 8
# A timestamp further behind its event's arrival is not compared with the mesh's own times.
MAX_LAG = 15 * MINUTE
_UNSWITCHED = FIRST_TURN, True


def mesh_time(delivery: Delivery[Any], clock: Clock) -> float:
    """When an event happened, by the clock that switches expire on."""
    if delivery.stored_at - delivery.time <= MAX_LAG:
        return delivery.time
    return max(delivery.time, min(delivery.stored_at, clock.at(delivery.time)))


@dataclass(slots=True)
class Agent:
    signals: dict[str, Confidences] = field(default_factory=dict)
    outcomes: Outcomes | None = None
    switches: Switches | None = None

    # What the events taken since loading have led to.
    detections: list[Detection] = field(default_factory=list)
    changed: set[str] = field(default_factory=set)
    history_pages: list[tuple[str, int, bytes]] = field(default_factory=list)
    trace_pages: dict[str, bytes] = field(default_factory=dict)

    def turn_at(self, time: float) -> Turn:
        return self.switches.at(time) if self.switches else FIRST_TURN

    def take_confidences(
        self, deliveries: list[Delivery[Confidence]], settings: WatchdogSettings, clock: Clock
    ) -> None:
        late: dict[tuple[str, Turn], list[Delivery[Confidence]]] = {}
        newest = max([signal.order.newest for signal in self.signals.values()], default=0.0)
        for place, delivery in in_order(deliveries, newest):
            event, time = delivery.event, mesh_time(delivery, clock)
            protocol, value = event.protocol, event.confidence
            if not (signal := self.signals.get(protocol) or self._new_signal(delivery, settings)):
                continue
            self.changed.add(protocol)
            signal.events += 1
            signal.has_output_ids = event.output_id is not None
            if time >= signal.last_seen:
                signal.last_seen, signal.model = time, event.model
            if delivery.time > signal.last_stamp:
                signal.last_stamp = delivery.time
            turn, sure = self._attribute(signal, event, time, settings) if self.switches else _UNSWITCHED
            # A timestamp that was not believed for ordering is not shown either.
            shown = place if place == delivery.time else max(place, time)
            if value is None:
                self._take_null(delivery, shown, turn, settings)
                continue
            signal.presence.value(shown, delivery.sequence)
            if page := signal.history.add(shown, value):
                self.history_pages.append((protocol, signal.history.page_number, page))
            track = track_for(signal.tracks, turn, ConfidenceTrack)
            depth = signal.order.place(place, delivery.sequence, delivery.stored_at)
            if depth is None:
                if sure:
                    late.setdefault((protocol, turn), []).append(delivery)
            elif not sure and track.set_aside < SET_ASIDE:
                track.set_aside += 1
            else:
                if alarm := track.add(value, settings, depth, None if sure else self._before(signal, turn)):
                    self._raise(alarm, delivery.cause._replace(time=shown), protocol, turn)
                if self.switches and track.has_just_failed_trial:
                    self._fail_accuracy_trial(delivery.cause._replace(time=shown), turn)
        for (protocol, turn), overtaken in late.items():
            self._take_late(overtaken, protocol, turn, settings)

    def _take_late(
        self, late: list[Delivery[Confidence]], protocol: str, turn: Turn, settings: WatchdogSettings
    ) -> None:
        """Values from before the window. Once there has been a change, their side of it is unknown."""
        signal, values = self.signals[protocol], [each.event.confidence or 0.0 for each in late]
        if (track := signal.tracks.get(turn.model)) is None or track.has_changed:
            return
        if track.turn or not signal.order.reopen(late):
            if alarm := track.backfill(values, settings):
                self._raise(alarm, late[-1].cause, protocol, turn)
            return
        # What was taken for the baseline may be the degraded part, so start again in the right order.
        values += [percent / 100 for percent in track.regime.window]
        track = signal.tracks[turn.model] = ConfidenceTrack()
        for index, value in enumerate(values):
            if alarm := track.add(value, settings):
                began, found = (late[min(at, len(late) - 1)] for at in (index + 1 - alarm.length, index))
                self._raise(alarm, found.cause, protocol, turn, began.time)

    def _new_signal(self, delivery: Delivery[Confidence], settings: WatchdogSettings) -> Confidences | None:
        if len(self.signals) < settings.protocols_per_agent:
            return self.signals.setdefault(delivery.event.protocol, Confidences())
        delivery.refuse(
            f"a new protocol would pass the limit of {settings.protocols_per_agent} for one agent "
            "(watchdog.protocols_per_agent)"
        )
        return None

    def _before(self, signal: Confidences, turn: Turn) -> Histogram | None:
        """The values of the model that was in use before `turn`."""
        track = signal.tracks.get(self.switches.before(turn).model) if self.switches else None
        return track.regime.seen if track else None

    def _raise(self, alarm: Alarm, cause: Cause, protocol: str, turn: Turn, since: float = 0.0) -> None:
        signal = self.signals[protocol]
        since = since or signal.history.start_of_last(alarm.length)
        track = signal.tracks[turn.model]
        if track.episode:
            track.changed_at = track.episode.since = since = track.episode.since or since
        self.detections.append(alarm.detection(cause, since, protocol, turn.model or signal.model))

    def _fail_accuracy_trial(self, cause: Cause, turn: Turn) -> None:
        if self.outcomes and turn.model in self.outcomes.tracks:
            track = track_for(self.outcomes.tracks, turn, AccuracyTrack)
            if (alarm := track.fail_trial()) and track.episode:
                self.detections.append(
                    alarm.detection(cause, track.episode.since, None, turn.model or cause.model)
                )

    def _take_null(
        self, delivery: Delivery[Confidence], time: float, turn: Turn, settings: WatchdogSettings
    ) -> None:
        protocol = delivery.event.protocol
        if protocol == UNSPECIFIED_PROTOCOL and not self.signals[protocol].tracks:
            # A null that names no protocol is a gap in the one that last had a value.
            protocol = max(self.signals, key=lambda name: self.signals[name].order.newest)
            self.changed.add(protocol)
        presence = self.signals[protocol].presence
        if alarm := presence.null(time, delivery.sequence, settings.false_alarms_per_100k):
            cause, model = delivery.cause._replace(time=time), turn.model or delivery.event.model
            self.detections.append(alarm.detection(cause, presence.since, protocol, model))

    def _attribute(
        self, signal: Confidences, event: Confidence, time: float, settings: WatchdogSettings
    ) -> tuple[Turn, bool]:
        """Find an output's model, note it for its outcome, and take the outcome if that came first."""
        switches = self.switches
        if switches is None or switches.is_over(time):
            self.switches = None
            return _UNSWITCHED
        relabelled = switches.relabels
        turn, sure = switches.attribute(time, event.model)
        if switches.relabels and not relabelled:
            # The first event to name the fallback shows that those before it were not the fallback's.
            for each in self.signals.values():
                if (mistaken := each.tracks.get(turn.model)) and mistaken.set_aside >= SET_ASIDE:
                    del each.tracks[turn.model]
        switches.outputs_since += time > switches.end()
        if not event.output_id or not (turn.id or switches.was_followed):
            return turn, sure
        track = signal.tracks.get(turn.model)
        doubtful = not sure and (track is None or track.turn < turn.id or track.set_aside < SET_ASIDE)
        if doubtful and event.confidence is not None:
            return turn, sure
        if page := switches.trace(event.output_id, turn):
            self.trace_pages[str(switches.pages_written % PAGES)] = page
        wanted = fingerprint(event.output_id)
        for entry in [entry for entry in switches.waiting if entry[0] == wanted]:
            switches.waiting.remove(entry)
            self._judge(entry[1], Cause(*entry[2][: len(Cause._fields)]), turn, settings)
        return turn, sure

    def take_outcomes(
        self,
        deliveries: list[Delivery[Outcome]],
        trace_pages: bytes,
        settings: WatchdogSettings,
        clock: Clock,
    ) -> None:
        outcomes = self.outcomes = self.outcomes or Outcomes()
        traceable = any(signal.has_output_ids for signal in self.signals.values())
        overtaken: list[Delivery[Outcome]] = []
        for place, delivery in in_order(deliveries, outcomes.order.newest):
            event, time, switches = delivery.event, mesh_time(delivery, clock), self.switches
            outcomes.events += 1
            outcomes.last_seen = max(outcomes.last_seen, time)
            outcomes.last_stamp = max(outcomes.last_stamp, delivery.time)
            late = outcomes.order.place(place, delivery.sequence, delivery.stored_at) is None
            turn = self.turn_at(time)
            if switches and switches.was_followed and not switches.is_over(time):
                if traceable and (traced := switches.turn_of(event.output_id, trace_pages)):
                    turn = traced
                elif traceable and turn.id:
                    entry = fingerprint(event.output_id), event.correct, tuple(delivery.cause)
                    switches.waiting = [*switches.waiting[1 - MAX_WAITING :], entry]
                    continue
                elif time - turn.start <= IN_FLIGHT:
                    track = track_for(outcomes.tracks, turn, AccuracyTrack)
                    if track.set_aside < SET_ASIDE:
                        track.set_aside += 1
                        continue
            if late:
                track_for(outcomes.tracks, turn, AccuracyTrack).backfill(event.correct)
                overtaken += [] if turn.id else [delivery]
            else:
                self._judge(event.correct, delivery, turn, settings)
        first = outcomes.tracks.get(FIRST_TURN.model)
        if first and not (first.has_changed or first.turn) and outcomes.order.reopen(overtaken):
            del outcomes.tracks[FIRST_TURN.model]
            for delivery in overtaken:
                self._judge(delivery.event.correct, delivery, FIRST_TURN, settings)
            for correct in first.window:
                self._judge(bool(correct), overtaken[-1], FIRST_TURN, settings)

    def _judge(
        self, correct: bool, source: Cause | Delivery[Outcome], turn: Turn, settings: WatchdogSettings
    ) -> None:
        outcomes = self.outcomes = self.outcomes or Outcomes()
        track = track_for(outcomes.tracks, turn, AccuracyTrack)
        if self.switches and self.switches.was_followed and turn.id < track.turn and track.episode:
            # An outcome of the model's earlier turn says nothing of whether it is well now.
            return
        for signal in self.signals.values():
            changed_at = signal.tracks[turn.model].changed_at if turn.model in signal.tracks else 0.0
            if track.suspected_at < changed_at <= source.time:
                track.suspect(changed_at, outcomes.history.count_since(changed_at))
        outcomes.history.add(max(source.time, outcomes.order.newest), correct)
        if (alarm := track.add(correct, settings.false_alarms_per_100k)) and track.episode:
            track.episode.since = track.episode.since or outcomes.history.start_of_last(alarm.length)
            cause = source if isinstance(source, Cause) else source.cause
            latest = max(self.signals.values(), key=lambda signal: signal.last_seen, default=None)
            model = turn.model or (latest and latest.model) or cause.model
            self.detections.append(alarm.detection(cause, track.episode.since, None, model))

    def accept(self, time: float) -> None:
        """The operator says that the agent is as it should be now."""
        in_use, outcomes = self.turn_at(time).model, self.outcomes or Outcomes()
        was_noticed = outcomes.is_regressed(in_use) or any(
            signal.state(in_use) not in ("healthy", "warming_up") for signal in self.signals.values()
        )
        outcomes.tracks = {model: track for model, track in outcomes.tracks.items() if model == in_use}
        for accuracy in outcomes.tracks.values():
            accuracy.accept()
        for signal in self.signals.values():
            if signal.presence.lost:
                signal.presence = Presence(run=signal.presence.run, since=signal.presence.since)
            signal.tracks = {model: track for model, track in signal.tracks.items() if model == in_use}
            for track in signal.tracks.values():
                # Confidence shows a change first, so if another signal has and it has not, it never will.
                if track.episode or not was_noticed:
                    track.accept()
        self.changed.update(self.signals)
