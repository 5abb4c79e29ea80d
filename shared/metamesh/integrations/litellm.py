"""metamesh for LiteLLM. In a proxy's config: `callbacks: metamesh.integrations.litellm.callback`."""

import asyncio
import sys
from collections import OrderedDict
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from litellm.integrations.custom_logger import CustomLogger
from litellm.litellm_core_utils.redact_messages import should_redact_message_logging

from metamesh.agent import background
from metamesh.agent.errors import RunAbortedError
from metamesh.agent.labels import labelled, valid_labels
from metamesh.agent.messages import field
from metamesh.agent.publisher import Publisher
from metamesh.agent.warnings import ThrottledWarnings
from metamesh.events.base import MAX_NAME
from metamesh.integrations.calls import ModelCall, ModelCalls, never_raising
from metamesh.integrations.escalations import EscalationHandler
from metamesh.integrations.run import attach, shared_client
from metamesh.integrations.switches import Fallback

__all__ = ["MetameshCallback", "callback"]

_CALL_TYPES = ("completion", "acompletion", "responses", "aresponses", "anthropic_messages")
# LiteLLM logs nothing for some requests that a caller abandons.
MAX_IN_FLIGHT = 10_000
FIRST_WAIT = 1.0


class _InFlight(NamedTuple):
    call: ModelCall
    fallback: Fallback | None


class MetameshCallback(CustomLogger):  # type: ignore[misc]
    """Publishes LiteLLM's calls as runs. In a proxy it also carries out the mesh's actions.

    `client`, a client or an agent name, makes all calls one agent's. Without it each request says whose it
    is, and each of up to `max_agents` agents has a connection to NATS.
    """

    def __init__(
        self,
        client: Publisher | str | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        on_escalate: EscalationHandler | None = None,
        models: Mapping[str, str] | None = None,
        max_agents: int = 200,
    ) -> None:
        super().__init__()
        self._client = shared_client(client) if isinstance(client, str) else client
        self._options = valid_labels(labels), on_escalate, models
        self._max_agents = max_agents
        self._agents: dict[str, ModelCalls] = {}
        self._met: set[ModelCalls] = set()
        self._in_flight: OrderedDict[str, _InFlight] = OrderedDict()
        self._warn = ThrottledWarnings("LiteLLM")

    async def async_pre_call_hook(
        self, user_api_key_dict: Any, cache: Any, data: dict[str, Any], call_type: str
    ) -> dict[str, Any] | str:
        """Only the proxy calls this. To return text is to refuse the request."""
        metadata = _metadata(data)
        as_logged = {"litellm_params": {"metadata": metadata}, "standard_callback_dynamic_params": data}
        if call_type not in _CALL_TYPES or self._is_redacted(as_logged):
            return data
        # A mistyped model must not become an agent.
        if not (calls := self._agent(metadata, _is_served(data.get("model")) and data.get("model"))):
            return data
        if calls not in self._met:
            # Its client was made just now, and has yet to learn what stands.
            self._met.add(calls)
            await asyncio.wrap_future(background.submit(calls.client._connect().ready(FIRST_WAIT)))
        try:
            with never_raising(calls.client), labelled(_labels(metadata)):
                call = ModelCall(calls, dict(data))
                changes = call.with_feedback()
                fallback = None if data.get("disable_fallbacks") else call.run.fallback(None)
                if fallback:
                    # The router turns to the agent's own model if this one fails.
                    changes["fallbacks"] = [data["model"], *(data.get("fallbacks") or ())]
                    changes["model"] = fallback.model
                self._in_flight[data["litellm_call_id"]] = _InFlight(call, fallback)
                if len(self._in_flight) > MAX_IN_FLIGHT:
                    self._in_flight.popitem(last=False)
                data.update(changes)
        except RunAbortedError as aborted:
            return str(aborted)
        return data

    async def async_post_call_failure_hook(
        self, request_data: dict[str, Any], original_exception: Exception, *args: Any, **kwargs: Any
    ) -> None:
        """The proxy calls this once its retries and fallbacks have all failed."""
        if flight := self._in_flight.pop(request_data.get("litellm_call_id", ""), None):
            flight.call.failed()

    def log_success_event(
        self, kwargs: Any, response_obj: Any, start_time: datetime, end_time: datetime
    ) -> None:
        flight = self._in_flight.pop(kwargs.get("litellm_call_id"), None)
        if self._is_redacted(kwargs):
            return
        if not (call := flight.call if flight else self._from_log(kwargs)):
            return
        with never_raising(call.run.client):
            switch = None
            if flight and flight.fallback:
                if _metadata(kwargs["litellm_params"]).get("model_group") == flight.fallback.model:
                    switch = flight.fallback.switch
                else:
                    flight.fallback.switch.failed(LookupError("the router answered with another model"))
            # A streamed Responses call is logged as its last event.
            body = field(response_obj, "response") or response_obj
            call.answered(body, switch, (end_time - start_time).total_seconds())

    def log_failure_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        if call := self._from_log(kwargs):
            call.failed()

    async def async_log_success_event(
        self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any
    ) -> None:
        self.log_success_event(kwargs, response_obj, start_time, end_time)

    async def async_log_failure_event(
        self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any
    ) -> None:
        self.log_failure_event(kwargs, response_obj, start_time, end_time)

    def _from_log(self, logged: Mapping[str, Any]) -> ModelCall | None:
        """A call made through LiteLLM's Python functions, which tell a callback of it only afterwards."""
        metadata = _metadata(logged.get("litellm_params"))
        model = metadata.get("model_group") or logged.get("model")
        # The proxy's requests and its health checks have a key's alias, if only a null one.
        if logged.get("call_type") not in _CALL_TYPES or "user_api_key_alias" in metadata:
            return None
        if not self._is_redacted(logged) and (calls := self._agent(metadata, model)):
            with never_raising(calls.client), labelled(_labels(metadata)):
                request = {**(logged.get("optional_params") or {}), "messages": logged.get("messages")}
                return ModelCall(calls, request | {"model": model})
        return None

    def _is_redacted(self, logged: Mapping[str, Any]) -> bool:
        if redacted := bool(should_redact_message_logging(logged)):
            self._warn("a call is not watched", "LiteLLM is set to hide its messages from callbacks")
        return redacted

    def _agent(self, metadata: Mapping[str, Any], model: Any) -> ModelCalls | None:
        names = [
            self._client and self._client.agent_name,
            field(metadata.get("headers"), "x-metamesh-agent"),
            metadata.get("agent_name"),
            metadata.get("user_api_key_alias"),
            model,
        ]
        name = next((each for each in names if isinstance(each, str) and each), "litellm")[:MAX_NAME]
        if name not in self._agents:
            if len(self._agents) >= self._max_agents:
                self._warn("an agent is not watched", f"max_agents is {self._max_agents}")
                return None
            client = self._client or shared_client(name)
            self._agents[name] = ModelCalls(attach(client, *self._options, _served_model, 0, 0))
        return self._agents[name]


def _is_served(model: Any) -> bool:
    router = getattr(sys.modules.get("litellm.proxy.proxy_server"), "llm_router", None)
    return router is None or (isinstance(model, str) and bool(router.get_model_list(model_name=model)))


def _served_model(name: str, _own: Any) -> str:
    """The proxy refuses a name that it does not know, before its router could turn to another."""
    if not _is_served(name):
        raise LookupError("it is not in the proxy's model_list")
    return name


def _metadata(request: Any) -> dict[str, Any]:
    """LiteLLM keeps its own under either name, by API."""
    found = [field(request, name) for name in ("metadata", "litellm_metadata")]
    return {key: value for each in found if isinstance(each, Mapping) for key, value in each.items()}


def _labels(metadata: Mapping[str, Any]) -> Mapping[str, object] | None:
    return labels if isinstance(labels := metadata.get("labels"), Mapping) else None


callback = MetameshCallback()
