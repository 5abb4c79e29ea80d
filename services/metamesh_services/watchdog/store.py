"""The watchdog's state in Redis.

A record is a msgpack array of its dataclass's fields in order. That order is part of the stored
format: add a field only at the end, with a default. Fields that a later release added are dropped
on reading, so that replicas of two releases can share the state during an upgrade.
"""

from collections.abc import Mapping
from dataclasses import fields
from operator import attrgetter
from typing import Any

import msgpack

from metamesh.runtime.transaction import Transaction
from metamesh_services.watchdog import history
from metamesh_services.watchdog.accuracy import AccuracyTrack, Drop
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.comeback import Comeback
from metamesh_services.watchdog.confidence import ConfidenceTrack, Episode
from metamesh_services.watchdog.histogram import Histogram
from metamesh_services.watchdog.ordering import Order
from metamesh_services.watchdog.presence import Presence
from metamesh_services.watchdog.regime import Regime
from metamesh_services.watchdog.reporting import KEPT, report
from metamesh_services.watchdog.signals import Confidences, Outcomes
from metamesh_services.watchdog.streaks import Streaks
from metamesh_services.watchdog.switches import Switch, Switches, Turn

# Hashes: what every batch loads; older points; which model made which output; what is seldom needed.
STATE, HISTORY, TRACES, NOTES = "state", "history", "traces", "notes"
PARTS = (STATE, HISTORY, TRACES, NOTES, *KEPT)
_SIGNAL, _OUTCOMES, _SWITCHES = "confidence:", "outcomes", "switches"
# Shared sorted sets of the agents that are not healthy, so that listing the worst loads no others.
CONFIDENCE_RANK, ACCURACY_RANK = RANKS = ("confidence_rank", "accuracy_rank")
_RANK_OF = {"regressed": 3, "signal_lost": 2, "shifted": 1, "healthy": 0, "warming_up": 0}


RECORDS = (
    *(Confidences, ConfidenceTrack, Regime, Histogram, Episode, Presence),
    *(Outcomes, AccuracyTrack, Drop, Streaks, Comeback, Order, history.History, Switches, Switch),
)
_FIELDS = {record: attrgetter(*(field.name for field in fields(record))) for record in RECORDS}
# The part of a stored array that this release knows. Sliced in place, as loading is on the hot path.
_KNOWN: dict[type, slice] = {record: slice(len(fields(record))) for record in RECORDS}
_KNOWN[Turn] = slice(len(Turn._fields))

pack = msgpack.Packer(default=lambda record: _FIELDS[type(record)](record)).pack


def _confidence_track(row: list[Any]) -> ConfidenceTrack:
    regime, episode, former = row[:3]
    regime[0] = Histogram(*regime[0][_KNOWN[Histogram]])
    row[0] = Regime(*regime[_KNOWN[Regime]])
    if episode:
        episode[0], episode[2] = (
            Histogram(*episode[0][_KNOWN[Histogram]]),
            Comeback(*episode[2][_KNOWN[Comeback]]),
        )
        row[1] = Episode(*episode[_KNOWN[Episode]])
    if former:
        row[2] = Histogram(*former[_KNOWN[Histogram]])
    return ConfidenceTrack(*row[_KNOWN[ConfidenceTrack]])


def _confidences(packed: bytes) -> Confidences:
    row = msgpack.unpackb(packed)
    tracks = {model: _confidence_track(track) for model, track in row[7].items()}
    row[4:8] = (
        Order(*row[4][_KNOWN[Order]]),
        history.History(*row[5][_KNOWN[history.History]]),
        Presence(*row[6][_KNOWN[Presence]]),
        tracks,
    )
    return Confidences(*row[_KNOWN[Confidences]])


def _accuracy_track(row: list[Any]) -> AccuracyTrack:
    if drop := row[4]:
        drop[2] = Comeback(*drop[2][_KNOWN[Comeback]])
        row[4] = Drop(*drop[_KNOWN[Drop]])
    row[10:11] = [Streaks(*streaks[_KNOWN[Streaks]]) for streaks in row[10:11]]
    return AccuracyTrack(*row[_KNOWN[AccuracyTrack]])


def _outcomes(packed: bytes) -> Outcomes:
    row = msgpack.unpackb(packed)
    tracks = {model: _accuracy_track(track) for model, track in row[4].items()}
    row[2:5] = Order(*row[2][_KNOWN[Order]]), history.History(*row[3][_KNOWN[history.History]]), tracks
    return Outcomes(*row[_KNOWN[Outcomes]])


def _switches(packed: bytes) -> Switches:
    row = msgpack.unpackb(packed)
    row[0] = [Switch(*switch[_KNOWN[Switch]]) for switch in row[0]]
    row[1], row[3] = (
        [Turn(*turn[_KNOWN[Turn]]) for turn in row[1]],
        [Turn(*turn[_KNOWN[Turn]]) for turn in row[3]],
    )
    return Switches(*row[_KNOWN[Switches]])


def load(state: Mapping[str, bytes], with_outcomes: bool = True) -> Agent:
    """Outcomes are loaded in any case around a switch, when one may be waiting for its output."""
    agent = Agent()
    for name, packed in state.items():
        if name.startswith(_SIGNAL):
            agent.signals[name[len(_SIGNAL) :]] = _confidences(packed)
    if _SWITCHES in state:
        agent.switches = _switches(state[_SWITCHES])
    if _OUTCOMES in state and (with_outcomes or agent.switches):
        agent.outcomes = _outcomes(state[_OUTCOMES])
    return agent


def save(tx: Transaction[Any], agent: Agent, now: float) -> None:
    """Write what has changed since `load`, and report what was detected."""
    state, model = tx.loaded[STATE], agent.turn_at(now).model
    records: dict[str, Any] = {_SIGNAL + name: pack(agent.signals[name]) for name in agent.changed}
    rank = max([_RANK_OF[signal.state(model)] for signal in agent.signals.values()], default=0)
    _rank(tx, records, CONFIDENCE_RANK, rank)
    if agent.outcomes:
        if (packed := pack(agent.outcomes)) != state.get(_OUTCOMES):
            records[_OUTCOMES] = packed
        _rank(tx, records, ACCURACY_RANK, _RANK_OF["regressed"] * agent.outcomes.is_regressed(model))
    if agent.switches:
        records[_SWITCHES] = pack(agent.switches)
        tx.put(TRACES, agent.trace_pages)
    elif _SWITCHES in state:
        tx.write("HDEL", STATE, _SWITCHES)
        tx.write("UNLINK", TRACES)
    if records:
        tx.write("HSET", STATE, *[item for pair in records.items() for item in pair])
    if agent.history_pages:
        tx.put(HISTORY, {f"{number} {protocol}": page for protocol, number, page in agent.history_pages})
    for detection in agent.detections:
        report(tx, detection)


def _rank(tx: Transaction[Any], records: dict[str, Any], index: str, rank: int) -> None:
    if tx.loaded[STATE].get(index) != b"%d" % rank:
        records[index] = b"%d" % rank
        if rank:
            tx.write_shared("ZADD", index, rank, tx.agent_name)
        else:
            tx.write_shared("ZREM", index, tx.agent_name)


def older_points(pages: Mapping[str, bytes], protocol: str) -> list[tuple[float, float]]:
    return history.points(
        b"".join(page for name, page in pages.items() if name.partition(" ")[2] == protocol)
    )


def read_note(notes: Mapping[str, bytes], name: str) -> dict[str, Any]:
    return dict(msgpack.unpackb(notes[name])) if name in notes else {}


def as_hash(reply: Mapping[bytes, bytes]) -> dict[str, bytes]:
    return {name.decode(): value for name, value in reply.items()}
