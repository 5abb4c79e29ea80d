"""An agent's keys in Redis.

state         a hash of MessagePack maps: `overview`, and one for each series
runs          the same, for each run
history       older confidences, for the chart
*_detections  lists of the newest detections
verdicts      the same, of verdicts
"""

from collections.abc import Mapping
from typing import Any

from msgspec import msgpack

from metamesh.events import Detection, Verdict
from metamesh.runtime.pipeline.transaction import Transaction
from metamesh_services.watchdog.agent import CHART_POINT, Agent, Overview, field_of, rank_of
from metamesh_services.watchdog.diagnosis.periods import PRIMARY
from metamesh_services.watchdog.storage import format_2

STATE, RUNS, HISTORY, OVERVIEW = "state", "runs", "history", "overview"
# The newest detections that are kept, by part. Apart, so that frequent ones push out no rare one.
KEPT = {"agent_detections": 12, "run_detections": 6, "output_detections": 6}
VERDICTS, VERDICTS_KEPT = "verdicts", 24
PARTS = (STATE, RUNS, HISTORY, VERDICTS, *KEPT, *format_2.PARTS)
# Shared sorted sets of the agents that are not healthy, so that listing the worst loads no others.
# The second holds only agents that are still in format 1.
RANK, FORMER_RANK = RANKS = ("confidence_rank", "accuracy_rank")
# Shared hashes of kind to count.
TOTALS, VERDICT_TOTALS = "detection_totals", "verdict_totals"

_pack, _read_overview = msgpack.Encoder().encode, msgpack.Decoder(Overview).decode


def is_former(stored: Mapping[str, bytes]) -> bool:
    return bool(stored) and OVERVIEW not in stored


def decode(name: str, stored: Mapping[str, bytes]) -> Agent:
    if is_former(stored):
        agent = format_2.decode(name, stored)
        # So that its first checkpoint writes all of it, and deletes the fields that it no longer has.
        agent.stored = dict.fromkeys(stored, 0)
        return agent
    agent = Agent(name, _read_overview(stored[OVERVIEW]) if stored else None)
    agent.packed = {field: packed for field, packed in stored.items() if field[0].isdigit()}
    agent.stored = {field: hash(packed) for field, packed in agent.packed.items()}
    return agent


def save(tx: Transaction[Agent], now: float) -> int:
    agent, overview = tx.state, tx.state.overview
    agent.prune_log(after=32)
    fields = {field_of(key): _pack(series) for key, series in agent.series.items()}
    ranks = {
        field_of(key): {
            model: rank_of(track.open_kind) for model, track in series.tracks.items() if track.episode
        }
        for key, series in agent.series.items()
    }
    ranks |= {field: each for field, each in overview.ranks.items() if field in agent.packed}
    overview.ranks = {field: each for field, each in ranks.items() if each}
    _rank(tx, now)
    tx.write_many("HDEL", STATE, agent.stored.keys() - fields.keys() - agent.packed.keys())
    hashes = {field: hash(packed) for field, packed in (fields | agent.packed).items()}
    changed = {field: packed for field, packed in fields.items() if hashes[field] != agent.stored.get(field)}
    tx.put(STATE, changed | {OVERVIEW: (packed_overview := _pack(overview))})
    tx.put(HISTORY, agent.pages)
    runs = {run_id: _pack(run) for run_id, run in agent.runs.items()}
    tx.write_many("HDEL", RUNS, agent.forgotten_runs - runs.keys())
    tx.put(RUNS, runs)
    # Most runs are not used again, and take less memory as they are stored.
    agent.packed_runs |= runs
    agent.stored, agent.pages, agent.runs, agent.forgotten_runs = hashes, {}, {}, set()
    return len(packed_overview) + sum(
        sum(map(len, each.values())) for each in (fields, agent.packed, agent.packed_runs)
    )


def _rank(tx: Transaction[Agent], now: float) -> None:
    overview = tx.state.overview
    is_changed = overview.has_open_question or bool(overview.period_at(now).model)
    rank = max([int(is_changed), *(each.get(PRIMARY, 0) for each in overview.ranks.values())])
    if rank != overview.rank:
        overview.rank = rank
        tx.write_shared("ZREM", FORMER_RANK, tx.agent_name)
        if rank:
            tx.write_shared("ZADD", RANK, rank, tx.agent_name)
        else:
            tx.write_shared("ZREM", RANK, tx.agent_name)


def keep_detection(tx: Transaction[Any], detection: Detection) -> None:
    """Count it, and keep it among the agent's recent ones."""
    part = (
        "output_detections"
        if detection.output_id
        else "run_detections"
        if detection.run_id
        else "agent_detections"
    )
    # This list lasts as long as its agent, so it keeps no example's text.
    texts = {"evidence": {"examples": {"__all__": {"task", "output", "error"}}}}
    tx.write("LPUSH", part, detection.model_dump_json(exclude_none=True, exclude=texts))
    tx.write("LTRIM", part, 0, KEPT[part] - 1)
    tx.write_shared("HINCRBY", TOTALS, detection.kind.value, 1)


def keep_verdict(tx: Transaction[Any], verdict: Verdict) -> None:
    tx.write("LPUSH", VERDICTS, verdict.model_dump_json(exclude_none=True))
    tx.write("LTRIM", VERDICTS, 0, VERDICTS_KEPT - 1)
    tx.write_shared("HINCRBY", VERDICT_TOTALS, verdict.verdict, 1)


def older_points(pages: Mapping[str, bytes], protocol: str) -> list[tuple[float, float]]:
    packed = b"".join(page for name, page in pages.items() if name.partition(" ")[2] == protocol)
    return [(time, value / 10_000) for time, value in CHART_POINT.iter_unpack(packed)]
