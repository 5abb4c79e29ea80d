"""Programs that use LiteLLM. Each is a process of its own, as its import is slow and has side effects."""

import asyncio
import os
import sys
import uuid

HI = [{"role": "user", "content": "Hi"}]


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
        for name in ("primary", "spare", "broken")
    ]


def proxy(config, port):
    import uvicorn

    os.environ["CONFIG_FILE_PATH"] = config
    uvicorn.run("litellm.proxy.proxy_server:app", host="127.0.0.1", port=int(port), loop="asyncio")


def library(url):
    import litellm

    from metamesh.integrations.litellm import callback
    from metamesh.integrations.run import shared_client

    litellm.callbacks = [callback]
    own = {"api_base": url, "api_key": "own", "max_retries": 0, "metadata": {"agent_name": "script"}}
    router = litellm.Router(deployments(url), num_retries=0)

    async def sent(agent, events):
        """LiteLLM logs from a queue, after it has answered."""
        while shared_client(agent).stats.sent < events:
            await asyncio.sleep(0.01)

    async def as_the_proxy_does(agent):
        """The proxy's own packages are too many for each test run: `make test-litellm` runs it."""
        metadata = {"user_api_key_alias": agent, "user_api_key_request_route": "/chat/completions"}
        data = {"model": "primary", "messages": HI, "metadata": metadata, "litellm_call_id": uuid.uuid4().hex}
        await router.acompletion(**await callback.async_pre_call_hook(None, None, data, "acompletion"))

    async def main():
        litellm.turn_off_message_logging = True
        await as_the_proxy_does("private")
        litellm.turn_off_message_logging = False
        litellm.completion("openai/primary-1", HI, **own)
        await sent("script", 3)
        [_ async for _ in await litellm.acompletion("openai/primary-1", HI, stream=True, **own)]
        await sent("script", 6)
        await litellm.aresponses("Hi", "openai/primary-1", **own)
        await sent("script", 9)
        try:
            await litellm.acompletion("openai/broken-1", HI, **own)
        except litellm.InternalServerError:
            await sent("script", 11)
        for agent, events in [("healthy", 3), ("switched", 4), ("misled", 4)]:
            await as_the_proxy_does(agent)
            await sent(agent, events)

    asyncio.run(asyncio.wait_for(main(), 60))


if __name__ == "__main__":
    stay_local()
    globals()[sys.argv[1]](*sys.argv[2:])
