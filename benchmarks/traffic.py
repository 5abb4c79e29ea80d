"""Real traffic in its own order, through the real workers with no judge: false alarms, pages and swaps.

Conversations with an odd CRC-32 are held out, and so are the models of `HELD_OUT`.
"""

import argparse
import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import permutations
from pathlib import Path
from random import Random
from zlib import crc32

from benchmarks import mesh
from benchmarks.data import rows
from benchmarks.mesh import START, Event
from metamesh.runtime.clock import VirtualClock
from metamesh.runtime.logs import configure_logs
from tests.scenarios.playing import Played, play

Row = dict[str, str]

FAMILIES = ("gpt", "claude", "llama", "qwen", "mixtral", "mistral", "gemma", "yi")
HELD_OUT = ("qwen2", "qwen1.572b", "mixtral", "gemma", "codellama34b")
SWAP_AT, WITHIN, PACE = 500, 300, 20


def _is_held_out(model: str) -> bool:
    return any(name in model.lower().replace("-", "").replace("_", "") for name in HELD_OUT)


def _family(model: str) -> str:
    return next((name for name in FAMILIES if name in model.lower()), model).replace("mixtral", "mistral")


def _events(name: str, turns: list[Row], pace: float) -> list[Event]:
    return [
        {
            "type": "output",
            "agent_name": name,
            "id": f"{name}#{n}",
            "task": row["prompt"],
            "output": row["output"],
        }
        | {"timestamp": row.get("time", START + pace * n), "session_id": row.get("session")}
        for n, row in enumerate(turns)
    ]


def _by_model(data: Path, name: str) -> dict[str, list[Row]]:
    models = defaultdict(list)
    for row in rows(data / f"traffic/{name}.jsonl.gz"):
        models[row.get("model", "")].append(row)
    return models


def agents(data: Path, part: str) -> Iterator[list[Event]]:
    """One agent for each set and model."""
    for name in ("open_chat", "programmers", "airline", "coding_agent"):
        for model, turns in _by_model(data, name).items():
            held = (
                crc32(t["session"].encode()) % 2 == 1 if "session" in t else _is_held_out(model)
                for t in turns
            )
            chosen = [
                t
                for t, is_held in zip(turns, held, strict=True)
                if part == "all" or is_held == (part == "held-out")
            ]
            yield _events(f"{name} {model}".strip(), chosen, PACE)


async def false_alarms(data: Path, part: str) -> None:
    played, outputs = Played(), 0
    async with mesh.running(["scorer", "watchdog", "recovery"], VirtualClock(START)) as host:
        for events in agents(data, part):
            await play(host, events, batch=500, played=played)
            outputs += len(events)
    alarms = [each for each in played.of("detection") if each["kind"] != "traffic_shift"]
    print(f"{part}: false alarms {mesh.per_100k(len(alarms), outputs)}; pages {len(played.pages)}")
    for each in alarms:
        print(f"  {each['cause_id']} {each['signal']}: {each['summary']}")


def swaps(data: Path, part: str, pairs: int, random: Random) -> None:
    models = {name: {row["prompt"]: row for row in own} for name, own in _by_model(data, "open_chat").items()}
    prompts = [each for each in next(iter(models.values())) if all(each in own for own in models.values())]
    chosen = [
        (a, b)
        for a, b in permutations(models, 2)
        if _family(a) != _family(b)
        and (part == "all" or (_is_held_out(a) or _is_held_out(b)) == (part == "held-out"))
    ]
    chosen = random.sample(chosen, min(pairs, len(chosen)))
    for order in ("shuffled", "file order"):
        streams = []
        for old, new in chosen:
            asked = random.sample(prompts, len(prompts)) if order == "shuffled" else prompts
            turns = [
                models[new if n >= SWAP_AT else old][each] for n, each in enumerate(asked[: SWAP_AT + WITHIN])
            ]
            streams.append(_events("", turns, 1))
        found = [[d for d in own if d["kind"] != "traffic_shift"] for own in mesh.detections(streams)]
        signals = Counter(each["signal"] for own in found for each in own[:1])
        caught = mesh.caught([mesh.delay(own, SWAP_AT) for own in found], WITHIN)
        print(f"{part}: swaps, {order}: {caught}; {dict(signals)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of recorded data")
    parser.add_argument("--part", choices=("tuning", "held-out", "all"), default="held-out")
    parser.add_argument("--only", choices=("alarms", "swaps"))
    parser.add_argument("--pairs", type=int, default=40)
    arguments = parser.parse_args()
    configure_logs("error")
    if arguments.only != "swaps":
        asyncio.run(false_alarms(arguments.data, arguments.part))
    if arguments.only != "alarms":
        swaps(arguments.data, arguments.part, arguments.pairs, Random(1))
