"""metamesh for LiteLLM. In a proxy's config: `callbacks: metamesh.integrations.litellm.callback`."""

import asyncio
from collections.abc import Hashable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import litellm
from litellm.integrations.custom_logger import CustomLogger
from litellm.litellm_core_utils.redact_messages import should_redact_message_logging

from metamesh.agent import background
from metamesh.agent.errors import RunAbortedError
from metamesh.agent.labels import labelled, valid_labels
from metamesh.agent.messages import field
from metamesh.agent.plain import as_text
from metamesh.agent.publisher import Publisher
from metamesh.agent.recent import Recent
from metamesh.agent.sessions import Session
from metamesh.agent.warnings import ThrottledWarnings
from metamesh.events.base import MAX_NAME
from metamesh.events.codec import digest
from metamesh.integrations import litellm_proxy as proxy
from metamesh.integrations import wire
from metamesh.integrations.attachment import attach, shared_client
from metamesh.integrations.calls import ModelCall, ModelCalls, never_raising
from metamesh.integrations.escalations import EscalationHandler
from metamesh.integrations.switches import Fallback, FollowedSwitch

__all__ = ["MetameshCallback", "callback"]

_CALL_TYPES = ("completion", "acompletion", "responses", "aresponses", "anthropic_messages")
_FETCH_TYPES = ("get_responses", "aget_responses")
# LiteLLM logs nothing for some requests that a caller abandons.
MAX_IN_FLIGHT = 10_000
# How long an agent's first requests wait for its standing actions.
FIRST_WAIT = 1.0
# Without the proxy, LiteLLM logs each failed try, and never says that it was the last. So a failure waits
# for the next try: a fallback follows at once, and a retry within 9 seconds, or a `Retry-After` of up to 60.
FALLBACK_WAIT, RETRY_WAIT, MAX_RETRY_AFTER = 2.0, 12.0, 60.0
# LiteLLM's own timeout for a try.
LONGEST_TRY = 600.0


@dataclass
class _InFlight:
    """A request in the proxy. `sent` is what a Responses request was after the guardrails."""

    call: ModelCall
    fallback: Fallback | None
    guarded_stream: bool
    sent: Mapping[str, Any] | None = None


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
        self._names = proxy.AgentNames()
        self._first_wait: dict[ModelCalls, Future[bool]] = {}
        self._in_flight: Recent[str, _InFlight] = Recent(MAX_IN_FLIGHT)
        self._warn = ThrottledWarnings("LiteLLM")

    async def async_pre_call_hook(
        self, user_api_key_dict: Any, cache: Any, data: dict[str, Any], call_type: str
    ) -> dict[str, Any] | str:
        """Only the proxy calls this. To return text is to refuse the request.

        The guardrails run later, so nothing that this reads of the messages is published.
        """
        metadata = _metadata(data)
        as_logged = {"litellm_params": {"metadata": metadata}, "standard_callback_dynamic_params": data}
        no_log = data.get("no-log") is True and not litellm.global_disable_no_log_param
        if call_type not in _CALL_TYPES or no_log or self._is_redacted(as_logged):
            return data
        # A mistyped model must not become an agent.
        model = data.get("model") if proxy.is_served(data.get("model")) else None
        if not (calls := self._agent(self._names.decide(user_api_key_dict, _claimed(metadata)) or model)):
            return data
        await self._learn_standing_actions(calls)
        try:
            with never_raising(calls.client), labelled(_labels(metadata)):
                call = ModelCall(calls, dict(data), _session(data, metadata))
                changes = call.with_feedback()
                if fallback := await _allowed_fallback(call, data, user_api_key_dict):
                    # The router turns to the agent's own model if this one fails.
                    changes["fallbacks"] = [data["model"], *(data.get("fallbacks") or ())]
                    changes["model"] = fallback.model
                self._in_flight[data["litellm_call_id"]] = _InFlight(
                    call, fallback, proxy.guards_stream(data)
                )
                data.update(changes)
        except RunAbortedError as aborted:
            return str(aborted)
        return data

    async def async_pre_call_deployment_hook(self, kwargs: dict[str, Any], call_type: Any) -> None:
        """For the Responses API, LiteLLM can log the input as it was before the guardrails."""
        if "input" in kwargs and (flight := self._in_flight.get(kwargs.get("litellm_call_id", ""))):
            flight.sent = kwargs

    async def async_post_call_failure_hook(
        self, request_data: dict[str, Any], original_exception: Exception, *args: Any, **kwargs: Any
    ) -> None:
        """The proxy calls this once its retries and fallbacks have all failed, or a guardrail has blocked."""
        if flight := self._in_flight.pop(request_data.get("litellm_call_id", ""), None):
            flight.call.failed(None, original_exception)

    def log_pre_api_call(self, model: Any, messages: Any, kwargs: Any) -> None:
        if (calls := self._logged_agent(kwargs)) and calls.client._held:
            calls.client._held.postpone(_tries_key(kwargs), LONGEST_TRY)

    def log_success_event(
        self, kwargs: Any, response_obj: Any, start_time: datetime, end_time: datetime
    ) -> None:
        flight = self._in_flight.pop(kwargs.get("litellm_call_id"), None)
        body, seconds = _logged_reply(kwargs, response_obj), (end_time - start_time).total_seconds()
        if kwargs.get("call_type") in _FETCH_TYPES and not self._is_redacted(kwargs):
            for each in list(self._agents.values()):
                with never_raising(each.client):
                    each.fetched(body)
        elif flight and not self._is_redacted(kwargs):
            with never_raising(flight.call.run.client):
                _conclude(flight, kwargs, body, seconds)
        elif calls := self._logged_agent(kwargs):
            with never_raising(calls.client):
                if calls.client._held:
                    calls.client._held.cancel(_tries_key(kwargs))
                call = _logged_call(calls, kwargs)
                if kwargs.get("cache_hit"):
                    call.cached(call.turn, body)
                else:
                    call.publish_request(call.turn)
                    call.answered(body, None, seconds)

    def log_failure_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        if not (calls := self._logged_agent(kwargs)):
            return
        logged = dict(kwargs)

        def publish() -> None:
            with never_raising(calls.client):
                call = _logged_call(calls, logged)
                call.publish_request(call.turn)
                call.failed(None, logged.get("exception") or "no reply")

        calls.client._held.hold(_tries_key(kwargs), _wait_for_next_try(kwargs), publish)

    async def async_log_success_event(
        self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any
    ) -> None:
        self.log_success_event(kwargs, response_obj, start_time, end_time)

    async def async_log_failure_event(
        self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any
    ) -> None:
        self.log_failure_event(kwargs, response_obj, start_time, end_time)

    async def _learn_standing_actions(self, calls: ModelCalls) -> None:
        """An agent's client is made at its first request. Those that come with it share one wait."""
        if calls not in self._first_wait:
            self._first_wait[calls] = background.submit(calls.client._connect().ready(FIRST_WAIT))
        if not (waiting := self._first_wait[calls]).done():
            await asyncio.shield(asyncio.wrap_future(waiting))

    def _logged_agent(self, logged: Mapping[str, Any]) -> ModelCalls | None:
        """For a call made through LiteLLM's Python functions, which a callback can watch but not change."""
        metadata = _metadata(logged.get("litellm_params"))
        # The proxy's requests and its health checks have a key's alias, if only a null one.
        by_proxy = "user_api_key_alias" in metadata
        if logged.get("call_type") not in _CALL_TYPES or by_proxy or self._is_redacted(logged):
            return None
        # The model that was asked for, so that a fallback of the router's is the same agent.
        asked_for = metadata.get("original_model_group") or metadata.get("model_group") or logged.get("model")
        return self._agent(_claimed(metadata) or asked_for)

    def _is_redacted(self, logged: Mapping[str, Any]) -> bool:
        if redacted := bool(should_redact_message_logging(logged)):
            self._warn("a call is not watched", "LiteLLM is set to hide its messages from callbacks")
        return redacted

    def _agent(self, name: str | None) -> ModelCalls | None:
        name = (self._client.agent_name if self._client else str(name or "litellm"))[:MAX_NAME]
        if name not in self._agents:
            if len(self._agents) >= self._max_agents:
                self._warn("an agent is not watched", f"max_agents is {self._max_agents}")
                return None
            client = self._client or shared_client(name)
            attachment = attach(client, *self._options, proxy.served_model)
            self._agents[name] = ModelCalls(attachment, proxy.stable_id)
        return self._agents[name]


async def _allowed_fallback(call: ModelCall, request: Mapping[str, Any], key: Any) -> Fallback | None:
    fallback = None if request.get("disable_fallbacks") else call.fallback()
    if fallback and not await proxy.may_call(key, fallback.model):
        fallback.switch.refused("the caller's key does not allow it")
        return None
    return fallback


def _conclude(flight: _InFlight, logged: Mapping[str, Any], body: Any, seconds: float) -> None:
    """Publish a request of the proxy, with its text as the guardrails left it."""
    call = flight.call
    call.cost = logged.get("response_cost")
    is_responses = logged.get("call_type") == "aresponses"
    request = {"input": field(flight.sent, "input")} if is_responses else {"messages": logged.get("messages")}
    if logged.get("cache_hit"):
        call.cached(wire.read_turn(request), body)
        return
    call.publish_request(wire.read_turn(request))
    switch = _answering_switch(flight, _metadata(logged["litellm_params"]).get("model_group"))
    call.answered(body, switch, seconds, unreadable=flight.guarded_stream)


def _answering_switch(flight: _InFlight, served_by: str | None) -> FollowedSwitch | None:
    if flight.fallback and served_by == flight.fallback.model:
        return flight.fallback.switch
    if flight.fallback:
        flight.fallback.switch.failed(LookupError("the router answered with another model"))
    flight.call.model = served_by or flight.call.model
    return None


def _logged_reply(logged: Mapping[str, Any], response: Any) -> Any:
    """LiteLLM's standard payload is as the guardrails left it, which the response object need not be."""
    if isinstance(standard := field(logged.get("standard_logging_object"), "response"), Mapping):
        response = standard
    # A streamed Responses call is logged as its last event.
    return field(response, "response") or response


def _logged_call(calls: ModelCalls, logged: Mapping[str, Any]) -> ModelCall:
    params = logged.get("litellm_params")
    metadata = _metadata(params)
    request = {**(logged.get("optional_params") or {}), "messages": logged.get("messages")}
    request["model"] = metadata.get("model_group") or logged.get("model")
    session = _session(params, metadata).over(Session.of(None, logged.get("user")))
    with labelled(_labels(metadata)):
        call = ModelCall(calls, request, session)
    call.cost = logged.get("response_cost")
    return call


def _session(request: Any, metadata: Mapping[str, Any]) -> Session:
    """The user is LiteLLM's end user, and not the owner of the key."""
    session_id = field(request, "litellm_session_id") or metadata.get("session_id")
    return Session.of(session_id, metadata.get("user_api_key_end_user_id") or metadata.get("user_id"))


def _tries_key(logged: Mapping[str, Any]) -> Hashable:
    """The tries of one call share a trace id, which a program may also give to its other calls."""
    return logged.get("litellm_trace_id"), digest(as_text(logged.get("messages")))


def _wait_for_next_try(logged: Mapping[str, Any]) -> float:
    metadata = _metadata(logged.get("litellm_params"))
    if "max_retries" in metadata and metadata.get("attempted_retries") == metadata["max_retries"]:
        return FALLBACK_WAIT
    told_to_wait = field(field(logged.get("exception"), "litellm_response_headers"), "retry-after")
    return RETRY_WAIT + (MAX_RETRY_AFTER if told_to_wait else 0)


def _claimed(metadata: Mapping[str, Any]) -> str | None:
    names = [field(metadata.get("headers"), "x-metamesh-agent"), metadata.get("agent_name")]
    return next((name[:MAX_NAME] for name in names if isinstance(name, str) and name), None)


def _metadata(request: Any) -> dict[str, Any]:
    """LiteLLM keeps its own under either name, by API."""
    found = [field(request, name) for name in ("metadata", "litellm_metadata")]
    return {key: value for each in found if isinstance(each, Mapping) for key, value in each.items()}


def _labels(metadata: Mapping[str, Any]) -> Mapping[str, object] | None:
    return labels if isinstance(labels := metadata.get("labels"), Mapping) else None


callback = MetameshCallback()
