"""Runs the Python examples in the README and the docs against a real mesh, with no hosted model.

A page's examples run in order in one namespace. A comment `# > text` is a line that must be printed.
"""

import asyncio
import re
import subprocess
import sys
from pathlib import Path

import pydantic_ai.models
import pytest
from pydantic_ai.models.test import TestModel as CannedModel

import metamesh
from metamesh.agent import publisher
from metamesh.events.codec import Outgoing
from metamesh.questions.base import STATEFUL_WORKERS
from tests.harness import eventually
from tests.integrations.agents import LangChain

ROOT = Path(__file__).parent.parent
REPLY = "Within 30 days. Confidence: 0.9"


def examples(page):
    """Each block, padded so that a traceback gives the page's own line numbers."""
    text = page.read_text()
    blocks = re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in blocks]


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if examples(page)]


@pytest.fixture
def _no_hosted_model(monkeypatch):
    def infer_model(model, *_, **__):
        return CannedModel(custom_output_text=REPLY) if isinstance(model, str) else model

    monkeypatch.setattr(pydantic_ai.models, "ALLOW_MODEL_REQUESTS", False)
    monkeypatch.setattr(pydantic_ai.models, "infer_model", infer_model)
    monkeypatch.setattr("metamesh.confidence.rating.connect", infer_model)
    monkeypatch.setattr(
        "langchain.agents.factory.init_chat_model", lambda *_, **__: LangChain.model(lambda _: REPLY)
    )


@pytest.mark.usefixtures("_no_hosted_model")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
async def test_the_examples_run_and_print_what_they_say(page, mesh, monkeypatch, capsys, caplog):
    monkeypatch.setenv("METAMESH_NATS_URL", mesh.nats.url)
    await mesh.start(*STATEFUL_WORKERS)

    def run_page():
        namespace = {"__name__": "__main__"}
        try:
            for source in examples(page):
                exec(compile(source, str(page), "exec"), namespace)
                printed = [line for line in capsys.readouterr().out.splitlines() if '"event":' not in line]
                if expected := re.findall(r"^ *# > (.*)", source, re.MULTILINE):
                    assert printed == expected
        finally:
            publisher._close_all()

    await asyncio.to_thread(run_page)
    assert [record.message for record in caplog.records if record.name == "metamesh"] == []
    await mesh.settle()
    assert await mesh.events("deadletter") == []


async def test_the_faststream_app_of_the_docs_gives_the_watchdog_a_signal_and_outlasts_junk(mesh, tmp_path):
    (source,) = [each for page in PAGES for each in examples(page) if "FastStream(broker)" in each]
    (tmp_path / "citations.py").write_text(source)
    await mesh.start("scorer", "watchdog")
    stream = (await mesh.bus.jetstream.stream_info("METAMESH")).config
    await mesh.bus.send([Outgoing("metacognition.output", b"{")])
    answers = ["See https://example.com/returns."] * 100 + ["Trust me."] * 30
    await mesh.publish(
        *({"type": "output", "agent_name": "a", "id": f"o{n}", "output": a} for n, a in enumerate(answers))
    )
    command = [sys.executable, "-m", "faststream", "run", "citations:app"]
    mesh.processes.append(subprocess.Popen(command, cwd=tmp_path, env=mesh.environment()))

    async def regressed():
        return "score:cites" in [each["signal"] for each in await mesh.events("detection")]

    await eventually(regressed)
    await mesh.settle()
    assert [each["score"] for each in await mesh.events("outcome")] == [1] * 100 + [0] * 30
    assert (await mesh.bus.jetstream.stream_info("METAMESH")).config == stream


def test_the_docs_list_exactly_the_public_names():
    table = (ROOT / "docs" / "library.md").read_text().partition("## Public names")[2]
    cells = [row.split("|")[1] for row in table.splitlines() if row.startswith("|")]
    assert sorted(re.findall(r"`(\w+)`", " ".join(cells))) == metamesh.__all__
    assert all(getattr(metamesh, name).__name__ == name for name in metamesh.__all__)
