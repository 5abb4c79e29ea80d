"""Whether the segment at fault is named, through the real workers: `python -m benchmarks.segments DATA_DIR`.

Answers and confidences are recorded from MMLU-Pro. Five of its categories are the label `topic`. The order,
the label `tenant` and the versions are simulated.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from random import Random
from statistics import fmean

from benchmarks.detection_streams import Models, by_model, pairs
from benchmarks.mesh import START, Event, detections, per_100k

BEFORE, AFTER, TOPICS, TENANTS, OUTCOME_LAG = 1500, 500, 5, 10, 10

Pools = dict[str, list[Event]]


def _by_topic(answers: list[Event]) -> Pools:
    pools = defaultdict(list)
    for row in answers:
        if row["confidence"] is not None:
            pools[row["category"]].append(row)
    return pools


def _events(rows: list[Event], deploy: bool, random: Random) -> list[Event]:
    events = []
    for number, row in enumerate(rows):
        labels = {"topic": row["category"], "tenant": f"t{random.randrange(TENANTS)}"}
        output = {"answer": row["answer"], "self_confidence": row["confidence"]}
        version = "v2" if deploy and number >= BEFORE else "v1"
        events += [
            {"type": "output", "id": f"o{number}", "timestamp": START + number, "output": output}
            | {"labels": labels, "agent_version": version},
            {"type": "outcome", "output_id": f"o{number}", "timestamp": START + number + OUTCOME_LAG}
            | {"correct": row["correct"]},
        ]
    return events


def _draw(pools: Pools, weights: dict[str, float], count: int, random: Random) -> list[Event]:
    return [random.choice(pools[topic]) for topic in random.choices([*weights], [*weights.values()], k=count)]


def _topics(pools: Pools, random: Random) -> dict[str, float]:
    return dict.fromkeys(random.sample(sorted(pools), TOPICS), 1.0)


def downgrades(models: Models, count: int, random: Random) -> Iterator[tuple[str, list[Event]]]:
    """Each with the topic that gets a model 10 or more points worse, both overall and on that topic."""
    pools, choices = {name: _by_topic(answers) for name, answers in models.items()}, pairs(models, 10)
    while count:
        better, worse = (pools[name] for name in random.choice(choices))
        broken = next(iter(even := _topics(better, random)))
        if fmean(r["correct"] for r in better[broken]) - fmean(r["correct"] for r in worse[broken]) >= 0.1:
            rows = _draw(better, even, BEFORE, random) + _draw(
                better | {broken: worse[broken]}, even, AFTER, random
            )
            count -= 1
            yield broken, _events(rows, True, random)


def one_model(models: Models, count: int, mix_changes: bool, random: Random) -> Iterator[list[Event]]:
    """In a changed mix, one topic takes 80% of the traffic, or a sixth arrives and takes half."""
    for answers in ([*models.values()] * count)[:count]:
        after = before = _topics(pools := _by_topic(answers), random)
        if mix_changes:
            newcomer = random.choice(sorted(pools.keys() - before.keys()))
            after = before | random.choice([{next(iter(before)): 16}, {newcomer: 5}])
        yield _events(
            _draw(pools, before, BEFORE, random) + _draw(pools, after, AFTER, random), False, random
        )


def _blaming(found: list[Event], since: int = BEFORE) -> list[Event]:
    return [each for each in found if each["kind"] != "traffic_shift" and each["index"] >= since]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of recorded data")
    parser.add_argument("--streams", type=int, default=60, help="for each measure")
    parser.add_argument("--tuning", action="store_true", help="use the half of the models that was tuned on")
    options = parser.parse_args()
    everyone = sorted(by_model(options.data / "confidence/mmlu_pro.jsonl.gz").items())
    models, count, random = dict(everyone[not options.tuning :: 2]), options.streams, Random(1)

    topics, streams = zip(*downgrades(models, count, random), strict=True)
    verdicts = Counter[str]()
    for topic, found in zip(topics, map(_blaming, detections(streams)), strict=True):
        named = [each["labels"] for each in found]
        deployed = [each["evidence"].get("coincides_with", {}).get("agent_version") for each in found[:1]]
        verdicts.update(
            caught=bool(found),
            right={"topic": topic} in named,
            wrong=any(labels not in (None, {"topic": topic}) for labels in named),
            whole=None in named,
            version=deployed == ["v2"],
        )
    print(f"Of {count} downgrades of one topic:", {name: f"{n / count:.1%}" for name, n in verdicts.items()})
    print(f"The version is named in {verdicts['version']} of the {verdicts['caught']} caught.", flush=True)

    mixed = detections(one_model(models, count, True, random))
    blamed = [[(d["signal"], d["labels"]) for d in found] for found in map(_blaming, mixed) if found]
    shifts = sum(any(d["kind"] == "traffic_shift" and d["index"] >= BEFORE for d in found) for found in mixed)
    print(f"Of {count} changes of mix, {shifts} are a traffic shift, and {len(blamed)} are blamed:", blamed)

    healthy = [each for found in detections(one_model(models, count, False, random)) for each in found]
    alarms = Counter(each["signal"] for each in _blaming(healthy, since=0))
    print(f"False alarms: {per_100k(alarms.total(), count * (BEFORE + AFTER))} {dict(alarms)}", end="; ")
    print(len(healthy) - alarms.total(), "traffic shifts")


if __name__ == "__main__":
    main()
