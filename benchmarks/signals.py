"""How soon plain failures are caught, through the real workers: `python -m benchmarks.signals DATA_DIR`.

Answers, runs and the latencies of GPT-4 and GPT-3.5 are recorded. The faults, their order, the scores and
most counts of tokens are simulated.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random

from benchmarks import faults
from benchmarks.mesh import START, Event, caught, delay, detections, per_100k
from metamesh_services.scorer.faults.habits import Habits
from metamesh_services.scorer.faults.reading import read

BEFORE, WITHIN, HEALTHY = 300, 80, 2000
FAULTY, RARE = 0.2, 0.03

# Gives the events of one output, from its row, its own event, and whether the trouble has begun.
Trouble = Callable[[Event, Event, bool, Random], list[Event]]


def _output(row: Event, number: int) -> Event:
    tokens = row.get("output_tokens") or round(len(row["output"] or "") / 4)
    fields = {"task": row.get("prompt") or row.get("task"), "output_tokens": tokens}
    latency = {"latency_ms": 1000 * row["latency"]} if row.get("latency") else {}
    event = {"type": "output", "id": f"o{number}", "output": row["output"], "timestamp": START + number}
    return event | fields | latency


def _run(row: Event, output: Event, failed: Callable[[Event], bool], success: bool) -> list[Event]:
    about = {"run_id": output["id"], "timestamp": output["timestamp"]}
    steps = [
        {"type": "step", "tool": step["tool"], "args": step["args"], "index": index, "error": failed(step)}
        | {"observation": step["observation"]}
        for index, step in enumerate(row["steps"])
    ]
    return [event | about for event in (*steps, output, {"type": "run_end", "success": success})]


def untouched(row: Event, output: Event, _: bool, random: Random) -> list[Event]:
    if "steps" in row:
        # The recorded `success` is a label of the answer, so here runs fail at random.
        return _run(row, output, lambda step: bool(step.get("error")), random.random() >= 0.02)
    if "score" not in row:
        return [output]
    about = {"output_id": output["id"], "timestamp": output["timestamp"]}
    return [output, {"type": "outcome", "name": "judge", "score": row["score"] / 10} | about]


def planted(fault: str) -> Trouble:
    def trouble(row: Event, output: Event, has_begun: bool, random: Random) -> list[Event]:
        is_faulty = has_begun and random.random() < FAULTY
        return [output | (faults.plant(fault, row["output"], random) if is_faulty else {})]

    return trouble


def tripled(field: str) -> Trouble:
    return lambda _, output, has_begun, __: [output | {field: output[field] * (3 if has_begun else 1)}]


def scored(draw: Callable[[Random, float], float]) -> Trouble:
    def trouble(_: Event, output: Event, has_begun: bool, random: Random) -> list[Event]:
        about = {
            "type": "outcome",
            "name": "judge",
            "output_id": output["id"],
            "timestamp": output["timestamp"],
        }
        return [output, about | {"score": draw(random, 0.6 if has_begun else 0.9)}]

    return trouble


def tool_errors(row: Event, output: Event, has_begun: bool, random: Random) -> list[Event]:
    return _run(row, output, lambda _: random.random() < (0.4 if has_begun else 0.03), success=True)


def failed_runs(row: Event, output: Event, has_begun: bool, random: Random) -> list[Event]:
    return _run(row, output, lambda _: False, random.random() >= (0.3 if has_begun else 0.02))


def half_null(_: Event, output: Event, has_begun: bool, random: Random) -> list[Event]:
    stated = {} if has_begun and random.random() < 0.5 else {"confidence": random.choice([0.8, 0.9, 0.95])}
    return [
        {name: output[name] for name in ("type", "id", "timestamp")} | {"output": {"answer": "A", **stated}}
    ]


def _streams(
    pools: list[list[Event]], trouble: Trouble, length: int, count: int, seed: int
) -> Iterator[list[Event]]:
    random = Random(seed)
    for pool in (pools * count)[: max(count, len(pools))]:
        drawn = enumerate(random.choices(pool, k=length))
        yield [event for n, row in drawn for event in trouble(row, _output(row, n), n >= BEFORE, random)]


def _usual_share(pool: list[Event], fault: str) -> float:
    habits, count = Habits(), 0
    for row in pool:
        count += habits.judge(reading := read(faults.output_of(row))).fault == fault
        habits.learn(reading)
    return count / len(pool)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of recorded data")
    parser.add_argument("--streams", type=int, default=100, help="for each measure")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="*", help="these measures, and `healthy` for the false alarms")
    arguments = parser.parse_args()
    pools = [pool for pool in faults.streams(arguments.data) if len(pool) >= 90]

    def of(*sources: str) -> list[list[Event]]:
        return [pool for pool in pools if pool[0]["source"] in sources]

    answers, runs = of("ZeroEval", "WildBench", "LLMDrift"), of("AgentDojo")
    measures = {
        **{
            name: (name, planted(name), of("ZeroEval") if name == "malformed" else answers)
            for name in faults.FAULTS
        },
        "tool errors": ("tool_error", tool_errors, runs),
        "failed runs": ("run_failure", failed_runs, runs),
        "latency": ("latency", tripled("latency_ms"), of("LLMDrift")),
        "tokens": ("tokens", tripled("output_tokens"), answers),
        "score": ("score:judge", scored(lambda r, mean: r.betavariate(8 * mean, 8 * (1 - mean))), answers),
        "thumbs": ("score:judge", scored(lambda r, mean: float(r.random() < mean)), answers),
        "half null": ("missing_confidence", half_null, answers),
    }
    for name, (signal, trouble, chosen) in measures.items():
        if not arguments.only or name in arguments.only:
            found = detections(_streams(chosen, trouble, BEFORE + WITHIN, arguments.streams, arguments.seed))
            named = [
                [d for d in each if (d["kind"], d["signal"]) == ("signal_regression", signal)]
                for each in found
            ]
            delays = [delay(each, BEFORE) for each in named]
            print(f"{name:<12}{caught(delays, WITHIN)}", end="", flush=True)
            if name in faults.FAULTS:
                usual = [_usual_share(pool, name) for pool in chosen] * len(delays)
                rare = [each for each, share in zip(delays, usual, strict=False) if share <= RARE]
                print(f"; where it was at most {RARE:.0%} before, {caught(rare, WITHIN)}", end="")
            print(flush=True)
    if not arguments.only or "healthy" in arguments.only:
        found = detections(_streams(pools, untouched, HEALTHY, arguments.streams, arguments.seed))
        alarms = Counter(d["signal"] for each in found for d in each if d["kind"] == "signal_regression")
        print(f"false alarms {per_100k(alarms.total(), HEALTHY * len(found))}: {dict(alarms)}")


if __name__ == "__main__":
    main()
