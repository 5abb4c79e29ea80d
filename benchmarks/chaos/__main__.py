"""Prints a Markdown table, and exits with 1 if any fault changed the result."""

import argparse
import asyncio
import sys

from benchmarks.chaos.faults import FAULTS, UNDISTURBED
from benchmarks.chaos.trial import Fault, Trial, check_undisturbed, problems
from metamesh.runtime.logs import configure_logs, describe

SHOWN = 8


async def run_table(faults: list[Fault], seed: int, jobs: int) -> bool:
    expected = (await Trial(UNDISTURBED, seed).run()).ledger
    check_undisturbed(expected, seed)
    print("| fault | messages | resumed in | differences |\n| --- | --- | --- | --- |")
    slots = asyncio.Semaphore(jobs)

    async def passes(fault: Fault) -> bool:
        async with slots:
            try:
                result = await Trial(fault, seed).run()
            except Exception as error:
                causes = error.exceptions if isinstance(error, ExceptionGroup) else [error]
                print(f"| {fault.name} | | | did not finish: {describe(causes[0])} |", flush=True)
                return False
        found = problems(fault, result, expected)
        verdict = "; ".join(found[:SHOWN]) + (f"; {len(found) - SHOWN} more" if found[SHOWN:] else "")
        resumed = f"{result.resumed_in:.1f} s" if fault.strike else "-"
        print(f"| {fault.name} | {result.published:,} | {resumed} | {verdict or 'none'} |", flush=True)
        return not found

    return all(await asyncio.gather(*map(passes, faults)))


parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--only", nargs="+", default=[""], metavar="WORD", help="faults with this in their name")
parser.add_argument("--jobs", type=int, default=2, help="faults to run at once")
arguments = parser.parse_args()
if not (chosen := [fault for fault in FAULTS if any(word in fault.name for word in arguments.only)]):
    parser.error(f"no fault has such a name; they are: {'; '.join(fault.name for fault in FAULTS)}")
configure_logs("error")
sys.exit(0 if asyncio.run(run_table(chosen, arguments.seed, arguments.jobs)) else 1)
