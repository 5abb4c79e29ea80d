"""The closed loop: how many wrong answers a switch avoids, and how soon a useless one is withdrawn.

Each agent is a real client that serves recorded answers from whichever model it is told to use. The judge
gives each answer's recorded grade, flipped one time in ten. All share one mesh on a virtual clock, and each
gives its primary another name, so none joins a fleet incident.
"""

import argparse
import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from math import inf
from pathlib import Path
from random import Random
from statistics import fmean, median
from typing import Any, NamedTuple

from benchmarks.data import rows
from benchmarks.judge import GRADES, RECORDED
from benchmarks.mesh import running
from metamesh import Client
from metamesh.events.codec import Outgoing
from metamesh.runtime.clock import VirtualClock
from metamesh.runtime.host import Host
from metamesh.runtime.logs import configure_logs

OUTCOME_SHARE, OUTCOME_DELAY, FLIPPED, PACE = 0.2, (10, 50), 0.1, 5
# The mesh catches up after this many outputs of each agent, so an action comes late, never early.
ROUND = 5
FALLBACK, REFUSAL, NONSENSE = "spare", "I'm sorry, but I can't help with that.", "Bananas are yellow."
WORDS = [
    "river",
    "blue",
    "seven",
    "quietly",
    "table",
    "under",
    "jumps",
    "lantern",
    "old",
    "why",
    "paper",
    "green",
    "because",
    "north",
]

Row = dict[str, Any]


class Downgrade(NamedTuple):
    """Each model's answers by question, and the fields of the output that gives one."""

    name: str
    primary: dict[Any, Row]
    worse: dict[Any, Row]
    fallback: dict[Any, Row]
    output: Callable[[Row], Row]


def downgrades(data: Path) -> Iterator[Downgrade]:
    answers: dict[str, dict[Any, Row]] = defaultdict(dict)
    for row in rows(data / "confidence/mmlu_pro.jsonl.gz"):
        answers[row["model"]][row["id"]] = row
    for row in rows(data / "behaviour/answers.jsonl.gz"):
        if row.get("category") == "crux":
            answers[f"crux {row['model']}"][row["prompt_id"]] = row

    def stated(row: Row) -> Row:
        return {"output": {"answer": row["answer"], "self_confidence": row["confidence"]}}

    def whole(row: Row) -> Row:
        return {"output": row["output"], "task": row["prompt"]}

    for *models, output in (
        ("gpt-4.1", "gpt-4.1-nano", "gpt-4.1-mini", stated),
        ("claude-3-7-sonnet-20250219", "claude-3-haiku-20240307", "gpt-4.1-mini", stated),
        ("crux gpt-4o-2024-08-06", "crux gpt-3.5-turbo-0125", "crux gpt-4o-mini-2024-07-18", whole),
    ):
        yield Downgrade(f"{models[0]} to {models[1]}", *(answers[each] for each in models), output)


class Story(NamedTuple):
    """What each model does in the `after` outputs that follow `before` healthy ones."""

    before: int
    after: int
    primary: str = "worse"
    fallback: str = "fallback"
    recovers_after: float = inf


STORIES = {
    "downgrade": [Story(1500, 2000)],
    "nonsense": [Story(500, 500, p, f) for p in ("worse", "refusal") for f in ("same nonsense", "nonsense")],
    "unmendable": [Story(500, 1500, fallback="worse")],
    "recovers": [Story(500, 1400, primary, recovers_after=600) for primary in ("worse", "refusal")],
    "healthy": [Story(4200, 0)],
}


class Agent:
    def __init__(self, downgrade: Downgrade, story: Story, seed: int, **client: Any) -> None:
        self.downgrade, self.story = downgrade, story
        name = f"{downgrade.name}, {story.primary}, {story.fallback}, {story.after}, {seed}"
        self.client, self._random = Client(name, model=f"primary of {name}", **client), Random(name)
        questions, length = sorted(downgrade.primary), story.before + story.after
        self._questions = self._random.sample(questions * -(length // -len(questions)), length)
        self._outcomes: dict[int, list[tuple[str, bool]]] = defaultdict(list)
        self.wrong: Counter[str] = Counter()
        # Counted in outputs from the change: those on the fallback, each order's share, and each page.
        self.on_fallback: list[int] = []
        self.orders: list[tuple[int, float]] = []
        self.pages: list[int] = []
        self.now = -story.before

    def _reply(self, behaviour: str, question: Any) -> tuple[Row, bool]:
        row = getattr(self.downgrade, behaviour, self.downgrade.primary)[question]
        texts = {"refusal": REFUSAL, "same nonsense": NONSENSE}
        texts["nonsense"] = " ".join(self._random.sample(WORDS, 6)).capitalize() + "."
        if behaviour not in texts:
            return self.downgrade.output(row), bool(row["correct"])
        return self.downgrade.output(row) | {"output": texts[behaviour]}, False

    def answer(self) -> None:
        question, story, now = self._questions[self.now + self.story.before], self.story, self.now
        unaided = story.primary if 0 <= now < story.recovers_after else "primary"
        if is_switched := self.client.current_model() == FALLBACK:
            self.on_fallback.append(now)
        output, is_right = self._reply(story.fallback if is_switched else unaided, question)
        GRADES[output_id := self.client.output(**output)] = is_right != (self._random.random() < FLIPPED)
        if self._random.random() < OUTCOME_SHARE:
            self._outcomes[now + self._random.randint(*OUTCOME_DELAY)].append((output_id, is_right))
        for outcome in self._outcomes.pop(now, ()):
            self.client.outcome(*outcome)
        if now >= 0:
            self.wrong["served"] += not is_right
            for way in ("primary", "worse", "fallback"):
                self.wrong[way] += not getattr(self.downgrade, way)[question]["correct"]
        self.now += 1

    def avoided(self, way: str) -> float:
        return (self.wrong["worse"] - self.wrong[way]) / (self.wrong["worse"] - self.wrong["primary"])

    @property
    def ended_at(self) -> float:
        """When its last switch ended."""
        return self.orders[-1][0] if self.orders and not self.orders[-1][1] else inf

    @property
    def is_withdrawn(self) -> bool:
        return self.ended_at < inf and bool(self.pages)


async def serve(host: Host, clock: VirtualClock, agents: Sequence[Agent]) -> None:
    by_name, unheard = {agent.client.agent_name: agent for agent in agents}, dict[str, str]()

    def watch(messages: Sequence[Outgoing]) -> None:
        for subject, body, _ in messages:
            if subject == "metacognition.action" and b'"switch_model"' in body:
                agent = by_name[(action := json.loads(body))["agent_name"]]
                agent.orders.append((agent.now, action["params"].get("share", 0.0)))
                unheard[action["agent_name"]] = action["id"]
            elif subject == "metacognition.incident" and b'"escalated"' in body:
                (agent := by_name[json.loads(body)["agent_name"]]).pages.append(agent.now)

    host.mesh.bus.on_sent = watch
    await asyncio.gather(*(agent.client.ready(60) for agent in agents))
    for number in range(agents[0].story.before + agents[0].story.after):
        clock.set_to(clock.now() + PACE)
        for agent in agents:
            agent.answer()
        if (number + 1) % ROUND:
            continue
        assert all(await asyncio.gather(*(agent.client.flush(120) for agent in agents)))
        await host.settle()
        await host.fire_timers(clock.now())
        while unheard:
            name, action_id = unheard.popitem()
            async with asyncio.timeout(60):
                while all(action.id != action_id for action in by_name[name].client.standing_actions()):
                    await asyncio.sleep(0.002)
    await asyncio.gather(*(agent.client.close() for agent in agents))


def _spread(numbers: Sequence[float]) -> str:
    return f"median {median(numbers):g}, most {max(numbers):g}"


def result(name: str, agents: Sequence[Agent]) -> str:
    count = len(agents)
    if name == "downgrade":
        avoided, instant = (fmean(each.avoided(way) for each in agents) for way in ("served", "fallback"))
        delays = _spread([each.orders[0][0] if each.orders else inf for each in agents])
        withdrawn = sum(each.is_withdrawn for each in agents)
        gain = f"avoids {avoided:.1%}, {avoided / instant:.0%} of an instant switch's"
        return f"{gain}; switch: {delays}; withdrawn {withdrawn}"
    if name == "nonsense":
        served = [len(each.on_fallback) if each.is_withdrawn else inf for each in agents]
        return f"withdrawn, paged, under 60: {sum(n < 60 for n in served)} of {count}; {_spread(served)}"
    if name == "unmendable":
        ends = _spread([each.ended_at for each in agents])
        return f"withdrawn and paged: {sum(each.is_withdrawn for each in agents)} of {count}; after: {ends}"
    if name == "recovers":
        delays = [each.ended_at - each.story.recovers_after for each in agents]
        flaps = sum(sum(not share for _, share in each.orders) > 1 for each in agents)
        back = sum(0 < each <= 400 for each in delays)
        return f"back within 400: {back} of {count}; {_spread(delays)}; {flaps} flap"
    troubled = sum(bool(each.orders or each.pages) for each in agents)
    return (
        f"switched or paged: {troubled} of {count}, in {sum(each.story.before for each in agents):,} outputs"
    )


async def main(name: str, chosen: Sequence[Downgrade], seeds: range, is_verbose: bool) -> None:
    clock = VirtualClock(1_700_000_000)
    settings = {"recovery": {"fallback_model": FALLBACK}}
    settings["judge"] = {"function": RECORDED, "daily_budget": 10**7}
    async with running(["scorer", "judge", "watchdog", "recovery"], clock, **settings) as host:
        assert host.mesh.settings.nats_url
        client = {"nats_url": host.mesh.settings.nats_url.get_secret_value(), "clock": clock.now}
        groups = [
            [Agent(d, story, seed, **client) for seed in seeds] for d in chosen for story in STORIES[name]
        ]
        await serve(host, clock, [agent for group in groups for agent in group])
    for group in groups:
        story = group[0].story
        print(f"{name}: {group[0].downgrade.name}, {story.primary}, {story.fallback}: {result(name, group)}")
        for agent in group if is_verbose else ():
            print(f"    orders {agent.orders}; pages {agent.pages}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of recorded data")
    parser.add_argument("--only", nargs="+", choices=STORIES, default=list(STORIES))
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--verbose", action="store_true", help="show each agent's orders and pages")
    parser.add_argument("--pair", default="", help="only the downgrades whose name has this")
    args = parser.parse_args()
    configure_logs("error")
    pairs = [each for each in downgrades(args.data) if args.pair in each.name]
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    for story_name in args.only:
        asyncio.run(main(story_name, pairs, seeds, args.verbose))
