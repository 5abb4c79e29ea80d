"""Streams of recorded confidences and outcomes, healthy or with a downgrade."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

from benchmarks.data import rows
from metamesh_services.watchdog.detectors.base import Sensitivity
from metamesh_services.watchdog.series.track import Track
from metamesh_services.watchdog.settings import WatchdogSettings
from metamesh_services.watchdog.signals import Signal

Row = dict[str, Any]
Models = dict[str, list[Row]]

BEFORE, AFTER, HEALTHY, BURST = 500, 100, 3000, 8


def alarms(signal: Signal, values: Sequence[float], **options: Any) -> list[int]:
    """The indexes at which the watchdog's life cycle raises an alarm, for an agent with no labels."""
    settings, track, found = WatchdogSettings(**options), Track.start(signal), []
    sensitivity = Sensitivity(settings.false_alarms_per_100k, settings.classic)
    for index, value in enumerate(values):
        if alarm := track.add(signal.scale.encode(value, 1), signal, sensitivity):
            found.append(index)
            if alarm.is_proposal:
                track.begin(alarm)
    return found


def by_model(path: Path, **only: str) -> Models:
    models = defaultdict(list)
    for row in rows(path):
        if row["correct"] is not None and all(row[name] == value for name, value in only.items()):
            models[row["model"]].append(row)
    return dict(models)


def pairs(models: Models, points_apart: float) -> list[tuple[str, str]]:
    accuracy = {name: fmean(row["correct"] for row in answers) for name, answers in models.items()}
    return [(a, b) for a in models for b in models if accuracy[a] - accuracy[b] >= points_apart / 100]


def column(answers: list[Row], name: str) -> list[Any]:
    return [row[name] for row in answers if row[name] is not None]


def swaps(
    models: Models, name: str, points_apart: float, before: int, repeats: int, random: Random
) -> Iterator[list[Any]]:
    values = {model: column(answers, name) for model, answers in models.items()}
    for better, worse in pairs(models, points_apart):
        if len(values[better]) >= before and len(values[worse]) >= AFTER:
            for _ in range(repeats):
                yield random.sample(values[better], before) + random.sample(values[worse], AFTER)


def shuffled(models: Models, name: str, repeats: int, random: Random) -> Iterator[list[Any]]:
    for answers in models.values():
        if len(values := column(answers, name)) >= HEALTHY:
            for _ in range(repeats):
                yield random.sample(values, HEALTHY)


def in_bursts(answers: list[Row], name: str, length: int, random: Random) -> list[Any]:
    """Stays on one category for `BURST` values on average, and then draws another."""
    topics = defaultdict(list)
    for row in answers:
        if row[name] is not None:
            topics[row["category"]].append(row[name])
    pools, stream = list(topics.values()), []
    pool = random.choice(pools)
    for _ in range(length):
        stream.append(random.choice(pool))
        if random.random() < 1 / BURST:
            pool = random.choice(pools)
    return stream


@dataclass(frozen=True)
class Streams:
    downgrades: list[list[float]]
    other_downgrades: list[list[float]]
    bursty_downgrades: list[list[float]]
    healthy: list[list[float]]
    continuous: list[list[float]]
    bursty: list[list[float]]
    surer_downgrades: list[list[float]]


def confidence_streams(data: Path, repeats: int, seed: int = 1) -> Streams:
    random, models = Random(seed), by_model(data / "confidence/mmlu_pro.jsonl.gz")
    others = by_model(data / "confidence/stated.jsonl.gz", dataset="boolq_valid")
    stated = {name: column(answers, "confidence") for name, answers in others.items()}
    return Streams(
        downgrades=list(swaps(models, "confidence", 10, BEFORE, repeats, random)),
        other_downgrades=list(swaps(others, "confidence", 10, BEFORE, repeats, random)),
        bursty_downgrades=[
            in_bursts(models[better], "confidence", BEFORE, random)
            + in_bursts(models[worse], "confidence", AFTER, random)
            for better, worse in pairs(models, 10) * repeats
        ],
        healthy=list(shuffled(models, "confidence", repeats, random)),
        continuous=list(shuffled(models, "mean_token_prob", repeats, random)),
        bursty=[in_bursts(each, "confidence", HEALTHY, random) for each in [*models.values()] * repeats],
        surer_downgrades=[
            random.sample(stated[better], BEFORE) + random.sample(stated[worse], AFTER)
            for better, worse in pairs(others, 3) * repeats
            if fmean(stated[worse]) > fmean(stated[better])
        ],
    )
