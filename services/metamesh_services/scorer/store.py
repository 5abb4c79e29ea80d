"""The scorer's state in Redis.

Each agent has two hashes. `outputs` holds the table's buckets and, under `account` and `task_kinds`, a
MessagePack map each. `histories` holds each series' samples, after a version byte. Each partition has
`judged`, the agents with outcomes by when they last had one, and `unmatched`, a count.
"""

import time
from collections.abc import Mapping, Sequence
from functools import lru_cache

from msgspec import Struct, field, msgpack

from metamesh.runtime.pipeline.transaction import Transaction
from metamesh.runtime.store import Store
from metamesh_services.scorer.account import Account, Held, Traffic
from metamesh_services.scorer.faults.habits import Habits
from metamesh_services.scorer.output_table import OutputTable
from metamesh_services.scorer.series import Series
from metamesh_services.scorer.settings import ScorerSettings
from metamesh_services.scorer.tasks import TaskKinds

PARTS = OUTPUTS, HISTORIES = ("outputs", "histories")
ACCOUNT, TASK_KINDS = "account", "task_kinds"
LOADS = {OUTPUTS: (ACCOUNT, TASK_KINDS), HISTORIES: None}
_HISTORY_VERSION = b"\x01"


class _StoredAccount(Struct):
    outputs: int
    series: list[Series]
    next: int
    protocol: str | None
    unmatched: int
    waiting: list[tuple[int, int]]
    changed: int = 0
    # Format 2 had one set of habits, and format 3 has one for each version.
    habits: bytes = b""
    held: list[Held] = []
    makers: list[tuple[str | None, str | None, int]] = []
    versions: dict[str, Habits] = {}
    traffic: Traffic = field(default_factory=Traffic)


_read_account, _read_habits, _read_kinds = (
    msgpack.Decoder(_StoredAccount).decode,
    msgpack.Decoder(Habits).decode,
    msgpack.Decoder(TaskKinds).decode,
)


class Accounts:
    def __init__(self, store: Store, settings: ScorerSettings) -> None:
        self._store, self._settings = store, settings
        self.max_error = lru_cache(maxsize=32_768)(settings.gate.max_error_for)

    def decode(self, fields: Mapping[str, bytes], histories: Mapping[str, bytes]) -> Account:
        account = Account(OutputTable(0, self._settings.keep_outputs, self._settings.keep_outputs_for))
        if packed := fields.get(ACCOUNT):
            stored = _read_account(packed)
            account.table.outputs, account.outputs_before_change = stored.outputs, stored.changed
            account.series, account.next_series, account.last_protocol = (
                stored.series,
                stored.next,
                stored.protocol,
            )
            account.unmatched, account.waiting, account.held = (
                stored.unmatched,
                dict(stored.waiting),
                stored.held,
            )
            account.makers = {(model, version): number for model, version, number in stored.makers}
            account.habits = {"": _read_habits(stored.habits)} if stored.habits else stored.versions
            account.traffic = stored.traffic
        if packed := fields.get(TASK_KINDS):
            account.task_kinds = _read_kinds(packed)
        account.histories = {int(series_id): history[1:] for series_id, history in histories.items()}
        account.stored = account.histories.copy(), account.task_kinds.tasks
        return account

    def save(self, tx: Transaction[Account]) -> int:
        account = tx.state
        stored = _StoredAccount(
            account.table.outputs,
            account.series,
            account.next_series,
            account.last_protocol,
            account.unmatched,
            list(account.waiting.items()),
            account.outputs_before_change,
            b"",
            account.held,
            [(*maker, number) for maker, number in account.makers.items()],
            account.habits,
            account.traffic,
        )
        fields, (histories, tasks) = {ACCOUNT: msgpack.encode(stored)}, account.stored
        kinds = msgpack.encode(account.task_kinds)
        tx.put(
            OUTPUTS,
            fields
            | account.table.changes()
            | ({TASK_KINDS: kinds} if account.task_kinds.tasks != tasks else {}),
        )
        changed = {str(id): each for id, each in account.histories.items() if each is not histories.get(id)}
        tx.put(HISTORIES, {id: _HISTORY_VERSION + history for id, history in changed.items()})
        tx.write_many("HDEL", HISTORIES, histories.keys() - account.histories.keys())
        if account.has_new_outcomes:
            tx.write_shared("ZADD", "judged", int(time.time()), tx.agent_name)
            tx.write_shared("ZREMRANGEBYSCORE", "judged", 0, time.time() - self._store.agent_life)
        account.stored, account.has_new_outcomes = (account.histories.copy(), account.task_kinds.tasks), False
        return len(fields[ACCOUNT]) + len(kinds) + sum(map(len, account.histories.values()))

    def refit(self, agent_name: str, account: Account) -> bool:
        settings = self._settings
        return account.refit(settings.calibration_window, settings.min_outcomes, self.max_error(agent_name))

    async def unmatched(self) -> int:
        counts = await self._store.run([("GET", key) for key in self._store.shared_keys("unmatched")])
        return sum(int(count or 0) for count in counts)

    async def judged_agents(self) -> list[str]:
        """The agents that have had an outcome, sorted."""
        since = time.time() - self._store.agent_life
        keys = self._store.shared_keys("judged")
        found = await self._store.run([("ZRANGE", key, since, "+inf", "BYSCORE") for key in keys])
        return sorted(name.decode() for names in found for name in names)

    async def read(self, agent_names: Sequence[str], with_histories: bool = True) -> list[Account]:
        """As of their last checkpoints, and without their outputs."""
        key = self._store.key
        accounts = await self._store.run([("HGET", key(name, OUTPUTS), ACCOUNT) for name in agent_names])
        histories = await self._store.run(
            [("HGETALL", key(name, HISTORIES)) for name in agent_names if with_histories]
        )
        pairs = zip(accounts, histories or [{}] * len(accounts), strict=True)
        return [self.decode({ACCOUNT: packed}, each) for packed, each in pairs]
