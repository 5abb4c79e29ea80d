"""How soon fingerprints show a changed model, and how seldom they blame a healthy one.

    python -m benchmarks.behaviour DATA [--tuning] [--rivals] [--only PATTERN]

This drives the scorer's and the watchdog's pure modules, without servers. After an alarm the changed
outputs become the baseline. The rivals see the logarithm of each answer's length.
"""

import argparse
import re
import time
import warnings
from collections.abc import Callable, Iterable
from functools import cache, partial
from math import inf, log1p
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

import msgspec

from benchmarks import behaviour_streams as streams
from benchmarks.behaviour_streams import Row, Stream, task_of
from benchmarks.data import rows
from metamesh_services.scorer.fingerprint import fingerprint
from metamesh_services.scorer.tasks import TaskKinds
from metamesh_services.watchdog.detectors.fingerprint import WINDOW, FingerprintDetector
from metamesh_services.watchdog.differences import describe
from metamesh_services.watchdog.profile import Profile
from metamesh_services.watchdog.runs.fingerprint import RunProfile, Tally, run_fingerprint

Detector = Callable[[Stream], list[int]]

BUDGET = 2.0
_answer = cache(fingerprint)


class Series(msgspec.Struct):
    seen: Profile
    detector: FingerprintDetector = msgspec.field(default_factory=FingerprintDetector)
    window: bytes = b""

    def add(self, value: bytes, budget: float = BUDGET) -> str | None:
        """What changed, if anything did."""
        length = self.detector.update(value, self.seen, self.window, budget)
        self.seen.add(value)
        self.window = (self.window + value)[-WINDOW * len(value) :]
        if not length:
            return None
        self.window = self.window[-length * len(value) :]
        before, self.seen = self.seen.minus(self.window), type(self.seen)().plus(self.window)
        return describe(before, self.seen)


def _run(row: Row) -> bytes:
    tally = Tally()
    for step in row["steps"]:
        tally.add(step["tool"], bool(step["error"]))
    return run_fingerprint(tally)


def _kinds(stream: Stream) -> list[int]:
    kinds = TaskKinds()
    return [kinds.assign(task) if (task := task_of(row)) else 0 for row in stream.rows]


def answers(stream: Stream, by_kind: bool = True, budget: float = BUDGET) -> list[int]:
    series, kinds = Series(Profile()), _kinds(stream) if by_kind else [0] * len(stream.rows)
    values = (kind.to_bytes() + _answer(row["output"]) for kind, row in zip(kinds, stream.rows, strict=True))
    return [index for index, value in enumerate(values) if series.add(value, budget)]


def runs(stream: Stream, by_kind: bool = True, budget: float = BUDGET) -> list[int]:
    series, kinds = Series(RunProfile()), _kinds(stream) if by_kind else [0] * len(stream.rows)
    values = (kind.to_bytes() + _run(row) for kind, row in zip(kinds, stream.rows, strict=True))
    return [index for index, value in enumerate(values) if series.add(value, budget)]


def answers_and_runs(stream: Stream, runs_by_kind: bool = True) -> list[int]:
    return sorted(answers(stream, budget=BUDGET / 2) + runs(stream, runs_by_kind, BUDGET / 2))


def _river(make: Callable[[], Any], stream: Stream) -> list[int]:
    detector, alarms = make(), []
    with warnings.catch_warnings():
        # SciPy warns whenever ties make it give up the exact Kolmogorov-Smirnov test.
        warnings.simplefilter("ignore")
        for index, row in enumerate(stream.rows):
            detector.update(log1p(len(row["output"] or "")))
            if detector.drift_detected:
                alarms.append(index)
    return alarms


def rivals() -> dict[str, Detector]:
    from river.drift import ADWIN, KSWIN

    makers = {f"ADWIN delta={delta}": partial(ADWIN, delta, clock=4) for delta in (0.002, 0.1, 0.5, 0.9)} | {
        f"KSWIN alpha={alpha:g}": partial(KSWIN, alpha, window_size=300, stat_size=60, seed=1)
        for alpha in (1e-4, 1e-5)
    }
    return {name: partial(_river, make) for name, make in makers.items()}


def _delays(detector: Detector, changed: Iterable[Stream]) -> list[float]:
    return [
        min(
            (index + 1 - streams.BEFORE for index in detector(stream) if index >= streams.BEFORE), default=inf
        )
        for stream in changed
    ]


def caught(detector: Detector, changed: list[Stream]) -> str:
    delays = _delays(detector, changed)
    found = sum(delay < inf for delay in delays)
    return f"{found / len(delays):.1%} of {len(delays)}, median {median(delays):g}"


def blamed(detector: Detector, changed: list[Stream]) -> str:
    return f"{sum(delay < inf for delay in _delays(detector, changed)) / len(changed):.1%} of {len(changed)}"


def false_alarms(detector: Detector, healthy: list[Stream]) -> str:
    alarms, outputs = sum(len(detector(stream)) for stream in healthy), streams.HEALTHY * len(healthy)
    return f"{100_000 * alarms / outputs:.1f} per 100,000 ({alarms} in {outputs:,})"


def table(data: Path, held_out: bool, repeats: int, with_rivals: bool, only: str) -> None:
    random, sources = Random(1), streams.load(data, held_out)
    zero, wild, dojo = sources["ZeroEval"], sources["WildBench"], sources["AgentDojo"]
    within = [*streams.downgrades_within_topics(zero, repeats, random)]
    shuffled = [
        *streams.healthy_shuffled(zero, repeats, random),
        *streams.healthy_shuffled(wild, repeats, random),
    ]
    ours: dict[str, Detector] = {"fingerprint": answers}
    without_task = ours | {"without the task": partial(answers, by_kind=False)}
    of_runs = ours | {
        "runs": runs,
        "runs without the task": partial(runs, by_kind=False),
        "both": answers_and_runs,
    }
    measures = [
        ("downgrades, ZeroEval", caught, within, ours),
        ("  of one family", caught, [stream for stream in within if stream.same_family], ours),
        (
            "downgrades, WildBench",
            caught,
            [*streams.downgrades_within_topics(wild, 5 * repeats, random)],
            ours,
        ),
        (
            "downgrades in bursts",
            caught,
            [*streams.downgrades_in_bursts(zero, 3 * repeats, random)],
            without_task,
        ),
        ("healthy, shuffled", false_alarms, shuffled, ours),
        (
            "healthy, in bursts",
            false_alarms,
            [*streams.healthy_in_bursts(zero, 2 * repeats, random)],
            without_task,
        ),
        ("changes of mix", blamed, [*streams.changes_of_mix(zero, repeats, random)], ours),
        ("runs: downgrades", caught, [*streams.downgrades_shuffled(dojo, repeats, random)], of_runs),
        (
            "runs: healthy, shuffled",
            false_alarms,
            [*streams.healthy_shuffled(dojo, repeats, random)],
            of_runs,
        ),
        (
            "runs: healthy, in bursts",
            false_alarms,
            [*streams.healthy_in_bursts(dojo, repeats, random)],
            of_runs,
        ),
        (
            "runs: changes of mix",
            blamed,
            random.sample([*streams.changes_of_mix(dojo, 1, random)], 20 * repeats),
            of_runs,
        ),
    ]
    for measure, summarise, chosen, detectors in measures:
        for name, detector in (rivals() if with_rivals else detectors).items():
            if re.search(only, f"{measure} {name}"):
                print(f"{measure:26} {name:22} {summarise(detector, chosen)}", flush=True)


def gpt4(data: Path) -> None:
    events = rows(data / "streams/gpt4_march_to_june.jsonl.gz")
    for agent in ("drifted", "steady"):
        kinds, series = TaskKinds(), Series(Profile())
        outputs = [event for event in events if event["agent_name"] == agent]
        said = [series.add(kinds.assign(e["task"]).to_bytes() + fingerprint(e["output"])) for e in outputs]
        print(f"GPT-4, {agent}:", {index: words for index, words in enumerate(said) if words} or "quiet")


def cost(data: Path) -> None:
    """Real answers cut to 2 KB, with the three kinds of task in bursts."""
    sources = streams.load(data)
    tasks = [row["prompt"] for row in next(streams.healthy_in_bursts(sources["ZeroEval"], 1, Random(1))).rows]
    texts = [row["output"] for model in sources["WildBench"].values() for row in model["open_ended"]]
    texts = Random(1).choices([text[:2048] for text in texts if len(text) >= 2048], k=len(tasks))

    def timed(name: str, step: Callable[[Any], Any], values: list[Any]) -> list[Any]:
        start = time.process_time()
        results = [step(value) for value in values]
        print(f"{name}: {(time.process_time() - start) / len(values) * 1e6:.0f} µs")
        return results

    kinds, series = TaskKinds(), Series(Profile())
    prints, assigned = timed("fingerprint, 2 KB", fingerprint, texts), timed("task", kinds.assign, tasks)
    timed(
        "detector and profile", series.add, [k.to_bytes() + p for k, p in zip(assigned, prints, strict=True)]
    )
    timed("fingerprint, 1 MB", fingerprint, [texts[0] * 512] * 100)
    for state in (kinds, series):
        packed, decode = msgspec.msgpack.encode(state), msgspec.msgpack.Decoder(type(state)).decode
        name = f"load and save {type(state).__name__}, {len(packed):,} bytes"
        timed(name, lambda packed, decode=decode: msgspec.msgpack.encode(decode(packed)), [packed] * 1000)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="the folder of recorded data")
    parser.add_argument("--tuning", action="store_true", help="use the models that were tuned on")
    parser.add_argument("--rivals", action="store_true", help="measure ADWIN and KSWIN instead")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="a pattern for the rows to measure")
    options = parser.parse_args()
    table(options.data, not options.tuning, options.repeats, options.rivals, options.only)
    if not (options.tuning or options.rivals or options.only):
        gpt4(options.data)
        cost(options.data)


if __name__ == "__main__":
    main()
