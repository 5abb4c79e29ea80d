"""One run of a framework's agent: what it publishes, and what each action does to it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

from metamesh.agent import background
from metamesh.agent.client import Client, SyncClient
from metamesh.agent.errors import RunAbortedError
from metamesh.agent.gating import is_reviewed
from metamesh.agent.handover import HeldRun, current_handover
from metamesh.agent.labels import current_labels, valid_labels
from metamesh.agent.plain import clipped
from metamesh.agent.publisher import Publisher
from metamesh.agent.runs import MAX_TASK
from metamesh.events.mesh import Action, RecoveryAction
from metamesh.integrations.escalations import EscalationHandler, Escalations
from metamesh.integrations.notes import FEEDBACK, Notes
from metamesh.integrations.switches import Fallback, FollowedSwitch, Lookup, SwitchFollower
from metamesh.integrations.usage import Usage

# In characters.
MAX_OUTPUT = 200_000
MAX_LOGPROBS = 4000
# Characters each of a step's arguments and result.
MAX_STEP_TEXT = 16_000

_ADVICE = {
    RecoveryAction.REFINE: "Check your answer, and improve it before you give it.",
    RecoveryAction.GATHER_EVIDENCE: "Gather more evidence before you answer.",
    RecoveryAction.CHANGE_STRATEGY: "Your approach is not working. Take a different one.",
    RecoveryAction.REDECOMPOSE: (
        "Drop your current plan. Break what is left of the task into smaller steps, list them, "
        "and then do them one at a time."
    ),
    RecoveryAction.RETRY: "Set your last answer aside, and do the task again from the start.",
}


@dataclass(frozen=True)
class Attachment:
    """What the runs of one hooked agent share."""

    client: Publisher
    labels: Mapping[str, str]
    switches: SwitchFollower
    escalations: Escalations
    review_seconds: float
    max_revisions: int


_shared: dict[tuple[str, type[Publisher]], Publisher] = {}


def shared_client(agent_name: str, blocking: bool = False) -> Publisher:
    """One for each name, as programs often make a model's client anew for each request."""
    kind = SyncClient if blocking else Client
    if (client := _shared.get((agent_name, kind))) is None or client._closing:
        client = _shared[agent_name, kind] = kind(agent_name)
    return client


def attach(
    client: Publisher | str,
    labels: Mapping[str, str] | None,
    on_escalate: EscalationHandler | None,
    models: Mapping[str, Any] | None,
    lookup: Lookup,
    review_seconds: float,
    max_revisions: int,
) -> Attachment:
    if not (review_seconds >= 0 and max_revisions >= 0):
        raise ValueError("review_seconds and max_revisions cannot be negative")
    if not isinstance(client, Publisher):
        client = Client(client)
    switches = SwitchFollower(client, models or {}, lookup)
    escalations = Escalations(client, on_escalate)
    return Attachment(client, valid_labels(labels), switches, escalations, review_seconds, max_revisions)


class Run:
    def __init__(
        self, attachment: Attachment, run_id: str, task: str | None, continues: bool = False
    ) -> None:
        self.id, self.client, self.inbox = run_id, attachment.client, attachment.client._inbox
        self.model = self.client.model
        self.labels = {**attachment.labels, **current_labels()} or None
        self.usage = Usage()
        self.steps_running: set[int] = set()
        self.step_numbers = count()
        self.notes = Notes()
        self.output_id = self.client._new_id()
        self._attachment, self.task = attachment, task
        # Whether a tool has run that must not run again.
        self.has_side_effects = False
        self._continues = continues or None
        self._handover = current_handover()
        self.silent = bool(self._handover and self._handover.sampling)
        self._followed: set[str | None] = set()
        self._own_switch: Action | None = None
        self._revisions = 0
        self._reviewed = self.ended = False
        self.client._connect()
        if not self.silent:
            self.inbox.own_run(run_id, reopen=True)

    def start(self, model: str | None) -> None:
        self.model = self.model or model
        if self.task and not self.silent:
            switch = self._attachment.switches.follow(self.inbox.switch())
            self.publish_task(switch.name if switch else self.model)

    def publish_task(self, model: str | None) -> None:
        if self.task and not self.silent:
            text = clipped(self.task, MAX_TASK)
            self.client.task(text, run_id=self.id, model=model, labels=self.labels, continues=self._continues)

    def step(self, tool: str, **fields: Any) -> None:
        if not self.silent:
            self.client.step(tool, run_id=self.id, model=self.model, labels=self.labels, **fields)

    def finished_step(
        self, tool: str, args: Any, observation: Any, failed: bool, index: int | None = None, **fields: Any
    ) -> None:
        """A step that is seen only once it is over."""
        self.step(
            tool,
            index=next(self.step_numbers) if index is None else index,
            args=clipped(args, MAX_STEP_TEXT),
            observation=clipped(observation, MAX_STEP_TEXT),
            error=failed or None,
            **fields,
        )

    def fallback(self, own_model: Any) -> Fallback | None:
        """The model to call in place of the agent's own, if any."""
        own = self._own_switch
        action = own if own and self.inbox.live(own) else self.inbox.switch()
        return self._attachment.switches.fallback(action, own_model)

    def answered(self, switch: FollowedSwitch | None, own_model: str | None) -> None:
        self.model = switch.name if switch else self.client.model or own_model
        if switch:
            switch.answered()

    def take(self, wanted: Callable[[Action], bool]) -> list[Action]:
        return self.inbox.take(lambda action: self.inbox.run_of(action) == self.id and wanted(action))

    def check_abort(self) -> None:
        aborts = self.take(lambda action: action.action is RecoveryAction.ABORT)
        aborts += [action for action in self.inbox.standing() if action.action is RecoveryAction.ABORT]
        for action in aborts:
            self.client.report(action, "applied")
        if aborts:
            raise RunAbortedError(aborts[0])

    def feedback(self) -> str | None:
        """What to tell the model before its next turn. A standing action is told once in each run."""
        self.check_abort()
        self._answer_again()
        standing = [
            action
            for action in self.inbox.standing()
            if action.action in _ADVICE and action.id not in self._followed
        ]
        self._followed.update(action.id for action in standing)
        return self._advise(standing + self.take(lambda action: action.action is not RecoveryAction.ABORT))

    async def review(self, output: Any, logprobs: list[float] | None) -> str | None:
        """Feedback for another turn, if the mesh objects to `output` in time."""
        if not self._submit(output, logprobs):
            return None
        with self._verdict() as verdict:
            found = await self.inbox.wait(verdict, self._attachment.review_seconds)
        return self._revise(found) if isinstance(found, list) else None

    def review_sync(self, output: Any, logprobs: list[float] | None) -> str | None:
        if not self._submit(output, logprobs):
            return None
        with self._verdict() as verdict:
            found = self.inbox.wait_sync(verdict, self._attachment.review_seconds)
        return self._revise(found) if isinstance(found, list) else None

    def finish(self, output: Any, logprobs: list[float] | None, **fields: Any) -> None:
        fields |= self.usage.fields()

        def publish(protocol: str | None) -> None:
            if not (self._reviewed or self.silent):
                self._publish_output(output, logprobs, protocol=protocol, **fields)
            self.end(success=True)

        if self._handover and self._handover.open and not self.silent:
            self._handover.hold(
                HeldRun(self.client, self.id, self.output_id, self.model, self.labels, output, publish)
            )
        else:
            publish(None)

    def reject(self, reply: str) -> None:
        """Publish the model's last reply, which the framework would not take for an answer."""
        if not self.silent:
            self._publish_output(reply, None, **self.usage.fields())

    def end(self, success: bool) -> None:
        if not (self.ended or self.silent):
            self.ended = True
            self.client.run_end(self.id, success, model=self.model, labels=self.labels)

    def _publish_output(self, output: Any, logprobs: list[float] | None, **fields: Any) -> None:
        self.client.output(
            clipped(output, MAX_OUTPUT),
            id=self.output_id,
            task=self.task and clipped(self.task, MAX_TASK),
            logprobs=logprobs and logprobs[:MAX_LOGPROBS],
            run_id=self.id,
            model=self.model,
            labels=self.labels,
            **fields,
        )

    def _submit(self, output: Any, logprobs: list[float] | None) -> bool:
        """Publish `output` for review, if it is to have one. An enriched run scores its own."""
        self.check_abort()
        wanted = self._attachment.review_seconds and self._revisions < self._attachment.max_revisions
        if not wanted or self._handover or not self.client.stats.connected:
            return False
        self._publish_output(output, logprobs, **self.usage.fields())
        self._reviewed = True
        return True

    def _answer_again(self) -> None:
        if self._reviewed:
            self._reviewed, self.output_id = False, self.client._new_id()

    @contextmanager
    def _verdict(self) -> Iterator[Callable[[], list[Action] | bool]]:
        """A check that gives the objections, or else whether it is certain that none will come."""
        asked = background.submit(is_reviewed(self.client._connect(), self._attachment.review_seconds))
        asked.add_done_callback(lambda _: self.inbox.notify())

        def verdict() -> list[Action] | bool:
            # Read first, or an action that came just ahead of the all-clear could be missed.
            reviewed = asked.done() and asked.result()
            return self._objections() or reviewed

        try:
            yield verdict
        finally:
            asked.cancel()

    def _objections(self) -> list[Action]:
        self.check_abort()
        return self.take(lambda action: action.action is not RecoveryAction.ABORT)

    def _revise(self, actions: list[Action]) -> str | None:
        advice = self._advise(actions, answered=True)
        if advice is None and any(action is self._own_switch for action in actions):
            advice = _ADVICE[RecoveryAction.REFINE if self.has_side_effects else RecoveryAction.RETRY]
        if advice:
            self._revisions += 1
            self._answer_again()
        return advice

    def _advise(self, actions: list[Action], answered: bool = False) -> str | None:
        lines = []
        for action in actions:
            if action.action is RecoveryAction.SWITCH_MODEL:
                self._own_switch = action
            elif action.action is RecoveryAction.RETRY and not (answered and action.output_id):
                self.client.report(action, "declined", "no tool call or answer is waiting to be tried again")
            elif action.action is RecoveryAction.RETRY and self.has_side_effects:
                self.client.report(
                    action, "declined", "the run called a tool that is not marked safe to repeat"
                )
            elif action.action in _ADVICE:
                lines.append(str(action.params.get("feedback") or _ADVICE[action.action]))
                self.client.report(action, "applied")
        return FEEDBACK + "\n".join(dict.fromkeys(lines)) if lines else None
