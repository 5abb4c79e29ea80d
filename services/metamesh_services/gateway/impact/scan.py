"""One bounded pass over the event stream, which finds an incident's outputs and what was wrong with them."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import datetime
from math import inf
from typing import Any

from metamesh.events import Confidence, Critique, Event, Measurement, Outcome, Output, RunEnd
from metamesh.events.base import Wire, moment
from metamesh.events.cause import Delivery, Position
from metamesh.events.codec import BadEventError, type_of
from metamesh.events.subjects import EVENT_STREAM, event_subject
from metamesh.questions.controls import Asker
from metamesh.runtime.messages import Message, StreamAccess, peek_name
from metamesh.runtime.puller import origin
from metamesh.runtime.reading import extent, read_stream
from metamesh.runtime.settings import DAY
from metamesh_services.gateway.impact.scope import Scope, scopes_of

# Bounds memory, at about 50 MB: an output is held as its place in the stream and a few hashes.
MAX_OUTPUTS = 100_000
MAX_FLAWS, MAX_FLAW_KINDS = 8, 20
# Outcomes arrive late, so the scan goes on for this long after the incident's end.
LATE_OUTCOMES = DAY
# Other work in the process gets a turn after this many messages.
MESSAGES_PER_TURN = 50

_READ: tuple[type[Event], ...] = (Output, Measurement, Confidence, Outcome, Critique, RunEnd)
_MODELS = {event_subject(type_of(model)): model for model in _READ}


class Counts(Wire):
    """`conversations` and `users` are null if no output has a `session_id`, or a `user_id`."""

    outputs: int
    conversations: int | None
    users: int | None


class Impact(Wire):
    """What an incident touched. The counts are exact if `gaps` is empty, and otherwise lower bounds."""

    incident_id: str
    since: datetime | None
    until: datetime | None
    touched: Counts
    bad: Counts
    flaws: dict[str, int]
    gaps: list[str]
    can_export: bool


@dataclass(slots=True)
class Touched:
    """An output. Its conversation and user are hashes, which are only ever counted."""

    agent_name: str
    sequence: int
    conversation: int | None
    user: int | None
    flaws: tuple[str, ...] = ()

    def mark(self, flaws: Iterable[str]) -> None:
        self.flaws = tuple(dict.fromkeys([*self.flaws, *flaws]))[:MAX_FLAWS]


@dataclass
class Scan:
    """`gaps` says in words what the scan could not cover."""

    incident_id: str
    scopes: dict[str, Scope]
    outputs: list[Touched] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    # By a hash of the agent and an id. The id of a trace or of a run gives its latest output.
    _index: dict[int, Touched] = field(default_factory=dict)

    def take(self, delivery: Delivery[Any]) -> None:
        event = delivery.event
        name, scope = event.agent_name, self.scopes[event.agent_name]
        if isinstance(event, Output):
            if scope.covers(event, delivery.time) and not self._find(name, "output", delivery.id):
                self._add(event, delivery)
        elif isinstance(event, RunEnd):
            if not event.success and (output := self._find(name, "run", event.run_id)):
                output.mark(["failed_run"])
        elif flaws := scope.flaws(event):
            about = ("output", event.output_id) if event.output_id else ("trace", event.trace_id)
            if output := self._find(name, *about):
                output.mark(flaws)

    def _find(self, agent_name: str, kind: str, id: str | None) -> Touched | None:
        return self._index.get(hash((agent_name, kind, id)))

    def _add(self, event: Output, delivery: Delivery[Any]) -> None:
        conversation, user = (hash(id) if id else None for id in (event.session_id, event.user_id))
        self.outputs.append(output := Touched(event.agent_name, delivery.sequence, conversation, user))
        for kind, id in (("output", delivery.id), ("trace", event.trace_id), ("run", event.run_id)):
            if id:
                self._index[hash((event.agent_name, kind, id))] = output

    @property
    def bad(self) -> list[Touched]:
        return [output for output in self.outputs if output.flaws]

    @property
    def period(self) -> tuple[float, float]:
        scopes = self.scopes.values()
        return min(each.since for each in scopes), max(each.until for each in scopes)

    def impact(self, can_export: bool) -> Impact:
        def counts(outputs: list[Touched]) -> Counts:
            def distinct(name: str) -> int | None:
                is_sent = not self.outputs or any(getattr(each, name) is not None for each in self.outputs)
                return len({getattr(each, name) for each in outputs} - {None}) if is_sent else None

            return Counts(
                outputs=len(outputs), conversations=distinct("conversation"), users=distinct("user")
            )

        since, until = self.period if self.scopes else (inf, inf)
        flaws = Counter(flaw for output in self.outputs for flaw in output.flaws)
        return Impact(
            incident_id=self.incident_id,
            since=None if since == inf else moment(since),
            until=None if until == inf else moment(until),
            touched=counts(self.outputs),
            bad=counts(self.bad),
            flaws=dict(flaws.most_common(MAX_FLAW_KINDS)),
            gaps=self.gaps,
            can_export=can_export,
        )


def _utc(seconds: float) -> str:
    return f"{moment(seconds):%Y-%m-%d %H:%M:%S} UTC"


async def scan(access: StreamAccess, asker: Asker, incident_id: str, seconds: float) -> Scan:
    """`asker` decides which incidents can be seen. The scan stops after `seconds`, and then says so."""
    scopes, missing = await scopes_of(asker, incident_id)
    found = Scan(incident_id, scopes)
    if missing:
        found.gaps.append(f"The incidents of {missing:,} of its agents are not on record, and are left out.")
    if not scopes:
        return found
    since, until = found.period
    first, last = await extent(access.bus, EVENT_STREAM)
    if first.sequence > last.sequence:
        found.gaps.append("JetStream no longer holds any of its events.")
        return found
    if first.sequence > 1 and first.stored_at > since:
        found.gaps.append(f"JetStream no longer holds the events stored before {_utc(first.stored_at)}.")
    # An agent's clock may be ahead of the server's.
    start = max(0.0, since - access.settings.delivery.future_skew)
    if stopped := await _read(access, found, start, until + LATE_OUTCOMES, last.sequence, seconds):
        found.gaps.append(stopped)
    return found


async def _read(
    access: StreamAccess, found: Scan, start: float, end: float, last_sequence: int, seconds: float
) -> str | None:
    """Return why it stopped early, if it did."""
    # `peek_name` gives None for an unusual message, which is then parsed in full.
    deadline, names = time.monotonic() + seconds, {None, *found.scopes}
    async with aclosing(read_stream(access.bus, EVENT_STREAM, start=start)) as messages:
        async for message in messages:
            sequence, stored_at, _, number = origin(message)
            if sequence > last_sequence or stored_at > end:
                break
            if len(found.outputs) >= MAX_OUTPUTS or time.monotonic() >= deadline:
                limit = (
                    f"{MAX_OUTPUTS:,} outputs"
                    if len(found.outputs) >= MAX_OUTPUTS
                    else f"{seconds:g} seconds"
                )
                return f"The scan stopped at its limit of {limit}, at the events stored at {_utc(stored_at)}."
            if (model := _MODELS.get(message.subject)) and peek_name(message.data) in names:
                with suppress(BadEventError):
                    stored = Message(message.subject, message.data, Position(sequence, stored_at))
                    if (delivery := stored.parse(model, access)).event.agent_name in found.scopes:
                        found.take(delivery)
            if number % MESSAGES_PER_TURN == 0:
                await asyncio.sleep(0)
    return None
