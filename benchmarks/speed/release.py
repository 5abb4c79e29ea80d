"""Today's code beside the first release's, in the same rounds. It needs the git history."""

import io
import subprocess
import tarfile
import tempfile
from collections.abc import AsyncIterator

from benchmarks.speed.fleet import Fleet
from benchmarks.speed.rig import AGENT_COUNT, Figure, drain_seconds, send, servers, warm_up
from benchmarks.speed.throughput import EVENTS, WATCHDOG, ratio
from metamesh.runtime.database import FORMAT_KEY
from tests.harness import TestMesh

RELEASE = "8e66406"


async def _make_blank(mesh: TestMesh) -> None:
    """The release refuses what today's code has made."""
    for stream in await mesh.bus.jetstream.streams_info():
        await mesh.bus.jetstream.delete_stream(stream.config.name)
    await mesh.database.run([("DEL", FORMAT_KEY)])


async def against_release(rounds: int) -> AsyncIterator[Figure]:
    archive = subprocess.run(
        ["git", "archive", RELEASE, "shared", "services"], capture_output=True, check=True
    )
    with tempfile.TemporaryDirectory() as tree, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tree, filter="data")
        released = ["env", f"PYTHONPATH={tree}/shared:{tree}/services", *WATCHDOG]
        async with servers() as old, servers() as new:
            await _make_blank(old)
            sides = [(old, Fleet(AGENT_COUNT), released, []), (new, Fleet(AGENT_COUNT), WATCHDOG, [])]
            for mesh, fleet, command, _ in sides:
                await warm_up(mesh, fleet, command)
            for mesh, fleet, command, rates in sides * (2 * rounds + 1):
                await send(mesh, fleet.confidences(EVENTS))
                rates.append(EVENTS / await drain_seconds(mesh, command))
    yield ratio("one watchdog, confidence events", sides[1][3], sides[0][3], "the first release", 1)
