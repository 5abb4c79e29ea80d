"""Stands in for the proxy's database of keys, as its `custom_auth`."""

from litellm.proxy._types import UserAPIKeyAuth

KEYS = {
    "sk-only-for-this-test-admin": {"user_role": "proxy_admin"},
    "sk-only-for-this-test-unnamed": {},
    "sk-only-for-this-test-billing": {"key_alias": "billing"},
    "sk-only-for-this-test-team": {"key_alias": "team", "metadata": {"metamesh_agents": ["team-*"]}},
    "sk-only-for-this-test-limited": {"key_alias": "limited", "models": ["primary"]},
}


async def check(request, api_key):
    return UserAPIKeyAuth(api_key=api_key, **KEYS[api_key])
