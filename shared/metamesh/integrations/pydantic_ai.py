"""metamesh for pydantic-ai: `Agent(..., capabilities=[MetameshHooks("name")])`."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import replace
from functools import cache, partial
from typing import Any, Self, cast

from pydantic_ai import (
    AgentRunResult,
    BinaryContent,
    DeferredToolRequests,
    ModelRequest,
    ModelRequestNode,
    ModelResponse,
    RunContext,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, RetryModelRequest, UnexpectedModelBehavior
from pydantic_ai.messages import ToolCallPart, ToolReturn
from pydantic_ai.models import Model, ModelRequestContext, StreamedResponse, infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.output import PendingModelResponse
from pydantic_ai.providers import infer_provider_class
from pydantic_graph import End

from metamesh.agent import messages
from metamesh.agent.publisher import Publisher
from metamesh.agent.sessions import Session
from metamesh.integrations import azure
from metamesh.integrations.attachment import attach
from metamesh.integrations.escalations import EscalationHandler
from metamesh.integrations.run import Run
from metamesh.integrations.steps import ToolExecution, tool_names
from metamesh.integrations.switches import Fallback
from metamesh.integrations.usage import Tokens

__all__ = ["MetameshHooks"]

_PAUSED = (DeferredToolRequests, PendingModelResponse)


class MetameshHooks(AbstractCapability[Any]):
    """Publishes an agent's runs and carries out the mesh's actions. `client` is a client or an agent name.

    `models` maps the fallback names in the mesh's policy to models. With `review_seconds`, each answer
    waits that long for an action about it, and is revised at most `max_revisions` times. A stalled tool
    is called again only if it is in `safe_to_repeat`, or its annotations say `read_only` or `idempotent`.
    `retry_model` is asked once more for a reply that is empty or garbled.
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
        safe_to_repeat: Iterable[str] = (),
        retry_model: str | None = None,
    ) -> None:
        self._safe_to_repeat = tool_names(safe_to_repeat)
        lookup = partial(_lookup, cache(infer_model))
        self._attachment = attach(
            client, labels, on_escalate, models, lookup, review_seconds, max_revisions, retry_model
        )
        self.client = self._attachment.client
        self._fallback: Fallback | None = None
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
        continues = any(message.kind == "response" for message in ctx.messages)
        run_id = ctx.run_id or self.client._new_id()
        run = self._run = Run(self._attachment, run_id, prompt, continues, _session(ctx))
        run.start(ctx.model.model_name)
        try:
            with run.usage.working():
                result: AgentRunResult[Any] = await handler()
        except BaseException as error:
            # pydantic-ai raises at an empty, refused or unparsable answer, which is an output all the same.
            reply = self._reply
            if isinstance(error, UnexpectedModelBehavior) and reply and not (reply.tool_calls or reply.files):
                run.reject(_text(reply))
            run.end(success=False, error=error)
            raise
        if not _is_answer(result.output, self._reply):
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
            self._run.notes.add(ModelRequest.user_text_prompt(feedback))
        self._reply, self._streamed = None, request_context.streaming
        self._own_model = request_context.model
        self._run.answered(None, self._own_model.model_name)
        self._fallback = self._run.fallback(self._own_model, self._run.model)
        model = self._fallback.model if self._fallback else self._own_model
        return replace(request_context, model=model, messages=self._run.notes.among(request_context.messages))

    def get_wrapper_model(self, model: Model) -> Model | None:
        return _Tagging(model, self._run.output_id) if self._streamed else None

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        fallback, self._fallback = self._fallback, None
        if fallback is None:
            raise error
        fallback.switch.failed(error)
        # After a second try, the first reply stands.
        if self._reply and not fallback.switch.action:
            return self._reply
        raise RetryModelRequest(self._own_model)

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if self._reply and response.parts is self._reply.parts:
            return response
        run, usage, self._reply = self._run, response.usage, response
        switch, chosen = self._fallback or (None, self._own_model)
        # Another capability may have turned to another model.
        called = request_context.model.model_name
        run.answered(switch, chosen.model_name, None if called == chosen.model_name else called)
        tokens = Tokens(usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cost)
        run.usage.add(tokens, response.finish_reason)
        for call, result in response.native_tool_calls:
            run.tool_called(repeatable=False)
            run.finished_step(call.tool_name, call.args, result.content, result.outcome == "failed")
        is_only_text = response.state == "complete" and not (response.tool_calls or response.files)
        may_repeat = is_only_text and not self._streamed
        if may_repeat and (second := run.second_try(_text(response), self._own_model)):
            self._fallback = second
            raise RetryModelRequest(second.model)
        return response

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        marks, pauses = tool_def.annotations, (CallDeferred, ApprovalRequired)
        safe = call.tool_name in self._safe_to_repeat or bool(marks and (marks.read_only or marks.idempotent))
        step = ToolExecution(self._run, call.tool_name, args, _observe, pauses, repeatable=safe)
        return await step.call(lambda: handler(args))

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        answered = isinstance(result, End) and _is_answer(result.data.output, self._reply)
        # A streamed answer has already been seen, so it is too late to revise it.
        if not answered or self._streamed:
            return result
        if feedback := await self._run.review(result.data.output, messages.logprobs(self._reply)):
            # The last request is made again. What was wrong with its answer is for the model alone.
            if isinstance(ctx.messages[-1], ModelResponse):
                self._run.notes.add(ctx.messages.pop())
            self._run.notes.add(ModelRequest.user_text_prompt(feedback))
            return ModelRequestNode(cast(ModelRequest, ctx.messages.pop()))
        return result


class _Tagging(WrapperModel):
    """A stream's `response` is built anew each time that it is read, so the id goes on the stream."""

    def __init__(self, model: Model, output_id: str) -> None:
        super().__init__(model)
        self._output_id = output_id

    @asynccontextmanager
    async def request_stream(self, *args: Any, **kwargs: Any) -> AsyncIterator[StreamedResponse]:
        async with super().request_stream(*args, **kwargs) as stream:
            stream.metadata = {**(stream.metadata or {}), "metamesh_output_id": self._output_id}
            yield stream


def _lookup(load: Callable[[str], Model], name: str, own: Model) -> Model:
    """A model of the agent's own provider, or with none named, goes to the same URL with the same key."""
    while isinstance(own, WrapperModel | FallbackModel):
        own = own.wrapped if isinstance(own, WrapperModel) else own.models[0]
    prefix, _, model_name = name.partition(":")
    if (provider := own.provider) is None or prefix.startswith("gateway/"):
        return load(name)
    try:
        provider_class = infer_provider_class(prefix)
    except ValueError:
        prefix, model_name = "", name
    else:
        if not isinstance(provider, provider_class):
            return load(name)
    if (sdk := azure.for_model(provider.client, model_name)) is not provider.client:
        provider = cast(Any, type(provider))(openai_client=sdk)
    if prefix and prefix != provider.name:
        # It names one of the provider's APIs, as `openai-chat` does.
        return infer_model(name, lambda _: provider)
    # A proxy may serve only the API that the agent uses.
    same_api: Any = next(each for each in type(own).__mro__ if each.__module__.startswith("pydantic_ai."))
    return cast(Model, same_api(model_name, provider=provider))


def _session(ctx: RunContext[Any]) -> Session:
    """pydantic-ai has conversations, but no notion of a user."""
    given = ctx.metadata or {}
    user = given.get("user_id") or messages.field(ctx.deps, "user_id")
    return Session.of(given.get("session_id") or ctx.conversation_id, user)


def _is_answer(output: Any, reply: ModelResponse | None) -> bool:
    """A run that pauses has no answer yet, and the mesh cannot read an image."""
    if reply is None or isinstance(output, (*_PAUSED, BinaryContent)):
        return False
    return output != "" or not reply.files


def _text(reply: ModelResponse) -> str:
    return reply.text or (reply.provider_details or {}).get("refusal") or ""


def _words(prompt: Any) -> str | None:
    return "\n".join(part for part in prompt or () if isinstance(part, str)) or None


def _observe(result: Any) -> tuple[Any, bool]:
    return result.return_value if isinstance(result, ToolReturn) else result, False
