"""How many wrong answers the closed loop avoids: `python -m benchmarks.recovery DATA_DIR`.

Each agent is a real client that serves recorded answers from whichever model it is told to use. All
share one mesh on a virtual clock. Each gives its primary another name, so none joins a fleet incident.
"""

import argparse
import asyncio
import json
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

from benchmarks.data import rows
from benchmarks.mesh import running
from metamesh import Client
from metamesh.events.codec import Outgoing
from metamesh.runtime.clock import VirtualClock
from metamesh.runtime.host import Host

HEALTHY, AFTER = 1500, 2000
OUTCOME_SHARE, OUTCOME_DELAY = 0.2, (10, 50)
# The mesh catches up after this many outputs of each agent, so an action comes late, never early.
ROUND = 5

Answers = dict[str, dict[Any, dict[str, Any]]]


class Scenario(NamedTuple):
    """`answers` is by model and question, and `output` gives the fields of a row's output."""

    answers: Answers
    downgrades: dict[str, str]
    fallback: str
    output: Callable[[dict[str, Any]], dict[str, Any]]


def with_confidence(data: Path) -> Scenario:
    answers: Answers = defaultdict(dict)
    for row in rows(data / "confidence/mmlu_pro.jsonl.gz"):
        answers[row["model"]][row["id"]] = row
    return Scenario(
        answers,
        {"gpt-4.1": "gpt-4.1-nano", "claude-3-7-sonnet-20250219": "claude-3-haiku-20240307"},
        "gpt-4.1-mini",
        lambda row: {"output": {"answer": row["answer"], "self_confidence": row["confidence"]}},
    )


def without_confidence(data: Path) -> Scenario:
    answers: Answers = defaultdict(dict)
    for row in rows(data / "behaviour/answers.jsonl.gz"):
        if row.get("category") == "crux":
            answers[row["model"]][row["prompt_id"]] = row
    return Scenario(
        answers,
        {"gpt-4o-2024-08-06": "gpt-3.5-turbo-0125"},
        "gpt-4o-mini-2024-07-18",
        lambda row: {"output": row["output"], "task": row["prompt"]},
    )


class Agent:
    def __init__(self, scenario: Scenario, primary: str, worse: str | None, seed: int, **client: Any) -> None:
        self.primary, self.worse, self._scenario, self._answers = primary, worse, scenario, scenario.answers
        name = f"{primary} to {worse} {seed}"
        self.client = Client(name, model=f"primary of {name}", **client)
        self._random = random.Random(name)
        questions = sorted(scenario.answers[primary])
        self._questions = self._random.sample(
            questions * -((HEALTHY + AFTER) // -len(questions)), HEALTHY + AFTER
        )
        self._outcomes: dict[int, list[tuple[str, bool]]] = defaultdict(list)
        self.wrong: Counter[str] = Counter()
        self.on_fallback: list[int] = []
        self.reasons: list[str] = []

    def answer(self, number: int) -> None:
        question, fallback = self._questions[number], self._scenario.fallback
        unaided = self.worse if self.worse and number >= HEALTHY else self.primary
        served = fallback if self.client.current_model() == fallback else unaided
        row = self._answers[served][question]
        output_id = self.client.output(**self._scenario.output(row))
        if self._random.random() < OUTCOME_SHARE:
            self._outcomes[number + self._random.randint(*OUTCOME_DELAY)].append((output_id, row["correct"]))
        for outcome in self._outcomes.pop(number, ()):
            self.client.outcome(*outcome)
        if served == fallback:
            self.on_fallback.append(number)
        if number >= HEALTHY:
            ways = {"served": served, "unaided": unaided, "healthy": self.primary, "fallback": fallback}
            for way, model in ways.items():
                self.wrong[way] += not self._answers[model][question]["correct"]

    def avoided(self, way: str) -> float:
        return (self.wrong["unaided"] - self.wrong[way]) / (self.wrong["unaided"] - self.wrong["healthy"])


async def serve(host: Host, clock: VirtualClock, agents: Sequence[Agent], pace: float) -> Counter[str]:
    """Return how many incidents of each kind were escalated."""
    clients = {agent.client.agent_name: agent.client for agent in agents}
    reasons = {agent.client.agent_name: agent.reasons for agent in agents}
    switches, escalated = [], Counter[str]()

    def watch(messages: Sequence[Outgoing]) -> None:
        for subject, body, _ in messages:
            if subject == "metacognition.action" and b'"switch_model"' in body:
                switches.append(action := json.loads(body))
                reasons[action["agent_name"]].append(action["reason"])
            elif subject == "metacognition.incident" and b'"escalated"' in body:
                escalated[json.loads(body)["kind"]] += 1

    host.mesh.bus.on_sent = watch
    await asyncio.gather(*(client.ready(60) for client in clients.values()))
    for number in range(HEALTHY + AFTER):
        clock.set_to(clock.now() + pace)
        for agent in agents:
            agent.answer(number)
        if (number + 1) % ROUND:
            continue
        assert all(await asyncio.gather(*(client.flush(120) for client in clients.values())))
        await host.settle()
        await host.fire_timers(clock.now())
        # Of each agent only the latest switch stands.
        for name, action_id in {action["agent_name"]: action["id"] for action in switches}.items():
            async with asyncio.timeout(60):
                while all(action.id != action_id for action in clients[name].standing_actions()):
                    await asyncio.sleep(0.002)
        switches.clear()
    await asyncio.gather(*(client.close() for client in clients.values()))
    return escalated


def report(scenario: Scenario, agents: Sequence[Agent], escalated: Counter[str]) -> None:
    for primary, worse in scenario.downgrades.items():
        hit = [a for a in agents if a.primary == primary and a.worse]
        healthy = [a for a in agents if a.primary == primary and not a.worse]
        avoided = [agent.avoided("served") for agent in hit]
        later = [[n - HEALTHY for n in agent.on_fallback if n >= HEALTHY] for agent in hit]
        delays = [numbers[0] if numbers else AFTER for numbers in later]
        trials = [b - a - 1 for numbers in later for a, b in pairwise(numbers) if b - a > 1]
        print(f"{primary} to {worse}")
        print(f"  extra wrong answers avoided  {fmean(avoided):.1%} (worst seed {min(avoided):.1%})")
        print(f"  by an instant, lasting switch {fmean(a.avoided('fallback') for a in hit):.1%}")
        print(f"  outputs until the switch     median {median(delays):.0f}, most {max(delays)}")
        print(f"  outputs to retry the primary median {median(trials or [0]):.0f}, in {len(trials)} tries")
        print(f"  outputs on the fallback      {fmean(map(len, later)) / AFTER:.1%}")
        print(f"  healthy agents switched      {sum(bool(a.on_fallback) for a in healthy)} of {len(healthy)}")
        for agent in healthy:
            if agent.on_fallback:
                print(f"    at output {agent.on_fallback[0]}: {agent.reasons[0]}")
    print("incidents escalated:", dict(escalated))


async def main(scenario: Scenario, seeds: range, pace: float) -> None:
    clock = VirtualClock(1_700_000_000)
    async with running(
        ["scorer", "watchdog", "recovery"], clock, recovery={"fallback_model": scenario.fallback}
    ) as host:
        assert host.mesh.settings.nats_url
        url = host.mesh.settings.nats_url.get_secret_value()
        agents = [
            Agent(scenario, primary, becomes, seed, nats_url=url, clock=clock.now)
            for primary, worse in scenario.downgrades.items()
            for becomes in (worse, None)
            for seed in seeds
        ]
        report(scenario, agents, await serve(host, clock, agents, pace))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of recorded data")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--pace", type=float, default=5, help="seconds between an agent's outputs")
    parser.add_argument(
        "--no-confidence", action="store_true", help="whole answers to crux, in place of MMLU-Pro"
    )
    args = parser.parse_args()
    chosen = (without_confidence if args.no_confidence else with_confidence)(args.data)
    asyncio.run(main(chosen, range(args.first_seed, args.first_seed + args.seeds), args.pace))
