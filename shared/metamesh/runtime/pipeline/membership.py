"""Which replica owns which partitions of a worker.

Each replica renews a lease in Redis, and all share the partitions out among the live replicas by the same
rule. That only decides who works. Safety comes from the token of a claim, without which no commit passes.
"""

import random
import time
from collections.abc import Collection
from importlib.resources import files
from secrets import token_hex
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from metamesh.runtime.database import Script, past_maxmemory
from metamesh.runtime.pipeline.partition import Partition, read_outbox, read_position
from metamesh.runtime.pipeline.progress import Progress
from metamesh.runtime.store import PARTITIONS

if TYPE_CHECKING:
    from metamesh.runtime.worker import Worker

_RENEW = Script(files(__package__).joinpath("renew.lua").read_text())
_CLAIM = Script(files(__package__).joinpath("claim.lua").read_text())


class Membership:
    def __init__(self, worker: "Worker[Any]") -> None:
        self._worker, self._mesh, self._store, self._cache = worker, worker.mesh, worker.store, worker.cache
        self._replica = token_hex(8)
        self._keys = [self._store.fleet_key(name) for name in ("replicas", "leases", "progress")]
        # What Redis may have as this replica's. After an error that is more than it holds, and nobody else
        # can claim those until it has claimed and released them.
        self._in_my_name: set[int] = set()
        # The sequences after which, and up to which, its messages were last found evicted unread.
        self.lost = (0, 0)
        self._published: tuple[float, Progress | None] = 0.0, None

    async def rebalance(self) -> None:
        """Renew the lease, hand over what is now another's, and claim what is now this replica's."""
        held = self._cache.partitions
        lease = int(1000 * self._mesh.settings.delivery.ack_wait)
        progress = [
            word for n, p in held.items() for word in (n, f"{p.position.sequence} {p.saved.sequence}")
        ]
        ((listed, stored),) = await self._store.run(
            [_RENEW(self._keys, self._replica, lease, *self.lost, *progress)]
        )
        replicas = [name.decode() for name in listed]
        sharing = replicas[:1] if self._worker.has_one_owner else replicas
        share = {number for number in range(PARTITIONS) if sharing[number % len(sharing)] == self._replica}
        self._in_my_name |= share
        await self._claim(
            self._in_my_name - held.keys(), [name for name in replicas if name != self._replica]
        )
        await self._release(held.keys() - share)
        self._in_my_name = set(held)
        if self._worker.has_one_owner and len(held) < PARTITIONS:
            self._cache.drop_partitions(set(held))
        if replicas[0] == self._replica:
            await self._publish(
                Progress.of(self._worker.stream, dict(zip(stored[::2], stored[1::2], strict=True)))
            )

    async def _publish(self, progress: Progress) -> None:
        # Also after a reconnect, as NATS may have come back empty.
        if (current := (self._mesh.bus.connected_at, progress)) != self._published:
            await self._mesh.bus.send([progress.message(self._worker.name)])
            self._published = current

    async def _claim(self, numbers: Collection[int], others: list[str]) -> None:
        token, prefixes = token_hex(8), [self._store.prefixes[number] for number in numbers]
        keys = [[prefix + name for name in ("owner", "timers", "outbox")] for prefix in prefixes]
        replies = await self._store.run([_CLAIM(each, self._replica, token, *others) for each in keys])
        for number, prefix, reply in zip(numbers, prefixes, replies, strict=True):
            if not reply:
                continue
            stored, deaths, timers, outbox = reply
            partition = Partition(prefix, token, read_position(stored), read_position(stored), deaths)
            if outbox:
                await self._mesh.bus.send([message for entry in outbox for message in read_outbox(entry)])
                with past_maxmemory():
                    await self._store.run([partition.clear_outbox()])
            self._cache.partitions[number] = partition
            for member, due in zip(timers[::2], timers[1::2], strict=True):
                agent, name = member.decode().split(" ", 1)
                self._cache.timers.move(unquote(agent), name, float(due))

    async def _release(self, numbers: Collection[int]) -> None:
        if partitions := [self._cache.partitions[number] for number in numbers]:
            await self._cache.checkpoint((), partitions)
            await self._store.run([partition.release() for partition in partitions])
            self._cache.drop_partitions(numbers)

    async def leave(self) -> None:
        if held := self._cache.partitions:
            await self._cache.checkpoint((), list(held.values()))
            # So that its progress is known while it is down.
            await self.rebalance()
            await self._release(set(held))
        await self._store.run([("ZREM", key, self._replica) for key in self._keys[:2]])

    async def checkpoint_due(self, most_events: int, is_wary: bool) -> None:
        now, every = time.monotonic(), self._mesh.settings.delivery.checkpoint_every
        due = [
            p
            for p in self._cache.partitions.values()
            if p.due <= now or p.events >= most_events or (is_wary and p.saved.sequence < p.wary_until)
        ]
        stale = [p for p in due if p.changed or p.position != p.saved or not p.due]
        for partition in due:
            # The first interval is cut short at random, so that the partitions take turns.
            partition.due = now + every * (1 if partition.due else random.random())
        if stale:
            await self._cache.checkpoint((), stale)
