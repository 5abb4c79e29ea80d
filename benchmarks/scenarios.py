"""How often the mesh gets each simulated scenario right, over many seeds and three wordings."""

import argparse
import asyncio
import time

from benchmarks import mesh
from metamesh.runtime.clock import VirtualClock
from metamesh.runtime.logs import configure_logs
from tests.scenarios import fleets
from tests.scenarios.playing import Played, play
from tests.scenarios.results import RIGHT
from tests.scenarios.wordings import WORDINGS


async def trials(name: str, seeds: range) -> dict[int, Played]:
    """The seeds share one mesh, under names of their own, and are no fleet."""
    settings = {"recovery": {"fallback_model": "spare", "fleet_agents": 10**6, "actions_per_minute": 10**6}}
    streams = [
        [
            each | {"agent_name": f"{seed} {each['agent_name']}"} | _own_model(each, seed)
            for each in fleets.events(name, seed, WORDINGS[seed % len(WORDINGS)])
        ]
        for seed in seeds
    ]
    async with mesh.running(
        ["scorer", "watchdog", "recovery"], VirtualClock(time.time()), **settings
    ) as host:
        played = Played()
        for stream in streams:
            await play(host, stream, batch=500, played=played)
    return {
        seed: Played(e for e in played.events if (e["agent_name"] or "").startswith(f"{seed} "))
        for seed in seeds
    }


def _own_model(event: mesh.Event, seed: int) -> mesh.Event:
    return {"model": f"{event['model']} {seed}"} if event.get("model") in ("primary", "stub") else {}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=RIGHT, default=list(RIGHT))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--verbose", action="store_true", help="show the detections of each wrong result")
    arguments = parser.parse_args()
    configure_logs("error")
    for name in arguments.only:
        results = asyncio.run(
            trials(name, range(arguments.first_seed, arguments.first_seed + arguments.seeds))
        )
        wrong = {seed: played for seed, played in results.items() if not RIGHT[name](played)}
        print(f"{name}: right in {len(results) - len(wrong)} of {len(results)}", flush=True)
        for seed, played in wrong.items() if arguments.verbose else ():
            found = played.of("detection")
            print(f"  seed {seed}: {list(played.incidents.values())[:5]}")
            for each in found[:3] + [each for each in found[3:] if each["kind"] == "traffic_shift"]:
                print(f"    {each['cause_id']} {each['kind']}: {each['summary']}")
