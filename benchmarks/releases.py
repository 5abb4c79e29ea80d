"""Whether a fall in quality is put down to a release when it should be, and only then.

All is simulated, and goes through the real workers. An agent is 93% right and has a release every 200 to 500
outputs, none of which changes its style. Either one release costs it 30 points at once, or it loses 40 points
over 1,400 outputs, whatever is released.
"""

import argparse
import asyncio
from collections import Counter
from collections.abc import Iterator
from itertools import product
from random import Random

from benchmarks import mesh
from benchmarks.judge import GRADES, RECORDED
from benchmarks.mesh import START, Event
from metamesh.runtime.clock import VirtualClock
from metamesh.runtime.logs import configure_logs
from tests.scenarios.playing import play

HEALTHY, DECLINE, AFTER_STEP = 1000, 1400, 700
# For each kind of evidence: the share of outputs that get an outcome, and whether there is a judge.
EVIDENCE = {"all_outcomes": (1.0, False), "few_outcomes": (0.1, False), "judge": (0.1, True)}


def _events(name: str, is_step: bool, outcomes: float, random: Random) -> Iterator[Event]:
    release, next_release = 0, 0
    for number in range(HEALTHY + (AFTER_STEP if is_step else DECLINE)):
        if number == next_release:
            release, next_release = number, number + random.randint(200, 500)
            if is_step and number < HEALTHY < next_release + 200:
                next_release = HEALTHY
        fall = 0.3 * (number >= HEALTHY) if is_step else 0.4 * max(0, number - HEALTHY) / DECLINE
        GRADES[id := f"{name}-{number}"] = random.random() < 0.93 - fall
        about = {"agent_name": name, "timestamp": START + 60 * number}
        answer = f"The limit is {random.randint(10, 99)} days."
        yield about | {"type": "output", "id": id, "output": answer, "agent_version": f"v{release}"}
        if random.random() < outcomes:
            yield about | {"type": "outcome", "output_id": id, "correct": GRADES[id]}


async def _run(is_step: bool, evidence: str, trials: int, seed: int) -> Counter[str]:
    (outcomes, has_judge), names = EVIDENCE[evidence], [f"agent{n}" for n in range(trials)]
    events = [each for name in names for each in _events(name, is_step, outcomes, Random(f"{seed} {name}"))]
    settings = {"judge": {"function": RECORDED, "daily_budget": 10**6}} if has_judge else {}
    async with mesh.running(["scorer", "judge", "watchdog"], VirtualClock(START), **settings) as host:
        played = await play(host, sorted(events, key=lambda each: each["timestamp"]), batch=20 * trials)
    counts = Counter[str]()
    for name in names:
        found = [each for each in played.of("detection", agent_name=name) if "regression" in each["kind"]]
        counts.update(found=int(bool(found)), blamed=int(any(each["release"] for each in found)))
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--only", nargs="+", choices=EVIDENCE, default=list(EVIDENCE))
    arguments = parser.parse_args()
    configure_logs("error")
    for kind, step in product(arguments.only, (True, False)):
        result = asyncio.run(_run(step, kind, arguments.trials, arguments.seed))
        print(f"{kind}, {'a bad release' if step else 'a slow decline'}: {dict(result)}", flush=True)
