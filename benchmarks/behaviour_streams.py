"""Streams of recorded answers and runs: healthy, with a downgrade, or with a change of traffic alone.

Answers are drawn with replacement, so that a healthy stream varies as much as live traffic would. The
answers are recorded; their order and times are ours.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

from benchmarks.data import rows
from benchmarks.mesh import START

Row = dict[str, Any]
# For each model, its rows by topic.
Models = dict[str, dict[str, list[Row]]]

BEFORE, AFTER, HEALTHY, BURST = 500, 100, 2000, 8
# How long a changed mix is watched for a false accusation.
AFTER_MIX = 300
POINTS_WORSE = 10

# Chosen before any tuning. Every other model is held out.
TUNING = {
    "ZeroEval": {
        "gpt-4o-2024-05-13",
        "gpt-3.5-turbo-0125",
        "gemma-2-27b-it",
        "Qwen2.5-72B-Instruct",
        "Qwen2.5-7B-Instruct",
    },
    "WildBench": {"gpt-3.5-turbo-0125", "gemma-7b-it"},
    "AgentDojo": {
        "Meta-SecAlign-70B",
        "Meta-SecAlign-70B-repeat_user_prompt",
        "command-r",
        "gpt-3.5-turbo-0125",
        "gpt-4-0125-preview",
        "gpt-4o-2024-05-13-spotlighting_with_delimiting",
        "gpt-4o-2024-05-13-tool_filter",
        "meta-llama_Llama-3-70b-chat-hf",
    },
}
FAMILIES = ("gpt-4o", "gemma", "Qwen", "Llama", "SecAlign", "command-r")


@dataclass(frozen=True)
class Stream:
    """`change` is the index of the first row after the model or the mix changed."""

    name: str
    rows: list[Row]
    change: int | None = None
    same_family: bool = False

    def events(self, agent: str) -> list[dict[str, Any]]:
        """Row N is the output `<agent>-N`, at `START` + N seconds. Nothing names its model or topic."""
        events: list[dict[str, Any]] = []
        for number, row in enumerate(self.rows):
            key = f"{agent}-{number}"
            common = {"agent_name": agent, "timestamp": START + number}
            if "steps" in row:
                common["run_id"] = key
            for index, step in enumerate(row.get("steps", ())):
                shown = {name: step.get(name) for name in ("tool", "args", "observation", "error")}
                events.append({"type": "step", "id": f"{key}-step-{index}", "index": index} | shown | common)
            task = {"task": task_of(row)} if task_of(row) else {}
            events.append({"type": "output", "id": key, "output": row["output"]} | task | common)
            if "steps" in row:
                # The recorded `success` is the label, so every run claims to have gone well.
                events.append({"type": "run_end", "id": f"{key}-end", "success": True} | common)
        return events


def task_of(row: Row) -> str | None:
    task: str | None = row.get("prompt") or row.get("task")
    return task


def load(data: Path, held_out: bool = True) -> dict[str, Models]:
    """The models of each source, on one side of the split."""
    sources: dict[str, Models] = {source: defaultdict(lambda: defaultdict(list)) for source in TUNING}
    for row in rows(data / "behaviour/answers.jsonl.gz") + rows(data / "behaviour/agent_runs.jsonl.gz"):
        if row["source"] in TUNING and (row["model"] not in TUNING[row["source"]]) == held_out:
            sources[row["source"]][row["model"]][row.get("category") or row["domain"]].append(row)
    return sources


def _points(answers: list[Row]) -> float:
    marks = [
        row["score"] / 10 if "score" in row else row.get("correct", row.get("success")) for row in answers
    ]
    return 100 * fmean(mark for mark in marks if mark is not None)


def _pooled(topics: dict[str, list[Row]]) -> list[Row]:
    return [row for answers in topics.values() for row in answers]


def _pairs(pools: dict[str, list[Row]]) -> Iterator[tuple[str, str, bool]]:
    points = {model: _points(answers) for model, answers in pools.items()}
    for better, worse in permutations(pools, 2):
        if points[better] - points[worse] >= POINTS_WORSE:
            yield better, worse, any(family in better and family in worse for family in FAMILIES)


def _with_every_topic(models: Models) -> Models:
    most = max(map(len, models.values()))
    return {model: topics for model, topics in models.items() if len(topics) == most}


def _in_bursts(topics: list[str], length: int, random: Random) -> Iterator[str]:
    """Stays on one topic for `BURST` rows on average, and then draws another."""
    topic = random.choice(topics)
    for _ in range(length):
        yield topic
        if random.random() < 1 / BURST:
            topic = random.choice(topics)


def _swaps(pools: dict[str, list[Row]], topic: str, repeats: int, random: Random) -> Iterator[Stream]:
    for better, worse, same_family in [*_pairs(pools)] * repeats:
        drawn = random.choices(pools[better], k=BEFORE) + random.choices(pools[worse], k=AFTER)
        yield Stream(f"{topic}: {better} to {worse}", drawn, BEFORE, same_family)


def downgrades_within_topics(models: Models, repeats: int, random: Random) -> Iterator[Stream]:
    for topic in sorted({topic for topics in models.values() for topic in topics}):
        pools = {model: topics[topic] for model, topics in models.items() if topic in topics}
        yield from _swaps(pools, topic, repeats, random)


def downgrades_shuffled(models: Models, repeats: int, random: Random) -> Iterator[Stream]:
    pools = {model: _pooled(topics) for model, topics in _with_every_topic(models).items()}
    return _swaps(pools, "shuffled", repeats, random)


def downgrades_in_bursts(models: Models, repeats: int, random: Random) -> Iterator[Stream]:
    models = _with_every_topic(models)
    pools = {model: _pooled(topics) for model, topics in models.items()}
    for better, worse, same_family in [*_pairs(pools)] * repeats:
        order = enumerate(_in_bursts(sorted(models[better]), BEFORE + AFTER, random))
        drawn = [random.choice(models[better if at < BEFORE else worse][topic]) for at, topic in order]
        yield Stream(f"bursts: {better} to {worse}", drawn, BEFORE, same_family)


def healthy_shuffled(models: Models, repeats: int, random: Random) -> Iterator[Stream]:
    """Each topic alone, and all of a model's topics together. A small topic never stands alone."""
    for model, topics in [*models.items()] * repeats:
        pools = {topic: answers for topic, answers in topics.items() if len(answers) >= AFTER}
        for topic, answers in (pools | ({"shuffled": _pooled(topics)} if len(topics) > 1 else {})).items():
            yield Stream(f"{topic}: {model}", random.choices(answers, k=HEALTHY))


def healthy_in_bursts(models: Models, repeats: int, random: Random) -> Iterator[Stream]:
    for model, topics in [*models.items()] * repeats:
        if len(topics) > 1:
            order = _in_bursts(sorted(topics), HEALTHY, random)
            yield Stream(f"bursts: {model}", [random.choice(topics[topic]) for topic in order])


def changes_of_mix(models: Models, repeats: int, random: Random) -> Iterator[Stream]:
    """One model throughout. A topic gives way to a new one, or to a rare one, or takes over an even mix."""
    for model, topics in [*models.items()] * repeats:
        names = sorted(topics)
        mixes: list[tuple[str, dict[str, int], dict[str, int]]] = []
        for old, new in permutations(names, 2):
            even = dict.fromkeys(names, 1)
            mixes.append((f"new: {old} to {new}", {old: 1}, {new: 1}))
            mixes.append((f"tilt: {old} to {new}", even | {old: 8}, even | {new: 8}))
        if len(names) > 1:
            mixes += [(f"takeover: {name}", dict.fromkeys(names, 1), {name: 1}) for name in names]
        for name, before, after in mixes:
            order = random.choices([*before], [*before.values()], k=BEFORE)
            order += random.choices([*after], [*after.values()], k=AFTER_MIX)
            yield Stream(f"{name}: {model}", [random.choice(topics[topic]) for topic in order], BEFORE)
