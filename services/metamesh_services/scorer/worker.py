"""Reads each output once, joins each outcome to its output, and passes an agent's events on in one order."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from prometheus_client import Metric

from metamesh.confidence.enriched import NO_PROTOCOL
from metamesh.confidence.rating import LLMSelfRatingProtocol
from metamesh.confidence.score import Score
from metamesh.events import (
    Action,
    ActionResult,
    Confidence,
    Critique,
    Detection,
    Measurement,
    Outcome,
    Output,
    RunEnd,
    Step,
)
from metamesh.events.base import moment
from metamesh.events.cause import Cause, Delivery
from metamesh.events.codec import digest
from metamesh.events.fleet import Fault
from metamesh.events.internal import Filed, Follow, GraceOver, Rating, Relearn, Ungraded
from metamesh.questions.base import Page, Paged
from metamesh.questions.scorer import CALIBRATION, REVIEWED, SCORE, CalibrationRow, ScoreRequest
from metamesh.runtime.clock import mesh_time
from metamesh.runtime.messages import Message
from metamesh.runtime.pipeline.transaction import Reads, Transaction
from metamesh.runtime.upgrade import former_outcome_identity
from metamesh.runtime.worker import Answer, Mesh, SlowWork, Worker
from metamesh_services.scorer import store
from metamesh_services.scorer.account import Account
from metamesh_services.scorer.faults.reading import read
from metamesh_services.scorer.handover import (
    GRACE_TIMER,
    Handover,
    concerns_watchdog,
    is_requeued,
    is_wanted,
    places_of,
)
from metamesh_services.scorer.measuring import Findings, measure
from metamesh_services.scorer.output_table import Kept, place_of
from metamesh_services.scorer.promise import withdraws
from metamesh_services.scorer.reports import calibration_metrics, calibration_page
from metamesh_services.scorer.review import Reviews
from metamesh_services.scorer.scoring import Protocols, Scored
from metamesh_services.scorer.settings import ScorerSettings
from metamesh_services.scorer.store import OUTPUTS, Accounts
from metamesh_services.scorer.verdict import Verdicts

_MARKS: dict[str, Any] = {"scored_by": "scorer"}


class Scorer(Worker[Account]):
    name = "scorer"
    takes = (
        *(Output, Rating, Confidence, Measurement, Outcome, GraceOver, Relearn, Detection),
        # These it only passes on.
        *(Step, RunEnd, Critique, Action, ActionResult, Follow, Filed, Ungraded),
    )
    urgent = (Critique,)
    parts, loads = store.PARTS, store.LOADS

    def __init__(self, mesh: Mesh, settings: ScorerSettings) -> None:
        super().__init__(mesh)
        self.settings = settings
        rater = LLMSelfRatingProtocol(partial(mesh.model.complete, self.name)) if mesh.model else None
        self._protocols = Protocols(
            settings, rater, mesh.settings.model_calls.timeout, mesh.settings.store_text
        )
        self._verdicts = Verdicts(settings)
        self._accounts = Accounts(self.store, settings)
        # Of the outputs of the batch in hand.
        self._findings: dict[Delivery[Any], Findings] = {}

    def skips(self, message: Message) -> bool:
        return not is_wanted(message)

    def identities(self, delivery: Delivery[Any]) -> Sequence[tuple[str, ...]]:
        if is_requeued(delivery):
            return [(delivery.message_id,)]
        if type(delivery.event) is Outcome:
            return [("", *delivery.identity), former_outcome_identity(delivery.event.agent_name, delivery.id)]
        return [("", *delivery.identity)]

    def reads(self, delivery: Delivery[Any]) -> Reads:
        return {OUTPUTS: [place.bucket for place in places_of(delivery)]}

    async def load(self, tx: Transaction[Account], stored: Mapping[str, dict[str, bytes]]) -> Account:
        account = self._accounts.decode(stored[OUTPUTS], stored[store.HISTORIES])
        # So that a new `max_error` applies at once.
        self._accounts.refit(tx.agent_name, account)
        return account

    def save(self, tx: Transaction[Account]) -> int:
        return self._accounts.save(tx)

    async def handle(self, deliveries: list[Delivery[Any]]) -> None:
        counted = await self.cache.count(
            [each for each in deliveries if concerns_watchdog(each.event)], self.reads
        )
        outputs = {each: (tx.state, each.event) for tx, each in counted if type(each.event) is Output}
        self._findings = dict(zip(outputs, measure(list(outputs.values()), self._protocols), strict=True))
        await self.take_each(counted)

    async def take(self, tx: Transaction[Account], delivery: Delivery[Any]) -> None:
        account, event = tx.state, delivery.event
        account.table.loaded = tx.loaded.setdefault(OUTPUTS, {})
        now = mesh_time(delivery.time, delivery.stored_at, self.mesh.clock)
        handover = Handover(account, delivery, self.cache.passed_on)
        match event:
            case Output():
                self._take_output(tx, delivery, now, handover)
            case Rating():
                self._take_rating(tx, delivery, now, handover)
            case Confidence() | Measurement():
                handover.take_confidence(now)
            case Outcome():
                if (trace := account.table.find(places_of(delivery)[0], now)) and trace.output:
                    await self.cache.read({tx.agent_name: {OUTPUTS: [trace.output.bucket]}})
                handover.take_outcome(now, self.mesh.clock.at(delivery.time))
            case GraceOver():
                handover.give_up(event.until)
            case Relearn():
                account.habits.clear()
                account.traffic.replies.accept()
            case Detection() if withdraws(event):
                account.withdraw_promises()
                tx.is_urgent = bool(account.series)
            case Detection():
                pass
            case _:
                handover.pass_on()
        # The question `score` reads the checkpoint, so that follows each change of a map or a promise.
        tx.is_urgent |= self._accounts.refit(tx.agent_name, account)
        if account.waiting or account.held or type(event) is GraceOver:
            tx.set_timer(GRACE_TIMER, account.next_deadline())

    def _take_output(
        self, tx: Transaction[Account], output: Delivery[Output], now: float, handover: Handover
    ) -> None:
        """Publish its confidence with its measurement, or without a score the measurement alone."""
        account, event = tx.state, output.event
        measured, unusable_for, scored = self._findings.pop(output)
        kept = account.note_output(place_of(output.id), now, event, output.sequence)
        kept.is_measured, kept.task_kind, kept.marks = True, measured["task_kind"], handover.marks
        cause, about = output.cause, {"output_id": output.id, "output_sequence": output.sequence}
        if event.protocol != NO_PROTOCOL and (scored := scored or self._score_later(output)):
            fields, is_first = self._confidence(account, event, kept, scored, unusable_for)
            body = self._publish(
                tx, confidence := cause.derive(Confidence, measurement=measured, **about, **fields)
            )
            if is_first:
                handover.pass_on(confidence, body)
            else:
                handover.pass_on(cause.derive(Measurement, **about, **measured))
        else:
            measurement = cause.derive(Measurement, **about, **measured)
            handover.pass_on(measurement, self._publish(tx, measurement))
        handover.release(kept)

    def _score_later(self, output: Delivery[Output]) -> Scored | None:
        """Queue a slow score, unless the output is not among those that the model samples."""
        model, protocols = self.mesh.model, self._protocols
        if model and protocols.needs_rater(output.event) and not model.sampled(output.id):
            return protocols.unsampled(output.event)
        self.defer(output)
        return None

    def _confidence(
        self, account: Account, event: Output | Rating, kept: Kept | None, scored: Scored, fault: Fault | None
    ) -> tuple[dict[str, Any], bool]:
        """Record a score. Return the fields that announce it, and whether it is the output's first."""
        protocol, score = scored
        # A null goes where the values went, so that the watchdog sees that signal being lost.
        protocol = protocol or account.last_protocol or NO_PROTOCOL
        if score.confidence is not None:
            account.last_protocol = protocol
        if not self.mesh.settings.store_text:
            score = score._replace(uncertainty_targets=())
        marks = _MARKS | {"task_kind": kept.task_kind} if kept and kept.task_kind else _MARKS
        fields = self._verdicts.fields(account, event, protocol, score, marks, fault)
        return fields, kept is None or account.record(kept, protocol, event.model, score.confidence)

    def _publish(self, tx: Transaction[Account], event: Confidence | Measurement) -> bytes:
        self.cache.unsent += (messages := tx.signed(event))
        return messages[0].body

    def slow_work(self) -> SlowWork[Output]:
        return SlowWork(Output, self._rate, self.mesh.settings.model_calls.concurrency)

    async def _rate(self, output: Delivery[Output]) -> None:
        event, (protocol, score) = output.event, await self._protocols.score(output.event)
        (account,) = await self._accounts.read([event.agent_name], with_histories=False)
        rating = output.cause.derive(
            Rating,
            id=output.id,
            protocol=protocol,
            workspace=event.workspace,
            fault=account.habits_of(event.agent_version).judge(read(event)).unusable_for,
            **score._asdict(),
        )
        await self.mesh.bus.publish([rating])

    def _take_rating(
        self, tx: Transaction[Account], rating: Delivery[Rating], now: float, handover: Handover
    ) -> None:
        event, kept = rating.event, tx.state.table.find(place_of(rating.id), now)
        score = Score(event.confidence, event.metadata, event.uncertainty_targets, event.capability_boundary)
        fields, is_first = self._confidence(tx.state, event, kept, Scored(event.protocol, score), event.fault)
        cause: Cause = rating.cause._replace(event_type="output")
        about = {"output_id": rating.id, "output_sequence": kept.sequence if kept else None}
        body = self._publish(tx, confidence := cause.derive(Confidence, **about, **fields))
        if is_first:
            handover.pass_on(confidence, body, of=kept)

    async def wake(self, tx: Transaction[Account], timer: str, now: float) -> None:
        account = tx.state
        if unmatched := account.give_up(now):
            tx.write_shared("INCRBY", "unmatched", unmatched)
        if any(each.until <= now for each in account.held):
            id = digest(tx.agent_name, now).hex()
            tx.emit(GraceOver(agent_name=tx.agent_name, id=id, timestamp=moment(now), until=now))
        tx.set_timer(GRACE_TIMER, account.next_deadline(after=now))

    async def erase(self, tx: Transaction[Account]) -> None:
        tx.write_shared("ZREM", "judged", tx.agent_name)

    def answers(self) -> Sequence[Answer[Any, Any]]:
        return [
            Answer(CALIBRATION, self._calibration),
            Answer(SCORE, self._score),
            Answer(REVIEWED, Reviews(self.mesh.bus).wait),
        ]

    async def _calibration(self, request: Paged) -> Page[CalibrationRow]:
        return await calibration_page(self._accounts, request, self.settings.calibration_window, self.refresh)

    async def _score(self, request: ScoreRequest) -> Confidence:
        account = None
        if name := request.agent_name:
            (account,) = await self._accounts.read([name], has_target := bool(self._accounts.max_error(name)))
            if has_target:
                self._accounts.refit(name, account)
        return await self._verdicts.answer(request, self._protocols, account)

    async def metrics(self) -> Iterable[Metric]:
        return await calibration_metrics(self._accounts, self.mesh)
