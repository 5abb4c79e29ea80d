"""How soon a changed model is noticed from its answers alone, and how seldom a healthy one is blamed.

    python -m benchmarks.behaviour DATA_DIR [--tuning] [--rivals] [--only MEASURE...]

Streams go through the real workers. The rivals see the logarithm of each answer's length.
"""

import argparse
import time
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from math import log1p
from pathlib import Path
from random import Random
from typing import Any

from river.drift import ADWIN, KSWIN

from benchmarks import behaviour_streams as streams
from benchmarks.behaviour_streams import AFTER, BEFORE, HEALTHY, Stream
from benchmarks.mesh import Event, caught, delay, detections, per_100k, redis_bytes
from metamesh_services.scorer.fingerprint import fingerprint
from metamesh_services.scorer.tasks import TaskKinds
from metamesh_services.watchdog.detectors.base import Sensitivity
from metamesh_services.watchdog.series.track import Track
from metamesh_services.watchdog.settings import ClassicSettings
from metamesh_services.watchdog.signals import SIGNALS

# For each stream, its alarms.
Found = list[list[Event]]

RIVALS = {
    **{f"ADWIN delta={delta}": partial(ADWIN, delta, clock=4) for delta in (0.002, 0.1, 0.5, 0.9)},
    **{f"KSWIN alpha={a:g}": partial(KSWIN, a, window_size=300, stat_size=60, seed=1) for a in (1e-4, 1e-5)},
}


def ours(chosen: list[Stream], with_task: bool = True) -> Found:
    hidden = {} if with_task else {"task": None}
    return detections([event | hidden for event in stream.events("")] for stream in chosen)


def rival(make: Callable[[], Any], chosen: list[Stream]) -> Found:
    found: Found = []
    with warnings.catch_warnings():
        # SciPy warns whenever ties make it give up the exact Kolmogorov-Smirnov test.
        warnings.simplefilter("ignore")
        for stream in chosen:
            detector, alarms = make(), []
            for index, row in enumerate(stream.rows):
                detector.update(log1p(len(row["output"] or "")))
                alarms += [
                    {"kind": "behaviour_shift", "signal": "", "index": index}
                ] * detector.drift_detected
            found.append(alarms)
    return found


def _blaming(found: Found) -> Found:
    return [[each for each in alarms if each["kind"] != "traffic_shift"] for alarms in found]


def downgrades(chosen: list[Stream], found: Found) -> str:
    shifts = [delay((d for d in alarms if d["kind"] == "behaviour_shift"), BEFORE) for alarms in found]
    anything = [delay(alarms, BEFORE) for alarms in _blaming(found)]
    kin = [each for each, stream in zip(shifts, chosen, strict=True) if stream.same_family]
    family = f"; of one family {caught(kin, AFTER)}" if kin else ""
    return f"{caught(shifts, AFTER)}{family}; by any signal {caught(anything, AFTER)}"


def false_alarms(_: list[Stream], found: Found) -> str:
    blamed = Counter(each["signal"] for alarms in _blaming(found) for each in alarms)
    shifts = sum(each["kind"] == "behaviour_shift" for alarms in found for each in alarms)
    traffic = sum(map(len, found)) - blamed.total()
    return f"{per_100k(shifts, HEALTHY * len(found))}; by signal {dict(blamed)}; {traffic} traffic shifts"


def mixes(_: list[Stream], found: Found) -> str:
    late = [{each["signal"] for each in alarms if each["index"] >= BEFORE} for alarms in _blaming(found)]
    blamed, signals = sum(map(bool, late)), dict(Counter(signal for each in late for signal in each))
    named = sum(
        any(d["kind"] == "traffic_shift" and d["index"] >= BEFORE for d in alarms) for alarms in found
    )
    return f"{blamed / len(found):.1%} of {len(found)} blamed {signals}; {named} are a traffic shift"


def measures(data: Path, held_out: bool, repeats: int) -> dict[str, tuple[Callable[..., str], list[Stream]]]:
    random, sources = Random(1), streams.load(data, held_out)
    zero, wild, dojo = sources["ZeroEval"], sources["WildBench"], sources["AgentDojo"]
    shuffled = [s for source in (zero, wild) for s in streams.healthy_shuffled(source, 2 * repeats, random)]
    return {
        "zeroeval": (downgrades, [*streams.downgrades_within_topics(zero, repeats, random)]),
        "wildbench": (downgrades, [*streams.downgrades_within_topics(wild, 10 * repeats, random)]),
        "bursts": (downgrades, [*streams.downgrades_in_bursts(zero, 4 * repeats, random)]),
        "healthy": (false_alarms, shuffled),
        "healthy-bursts": (false_alarms, [*streams.healthy_in_bursts(zero, 4 * repeats, random)]),
        "mixes": (mixes, [*streams.changes_of_mix(zero, max(1, repeats // 2), random)]),
        "runs": (downgrades, [*streams.downgrades_shuffled(dojo, repeats, random)]),
        "runs-healthy": (false_alarms, [*streams.healthy_shuffled(dojo, repeats, random)]),
        "runs-mixes": (mixes, random.sample([*streams.changes_of_mix(dojo, 1, random)], 15 * repeats)),
    }


def cost(data: Path) -> None:
    """Recorded answers cut to 2 KB, to ZeroEval's three kinds of task in bursts."""
    sources, signal = streams.load(data), SIGNALS["answers"]
    stream = next(streams.healthy_in_bursts(sources["ZeroEval"], 1, Random(1)))
    texts = [row["output"] for model in sources["WildBench"].values() for row in model["open_ended"]]
    texts = Random(1).choices([text[:2048] for text in texts if len(text) >= 2048], k=HEALTHY)

    def timed(name: str, step: Callable[[Any], Any], values: list[Any]) -> list[Any]:
        start = time.process_time()
        results = [step(value) for value in values]
        print(f"{name}: {(time.process_time() - start) / len(values) * 1e6:.0f} µs")
        return results

    prints = timed("the fingerprint of 2 KB", fingerprint, texts)
    timed("the fingerprint of 1 MB", fingerprint, [texts[0] * 512] * 100)
    kinds = timed("the kind of task", TaskKinds().assign, [row["prompt"] for row in stream.rows])
    track, sensitivity = Track.start(signal), Sensitivity(1, ClassicSettings())
    values = [kind.to_bytes() + each for kind, each in zip(kinds, prints, strict=True)]
    timed("the detectors", lambda value: track.add(value, signal, sensitivity), values)
    print(f"bytes of Redis after {HEALTHY:,} outputs:", redis_bytes(stream.events("")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of recorded data")
    parser.add_argument("--tuning", action="store_true", help="use the models that were tuned on")
    parser.add_argument("--rivals", action="store_true", help="measure ADWIN and KSWIN instead")
    parser.add_argument("--without-task", action="store_true", help="send no task with the outputs")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="*", help="these measures, or `cost`")
    options = parser.parse_args()
    detectors = {name: partial(rival, make) for name, make in RIVALS.items()} if options.rivals else {}
    for name, (summarise, chosen) in measures(options.data, not options.tuning, options.repeats).items():
        if not options.only or name in options.only:
            for title, detect in (
                detectors or {"": partial(ours, with_task=not options.without_task)}
            ).items():
                print(f"{name:<15}{title} {summarise(chosen, detect(chosen))}", flush=True)
    if "cost" in (options.only or ["cost"]) and not options.rivals:
        cost(options.data)


if __name__ == "__main__":
    main()
