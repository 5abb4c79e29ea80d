"""Today's code beside the first release's, in the same rounds. It needs the git history."""

import io
import subprocess
import tarfile
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from statistics import median

from benchmarks.speed.answers import Pool
from benchmarks.speed.fleet import Fleet
from benchmarks.speed.rig import (
    AGENT_COUNT,
    Figure,
    command,
    drain_seconds,
    send,
    servers,
    warm_up_with_outputs,
)
from benchmarks.speed.throughput import ratio
from metamesh.runtime.database import FORMAT_KEY
from tests.harness import TestMesh

RELEASE = "8e66406"
UP, OUTPUTS = command("up"), 15_000


async def make_blank(mesh: TestMesh) -> None:
    """The release refuses what today's code has made."""
    for stream in await mesh.bus.jetstream.streams_info():
        await mesh.bus.jetstream.delete_stream(stream.config.name)
    await mesh.database.run([("DEL", FORMAT_KEY)])


@contextmanager
def released_code() -> Iterator[str]:
    """The PYTHONPATH under which a process runs the release."""
    archive = subprocess.run(
        ["git", "archive", RELEASE, "shared", "services"], capture_output=True, check=True
    )
    with tempfile.TemporaryDirectory() as tree, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tree, filter="data")
        yield f"{tree}/shared:{tree}/services"


async def against_release(rounds: int, pools: list[Pool]) -> AsyncIterator[Figure]:
    with released_code() as path:
        released = ["env", f"PYTHONPATH={path}", *UP]
        async with servers() as old, servers() as new:
            await make_blank(old)
            sides = [(old, Fleet(AGENT_COUNT, pools), released, []), (new, Fleet(AGENT_COUNT, pools), UP, [])]
            for mesh, fleet, up, _ in sides:
                await warm_up_with_outputs(mesh, fleet, up)
            for mesh, fleet, up, rates in sides * rounds:
                await send(mesh, fleet.outputs(OUTPUTS))
                rates.append(OUTPUTS / await drain_seconds(mesh, up))
    yield Figure("release 0.1.0 under `up`, outputs", f"{median(sides[0][3]):,.0f}/s")
    yield ratio("the whole mesh under `up`, outputs", sides[1][3], sides[0][3], "the release", 1.5)
