"""Strikes at random, for as long as a large load lasts: at each replica's network, and at the processes."""

import asyncio
import random
import signal
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from math import ceil

from benchmarks.chaos.crowd import EVENTS_PER_AGENT
from benchmarks.chaos.trial import Fault, Trial
from benchmarks.chaos.workload import TICKS
from metamesh_services.cli.wiring import WORKERS
from tests.harness import eventually
from tests.proxy import Proxy

REPLICAS = 2
# How often each kind of strike falls.
ROUNDS = 2
EVENTS_PER_SECOND = 1500
# Longer than a lease and each client's own timeout.
LONGEST = 20
PATIENCE = 900

# It gets the replica to strike, and for how many seconds.
Blow = Callable[[int, float], Awaitable[None]]


async def _reset(proxy: Proxy, seconds: float) -> None:
    """Again and again, so that some meet a handshake."""
    for _ in range(ceil(seconds)):
        proxy.reset()
        await asyncio.sleep(0.3)


async def _refuse(proxy: Proxy, seconds: float) -> None:
    port = proxy.port
    proxy.cut()
    await asyncio.sleep(seconds / 2)
    proxy.port = port


async def _black_hole(proxy: Proxy, seconds: float) -> None:
    proxy.hold()
    await asyncio.sleep(seconds)
    proxy.release()


async def _strand(proxy: Proxy, _: float) -> None:
    proxy.strand()


_PARTITIONS = {"reset": _reset, "refused": _refuse, "black hole": _black_hole, "stranded": _strand}


class Storm:
    def __init__(self) -> None:
        self.dealt: Counter[str] = Counter()
        self._networks: list[dict[str, Proxy]] = []

    async def start(self, trial: Trial) -> None:
        self._trial = trial
        for _ in range(REPLICAS):
            proxies = {name: Proxy(getattr(trial.mesh, name).port, name) for name in ("nats", "redis")}
            self._networks.append(
                {name: await trial.stack.enter_async_context(p) for name, p in proxies.items()}
            )
        self._processes = await asyncio.gather(*map(self._add, range(REPLICAS)))

    async def _add(self, replica: int):
        urls = {f"METAMESH_{name.upper()}_URL": each.url for name, each in self._networks[replica].items()}
        return await self._trial.add(WORKERS, **urls)

    async def _replace(self, replica: int, _: float, kill: bool) -> None:
        await self._trial.remove(WORKERS, kill, self._processes[replica])
        self._processes[replica] = await self._add(replica)

    async def _pause(self, replica: int, seconds: float) -> None:
        self._processes[replica].send_signal(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        self._processes[replica].send_signal(signal.SIGCONT)

    async def _kill_server(self, name: str, _: int, seconds: float) -> None:
        server = getattr(self._trial.mesh, name)
        server.stop(kill=True)
        await asyncio.sleep(seconds / 5)
        await asyncio.to_thread(server.start)

    async def _partition(self, server: str, kind: str, replica: int, seconds: float) -> None:
        await _PARTITIONS[kind](self._networks[replica][server], seconds)

    async def _deal(self, blows: Sequence[tuple[str, Blow]], draw: random.Random) -> None:
        """Each falls at a random place in the load, so a slow machine gets the same ones."""
        deck = [blow for _ in range(ROUNDS) for blow in draw.sample(blows, len(blows))]
        for tick, (name, blow) in zip(sorted(draw.sample(range(TICKS), len(deck))), deck, strict=True):
            while self._trial.tick < tick:
                await asyncio.sleep(0.05)
            self.dealt[name] += 1
            await blow(draw.randrange(REPLICAS), draw.uniform(1, LONGEST))

    async def strike(self, trial: Trial) -> None:
        """The three run side by side, so that faults overlap."""
        decks: list[list[tuple[str, Blow]]] = [
            [(f"{server} {kind}", partial(self._partition, server, kind)) for kind in _PARTITIONS]
            for server in ("nats", "redis")
        ]
        decks.append(
            [
                ("replica killed", partial(self._replace, kill=True)),
                ("replica restarted", partial(self._replace, kill=False)),
                ("replica paused", self._pause),
                *((f"{name} killed", partial(self._kill_server, name)) for name in ("nats", "redis")),
            ]
        )
        await asyncio.gather(*(self._deal(deck, random.Random(trial.random.random())) for deck in decks))
        # A probe would wait behind the backlog, and so time the machine.
        await eventually(lambda: trial.tick == TICKS, timeout=PATIENCE)
        await trial.mesh.settle(timeout=PATIENCE)
        # Until its own pings fail, NATS would send some of the ledger's questions down them.
        for network in self._networks:
            for proxy in network.values():
                proxy.close_stranded()
        await asyncio.sleep(3)

    def fault(self, events: int) -> Fault:
        return Fault(
            "strikes at random",
            self.strike,
            seconds=max(60, events / EVENTS_PER_SECOND),
            crowd=ceil(events / EVENTS_PER_AGENT),
            groups=[WORKERS],
            start=self.start,
            holds_load=True,
        )
