"""The scorer's state in Redis.

Each agent has two hashes. `outputs` holds the table's buckets and, under `account` and `task_kinds`, a
msgpack map each. `histories` holds each series' samples, after a version byte. Each shard has `judged`, the
agents with outcomes by when they last had one, and `unmatched`, a count.
"""

import time
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import msgpack
import msgspec

from metamesh.runtime.shard import Reads
from metamesh.runtime.store import Store
from metamesh.runtime.transaction import Transaction
from metamesh_services.scorer.account import Account
from metamesh_services.scorer.calibration import CalibrationMap
from metamesh_services.scorer.faults.habits import Habits
from metamesh_services.scorer.output_table import VERSION, OutputTable, Place
from metamesh_services.scorer.series import Certificate, Series
from metamesh_services.scorer.settings import ScorerSettings
from metamesh_services.scorer.tasks import TaskKinds

PARTS = OUTPUTS, HISTORIES = ("outputs", "histories")
ACCOUNT, TASK_KINDS = "account", "task_kinds"
GRACE_TIMER = "grace"

_pack = msgpack.Packer().pack
_unpack_habits = msgspec.msgpack.Decoder(Habits).decode
_unpack_kinds = msgspec.msgpack.Decoder(TaskKinds).decode


def reads(places: Iterable[Place] = (), task_kinds: bool = False) -> Reads:
    return {OUTPUTS: {ACCOUNT, *[TASK_KINDS] * task_kinds, *[place.bucket for place in places]}}


def _encode(account: Account) -> bytes:
    stored = {
        "outputs": account.table.outputs,
        "series": [
            (s.id, s.protocol, s.model, s.outcomes, s.fresh, s.map, s.ece, s.certificate, s.before_change)
            for s in account.series
        ],
        "changed": account.outputs_before_change,
        "next": account.next_series,
        "protocol": account.last_protocol,
        "unmatched": account.unmatched,
        "waiting": list(account.waiting.items()),
        # Packed apart, as a scorer of format 1 may run beside this one, and refuses a number as a key.
        "habits": msgspec.msgpack.encode(account.habits),
    }
    return _pack(stored)


def _series(stored: list[Any]) -> Series:
    id, protocol, model, outcomes, fresh, line, ece, *gate = stored
    # The first format ends before these.
    certificate, before_change = gate or (None, 0)
    line, certificate = line and CalibrationMap(*line), certificate and Certificate(*certificate)
    return Series(id, protocol, model, outcomes, fresh, line, ece, certificate, before_change)


class Accounts:
    def __init__(self, store: Store, settings: ScorerSettings) -> None:
        self._store, self._settings = store, settings
        self.max_error = lru_cache(maxsize=32_768)(settings.gate.max_error_for)

    def _decode(self, fields: dict[str, bytes]) -> Account:
        table = OutputTable(fields, 0, self._settings.keep_outputs, self._settings.keep_outputs_for)
        if not (packed := fields.get(ACCOUNT)):
            return Account(table)
        stored = msgpack.unpackb(packed)
        table.outputs = stored["outputs"]
        return Account(
            table,
            [_series(each) for each in stored["series"]],
            stored["next"],
            stored["protocol"],
            stored["unmatched"],
            dict(stored["waiting"]),
            _unpack_habits(stored["habits"]) if "habits" in stored else Habits(),
            stored.get("changed", 0),
        )

    def open(self, tx: Transaction[Any]) -> Account:
        account = self._decode(tx.loaded[OUTPUTS])
        if packed := tx.loaded[OUTPUTS].get(TASK_KINDS):
            account.task_kinds = _unpack_kinds(packed)
        return account

    async def meet_targets(self, accounts: Iterable[tuple[str, Account]]) -> None:
        """Test the stored outcomes against a `max_error` that is new to them, so that it applies at once."""
        due = [
            (name, series, max_error)
            for name, account in accounts
            if (max_error := self.max_error(name))
            for series in account.series
            if series.needs_certifying(max_error)
        ]
        if due:
            histories = await self.histories([(name, series) for name, series, _ in due])
            for (_, series, max_error), history in zip(due, histories, strict=True):
                series.certify(history, self._settings.calibration_window, max_error)

    async def save(self, opened: Sequence[tuple[Transaction[Any], Account]]) -> None:
        """Refit the maps that are due, which takes one more trip to Redis, and write everything."""
        window, least = self._settings.calibration_window, self._settings.min_outcomes
        due = [(tx, series) for tx, account in opened for series in account.series if series.is_due(least)]
        histories = await self._store.run([("HGET", tx.key(HISTORIES), series.id) for tx, series in due])
        for (tx, series), history in zip(due, histories, strict=True):
            learned = series.learn((history or b"")[1:], window, least)
            series.certificate = None
            if max_error := self.max_error(tx.agent_name):
                series.certify(learned, window, max_error)
            tx.write("HSET", HISTORIES, series.id, VERSION + learned)
            tx.write_shared("ZREMRANGEBYSCORE", "judged", 0, time.time() - self._store.agent_life)
        for tx, account in opened:
            account.table.changed[ACCOUNT] = _encode(account)
            if account.task_kinds:
                account.table.changed[TASK_KINDS] = msgspec.msgpack.encode(account.task_kinds)
            tx.put(OUTPUTS, account.table.changed)
            for series in account.dropped:
                tx.write("HDEL", HISTORIES, series.id)
            if (ends := account.grace_ends()) is not None:
                tx.set_timer(GRACE_TIMER, ends)

    def note_outcomes(self, tx: Transaction[Any]) -> None:
        tx.write_shared("ZADD", "judged", int(time.time()), tx.agent_name)

    def count_unmatched(self, tx: Transaction[Any], count: int) -> None:
        tx.write_shared("INCRBY", "unmatched", count)

    async def unmatched(self) -> int:
        counts = await self._store.run([("GET", key) for key in self._store.shared_keys("unmatched")])
        return sum(int(count or 0) for count in counts)

    async def judged_agents(self) -> list[str]:
        """The agents that have had an outcome, sorted."""
        since = time.time() - self._store.agent_life
        keys = self._store.shared_keys("judged")
        shards = await self._store.run([("ZRANGE", key, since, "+inf", "BYSCORE") for key in keys])
        return sorted(name.decode() for names in shards for name in names)

    async def read(self, agent_names: Sequence[str]) -> list[Account]:
        """Without their outputs."""
        found = await self._store.run(
            [("HGET", self._store.key(name, OUTPUTS), ACCOUNT) for name in agent_names]
        )
        return [self._decode({ACCOUNT: packed}) for packed in found]

    async def read_with(self, agent_name: str, place: Place) -> Account:
        (found,) = await self._store.run(
            [("HMGET", self._store.key(agent_name, OUTPUTS), ACCOUNT, place.bucket)]
        )
        return self._decode({ACCOUNT: found[0], place.bucket: found[1]})

    async def histories(self, wanted: Sequence[tuple[str, Series]]) -> list[bytes]:
        found = await self._store.run(
            [("HGET", self._store.key(name, HISTORIES), series.id) for name, series in wanted]
        )
        return [(history or b"")[1:] for history in found]

    async def forget(self, agent_name: str) -> None:
        await self._store.run([("ZREM", self._store.shared_key(agent_name, "judged"), agent_name)])
