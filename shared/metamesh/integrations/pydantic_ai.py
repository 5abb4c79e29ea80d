"""metamesh for pydantic-ai: `Agent(..., capabilities=[MetameshHooks("name")])`."""

import asyncio
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Self

from pydantic_ai import AgentRunResult, DeferredToolRequests, ModelResponse, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, RetryModelRequest, UnexpectedModelBehavior
from pydantic_ai.messages import ToolCallPart, ToolReturn
from pydantic_ai.models import Model, ModelRequestContext, infer_model
from pydantic_ai.output import PendingModelResponse
from pydantic_graph import End

from metamesh.agent import messages
from metamesh.agent.publisher import Publisher
from metamesh.integrations.escalations import EscalationHandler
from metamesh.integrations.run import Run, attach
from metamesh.integrations.steps import Step
from metamesh.integrations.switches import Switch

__all__ = ["MetameshHooks"]

_PAUSED = (DeferredToolRequests, PendingModelResponse)


class MetameshHooks(AbstractCapability[Any]):
    """Publishes an agent's runs and carries out the mesh's actions. `client` is a client or an agent name.

    `models` maps the fallback names in the mesh's policy to models. With `review_seconds`, each answer
    waits that long for an action about it, and is revised at most `max_revisions` times.
    """

    def __init__(
        self,
        client: Publisher | str,
        *,
        labels: Mapping[str, str] | None = None,
        on_escalate: EscalationHandler | None = None,
        models: Mapping[str, Model | str] | None = None,
        review_seconds: float = 0.0,
        max_revisions: int = 2,
    ) -> None:
        self._attachment = attach(
            client, labels, on_escalate, models, infer_model, review_seconds, max_revisions
        )
        self.client = self._attachment.client
        self._switch: Switch | None = None
        self._reply: ModelResponse | None = None
        self._streamed = False

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        return copy(self)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> AgentRunResult[Any]:
        self._attachment.escalations.loop = asyncio.get_running_loop()
        prompt = ctx.prompt if isinstance(ctx.prompt, str) else _words(ctx.prompt)
        run = self._run = Run(self._attachment, ctx.run_id or self.client._new_id(), prompt)
        run.start(ctx.model.model_name)
        try:
            with run.usage.working():
                result: AgentRunResult[Any] = await handler()
        except BaseException as error:
            # pydantic-ai raises at an empty, refused or unparsable answer, which is an output all the same.
            if isinstance(error, UnexpectedModelBehavior) and self._reply and not self._reply.tool_calls:
                run.reject(self._reply.text or (self._reply.provider_details or {}).get("refusal") or "")
            run.end(success=False)
            raise
        if isinstance(result.output, _PAUSED) or self._reply is None:
            run.end(success=True)
        else:
            run.finish(result.output, messages.logprobs(self._reply))
            result.response.metadata = {
                **(result.response.metadata or {}),
                "metamesh_output_id": run.output_id,
            }
        return result

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if feedback := self._run.feedback():
            ctx.enqueue(feedback)
        self._reply, self._streamed = None, request_context.streaming
        self._own_model, self._switch = request_context.model, self._run.switch()
        return replace(request_context, model=self._switch.model) if self._switch else request_context

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        switch, self._switch = self._switch, None
        if switch is None:
            raise error
        switch.failed(error)
        raise RetryModelRequest(self._own_model)

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        self._run.answered(self._switch, self._own_model.model_name)
        self._run.usage.add(response.usage.input_tokens, response.usage.output_tokens, response.finish_reason)
        self._reply = response
        return response

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        step = Step(self._run, call.tool_name, args, _observe, (CallDeferred, ApprovalRequired))
        return await step.call(lambda: handler(args))

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        answered = isinstance(result, End) and not isinstance(result.data.output, _PAUSED)
        # A streamed answer has already been seen, so it is too late to revise it.
        if not answered or self._streamed:
            return result
        if feedback := await self._run.review(result.data.output, messages.logprobs(self._reply)):
            # Something queued at the end of a run gives the model another turn.
            ctx.enqueue(feedback)
        return result


def _words(prompt: Any) -> str | None:
    return "\n".join(part for part in prompt or () if isinstance(part, str)) or None


def _observe(result: Any) -> tuple[Any, bool]:
    return result.return_value if isinstance(result, ToolReturn) else result, False
