"""Programs that use LiteLLM. Each is a process of its own, as its import is slow and has side effects."""

import asyncio
import os
import sys
import uuid
from contextlib import suppress
from copy import deepcopy

HI = [{"role": "user", "content": "Hi"}]
CALL = {"id": "call_0123456789abcdef", "type": "function", "function": {"name": "find", "arguments": "{}"}}
AFTER_A_TOOL = [
    {"role": "user", "content": "Mine is 123-45-6789"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": CALL["id"], "content": "Found 123-45-6789"},
]


def stay_local():
    """LiteLLM fetches these files unless told not to. Any try to leave this machine ends the process."""
    for name in (
        "MODEL_COST_MAP",
        "ANTHROPIC_BETA_HEADERS",
        "AUTOROUTER_PRESETS",
        "BLOG_POSTS",
        "POLICY_TEMPLATES",
    ):
        os.environ[f"LITELLM_LOCAL_{name}"] = "True"
    # In any other mode it reads the developer's .env.
    os.environ |= {"LITELLM_MODE": "PRODUCTION", "HF_HUB_OFFLINE": "1"}

    def check(event, args):
        if event == "socket.getaddrinfo" or (event == "socket.connect" and isinstance(args[1], tuple)):
            host = args[0] if event == "socket.getaddrinfo" else args[1][0]
            if host not in ("127.0.0.1", b"127.0.0.1"):
                print(f"LiteLLM tried to reach {host}", file=sys.stderr, flush=True)
                os._exit(1)

    sys.addaudithook(check)


def deployments(url):
    return [
        {
            "model_name": name,
            "litellm_params": {"model": f"openai/{name}-1", "api_base": url, "api_key": "own"},
        }
        for name in ("primary", "spare", "broken", "flaky")
    ]


def proxy(config, port):
    import uvicorn

    os.environ["CONFIG_FILE_PATH"] = config
    uvicorn.run("litellm.proxy.proxy_server:app", host="127.0.0.1", port=int(port), loop="asyncio")


def library(url):
    import litellm

    from metamesh.integrations import litellm as integration
    from metamesh.integrations.attachment import shared_client

    callback = integration.callback
    litellm.callbacks = [callback]
    # No failure is published by the passing of time, unless a step below says so.
    integration.FALLBACK_WAIT = integration.RETRY_WAIT = 3600
    own = {"api_base": url, "api_key": "own", "max_retries": 0, "metadata": {"agent_name": "script"}}
    own |= {"input_cost_per_token": 1, "output_cost_per_token": 2}
    router = litellm.Router(deployments(url), num_retries=0, disable_cooldowns=True)

    async def sent(agent, events):
        """LiteLLM logs from a queue, after it has answered."""
        for _ in range(6000):
            if shared_client(agent).stats.sent >= events:
                return
            await asyncio.sleep(0.01)
        raise AssertionError(f"{agent} sent {shared_client(agent).stats.sent} events of {events}")

    async def as_the_proxy_does(agent, **more):
        """The proxy's own packages are too many for each test run: `make test-litellm` runs it."""
        metadata = {"user_api_key_alias": agent, "user_api_key_request_route": "/chat/completions"}
        data = {"model": "primary", "messages": HI, "metadata": metadata, "litellm_call_id": uuid.uuid4().hex}
        data = await callback.async_pre_call_hook({"key_alias": agent}, None, data | more, "acompletion")
        await router.acompletion(**data)

    async def main():
        litellm.turn_off_message_logging = True
        await as_the_proxy_does("private")
        litellm.turn_off_message_logging = False
        await as_the_proxy_does("private", messages=AFTER_A_TOOL, **{"no-log": True})
        litellm.completion("openai/primary-1", HI, **own)
        await sent("script", 3)
        [_ async for _ in await litellm.acompletion("openai/primary-1", HI, stream=True, **own)]
        await sent("script", 6)
        await litellm.aresponses("Hi", "openai/primary-1", **own)
        await sent("script", 9)
        for agent, events in [("healthy", 3), ("switched", 4), ("misled", 4)]:
            # A first request waits only a second for its standing actions, which a busy machine can miss.
            while agent != "healthy" and not shared_client(agent).standing_actions():
                await asyncio.sleep(0.01)
            await as_the_proxy_does(agent)
            await sent(agent, events)

        routed = {"messages": HI, "metadata": {"agent_name": "routed"}}
        routed |= {"user": "ann", "litellm_session_id": "chat-1"}
        await router.acompletion("flaky", num_retries=3, **deepcopy(routed))
        await sent("routed", 3)
        await router.acompletion("broken", fallbacks=["spare"], **deepcopy(routed))
        await sent("routed", 6)
        litellm.cache = litellm.Cache()
        for events in (9, 9):
            await router.acompletion("primary", caching=True, **deepcopy(routed))
            await sent("routed", events)
        integration.FALLBACK_WAIT = 0
        with suppress(litellm.InternalServerError):
            await router.acompletion("broken", num_retries=2, **deepcopy(routed))
        await sent("routed", 11)
        # This failure is still waiting for another try when the program ends.
        with suppress(litellm.InternalServerError):
            await litellm.acompletion("openai/broken-1", HI, **own)

    asyncio.run(main())


if __name__ == "__main__":
    stay_local()
    globals()[sys.argv[1]](*sys.argv[2:])
