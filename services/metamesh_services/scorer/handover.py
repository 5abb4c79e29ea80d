"""What the scorer passes on to the watchdog for one event, and in which order."""

from typing import Any

from metamesh.events import (
    Action,
    Confidence,
    Critique,
    Event,
    Measurement,
    Outcome,
    Output,
    RecoveryAction,
    RunEnd,
    Step,
)
from metamesh.events.cause import TRACES, Delivery, Position
from metamesh.events.internal import Rating
from metamesh.events.subjects import event_subject
from metamesh.runtime.messages import Message
from metamesh.runtime.pipeline.feed import Entry
from metamesh_services.scorer.account import GRACE, MAX_HELD, Account, Held
from metamesh_services.scorer.output_table import Kept, Place, place_of, place_of_trace

GRACE_TIMER = "grace"
_WORK = frozenset({Output, Step, RunEnd, Confidence, Outcome})
_SCORES = (event_subject("confidence"), event_subject("measurement"))


def is_wanted(message: Message) -> bool:
    """The scorer has passed on its own scores already."""
    return message.subject not in _SCORES or not message.message_id.startswith("scorer.")


def concerns_watchdog(event: Event) -> bool:
    if type(event) is Critique:
        return any(issue.severity == "high" for issue in event.issues)
    return type(event) is not Action or bool(event.incident_id) or event.action == RecoveryAction.SWITCH_MODEL


def is_requeued(delivery: Delivery[Any]) -> bool:
    """Whether it is a dead letter of the watchdog's. The scorer has counted it, and must pass it on again."""
    return delivery.message_id.startswith("requeue-watchdog-")


def places_of(delivery: Delivery[Any]) -> list[Place]:
    """Where the output is that an event is about: by its own id first, and then by its trace's."""
    event = delivery.event
    if type(event) is Output or type(event) is Rating:
        output_id: str | None = delivery.id
    elif type(event) in (Confidence, Measurement, Outcome):
        output_id = event.output_id
    else:
        return []
    places = [place_of(output_id)] if output_id else []
    return [*places, place_of_trace(event.trace_id)] if event.trace_id else places


class Handover:
    """It depends only on the agent's events and their order, so a scorer that reads them again passes on the
    same entries under the same turns, and the watchdog can tell the repeats.
    """

    def __init__(self, account: Account, delivery: Delivery[Any], feed: list[Entry]) -> None:
        self._account, self._delivery, self._feed, self._parts = account, delivery, feed, 0
        self.marks = account.traffic.sources.marks(delivery.event) if type(delivery.event) in _WORK else b""
        held = account.held
        # By the events' own times, so that a replay gives up where a live mesh does.
        while held and delivery.time - held[0].entry.time > GRACE:
            self._add(held.pop(0).entry)

    def _add(self, entry: Entry) -> None:
        entry.turn = Position(self._delivery.sequence, self._delivery.stored_at, self._parts)
        self._feed.append(entry)
        self._parts += 1

    def _entry(self, event: Confidence | Measurement | None = None, body: bytes = b"") -> Entry:
        own = self._delivery
        source, passed, id = Position(own.sequence, own.stored_at), event or own.event, event and event.id
        body = (body or event.model_dump_json().encode()) if event else own.body
        about = passed.agent_name, passed.type, body, id or own.id, own.time, own.event.type
        return Entry(*about, source, source, marks=self.marks, is_traced=own.is_from(TRACES))

    def pass_on(
        self, event: Confidence | Measurement | None = None, body: bytes = b"", of: Kept | None = None
    ) -> None:
        """The event itself, or one that the scorer made of it. `of` is its output, if that came apart."""
        entry = self._entry(event, body)
        entry.output = self._account.answered(of) if of else None
        self._add(entry)

    def take_confidence(self, now: float) -> None:
        """The agent's own, or one that a scorer made earlier: in an export, or just before an upgrade."""
        account, event = self._account, self._delivery.event
        if not event.output_id:
            return self.pass_on()
        known = account.table.find(place := place_of(event.output_id), now)
        is_new = is_requeued(self._delivery) or bool(known and known.is_former)
        kept = account.note_output(place, now, event, self._delivery.sequence)
        if measured := event if type(event) is Measurement else event.measurement:
            is_new |= not kept.is_measured
            kept.is_measured, kept.task_kind = True, measured.task_kind
        if type(event) is Confidence:
            is_first = account.record(kept, event.protocol, event.model, event.confidence)
            is_new |= is_first and not measured
        if is_new:
            self.pass_on(of=None if measured else kept)
        return self.release(kept)

    def take_outcome(self, now: float, heard_at: float) -> None:
        account, entry, place = self._account, self._entry(), places_of(self._delivery)[0]
        correct = self._delivery.event.correct
        account.has_new_outcomes |= correct is not None
        entry.output = account.resolve(place, now, correct)
        # An agent that has never named an output gives no cause to wait for one.
        if entry.output or not account.table.outputs:
            return self._add(entry)
        account.held.append(Held(place, heard_at + GRACE, entry))
        return self._add(account.held.pop(0).entry) if len(account.held) > MAX_HELD else None

    def release(self, kept: Kept) -> None:
        """Pass on the outcomes that have waited for this output."""
        if held := self._account.held:
            places = places_of(self._delivery)
            self._account.held = [each for each in held if each.place not in places]
            for each in held:
                if each.place in places:
                    each.entry.output = self._account.answered(kept)
                    self._add(each.entry)

    def give_up(self, until: float) -> None:
        held, self._account.held = (
            self._account.held,
            [each for each in self._account.held if each.until > until],
        )
        for each in held:
            if each.until <= until:
                self._add(each.entry)
