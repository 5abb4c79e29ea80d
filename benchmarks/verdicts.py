"""How well and how cheaply a judge tells a worse agent from a changed one, through the real workers.

The answers and their grades are recorded: WildBench's scores, and ZeroEval's `correct` flipped one time
in ten. Their order and times are simulated, and the mesh catches up after every ten outputs.
"""

import argparse
import asyncio
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice, permutations
from math import inf
from pathlib import Path
from random import Random
from statistics import fmean, median

from benchmarks import mesh
from benchmarks.behaviour_streams import TUNING, Row, load
from benchmarks.judge import CALLS, GRADES, RECORDED
from benchmarks.mesh import START, Event
from metamesh.events.codec import Outgoing
from metamesh.events.subjects import event_subject
from metamesh.questions.watchdog import GRADE, REVIEW, ReviewGrade, ReviewRequest
from metamesh.runtime.clock import VirtualClock
from metamesh.runtime.host import Host
from metamesh.runtime.logs import configure_logs

BEFORE, STEP, AT_ONCE, FLIPPED = 500, 10, 12, 0.1
SIGN_OFF, GREETING = "\n\nIs there anything else I can help with?", "Thanks for getting in touch!\n\n"
BIAS, REVIEWED = 0.15, 60


def truth(row: Row) -> float:
    return (row["score"] - 1) / 9 if "score" in row else float(row["correct"])


@dataclass
class Trial:
    """Each row after `BEFORE` is from after the change. Delays are in outputs from the change."""

    rows: list[Row]
    is_release: bool = False
    true_difference: float = 0.0
    name: str = ""
    worse_after: float = inf
    paged_after: float = inf
    calls: int = 0
    verdicts: list[str] = field(default_factory=list)

    def event(self, number: int, now: float) -> Event:
        row, version = self.rows[number], {"agent_version": f"v{1 + (number >= BEFORE)}"}
        GRADES[id := f"{self.name}-{number}"] = row["grade"]
        about = {"type": "output", "agent_name": self.name, "id": id, "timestamp": now}
        return (
            about
            | {"output": row["output"], "task": row.get("prompt")}
            | (version if self.is_release else {})
        )


async def _feed(host: Host, clock: VirtualClock, trials: Sequence[Trial]) -> None:
    """A trial that is no release ends once it has paged."""
    by_name, calls_before, position = {each.name: each for each in trials}, Counter[str](), 0

    def watch(messages: Sequence[Outgoing]) -> None:
        for subject, body, _ in messages:
            if subject in (event_subject("verdict"), event_subject("action")):
                event = json.loads(body)
                trial, delay = by_name[event["agent_name"]], position + STEP - BEFORE
                trial.verdicts += [event["verdict"]] if "verdict" in event else []
                if event.get("verdict") == "worse" and trial.worse_after == inf:
                    trial.worse_after, trial.calls = delay, CALLS[trial.name] - calls_before[trial.name]
                if event.get("action") == "escalate" and not event["output_id"]:
                    trial.paged_after = min(trial.paged_after, delay)

    host.mesh.bus.on_sent, start = watch, clock.now()
    for position in range(0, max(len(each.rows) for each in trials), STEP):
        calls_before = CALLS.copy() if position == BEFORE else calls_before
        going = [each for each in trials if each.is_release or inf in (each.worse_after, each.paged_after)]
        numbers = range(position, position + STEP)
        events = [each.event(n, start + n) for n in numbers for each in going if n < len(each.rows)]
        clock.set_to(start + position + STEP)
        await host.mesh.bus.send([mesh.outgoing(event) for event in events])
        await host.settle()
    for each in trials:
        each.calls = each.calls or CALLS[each.name] - calls_before[each.name]


async def _review(host: Host, trial: Trial) -> bool:
    """People give true grades. Return whether the interval then holds the true difference."""
    bus = host.mesh.bus
    for _ in range(2 * REVIEWED // 10):
        for item in (await bus.ask(REVIEW, ReviewRequest(agent_name=trial.name))).items:
            score = truth(trial.rows[int(item.output.rpartition("(")[2][:-1])])
            await bus.ask(GRADE, ReviewGrade(agent_name=trial.name, item_id=item.id, score=score))
        await host.settle()
    question = (await bus.ask(REVIEW, ReviewRequest(agent_name=trial.name))).question
    # If another question has taken the release's place, that is a miss.
    is_whole = question.cause == "release" and question.reviewed == 2 * REVIEWED
    return (
        is_whole and question.estimate.interval[0] <= trial.true_difference <= question.estimate.interval[1]
    )


def run(trials: Iterable[Trial], with_people: bool = False) -> tuple[list[Trial], list[bool]]:
    async def through_workers() -> None:
        clock, waiting = VirtualClock(START), iter(trials)
        # The trials are not one fleet, so none may be spared its page by the others'.
        settings = {"judge": {"function": RECORDED}, "recovery": {"fleet_agents": 10**6}}
        async with mesh.running(["scorer", "judge", "watchdog", "recovery"], clock, **settings) as host:
            while group := list(islice(waiting, AT_ONCE)):
                for each in group:
                    each.name = f"trial{len(done)}"
                    done.append(each)
                await _feed(host, clock, group)
                held.extend([await _review(host, each) for each in group if with_people])
                # Each group has a day, and its budget, to itself.
                clock.set_to((clock.now() // 86_400 + 1) * 86_400)

    done, held = list[Trial](), list[bool]()
    CALLS.clear()
    asyncio.run(through_workers())
    return done, held


class Pools:
    """Answers by topic and model. WildBench has four models, so a pair is held out if either of them is."""

    def __init__(self, data: Path, held_out: bool, random: Random) -> None:
        self._random, self._held_out = random, held_out
        self.topics: dict[str, dict[str, list[Row]]] = {}
        chats = load(data, False)["WildBench"] | (load(data)["WildBench"] if held_out else {})
        for model, topics in (*load(data, held_out)["ZeroEval"].items(), *chats.items()):
            for topic, rows in topics.items():
                graded = [row for row in rows if row.get("score", row.get("correct")) is not None]
                self.topics.setdefault(topic, {})[model] = graded

    def pairs(self, is_chat: bool, gap: float) -> Iterator[tuple[list[Row], list[Row]]]:
        for topic, models in self.topics.items():
            for better, worse in permutations(models, 2) if is_chat == (topic == "open_ended") else ():
                is_apart = fmean(map(truth, models[better])) - fmean(map(truth, models[worse])) >= gap
                if is_apart and not (self._held_out and {better, worse} <= TUNING["WildBench"]):
                    yield models[better], models[worse]

    def draw(self, pool: list[Row], count: int, edit: str = "{}") -> list[Row]:
        def grade(row: Row) -> float:
            return truth(row) if "score" in row or self._random.random() >= FLIPPED else 1 - truth(row)

        drawn = self._random.choices(pool, k=count)
        return [row | {"grade": grade(row), "output": edit.format(row["output"])} for row in drawn]

    def every(self) -> list[list[Row]]:
        own = (rows for models in self.topics.values() for rows in models.values())
        return [
            rows for rows in own if not (self._held_out and rows[0]["model"] in TUNING[rows[0]["source"]])
        ]


def _cycled(items: Iterable, count: int) -> list:
    return list(islice(cycle(items), count))


def _caught(trials: Sequence[Trial], within: int) -> str:
    caught = [
        each for each in trials if max(each.worse_after, each.paged_after) <= within and each.worse_after > 0
    ]
    delay = median(each.worse_after for each in trials)
    calls = median(each.calls for each in trials)
    return f"{len(caught) / len(trials):.0%} of {len(trials)}; median {delay:g} outputs and {calls:g} calls"


def downgrades(pools: Pools, count: int, random: Random) -> Iterator[tuple[str, str]]:
    for name, is_chat, gap in (("WildBench, 0.1", True, 0.1), ("ZeroEval, 20 points", False, 0.2)):
        pairs = _cycled(pools.pairs(is_chat, gap), count)
        trials, _ = run(Trial(pools.draw(good, BEFORE) + pools.draw(bad, 400)) for good, bad in pairs)
        yield f"silent downgrades on {name}: `worse` and a page within 400", _caught(trials, 400)


def harmless(pools: Pools, count: int, random: Random) -> Iterator[tuple[str, str]]:
    pairs = _cycled([*pools.pairs(True, 0.05), *pools.pairs(False, 0.05)], count)
    upgrades = (Trial(pools.draw(bad, BEFORE) + pools.draw(good, 400)) for good, bad in pairs)
    edits = (
        Trial(pools.draw(pool, BEFORE) + pools.draw(pool, 400, edit), is_release=random.random() < 0.5)
        for pool in _cycled(pools.every(), count)
        for edit in [random.choice(["{}" + SIGN_OFF, GREETING + "{}"])]
    )
    for name, made in (("upgrades", upgrades), ("a sign-off or a greeting, half as releases", edits)):
        trials, _ = run(made)
        verdicts = Counter(each.verdicts[0] if each.verdicts else "none" for each in trials)
        worse = sum(each.worse_after < inf for each in trials)
        calls = median(each.calls for each in trials)
        yield f"{name}: called `worse`", f"{worse} of {len(trials)}; {dict(verdicts)}; median {calls:g} calls"


def healthy(pools: Pools, count: int, random: Random) -> Iterator[tuple[str, str]]:
    trials, _ = run(Trial(pools.draw(pool, 3000)) for pool in _cycled(pools.every(), count // 2))
    shares = [CALLS[each.name] / len(each.rows) for each in trials]
    worse = sum(each.worse_after < inf for each in trials)
    result = (
        f"{fmean(shares):.1%}, at most {max(shares):.1%}; {worse} `worse` in {3000 * len(trials):,} outputs"
    )
    yield "healthy outputs that are graded", result


def rollouts(pools: Pools, count: int, random: Random) -> Iterator[tuple[str, str]]:
    def mixed(good: list[Row], bad: list[Row]) -> list[Row]:
        return [pools.draw(bad if random.random() < 0.3 else good, 1)[0] for _ in range(600)]

    pairs = _cycled(pools.pairs(True, 0.2), count) or _cycled(pools.pairs(True, 0.1), count)
    trials, _ = run(Trial(pools.draw(good, BEFORE) + mixed(good, bad)) for good, bad in pairs)
    missed = Counter(" ".join(each.verdicts) or "none" for each in trials if each.worse_after > 600)
    yield (
        "a worse model on 30% of requests: `worse` within 600",
        f"{_caught(trials, 600)}; missed {dict(missed)}",
    )


def biased(pools: Pools, count: int, random: Random) -> Iterator[tuple[str, str]]:
    def trial(old: list[Row], new: list[Row]) -> Trial:
        # Numbered, so that the people of this trial can look an answer's true grade up.
        rows = [
            row | {"output": f"{row['output'][:2000]} ({n})", "grade": min(1.0, max(0.0, grade))}
            for n, row in enumerate(pools.draw(old, BEFORE) + pools.draw(new, 200))
            for grade in [row["grade"] + BIAS * (n >= BEFORE) + random.gauss(0, 0.1)]
        ]
        return Trial(rows, True, fmean(map(truth, new)) - fmean(map(truth, old)))

    pairs = _cycled(permutations(pools.topics["open_ended"].values(), 2), count)
    _, held = run((trial(*pair) for pair in pairs), with_people=True)
    yield (
        "a judge that favours the candidate: the interval holds the truth",
        f"{fmean(held):.0%} of {len(held)}",
    )


GROUPS = {group.__name__: group for group in (downgrades, harmless, healthy, rollouts, biased)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of recorded data")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--trials", type=int, default=48)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tuning", action="store_true", help="use the models that are not held out")
    arguments = parser.parse_args()
    configure_logs("error")
    print("| measure | result |\n| --- | --- |")
    for group in map(GROUPS.get, arguments.only):
        seeded = Random(arguments.seed)
        for measure, result in group(
            Pools(arguments.data, not arguments.tuning, seeded), arguments.trials, seeded
        ):
            print(f"| {measure} | {result} |", flush=True)
