"""Prints a Markdown table, and exits with 1 if a target is missed."""

import argparse
import sys

import uvloop

from benchmarks.speed import edges, live, pulling, release, replay, throughput
from metamesh.runtime.logs import configure_logs

GROUPS = {
    group.__name__: group
    for group in (
        throughput.against_references,
        release.against_release,
        live.latency,
        throughput.model_bound,
        throughput.busy_agent,
        throughput.more_agents,
        throughput.more_history,
        live.footprint,
        edges.client,
        edges.start,
        replay.replay,
        pulling.against_faststream,
    )
}


async def measure(names: list[str], rounds: int) -> bool:
    print("| measure | result | target |\n| --- | --- | --- |")
    all_met = True
    for name in names:
        async for measure, result, target, met in GROUPS[name](rounds):
            print(f"| {measure} | {result} | {target}{'' if met else ' (missed)'} |", flush=True)
            all_met &= met
    return all_met


parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
parser.add_argument("--rounds", type=int, default=3)
arguments = parser.parse_args()
configure_logs("error")
sys.exit(0 if uvloop.run(measure(arguments.only, arguments.rounds)) else 1)
