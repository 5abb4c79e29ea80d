"""The faults, each with what it does to the servers, the workers or the messages."""

import asyncio
import json
import random
import signal
from collections.abc import Awaitable, Callable
from zlib import crc32

from benchmarks.chaos.ledger import Key
from benchmarks.chaos.trial import RATING, Fault, Trial, as_sent
from benchmarks.chaos.workload import RATED, Event
from metamesh.events.codec import MAX_EVENT_BYTES, Outgoing
from metamesh.events.subjects import event_subject
from metamesh.runtime.settings import DAY, DeliverySettings
from tests.scripted_model import Reply

Strike = Callable[[Trial], Awaitable[None]]

OUTAGE = 180
YEAR = 365 * DAY


def kill_workers(times: int) -> Strike:
    async def strike(trial: Trial) -> None:
        async def keep_killing(group: tuple[str, ...]) -> None:
            for _ in range(times):
                await asyncio.sleep(trial.random.uniform(0, 4))
                await trial.remove(group, kill=True)
                await trial.add(group)

        await asyncio.gather(*map(keep_killing, trial.groups))

    return strike


async def pause_replicas(trial: Trial) -> None:
    await asyncio.gather(*map(trial.add, trial.groups))
    for turn in range(2):
        paused = [replicas[turn] for replicas in trial.replicas.values()]
        for process in paused:
            await asyncio.sleep(trial.random.uniform(0, 0.5))
            process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(1.5 * DeliverySettings().ack_wait)
        for process in paused:
            process.send_signal(signal.SIGCONT)


async def scale_out_and_in(trial: Trial) -> None:
    for change in (trial.add, trial.add, trial.remove, trial.remove):
        await asyncio.gather(*map(change, trial.groups))
        await asyncio.sleep(4)


async def restart_in_turn(trial: Trial) -> None:
    for group in trial.groups:
        await trial.add(group)
        await trial.remove(group)


def kill_server(name: str, down: float, times: int = 1) -> Strike:
    async def strike(trial: Trial) -> None:
        server = getattr(trial.mesh, name)
        for _ in range(times):
            await asyncio.sleep(trial.random.uniform(1, 4))
            server.stop(kill=True)
            await asyncio.sleep(down)
            await asyncio.to_thread(server.start)

    return strike


async def fill_redis(trial: Trial) -> None:
    await trial.mesh.database.run([("CONFIG", "SET", "maxmemory", 1)])
    await asyncio.sleep(30)
    await trial.mesh.database.run([("CONFIG", "SET", "maxmemory", 0)])


async def kill_leader(trial: Trial) -> None:
    await trial.mesh.nats.kill_leader(trial.mesh.bus)


def break_model(reply: Reply) -> Strike:
    async def strike(trial: Trial) -> None:
        trial.model.script = lambda _: reply
        await asyncio.sleep(30)
        # Outputs that need no model must not wait for it.
        await asyncio.gather(asyncio.sleep(30), asyncio.wait_for(trial.probe(), 10))
        trial.model.script = lambda _: RATING

    return strike


def twice(events: list[Event], draw: random.Random) -> list[Outgoing]:
    return as_sent(events + events, draw)


def shuffled(events: list[Event], draw: random.Random) -> list[Outgoing]:
    return as_sent(draw.sample(events, len(events)), draw)


def wrong_clocks(events: list[Event], draw: random.Random) -> list[Outgoing]:
    """Each agent's clock is a year ahead or a year behind, or has one replica that is."""

    def error(event: Event) -> int:
        habit = crc32(event["agent_name"].encode()) % 3
        return (1, -1, draw.choice((0, 0, 1, -1)))[habit] * YEAR

    return as_sent([event | {"timestamp": event["timestamp"] + error(event)} for event in events], draw)


def _padded(event: Event, size: int) -> bytes:
    body = json.dumps(event | {"padding": ""}).encode()
    return body[:-2] + b"x" * (size - len(body)) + b'"}'


def _bad_body(event: Event, draw: random.Random) -> bytes:
    # Few, as each takes a megabyte.
    if draw.random() < 0.02:
        return _padded(event, MAX_EVENT_BYTES + 1)
    return draw.choice(
        (
            b"not JSON",
            b'{"agent_name": "\xff\xfe"}',
            json.dumps(event | {"agent_name": ["a"], "timestamp": {}}).encode(),
            json.dumps(event | {"timestamp": float("nan"), "confidence": float("nan")}).encode(),
            json.dumps(event).encode()[:-1] + b', "deep": ' + b"[" * 10_000 + b"]" * 10_000 + b"}",
        )
    )


def with_bad_messages(events: list[Event], draw: random.Random) -> list[Outgoing]:
    messages = []
    for event, message in zip(events, as_sent(events, draw), strict=True):
        large = draw.random() < 0.002
        messages.append(message._replace(body=_padded(event, MAX_EVENT_BYTES)) if large else message)
        if draw.random() < 1 / 9:
            subject = event_subject(event["type"])
            messages.append(Outgoing(subject, _bad_body(event, draw), f"bad-{draw.getrandbits(64)}"))
    return messages


def _too_old(key: Key, found: int, expected: int) -> bool:
    """A year-old detection gets no action, and a year-old recall is outside the 30 days."""
    return key[0] in ("action", "recalls") and found < expected


def _truly_blind(key: Key, found: int, _: int) -> bool:
    """With no model, the rated agent's confidences are null, and saying so once is right."""
    return key[0] in ("detection", "action") and key[1] == RATED and found == 1


UNDISTURBED = Fault("undisturbed")
FAULTS = (
    Fault("every worker killed, three times", kill_workers(3), seconds=50),
    Fault("replicas paused past their leases", pause_replicas, seconds=60),
    Fault("scaled from 1 to 3 replicas and back", scale_out_and_in, seconds=60),
    Fault("rolling restart", restart_in_turn),
    Fault("Redis killed, three times", kill_server("redis", 1, times=3)),
    Fault("Redis down for three minutes", kill_server("redis", OUTAGE), seconds=OUTAGE + 30),
    Fault("Redis out of memory", fill_redis, seconds=45),
    Fault("NATS killed, three times", kill_server("nats", 1, times=3)),
    Fault("NATS down for three minutes", kill_server("nats", OUTAGE), seconds=OUTAGE + 30),
    Fault("stream leader killed", kill_leader, clustered=True),
    Fault("every event twice", garble=twice),
    Fault("events reordered", garble=shuffled, window=10),
    Fault("clocks a year wrong", garble=wrong_clocks, excused=_too_old),
    Fault("one message in ten bad", garble=with_bad_messages),
    Fault("model hanging for a minute", break_model(Reply(delay=600)), seconds=75, excused=_truly_blind),
    Fault(
        "model answering 429 for a minute",
        break_model(Reply(status=429, headers={"Retry-After": 5})),
        seconds=75,
        excused=_truly_blind,
    ),
)
