"""Prints a Markdown table, and exits with 1 if a target is missed."""

import argparse
import sys
from pathlib import Path

import uvloop

from benchmarks.speed import answers, edges, live, release, replay, throughput
from metamesh.runtime.logs import configure_logs

GROUPS = {
    group.__name__: group
    for group in (
        release.against_release,
        throughput.model_bound,
        throughput.more_agents,
        live.footprint,
        edges.client,
        edges.start,
        replay.replay,
    )
}
WITH_ANSWERS = (release.against_release, throughput.more_agents, live.footprint)


async def measure(names: list[str], rounds: int, pools: list[answers.Pool]) -> bool:
    print("| measure | result | target |\n| --- | --- | --- |")
    all_met = True
    for group in map(GROUPS.get, names):
        async for measure, result, target, met in (
            group(rounds, pools) if group in WITH_ANSWERS else group(rounds)
        ):
            print(f"| {measure} | {result} | {target}{'' if met else ' (missed)'} |", flush=True)
            all_met &= met
    return all_met


parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
parser.add_argument(
    "data", type=Path, nargs="?", help="the folder of recorded data, or answers are simulated"
)
parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
parser.add_argument("--rounds", type=int, default=3)
arguments = parser.parse_args()
configure_logs("error")
pools = answers.recorded(arguments.data) if arguments.data else answers.simulated()
sys.exit(0 if uvloop.run(measure(arguments.only, arguments.rounds, pools)) else 1)
