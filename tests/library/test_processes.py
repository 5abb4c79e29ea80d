"""The client in a process that forks, or handles signals."""

import asyncio
import subprocess
import sys

import pytest

from metamesh.questions.base import Page
from metamesh.questions.recovery import STANDING
from tests.library.actions import action, answer_standing


async def run(mesh, script):
    command = [sys.executable, "-c", f"import os, sys\nfrom metamesh import SyncClient\n{script}"]
    output = await asyncio.to_thread(subprocess.check_output, command, env=mesh.environment(), timeout=120)
    return output.decode().split()


async def test_a_script_that_forks_and_never_closes_loses_nothing(mesh):
    script = """
client = SyncClient("bot")
client.task("before")
if child := os.fork():
    os.waitpid(child, 0)
client.task("parent" if child else "child")
"""
    await run(mesh, script)
    assert sorted(task["text"] for task in await mesh.events("task")) == ["before", "child", "parent"]


async def test_a_forked_child_follows_a_standing_switch_at_once(mesh):
    await answer_standing(mesh, [action("switch_model", params={"model": "spare"})])
    script = """
client = SyncClient("bot", model="primary")
client.ready(60)
if child := os.fork():
    sys.exit(os.waitpid(child, 0)[1])
print(client.current_model())
"""
    assert await run(mesh, script) == ["spare"]


async def test_a_forked_child_that_never_publishes_hears_of_a_later_switch(mesh):
    asked = []

    async def reply(message):
        standing = [action("switch_model", params={"model": "spare"})] if asked else []
        asked.append(message)
        await message.respond(Page(items=standing).model_dump_json().encode())

    await mesh.bus.client.subscribe(STANDING.subject, cb=reply)
    await mesh.bus.client.flush()
    script = """
import time
client = SyncClient("bot", model="primary")
client.ready(60)
if child := os.fork():
    sys.exit(os.waitpid(child, 0)[1])
deadline = time.monotonic() + 60
while client.current_model() == "primary" and time.monotonic() < deadline:
    time.sleep(0.01)
print(client.current_model())
"""
    assert await run(mesh, script) == ["spare"]


async def test_the_threads_of_a_forked_child_share_one_connection_and_count_right(mesh):
    script = """
import threading
from metamesh.agent.link import Connection
client = SyncClient("bot")
client.ready(60)
if child := os.fork():
    sys.exit(os.waitpid(child, 0)[1])
made, connect = [], Connection.connect
Connection.connect = lambda self, **options: made.append(self) or connect(self, **options)
sys.setswitchinterval(1e-6)
together = threading.Barrier(8)
def publish():
    together.wait()
    for number in range(50):
        client.output(number)
threads = [threading.Thread(target=publish) for _ in range(8)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
sys.setswitchinterval(0.005)
client.flush(60)
print(len(made), client.stats.sent, client.stats.buffered, client.stats.dropped)
"""
    assert await run(mesh, script) == ["1", "400", "0", "0"]
    assert len(await mesh.events("output")) == 400


async def test_a_signal_handler_can_publish_and_flush_at_any_line_of_a_publish(mesh):
    script = """
import signal
client = SyncClient("bot")
client.ready(60)
flushed = []
def handle(*_):
    client.output("from the handler", run_id="r")
    flushed.append(client.flush(60))
def interrupt(frame, event, _):
    if frame.f_code.co_filename.endswith(("outbox.py", "inbox.py", "link.py")):
        signal.raise_signal(signal.SIGUSR1)
        return interrupt
signal.signal(signal.SIGUSR1, handle)
sys.settrace(interrupt)
client.output("interrupted", run_id="r")
sys.settrace(None)
client.flush(60)
print(len(flushed) > 20, all(flushed), client.stats.sent == len(flushed) + 1)
"""
    assert await run(mesh, script) == ["True"] * 3


CHILDREN = """
import ctypes, multiprocessing, signal, sys
from concurrent.futures import ProcessPoolExecutor
from metamesh import SyncClient

client = SyncClient("bot")

def work(name):
    client.task(name)

def block(published):
    client.task("terminated")
    published.set()
    # As native code can, this keeps the main thread from running a handler.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    ctypes.CDLL(None).sleep(600)

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    child = context.Process(target=work, args=["process"])
    child.start()
    child.join()
    with ProcessPoolExecutor(1, context) as executor:
        executor.submit(work, "executor").result()
    with context.Pool(2) as pool:
        pool.map(work, ["pool"] * 4)
    published = context.Event()
    child = context.Process(target=block, args=[published])
    child.start()
    published.wait()
    child.terminate()
    child.join()
"""


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
async def test_the_events_of_a_multiprocessing_child_arrive_however_it_ends(mesh, tmp_path, method):
    (program := tmp_path / "program.py").write_text(CHILDREN)
    command = [sys.executable, program, method]
    await asyncio.to_thread(subprocess.run, command, env=mesh.environment(), timeout=120, check=True)
    tasks = [task["text"] for task in await mesh.events("task")]
    assert tasks == ["process", "executor", *["pool"] * 4, "terminated"]
