"""Prints a Markdown table, and exits with 1 if any fault changed the result."""

import argparse
import asyncio
import sys
import traceback
from dataclasses import replace

from benchmarks.chaos.faults import FAULTS, UNDISTURBED
from benchmarks.chaos.procedures import PROCEDURES
from benchmarks.chaos.storm import Storm
from benchmarks.chaos.trial import Fault, Trial, check_undisturbed, problems
from metamesh.runtime.logs import configure_logs, describe

SHOWN = 8


async def run_table(faults: list[Fault], seed: int, jobs: int) -> bool:
    expected = (await Trial(replace(UNDISTURBED, seconds=10, groups=faults[0].groups), seed).run()).ledger
    check_undisturbed(expected, seed)
    print("| fault | messages | resumed in | differences |\n| --- | --- | --- | --- |", flush=True)
    slots = asyncio.Semaphore(jobs)

    async def passes(fault: Fault) -> bool:
        async with slots:
            try:
                result = await Trial(fault, seed).run()
            except Exception as error:
                traceback.print_exc()
                causes = error.exceptions if isinstance(error, ExceptionGroup) else [error]
                reason = describe(causes[0]).partition("\n")[0]
                print(f"| {fault.name} | | | did not finish: {reason} |", flush=True)
                return False
        found = problems(fault, result, expected)
        verdict = "; ".join(found[:SHOWN]) + (f"; {len(found) - SHOWN} more" if found[SHOWN:] else "")
        resumed = f"{result.resumed_in:.1f} s" if fault.strike and not fault.crowd else "-"
        print(f"| {fault.name} | {result.published:,} | {resumed} | {verdict or 'none'} |", flush=True)
        return not found

    return all(await asyncio.gather(*map(passes, faults)))


parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--jobs", type=int, default=2, help="faults to run at once")
mode = parser.add_mutually_exclusive_group()
mode.add_argument("--only", nargs="+", default=[""], metavar="WORD", help="faults with this in their name")
mode.add_argument("--random", type=int, metavar="EVENTS", help="strike at random, over this many more events")
arguments = parser.parse_args()
storm, table = Storm(), (*FAULTS, *PROCEDURES)
if arguments.random is not None:
    chosen = [storm.fault(max(arguments.random, 0))]
elif not (chosen := [fault for fault in table if any(word in fault.name for word in arguments.only)]):
    parser.error(f"no fault has such a name; they are: {'; '.join(fault.name for fault in table)}")
configure_logs("error")
passed = asyncio.run(run_table(chosen, arguments.seed, arguments.jobs))
if dealt := storm.dealt:
    print(f"\n{dealt.total()} strikes: {', '.join(f'{name} {dealt[name]}' for name in sorted(dealt))}")
sys.exit(0 if passed else 1)
