"""All that a client does without waiting: publishing events, and taking the actions that have come."""

import atexit
import itertools
import os
import secrets
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from metamesh.agent import background, shares
from metamesh.agent.children import ChildExit
from metamesh.agent.draft import draft
from metamesh.agent.errors import error_name
from metamesh.agent.held import Held
from metamesh.agent.inbox import Inbox, Status
from metamesh.agent.labels import current_labels, valid_labels
from metamesh.agent.link import SHARED_INBOX, Access, Link
from metamesh.agent.outbox import Outbox
from metamesh.agent.plain import plain
from metamesh.agent.runs import OpenRuns
from metamesh.agent.sessions import Session, current_session
from metamesh.agent.warnings import ThrottledWarnings
from metamesh.events import fleet
from metamesh.events.base import MAX_LABELS, Event
from metamesh.events.codec import FLEET_TYPES, explain, model_for
from metamesh.events.mesh import Action

CLOSE_TIMEOUT = 5.0

_open: set["Publisher"] = set()
# Collecting a parent's connections in a forked child would unregister them for the parent too.
_inherited: list[object] = []


@dataclass(frozen=True)
class ClientStats:
    """`sent` counts events that JetStream confirmed; `dropped`, those that will never be sent."""

    connected: bool
    sent: int
    buffered: int
    dropped: int


class Publisher:
    def __init__(
        self,
        agent_name: str,
        *,
        nats_url: str | None = None,
        model: str | None = None,
        agent_version: str | None = None,
        labels: Mapping[str, str] | None = None,
        credentials_file: str | os.PathLike[str] | None = None,
        tls: ssl.SSLContext | None = None,
        inbox_prefix: str = SHARED_INBOX,
        max_buffered_events: int = 100_000,
        max_buffered_bytes: int = 32 * 2**20,
        clock: Callable[[], float] = time.time,
    ) -> None:
        try:
            Event(type="", agent_name=agent_name, model=model, agent_version=agent_version)
        except ValidationError as error:
            raise ValueError(explain(error)) from None
        self._labels = valid_labels(labels)
        if min(max_buffered_events, max_buffered_bytes) < 1:
            raise ValueError("max_buffered_events and max_buffered_bytes must be at least 1")
        credentials = None if credentials_file is None else os.fspath(credentials_file)
        if credentials is not None and not os.path.isfile(credentials):
            raise ValueError(f"credentials_file: {credentials} is not a file")
        self.agent_name, self.model = agent_name, model
        self._defaults = {"agent_name": agent_name, "agent_version": agent_version}
        self._access = Access(nats_url, credentials, tls, inbox_prefix)
        self._bounds = max_buffered_events, max_buffered_bytes
        self._clock = clock
        self._warn = ThrottledWarnings(agent_name)
        self._closing: Future[None] | None = None
        self._begin()
        self._connect()
        _open.add(self)

    @property
    def model(self) -> str | None:
        """The agent's own model, which events name unless a switch is being followed."""
        return self._choices.own

    @model.setter
    def model(self, name: str | None) -> None:
        self._choices = shares.ModelChoices(name)

    def task(self, text: str, **fields: Any) -> str:
        """Publish what the agent was asked to do. Like every publishing method, it returns the event's id."""
        return self._publish(fleet.Task, fields, text=text)

    def output(self, output: Any, **fields: Any) -> str:
        """Publish an answer. Its id is the `output_id` of a later `outcome`."""
        return self._publish(
            fleet.Output, fields, output=plain(output) if isinstance(output, Iterator) else output
        )

    def step(self, tool: str, *, run_id: str, **fields: Any) -> str:
        return self._publish(fleet.Step, fields, tool=tool, run_id=run_id)

    def run_end(self, run_id: str, success: bool, **fields: Any) -> str:
        """`error` says why it failed. An exception is sent as its HTTP status, or else as its class."""
        if isinstance(error := fields.get("error"), BaseException):
            fields["error"] = error_name(error)
        return self._publish(fleet.RunEnd, fields, run_id=run_id, success=success)

    def outcome(self, output_id: str | None = None, correct: bool | None = None, **fields: Any) -> str:
        """Publish how an output turned out. `trace_id` can replace `output_id`, and `score`, `correct`."""
        # The model in use now may not be the one that gave that output.
        return self._publish(fleet.Outcome, {"model": None} | fields, output_id=output_id, correct=correct)

    def fact(self, entity: str, **fields: Any) -> str:
        return self._publish(fleet.Fact, fields, entity=entity)

    def recall(self, topic: str, hit: bool, **fields: Any) -> str:
        return self._publish(fleet.Recall, fields, topic=topic, hit=hit)

    def confidence(self, confidence: float | None, **fields: Any) -> str:
        return self._publish(fleet.Confidence, fields, confidence=confidence)

    def publish(self, event: Event | Mapping[str, Any]) -> str:
        """Publish any fleet event: a model from `metamesh.events`, or a mapping with its `type`."""
        try:
            fields = {key: value for key, value in dict(event).items() if value is not None}
            model = model_for(fields, FLEET_TYPES)
        except (TypeError, ValueError) as error:
            self._drop(error)
            return self._new_id()
        fields = {"confidence": None, "output": None} | fields
        return self._publish(
            model, {name: fields[name] for name in fields.keys() & model.__pydantic_fields__}
        )

    def take_actions(self, run_id: str | None = None) -> list[Action]:
        """The actions that have come since the last call, or only those for one run. Each is given once."""
        self._connect()
        return self._inbox.take(lambda action: run_id is None or self._inbox.run_of(action) == run_id)

    def standing_actions(self) -> list[Action]:
        """What every replica of this agent should be following now, oldest first."""
        self._connect()
        return self._inbox.standing()

    def report(
        self, action: Action, status: Status, detail: str | None = None, is_split: bool = False
    ) -> None:
        """Tell recovery what came of an action. Saying it again changes nothing.

        `is_split` says that only the switch's share of traffic is moved, and that outputs name their model.
        """
        if action.id and self._inbox.first_result(action.id, status):
            fields: dict[str, Any] = {"run_id": action.run_id, "detail": detail and plain(detail)[:500]}
            fields |= {"share": action.params["share"]} if is_split else {}
            self._publish(fleet.ActionResult, fields, action_id=action.id, status=status)

    def current_model(
        self, *, session_id: object = None, user_id: object = None, run_id: object = None
    ) -> str | None:
        """The model to call now: a standing switch's, else `model`. Asking counts as following the switch.

        A switch may move only a share of traffic. The first of the ids that is known then decides.
        """
        self._connect()
        run = None if run_id is None else str(run_id)
        session = self._session({"session_id": session_id, "user_id": user_id}, run)
        conversation, chosen, is_split = session.session_id or session.user_id, self.model, False
        if (switch := self._inbox.switch()) and shares.is_for(switch, self.model):
            is_split = shares.share_of(switch) < 1
            if shares.moves(switch, conversation or run or self._new_id()):
                chosen = switch.params.get("model") or chosen
            self.report(switch, "applied", is_split=is_split)
        self._choices.remember(chosen, (run, conversation), is_split)
        return chosen

    @property
    def stats(self) -> ClientStats:
        return ClientStats(self._link.connected, self._outbox.sent, len(self._outbox), self._outbox.dropped)

    def _begin(self) -> None:
        self._id_prefix, self._numbers = secrets.token_hex(8), itertools.count()
        self._outbox = Outbox(*self._bounds)
        self._inbox = Inbox(self._clock, lambda action, why: self.report(action, "declined", why))
        self._runs, self._held = OpenRuns(), Held()
        self._link = Link(self.agent_name, self._access, self._outbox, self._inbox, self._warn)

    def _connect(self) -> Link:
        if not self._link.opened:
            self._link.open()
        _child_exit.prepare()
        return self._link

    def _flush(self, timeout: float) -> Future[bool]:
        self._held.release_all()
        return background.submit(self._connect().flush(timeout))

    def _close(self, timeout: float) -> Future[None]:
        if self._closing is None:
            self._held.release_all()
            self._inbox.close()
            self._closing = background.submit(self._connect().close(timeout))
            # Until then, an exiting process waits for it.
            self._closing.add_done_callback(lambda _: _open.discard(self))
        return self._closing

    def _new_id(self) -> str:
        return f"{self._id_prefix}{next(self._numbers):x}"

    def _session(self, fields: Mapping[str, Any], run_id: str | None) -> Session:
        """The event's own ids win over those of `in_session`, and those over its run's."""
        session = current_session()
        if "session_id" in fields or "user_id" in fields:
            session = Session.of(fields.get("session_id"), fields.get("user_id")).over(session)
        return session.over(self._runs.session(run_id)) if run_id else session

    def _chosen_model(self, session: Session, run_id: str | None) -> str | None:
        return self._choices.recall((run_id, session.session_id or session.user_id))

    def _drop(self, why: object) -> None:
        self._outbox.count_dropped()
        self._warn("an event was dropped", why)

    def _publish(self, model: type[Event], fields: Mapping[str, Any], /, **required: Any) -> str:
        values = {**self._defaults, **fields, **required}
        event_id = values["id"] = str(values.get("id") or self._new_id())
        run_id = None if values.get("run_id") is None else str(values["run_id"])
        if now := values.get("timestamp") is None:
            values["timestamp"] = self._clock()
        if fields and (unknown := fields.keys() - model.__pydantic_fields__.keys()):
            self._warn("a field was ignored", f"{model.__name__} has no {', '.join(unknown)}")
            values = {name: value for name, value in values.items() if name not in unknown}
        if self._closing:
            self._drop("the client is closed")
            return event_id
        try:
            self._fill_in(model, values, run_id, now)
            snapshot = draft(model, values)
        except Exception as error:
            self._drop(f"{model.__name__}: {error}")
            return event_id
        self._own(model, values, run_id)
        if self._outbox.add(snapshot):
            self._warn("the oldest events were dropped", "the buffer is full")
        self._connect().wake()
        return event_id

    def _fill_in(self, model: type[Event], values: dict[str, Any], run_id: str | None, now: bool) -> None:
        """Add what the client knows and the caller left out. An outcome takes its output's labels."""
        session = self._session(values, run_id if model is not fleet.Task else None)
        if "model" not in values:
            values["model"] = self._chosen_model(session, run_id)
        if model is not fleet.Outcome:
            if session.session_id or session.user_id:
                values["session_id"], values["user_id"] = session
            of_run = run_id and model is not fleet.Task and self._runs.labels(run_id)
            if labels := self._merged(self._labels, of_run, current_labels(), values.get("labels")):
                values["labels"] = labels
        if run_id and model is fleet.Task:
            self._runs.begin(run_id, values.get("text"), values.get("labels"), session, now)
        elif run_id and model is fleet.Output:
            values.update(self._runs.answer(run_id, now) | values)
        elif run_id and model is fleet.RunEnd:
            self._runs.end(run_id)

    def _merged(self, *layers: object) -> dict[str, Any]:
        labels: dict[str, Any] = {}
        for layer in filter(None, layers):
            if isinstance(layer, Mapping):
                labels.update(layer)
            else:
                self._warn("labels were ignored", f"expected a mapping, not {type(layer).__name__}")
        if len(labels) > MAX_LABELS:
            self._warn("labels were ignored", f"only the first {MAX_LABELS} of {len(labels)} are sent")
            return dict(itertools.islice(labels.items(), MAX_LABELS))
        return labels

    def _own(self, model: type[Event], values: Mapping[str, Any], run_id: str | None) -> None:
        """Actions about this work are for this replica."""
        if model is fleet.Output or model is fleet.Confidence:
            self._inbox.own_output(str(values.get("output_id") or values["id"]), run_id)
        if run_id and model is fleet.RunEnd:
            self._inbox.end_run(run_id)
        elif run_id and model in (fleet.Task, fleet.Step, fleet.Output, fleet.Confidence):
            self._inbox.own_run(run_id, reopen=model is fleet.Task)


@atexit.register
def _close_all() -> None:
    wait([client._close(CLOSE_TIMEOUT) for client in list(_open) if client._link.opened], CLOSE_TIMEOUT + 2)


def _send_rest(timeout: float) -> None:
    """As `_close_all`, but a thread that is still running can go on publishing."""
    clients = [client for client in list(_open) if client._link.opened]
    for client in clients:
        client._held.release_all()
    wait([background.submit(client._link.send_rest(timeout)) for client in clients], timeout)


_child_exit = ChildExit(_send_rest, CLOSE_TIMEOUT)


def _begin_anew() -> None:
    """A forked child gets ids, a buffer and, once it is used, a connection of its own."""
    _child_exit.forked()
    _open.difference_update([client for client in _open if client._closing])
    for client in _open:
        _inherited.append(client._link)
        parents = client._inbox
        client._begin()
        client._inbox.inherit(parents)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_begin_anew)
