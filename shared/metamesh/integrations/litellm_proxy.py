"""The rules of LiteLLM's proxy, which the callback must keep to: its keys, models and guardrails."""

import sys
from collections.abc import Mapping
from typing import Any

import litellm
from litellm.integrations.custom_guardrail import CustomGuardrail
from litellm.types.guardrails import GuardrailEventHooks

from metamesh.agent.messages import field
from metamesh.questions.base import is_among


class AgentNames:
    """Decides which agent a request may speak for. A caller controls its request, but not its key."""

    def __init__(self) -> None:
        self._of_keys: set[str] = set()

    def decide(self, key: Any, claimed: str | None) -> str | None:
        alias, allowed = field(key, "key_alias"), field(field(key, "metadata"), "metamesh_agents")
        if allowed is not None:
            patterns = [allowed] if isinstance(allowed, str) else list(map(str, allowed))
            return claimed if claimed and is_among(claimed, patterns) else alias
        if alias:
            self._of_keys.add(alias)
            return str(alias)
        is_admin = field(key, "user_role") == "proxy_admin"
        return claimed if is_admin or claimed not in self._of_keys else None


def _router() -> Any:
    return getattr(sys.modules.get("litellm.proxy.proxy_server"), "llm_router", None)


def is_served(model: Any) -> bool:
    router = _router()
    return router is None or (isinstance(model, str) and bool(router.get_model_list(model_name=model)))


def served_model(name: str, _own: Any) -> str:
    """The proxy refuses a name that it does not know, before its router could turn to another."""
    if not is_served(name):
        raise LookupError("it is not in the proxy's model_list")
    return name


async def may_call(key: Any, model: str) -> bool:
    """The proxy checked the key against the model that the caller asked for, and will not check again."""
    if (router := _router()) is None:
        return True
    # It can be imported only where the proxy's own packages are installed.
    from litellm.proxy.auth.fallback_model_access import is_model_authorized_for_token

    return bool(await is_model_authorized_for_token(model=model, valid_token=key, llm_router=router))


def stable_id(response_id: str) -> str:
    """The proxy encrypts a response's id, differently each time that it sends it."""
    if _router() is None:
        return response_id
    from litellm.proxy.hooks.responses_id_security import decrypted_response_id

    return str(decrypted_response_id(response_id))


def guards_stream(request: Mapping[str, Any]) -> bool:
    """Whether a guardrail reads the reply as it streams. What it masks or blocks, LiteLLM can still log."""
    return bool(request.get("stream")) and any(
        isinstance(each, CustomGuardrail)
        and each.should_run_guardrail(request, GuardrailEventHooks.post_call)
        for each in litellm.callbacks
    )
