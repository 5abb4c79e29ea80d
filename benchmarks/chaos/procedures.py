"""The operator's procedures in docs/operations.md, followed step by step under load."""

import asyncio
import json
import shutil
import subprocess
from pathlib import Path

from nats.aio.client import Client

from benchmarks.chaos.trial import Fault, Trial
from benchmarks.chaos.workload import TICKS
from benchmarks.speed.release import make_blank, released_code
from metamesh_services.cli.servers import redis_server
from metamesh_services.scorer.account import GRACE
from tests.harness import eventually, patiently

# A stream's description of itself, and the chunks of its archive.
Snapshot = tuple[dict[str, object], list[bytes]]


async def _api(client: Client, subject: str, body: bytes) -> dict:
    reply = json.loads((await client.request(subject, body, 30)).data or b"{}")
    assert "error" not in reply, reply
    return reply


async def _snapshot(client: Client, stream: str) -> Snapshot:
    """JetStream's snapshot of a stream with its consumers, which is what `nats account backup` saves."""
    inbox, chunks = await client.subscribe(client.new_inbox()), []
    request = json.dumps({"deliver_subject": inbox.subject}).encode()
    reply = await _api(client, f"$JS.API.STREAM.SNAPSHOT.{stream}", request)
    while (chunk := await inbox.next_msg(30)).data:
        chunks.append(chunk.data)
        if chunk.reply:
            await chunk.respond(b"")
    return {"config": reply["config"], "state": reply["state"]}, chunks


async def _restore_stream(client: Client, stream: str, snapshot: Snapshot) -> None:
    description, chunks = snapshot
    reply = await _api(client, f"$JS.API.STREAM.RESTORE.{stream}", json.dumps(description).encode())
    for chunk in (*chunks, b""):
        await _api(client, reply["deliver_subject"], chunk)


def _redis_cli(port: int, *words: object) -> str:
    command = ["redis-cli", "-p", str(port), *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


async def _restore_redis(directory: Path, port: int, rdb: Path) -> None:
    directory.mkdir()
    shutil.copy(rdb, directory / "dump.rdb")
    with redis_server(directory, "--appendonly", "no", port=port):
        _redis_cli(port, "CONFIG", "SET", "appendonly", "yes")
        written = {"aof_rewrite_in_progress:0", "aof_rewrite_scheduled:0"}
        await eventually(lambda: written <= set(_redis_cli(port, "INFO", "persistence").split()))


async def _back_up_and_restore(trial: Trial) -> None:
    mesh, rdb = trial.mesh, trial.mesh.directory / "metamesh.rdb"
    await asyncio.sleep(8)
    await asyncio.gather(*map(trial.remove, trial.groups))
    await asyncio.sleep(3)
    # A restore loses what was published after the backup, so here nothing is.
    async with trial.holding_load():
        _redis_cli(mesh.redis.port, "--rdb", rdb)
        names = [stream.config.name for stream in await mesh.bus.jetstream.streams_info()]
        snapshots = {name: await _snapshot(mesh.bus.client, name) for name in names}
        await asyncio.gather(*map(trial.add, trial.groups))
        await mesh.settle()
        await asyncio.gather(*(trial.remove(group, kill=True) for group in trial.groups))
        for server in (mesh.nats, mesh.redis):
            server.stop(kill=True)
            shutil.rmtree(server.log.parent)
        await _restore_redis(mesh.redis.log.parent, mesh.redis.port, rdb)
        for server in (mesh.nats, mesh.redis):
            await asyncio.to_thread(server.start)
        assert await patiently(lambda: mesh.bus.jetstream.streams_info()) == []
        for name, snapshot in snapshots.items():
            await _restore_stream(mesh.bus.client, name, snapshot)
        await asyncio.gather(*map(trial.add, trial.groups))


async def _start_the_release(trial: Trial) -> None:
    await make_blank(trial.mesh)
    path = trial.stack.enter_context(released_code())
    released = [group for group in trial.groups if "judge" not in group]
    await asyncio.gather(*(trial.add(group, PYTHONPATH=path) for group in released))


async def _upgrade(trial: Trial) -> None:
    """The watchdog stops first, so that the workers have got unequally far. The agents go on publishing."""
    await asyncio.sleep(10)
    await trial.remove(("watchdog",))
    await asyncio.sleep(3)
    await asyncio.gather(*(trial.remove(group) for group in trial.groups if trial.replicas[group]))
    await asyncio.sleep(3)
    assert trial.tick < TICKS, "the load ended before the upgrade did"
    await asyncio.gather(*map(trial.add, trial.groups))
    await trial.probe()
    # An outcome waits this long for an output that the release did not score.
    await asyncio.sleep(GRACE + 5)


PROCEDURES = (
    Fault("backup, loss of both servers and restore", _back_up_and_restore, seconds=45, holds_load=True),
    Fault("upgrade from release 0.2.0", _upgrade, seconds=45, holds_load=True, start=_start_the_release),
)
