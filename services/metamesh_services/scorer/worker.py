"""Connects the scorer's decisions to the bus."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from prometheus_client import Metric
from pydantic_core import from_json

from metamesh.confidence.enriched import NO_PROTOCOL
from metamesh.confidence.rating import LLMSelfRatingProtocol
from metamesh.events import Confidence, Detection, Event, Measurement, Outcome, Output
from metamesh.events.cause import Delivery, E
from metamesh.questions.base import Page, Paged
from metamesh.questions.scorer import CALIBRATION, REVIEWED, SCORE, CalibrationRow, ScoreRequest
from metamesh.runtime.shard import Reads
from metamesh.runtime.transaction import Transaction
from metamesh.runtime.worker import Answer, Mesh, Subscription, Worker
from metamesh_services.scorer.account import Account
from metamesh_services.scorer.faults.reading import Reading, read
from metamesh_services.scorer.fingerprint import fingerprint
from metamesh_services.scorer.output_table import Place, place_of
from metamesh_services.scorer.promise import withdraws
from metamesh_services.scorer.reports import calibration_metrics, calibration_page
from metamesh_services.scorer.review import Reviews
from metamesh_services.scorer.scoring import RATER, Protocols, Scored
from metamesh_services.scorer.settings import ScorerSettings
from metamesh_services.scorer.store import PARTS, Accounts, reads
from metamesh_services.scorer.tasks import TaskKinds
from metamesh_services.scorer.verdict import Verdicts

_MARKS: dict[str, Any] = {"scored_by": "scorer"}
# An output that waits for a model counts here when it is measured, and in the main lane when it is scored.
_AHEAD_OF_SCORE = "measured"


def nothing_to_join(body: bytes) -> bool:
    """Whether a confidence event is the scorer's own, or names no output."""
    if b'"scored_by"' not in body:
        return b'"output_id"' not in body
    try:
        return bool(from_json(body)["metadata"]["scored_by"] == "scorer")
    except (ValueError, LookupError, TypeError):
        return False


def _emit(
    tx: Transaction[Output], model: type[Event], output: Delivery[Output], fields: dict[str, Any]
) -> None:
    tx.emit(output.cause.derive(model, output_id=output.id, output_sequence=output.sequence, **fields))


class Scorer(Worker):
    name = "scorer"
    parts = PARTS

    def __init__(self, mesh: Mesh, settings: ScorerSettings) -> None:
        super().__init__(mesh)
        self.settings = settings
        rater = LLMSelfRatingProtocol(partial(mesh.model.complete, self.name)) if mesh.model else None
        self._protocols = Protocols(
            settings, rater, mesh.settings.model_calls.timeout, mesh.settings.store_text
        )
        self._verdicts = Verdicts(settings)
        self._accounts = Accounts(self.store, settings)

    def subscriptions(self) -> Sequence[Subscription[Any]]:
        concurrency = self.mesh.settings.model_calls.concurrency
        return [
            Subscription(Output, self._on_outputs),
            Subscription(Output, self._on_slow_outputs, concurrency=concurrency, deferred=True),
            Subscription(Confidence, self._on_confidences, skip=nothing_to_join),
            Subscription(Outcome, self._on_outcomes),
            Subscription(Detection, self._on_detections),
        ]

    def answers(self) -> Sequence[Answer[Any, Any]]:
        return [
            Answer(CALIBRATION, self._calibration),
            Answer(SCORE, self._score),
            Answer(REVIEWED, Reviews(self.mesh.bus).wait),
        ]

    async def _on_outputs(self, outputs: list[Delivery[Output]]) -> None:
        model, protocols = self.mesh.model, self._protocols
        scores: dict[Delivery[Output], Scored | None] = {}
        slow: dict[tuple[str, ...], Delivery[Output]] = {}
        for output in outputs:
            if output.event.protocol == NO_PROTOCOL:
                scores[output] = None
            elif scored := protocols.score_now(output.event):
                scores[output] = scored
            elif model and protocols.needs_rater(output.event) and not model.sampled(output.id):
                scores[output] = protocols.unsampled(output.event)
            else:
                slow.setdefault(output.identity, output)
        await self._measure(scores)
        if slow:
            await self._measure(dict.fromkeys(slow.values()), _AHEAD_OF_SCORE)
            await self.defer(output for output in slow.values() if output.refusal is None)

    async def _measure(self, scores: Mapping[Delivery[Output], Scored | None], lane: str = "") -> None:
        """Emit each output's confidence with its measurement, or without a score the measurement alone."""
        readings = {output: read(output.event) for output in scores}
        fingerprints = {output: fingerprint(output.event.output).hex() for output in scores}

        def measure(
            tx: Transaction[Output], account: Account, output: Delivery[Output], place: Place, now: float
        ) -> None:
            event, reading = output.event, account.habits.judge(readings[output])
            account.habits.learn(readings[output])
            kind = None
            if event.task:
                account.task_kinds = account.task_kinds or TaskKinds()
                kind = account.task_kinds.assign(event.task)
            measured = {
                "faults": [reading.fault] if reading.fault else [],
                "garbling": reading.garbling,
                "latency_ms": event.latency_ms,
                "tokens": event.output_tokens,
                "measures": event.measures,
                "fingerprint": fingerprints[output],
                "task_kind": kind,
            }
            if scored := scores[output]:
                fields = self._confidence(account, event, place, now, scored, reading, kind)
                _emit(tx, Confidence, output, fields | {"measurement": measured})
            else:
                _emit(tx, Measurement, output, measured)

        await self._apply({output: place_of(output.id) for output in scores}, measure, lane)

    async def _on_slow_outputs(self, outputs: list[Delivery[Output]]) -> None:
        (output,) = outputs
        # The transaction would drop a repeat too, but only after the model had been paid.
        known = await self._accounts.read_with(output.event.agent_name, place := place_of(output.id))
        if known.was_scored(place, self.mesh.clock.at(output.time), output.event.protocol or RATER):
            return
        scored = await self._protocols.score(output.event)
        # For the gate alone. Beside a model's call, reading again costs less than storing the first reading.
        reading = known.habits.judge(read(output.event))

        def announce(
            tx: Transaction[Output], account: Account, output: Delivery[Output], place: Place, now: float
        ) -> None:
            # The task was learned from when the output was measured.
            task, kinds = output.event.task, account.task_kinds
            kind = kinds.recognise(task) if task and kinds else None
            fields = self._confidence(account, output.event, place, now, scored, reading, kind)
            _emit(tx, Confidence, output, fields)

        await self._apply({output: place}, announce)

    def _confidence(
        self,
        account: Account,
        event: Output,
        place: Place,
        now: float,
        scored: Scored,
        reading: Reading,
        task_kind: int | None,
    ) -> dict[str, Any]:
        """Record a score in the account, and return the fields of the event that announces it."""
        protocol, score = scored
        # A null goes where the values went, so that the watchdog sees that signal being lost.
        protocol = protocol or account.last_protocol or NO_PROTOCOL
        if score.confidence is not None:
            account.last_protocol = protocol
        if not self.mesh.settings.store_text:
            score = score._replace(uncertainty_targets=())
        marks = _MARKS if task_kind is None else _MARKS | {"task_kind": task_kind}
        fields = self._verdicts.fields(account, event, protocol, score, marks, reading)
        account.record(place, now, protocol, event.model, score.confidence, fields["calibrated_confidence"])
        return fields

    async def _on_confidences(self, confidences: list[Delivery[Confidence]]) -> None:
        def record(
            _: Transaction[Confidence], account: Account, own: Delivery[Confidence], place: Place, now: float
        ) -> None:
            event = own.event
            calibrated = account.calibrate(event.protocol, event.model, event.confidence)
            account.record(place, now, event.protocol, event.model, event.confidence, calibrated)

        places = {own: place_of(own.event.output_id) for own in confidences if own.event.output_id}
        await self._apply(places, record)

    async def _on_outcomes(self, outcomes: list[Delivery[Outcome]]) -> None:
        def resolve(
            tx: Transaction[Outcome], account: Account, outcome: Delivery[Outcome], place: Place, now: float
        ) -> None:
            account.resolve(place, now, bool(outcome.event.correct))
            if outcome is tx.deliveries[0]:
                self._accounts.note_outcomes(tx)

        judged = [each for each in outcomes if each.event.correct is not None]
        await self._apply({o: place_of(o.event.output_id) for o in judged if o.event.output_id}, resolve)

    async def _on_detections(self, detections: list[Delivery[Detection]]) -> None:
        async def withdraw(transactions: list[Transaction[Detection]]) -> None:
            opened = [(tx, self._accounts.open(tx)) for tx in transactions]
            for _, account in opened:
                account.withdraw_promises()
            await self._accounts.save([(tx, account) for tx, account in opened if account.series])

        changes = [each for each in detections if withdraws(each.event)]
        await self.store.transact(changes, withdraw, lambda _: reads())

    async def _apply(
        self,
        places: Mapping[Delivery[E], Place],
        step: Callable[[Transaction[E], Account, Delivery[E], Place, float], None],
        lane: str = "",
    ) -> None:
        """Take `step` once for each delivery, with its agent's account and its output's bucket loaded."""
        at = self.mesh.clock.at

        async def decide(transactions: list[Transaction[E]]) -> None:
            opened = [(tx, self._accounts.open(tx)) for tx in transactions]
            await self._accounts.meet_targets((tx.agent_name, account) for tx, account in opened)
            for tx, account in opened:
                for delivery in tx.deliveries:
                    step(tx, account, delivery, places[delivery], at(delivery.time))
            await self._accounts.save(opened)

        def wanted(tx: Transaction[E]) -> Reads:
            has_tasks = any(isinstance(each.event, Output) and each.event.task for each in tx.deliveries)
            return reads(map(places.__getitem__, tx.deliveries), has_tasks)

        await self.store.transact(places, decide, wanted, lane)

    async def tick(self, until: float) -> None:
        async def count_unmatched(transactions: list[Transaction[Any]]) -> None:
            opened = [(tx, self._accounts.open(tx)) for tx in transactions]
            for tx, account in opened:
                self._accounts.count_unmatched(tx, account.give_up(until))
            await self._accounts.save(opened)

        await self.store.fire(until, count_unmatched, lambda _: reads())

    async def _calibration(self, request: Paged) -> Page[CalibrationRow]:
        return await calibration_page(self._accounts, request, self.settings.calibration_window)

    async def _score(self, request: ScoreRequest) -> Confidence:
        account = None
        if name := request.agent_name:
            (account,) = await self._accounts.read([name])
            await self._accounts.meet_targets([(name, account)])
        return await self._verdicts.answer(request, self._protocols, account)

    async def metrics(self) -> Iterable[Metric]:
        return await calibration_metrics(self._accounts, self.mesh)

    async def forget(self, agent_name: str) -> None:
        await super().forget(agent_name)
        await self._accounts.forget(agent_name)
