"""What a replay costs when its rows span a long time, against the same rows in one second."""

import json
import resource
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from random import Random
from statistics import median
from typing import Any, NamedTuple

from benchmarks.speed.rig import Figure, command
from metamesh.runtime.settings import DAY

START = 1_735_689_600
ROWS, AGENTS = 20_000, 100
STEPS, RUNS = 9_800, 1_600
# The share of runs that repeat one call until they end.
LOOPING = 0.2
TARGET = 1.5

Row = dict[str, Any]


class Cost(NamedTuple):
    """`cpu` counts the throwaway servers too."""

    seconds: float
    cpu: float


def regressed_agents() -> Iterator[Row]:
    """Simulated: each agent loses 0.3 of its confidence at a moment of its own, and stays there."""
    random, turns = Random(0), ROWS // AGENTS
    falls = [random.randrange(turns // 4, 3 * turns // 4) for _ in range(AGENTS)]
    for turn in range(turns):
        for agent, fall in enumerate(falls):
            confidence = random.choice((0.8, 0.9, 0.9, 0.95)) - 0.3 * (turn >= fall)
            yield {"type": "output", "agent_name": f"agent-{agent}", "output": {"confidence": confidence}}


def short_runs() -> Iterator[Row]:
    """Simulated. No run says that it has ended, so a stuck one climbs its whole ladder."""
    random = Random(0)
    for run in range(RUNS):
        is_looping = random.random() < LOOPING
        for index in range(STEPS // RUNS + (run < STEPS % RUNS)):
            word = "again" if is_looping else f"{random.getrandbits(64):x}"
            call = {"tool": "search", "args": {"query": word}, "observation": f"Pages about {word}."}
            yield {
                "type": "step",
                "agent_name": f"agent-{run % 8}",
                "run_id": str(run),
                "index": index,
            } | call


def write(rows: list[Row], span: float, path: Path) -> Path:
    stamped = (row | {"timestamp": START + span * number / len(rows)} for number, row in enumerate(rows))
    path.write_text("".join(json.dumps(row) + "\n" for row in stamped))
    return path


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _cost(path: Path) -> Cost:
    started, cpu = time.perf_counter(), _cpu_of_children()
    subprocess.run(command("replay", str(path)), check=True, capture_output=True)
    return Cost(time.perf_counter() - started, _cpu_of_children() - cpu)


async def replay(rounds: int) -> AsyncIterator[Figure]:
    cases = (
        (f"{ROWS:,} outputs of {AGENTS} regressed agents over a week", regressed_agents, 7 * DAY),
        (f"{STEPS:,} steps of {RUNS:,} runs, a second apart", short_runs, STEPS),
    )
    for name, rows, span in cases:
        with tempfile.TemporaryDirectory(prefix="metamesh-bench-") as scratch:
            paths = [write(list(rows()), each, Path(scratch, f"{each}.jsonl")) for each in (span, 1)]
            costs = [[_cost(path) for path in paths] for _ in range(rounds)]
        long, short = (Cost(*map(median, zip(*each, strict=True))) for each in zip(*costs, strict=True))
        ratio = long.seconds / short.seconds
        yield Figure(
            f"`replay` of {name}, against the same in a second",
            f"{ratio:.2f} times ({long.seconds:.1f} s against {short.seconds:.1f} s; "
            f"of CPU, {long.cpu:.1f} s against {short.cpu:.1f} s)",
            f"at most {TARGET} times",
            ratio <= TARGET,
        )
