"""One run of a framework's agent: what it publishes, and what each action does to it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from metamesh.agent import background
from metamesh.agent.errors import RunAbortedError
from metamesh.agent.gating import is_reviewed
from metamesh.agent.handover import HeldRun, current_handover
from metamesh.agent.labels import current_labels
from metamesh.agent.plain import clipped
from metamesh.agent.runs import MAX_TASK
from metamesh.agent.sessions import NO_SESSION, Session, current_session
from metamesh.events.mesh import Action, RecoveryAction
from metamesh.integrations.attachment import Attachment
from metamesh.integrations.notes import FEEDBACK, Notes
from metamesh.integrations.switches import Fallback, FollowedSwitch
from metamesh.integrations.unusable import is_unusable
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


class Run:
    def __init__(
        self,
        attachment: Attachment,
        run_id: str,
        task: str | None,
        continues: bool = False,
        session: Session = NO_SESSION,
    ) -> None:
        """`session` is the framework's own notion of one, which `in_session` overrides."""
        self.id, self.client, self.inbox = run_id, attachment.client, attachment.client._inbox
        self.model = self.client.model
        self.labels = {**attachment.labels, **current_labels()} or None
        self.session = current_session().over(session)
        # Decides whether a switch's share includes this run.
        self.share_key = self.session.session_id or self.session.user_id or run_id
        self.usage = Usage()
        self.steps_running: set[int] = set()
        self.step_numbers = count()
        self.notes = Notes()
        self.output_id = self.client._new_id()
        self._attachment, self.task = attachment, task
        self._has_side_effects = False
        self._may_try_again = attachment.retry_model is not None
        self._continues = continues or None
        self._handover = current_handover()
        self.silent = bool(self._handover and self._handover.sampling)
        self._followed: set[str | None] = set()
        self._own_switch: Action | None = None
        self._replaced_id: str | None = None
        self._revisions = 0
        # Whether the latest answer has been published already, as for a review.
        self._is_published = False
        self.ended = False
        self.client._connect()
        if not self.silent:
            self.inbox.own_run(run_id, reopen=True)

    def start(self, model: str | None) -> None:
        self.model = self.model or model
        if self.task and not self.silent:
            action = self.inbox.switch()
            # LangChain names its model only at the first call.
            is_known = action and (self.model or not action.params.get("from_model"))
            switch = self._attachment.switches.follow(
                action if is_known else None, self.model, self.share_key
            )
            self.publish_task(switch.name if switch else self.model)

    def publish_task(self, model: str | None) -> None:
        if self.task and not self.silent:
            text = clipped(self.task, MAX_TASK)
            self.client.task(text, continues=self._continues, **self._fields() | {"model": model})

    def step(self, tool: str, **fields: Any) -> None:
        if not self.silent:
            self.client.step(tool, **self._fields(), **fields)

    def tool_called(self, repeatable: bool) -> None:
        self._has_side_effects |= not repeatable
        self._may_try_again = False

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

    def fallback(self, own_model: Any, own_name: str | None) -> Fallback | None:
        """The model to call in place of the agent's own, if any. Outputs call that one `own_name`."""
        own, switches = self._own_switch, self._attachment.switches
        action = own if own and self.inbox.live(own) else self.inbox.switch()
        return switches.fallback(switches.follow(action, own_name, self.share_key), own_model)

    def answered(
        self, switch: FollowedSwitch | None, own_model: str | None, other: str | None = None
    ) -> None:
        """`other` names a model that the agent's own code called in place of the one that was chosen."""
        self.model = other or (switch.name if switch else self.client.model or own_model)
        if switch and other:
            switch.refused(f"the agent called {other} in its place")
        elif switch:
            switch.answered()
        # After a second try, the run has a new answer to publish.
        if switch and not switch.action:
            self._replaced_id = self.output_id
            self._answer_again()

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
        return self._advise(standing + self._take_advice())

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
            if not (self._is_published or self.silent):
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
        if not (self._is_published or self.silent):
            self._publish_output(reply, None, **self.usage.fields())

    def second_try(self, reply: str, own_model: Any, **fields: Any) -> Fallback | None:
        """The model to ask once more, if `reply` is of no use. The mesh still gets it as an output."""
        name = self._attachment.retry_model
        if not (name and self._may_try_again and is_unusable(reply, self.task, self.usage.finish_reason)):
            return None
        self._may_try_again = False
        second = self._attachment.switches.fallback(FollowedSwitch(self.client, None, name), own_model)
        if second and not self.silent:
            self._publish_output(reply, None, **self.usage.fields(), **fields)
            self._is_published = True
            self.usage.restart()
        return second

    def end(self, success: bool, error: BaseException | str | None = None) -> None:
        if not (self.ended or self.silent):
            self.ended = True
            self.client.run_end(success=success, error=error, **self._fields())

    def _fields(self) -> dict[str, Any]:
        """For each of the run's events."""
        return {"run_id": self.id, "model": self.model, "labels": self.labels, **self.session._asdict()}

    def _publish_output(self, output: Any, logprobs: list[float] | None, **fields: Any) -> None:
        self.client.output(
            clipped(output, MAX_OUTPUT),
            id=self.output_id,
            task=self.task and clipped(self.task, MAX_TASK),
            logprobs=logprobs and logprobs[:MAX_LOGPROBS],
            **self._fields(),
            **fields,
        )

    def _submit(self, output: Any, logprobs: list[float] | None) -> bool:
        """Publish `output` for review, if it is to have one. An enriched run scores its own."""
        self.check_abort()
        wanted = self._attachment.review_seconds and self._revisions < self._attachment.max_revisions
        if not wanted or self._handover or not self.client.stats.connected:
            return False
        self._publish_output(output, logprobs, **self.usage.fields())
        self._is_published = True
        return True

    def _answer_again(self) -> None:
        if self._is_published:
            self._is_published, self.output_id = False, self.client._new_id()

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
        return self._take_advice()

    def _take_advice(self) -> list[Action]:
        actions = self.take(lambda action: action.action is not RecoveryAction.ABORT)
        outdated = [
            action for action in actions if action.output_id and action.output_id == self._replaced_id
        ]
        for action in outdated:
            self.client.report(action, "declined", "a second try has replaced that reply")
        return [action for action in actions if action not in outdated]

    def _revise(self, actions: list[Action]) -> str | None:
        advice = self._advise(actions, answered=True)
        if advice is None and any(action is self._own_switch for action in actions):
            advice = _ADVICE[RecoveryAction.REFINE if self._has_side_effects else RecoveryAction.RETRY]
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
            elif action.action is RecoveryAction.RETRY and self._has_side_effects:
                self.client.report(
                    action, "declined", "the run called a tool that is not marked safe to repeat"
                )
            elif action.action in _ADVICE:
                lines.append(str(action.params.get("feedback") or _ADVICE[action.action]))
                self.client.report(action, "applied")
        return FEEDBACK + "\n".join(dict.fromkeys(lines)) if lines else None
