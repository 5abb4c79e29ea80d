"""The operator's procedures in docs/operations.md, followed step by step under load."""

import asyncio
import json
import random
import shutil
import subprocess
from pathlib import Path

from nats.aio.client import Client

from benchmarks.chaos.ledger import Key
from benchmarks.chaos.trial import Fault, Trial, as_sent
from benchmarks.chaos.workload import REFUSER, TICKS, Event
from benchmarks.speed.release import make_blank, released_code
from metamesh.events.codec import Outgoing
from metamesh_services.cli.servers import redis_server
from tests.harness import eventually, patiently

# A stream's description of itself, and the chunks of its archive.
Snapshot = tuple[dict[str, object], list[bytes]]
SIDE_BY_SIDE = 4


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
    await asyncio.gather(*(trial.add(group, PYTHONPATH=path) for group in trial.groups))


async def _upgrade(trial: Trial) -> None:
    first = [("recovery",), ("watchdog",)]
    for group in (*first, *(group for group in trial.groups if group not in first)):
        if group == ("watchdog",):
            await trial.remove(group)
            await asyncio.sleep(SIDE_BY_SIDE)
        # However long a start takes, load is left for the later ones.
        async with trial.holding_load():
            await trial.add(group)
        await asyncio.sleep(SIDE_BY_SIDE)
        if group != ("watchdog",):
            await trial.remove(group)
    assert trial.tick < TICKS, "the load ended before the upgrade did"
    # A retry would mostly hide that an old replica cannot read what a new one has stored.
    assert "an event failed" not in trial.mesh.logs(lines=100_000), "a worker failed on an event"


def _of_older_agents(events: list[Event], draw: random.Random) -> list[Outgoing]:
    return as_sent([event for event in events if event["agent_name"] != REFUSER], draw)


def _new_since_the_release(key: Key, found: int, _: int) -> bool:
    """The release measures no output, and was sent nothing by the agent that uses the new fields."""
    return not found and (key[0] == "measurement" or key[1] == REFUSER)


PROCEDURES = (
    Fault("backup, loss of both servers and restore", _back_up_and_restore, seconds=45, holds_load=True),
    Fault(
        "rolling upgrade from the first release",
        _upgrade,
        _of_older_agents,
        seconds=75,
        holds_load=True,
        excused=_new_since_the_release,
        start=_start_the_release,
    ),
)
