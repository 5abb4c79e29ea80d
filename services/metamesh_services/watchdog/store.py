"""Loads an agent's state from a transaction, and writes back what has changed."""

import struct
from collections.abc import Mapping
from itertools import chain
from typing import Any

from msgspec import msgpack

from metamesh.runtime.clock import Clock
from metamesh.runtime.transaction import Transaction, Value
from metamesh_services.watchdog import bulk, format_1
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.reporting import KEPT
from metamesh_services.watchdog.settings import WatchdogSettings
from metamesh_services.watchdog.signals import SIGNALS
from metamesh_services.watchdog.state import OVERVIEW, State, field_of
from metamesh_services.watchdog.timeline import POINT
from metamesh_services.watchdog.views.states import rank_of

# Hashes: what every batch loads; older confidences; the index of outputs; what is seldom needed.
STATE, HISTORY, TRACES, NOTES = "state", "history", "traces", "notes"
PARTS = (STATE, HISTORY, TRACES, NOTES, *KEPT)
# Shared sorted sets of the agents that are not healthy, so that listing the worst loads no others.
# The second holds only agents that are still in format 1.
RANK, FORMER_RANK = RANKS = ("confidence_rank", "accuracy_rank")
WAITING_TIMER = "outcomes"

HISTORY_PAGES = 16
# Time, and the confidence in ten-thousandths.
_CHART_POINT = struct.Struct("<dH")

pack = msgpack.Encoder().encode


def load(stored: Mapping[str, bytes]) -> State:
    state = State(stored)
    if format_1.is_in(stored):
        format_1.migrate(state)
    return state


def open_agent(loaded: Mapping[str, dict[str, bytes]], settings: WatchdogSettings, clock: Clock) -> Agent:
    agent = Agent(load(stored := loaded[STATE]), loaded.get(TRACES, {}), settings, clock)
    if agent.state.dropped:
        agent.matcher.filled = format_1.open_page(stored)
        agent.matcher.pages |= agent.matcher.filled
    return agent


def save(tx: Transaction[Any], agent: Agent, now: float) -> None:
    """The agent's series are of no use after this."""
    state, overview = agent.state, agent.overview
    stored = state.stored
    fields: list[Value] = []
    for key, series in state.opened.items():
        if SIGNALS[key[0]].scale.is_stratified:
            fields += chain.from_iterable(bulk.detach(key[0], series, stored))
        if (packed := pack(series)) != stored.get(name := field_of(key)) or name in state.dropped:
            fields += name, packed
            if overview.ranks:
                overview.ranks.pop(name, None)
            for model, track in series.tracks.items():
                if track.episode:
                    overview.ranks.setdefault(name, {})[model] = rank_of(track)
    if state.dropped:
        tx.write_many("HDEL", STATE, state.dropped)
        for name in state.dropped.difference(fields[::2]):
            overview.ranks.pop(name, None)
    if state.dropped and format_1.is_in(stored):
        tx.write_shared("ZREM", FORMER_RANK, tx.agent_name)
        overview.rank = -1
    if overview.ranks or overview.rank:
        _rank(tx, agent, now)
    tx.write_many("HSET", STATE, [*fields, OVERVIEW, pack(overview)])
    if agent.matcher.filled:
        tx.put(TRACES, agent.matcher.filled)
    for protocol, number, page in agent.watch.pages:
        packed = b"".join(
            [_CHART_POINT.pack(time, round(value * 10_000)) for time, _, value in POINT.iter_unpack(page)]
        )
        tx.write("HSET", HISTORY, f"{number % HISTORY_PAGES} {protocol}", packed)
    if overview.outputs and overview.outputs.waiting:
        tx.set_timer(WAITING_TIMER, overview.outputs.waiting[0].until)


def _rank(tx: Transaction[Any], agent: Agent, now: float) -> None:
    overview = agent.overview
    model = overview.period_at(now).model
    rank = max([ranks.get(model, 0) for ranks in overview.ranks.values()], default=0)
    if rank == overview.rank:
        return
    overview.rank = rank
    if rank:
        tx.write_shared("ZADD", RANK, rank, tx.agent_name)
    else:
        tx.write_shared("ZREM", RANK, tx.agent_name)


def older_points(pages: Mapping[str, bytes], protocol: str) -> list[tuple[float, float]]:
    packed = b"".join(page for name, page in pages.items() if name.partition(" ")[2] == protocol)
    return [(time, value / 10_000) for time, value in _CHART_POINT.iter_unpack(packed)]


def read_note(notes: Mapping[str, bytes], name: str) -> dict[str, Any]:
    return dict(msgpack.decode(notes[name])) if name in notes else {}


def as_hash(reply: Mapping[bytes, bytes]) -> dict[str, bytes]:
    return {name.decode(): value for name, value in reply.items()}
