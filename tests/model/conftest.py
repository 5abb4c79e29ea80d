"""A real, tiny model behind an OpenAI-compatible server. It tests plumbing, and shows nothing of quality."""

import os
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from metamesh_services.cli.servers import free_port
from tests.scripted_model import Reply, ScriptedModel

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROGRAM = Path(__file__).parents[2] / ".venv-model" / "bin" / "transformers"
# The first start downloads the model.
START_TIMEOUT = 900


def pytest_collection_modifyitems(items):
    for item in items:
        if "real_model" in item.fixturenames:
            item.add_marker(pytest.mark.timeout(START_TIMEOUT + 600))


def _wait_for_a_reply(process, url, log):
    request = {"model": NAME, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    deadline = time.monotonic() + START_TIMEOUT
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            reply = httpx.post(f"{url}/chat/completions", json=request, timeout=START_TIMEOUT)
            if reply.is_success:
                return
            break
        time.sleep(0.5)
    pytest.fail(f"the model server did not answer:\n{log.read_text()[-3000:]}")


@pytest.fixture(scope="session")
def real_model(tmp_path_factory):
    """Has `name` and `url`."""
    if not PROGRAM.exists():
        pytest.fail("run `make test-model`, which installs the model server")
    port, log = free_port(), tmp_path_factory.mktemp("model") / "server.log"
    command = [PROGRAM, "serve", NAME, "--host", "127.0.0.1", "--port", str(port)]
    # On a busy machine, threads that spin waiting for each other are many times slower than one.
    options = {"env": os.environ | {"OMP_NUM_THREADS": "1"}, "start_new_session": True}
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, **options)
    try:
        url = f"http://127.0.0.1:{port}/v1"
        _wait_for_a_reply(process, url, log)
        yield SimpleNamespace(name=NAME, url=url)
    finally:
        # The model runs in a child of the server.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def coached(real_model):
    """Starts a relay that shows the model pairs of prompt and reply first, without which it writes no JSON.

    The model's replies pass through untouched, and their texts are kept in the relay's `replies`.
    """

    def start(*examples):
        turns = [
            {"role": role, "content": text}
            for pair in examples
            for role, text in zip(("user", "assistant"), pair, strict=True)
        ]

        def forward(request):
            *instructions, prompt = request["messages"]
            asked = {
                "model": real_model.name,
                "messages": [*instructions, *turns, prompt],
                "max_tokens": request["max_completion_tokens"],
            }
            reply = httpx.post(f"{real_model.url}/chat/completions", json=asked, timeout=START_TIMEOUT)
            relay.replies.append(reply.json()["choices"][0]["message"]["content"])
            return Reply(raw=reply.content)

        relay = relays.enter_context(ScriptedModel(forward))
        relay.replies = []
        return relay

    with ExitStack() as relays:
        yield start
