"""A simulated fleet. No model is called, but the agents use the real client and obey its actions."""

import asyncio
import itertools
import random
import time
from collections import deque
from string import ascii_uppercase
from typing import NamedTuple

from metamesh.agent.client import Client
from metamesh.runtime.settings import DAY
from metamesh_services.cli.demo import material
from metamesh_services.cli.demo.judge import grade_answer

NAMES = ("demo-support", "demo-coder", "demo-research", "demo-triage", *material.HELPDESKS)
SUPPORT, CODER, RESEARCH, TRIAGE, HELPDESK, ORDERS = NAMES
PRIMARY, FALLBACK = "sim-large", "sim-backup"

HISTORY = 400
OUTCOME_LAG = 5


class Habits(NamedTuple):
    """The confidences that a model states, and how far its accuracy falls short of them."""

    confidences: tuple[float, ...]
    overclaim: float


_SOUND = Habits((0.7, 0.8, 0.85, 0.85, 0.9, 0.9, 0.9, 0.95, 0.95, 0.95), 0.04)
_DEGRADED = Habits((0.4, 0.5, 0.55, 0.6, 0.6, 0.65, 0.7, 0.75), 0.15)
_HABITS = {
    SUPPORT: _SOUND,
    CODER: Habits((0.6, 0.7, 0.8, 0.8, 0.9, 0.9, 0.95), 0.08),
    RESEARCH: Habits((0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9), 0.0),
    TRIAGE: Habits((0.9, 0.95, 0.95, 0.98, 1.0), 0.3),
}
_ON_FALLBACK = Habits((0.75, 0.8, 0.8, 0.85, 0.85, 0.9), 0.0)


class Agent:
    def __init__(self, name: str, client: Client) -> None:
        self.name, self.client = name, client
        self.degraded = self.is_released = False
        self._random = random.Random(name)
        self._unjudged: deque[tuple[str, bool]] = deque()

    def answer(self, when: float, text: str | None = None) -> None:
        on_primary = self.client.current_model() == PRIMARY
        habits = (_DEGRADED if self.degraded else _HABITS[self.name]) if on_primary else _ON_FALLBACK
        draw = self._random
        confidence = draw.choice(habits.confidences)
        output = {
            "answer": text or draw.choice(material.ANSWERS),
            "self_confidence": confidence,
            "uncertain_about": draw.choices(material.DOUBTS, (6, 3, 2, 1)) if confidence < 0.8 else [],
        }
        correct = draw.random() < confidence - habits.overclaim
        self._unjudged.append((self.client.output(output, timestamp=when), correct))
        if len(self._unjudged) > OUTCOME_LAG:
            self.client.outcome(*self._unjudged.popleft(), timestamp=when)

    def heed(self) -> None:
        for action in self.client.take_actions():
            self.client.report(action, "applied")


class Helpdesk(Agent):
    """Answers in prose and states no confidence. With `sends_grades`, it stands in for the judge."""

    def __init__(self, name: str, client: Client, sends_grades: bool) -> None:
        super().__init__(name, client)
        self._sends_grades = sends_grades

    def answer(self, when: float, text: str | None = None) -> None:
        draw, is_curt = self._random, self.client.current_model() == PRIMARY and self.degraded
        topic = draw.choice(list(material.HELP))
        questions, first_steps = material.HELP[topic]
        steps = [
            *draw.sample(first_steps, draw.randint(2, 3)),
            *draw.sample(material.LAST_STEPS, draw.randint(1, 2)),
        ]
        lines = [draw.choice(material.OPENINGS), *(f"{n}. {step}." for n, step in enumerate(steps, 1))]
        lines += ["", material.SIGN_OFF] * self.is_released
        # The reference makes curt answers differ, so that only their grades show the regression.
        curt = f"{draw.choice(material.CURT)} Ref {''.join(draw.sample(ascii_uppercase, 5))}."
        answer = curt if is_curt else "\n".join(lines)
        task = draw.choice(questions).format(draw.randint(10, 99))
        output_id = self.client.output(
            answer,
            task=task,
            agent_version="v2" if self.is_released else "v1",
            labels={"topic": topic},
            latency_ms=draw.lognormvariate(6.8, 0.3),
            trace_id=f"{draw.getrandbits(128):032x}",
            timestamp=when,
        )
        if self._sends_grades:
            self.client.outcome(output_id, name="simulated", score=grade_answer(task, answer), timestamp=when)


class Fleet:
    def __init__(self, clients: list[Client], sends_grades: bool) -> None:
        self.agents = {
            name: Helpdesk(name, client, sends_grades) if name in material.HELPDESKS else Agent(name, client)
            for name, client in ((each.agent_name, each) for each in clients)
        }
        self.outputs_per_second = 25.0
        self._random = random.Random(0)

    def make_history(self) -> None:
        now = time.time()
        for age in range(HISTORY, 0, -1):
            for agent in self.agents.values():
                agent.answer(now - age / 4)
            if age % 10 == 1 and age // 10 < len(material.CODE):
                self.agents[CODER].answer(now - age / 4, material.CODE[age // 10])
        for task, agent in zip(material.TASKS, itertools.cycle(self.agents.values())):
            agent.client.task(task)
        for name in (SUPPORT, RESEARCH):
            self._remember(self.agents[name].client, now)

    def _remember(self, client: Client, now: float) -> None:
        draw = self._random
        for entity, kind, facts, worth, newest, recalls, hit_rate in material.KNOWLEDGE:
            client.fact(entity, kind=kind)
            for number in range(facts):
                client.fact(
                    entity,
                    kind=kind,
                    fact_id=f"{entity}-{number}",
                    worth=worth + draw.uniform(-0.05, 0.05),
                    confidence=draw.uniform(0.6, 0.95),
                    timestamp=now - (newest + 3 * number) * DAY,
                )
            for _ in range(recalls):
                when = now - draw.uniform(0, 14) * DAY
                client.recall(
                    entity, draw.random() < hit_rate, latency_ms=draw.uniform(8, 40), timestamp=when
                )
        for number in range(40):
            when, quality = now - number * DAY / 3, draw.uniform(0.6, 0.95)
            client.run_end(f"past-{number}", draw.random() < 0.8, summary_quality=quality, timestamp=when)

    async def work(self) -> None:
        while True:
            for agent in self.agents.values():
                agent.answer(time.time())
                if agent.name != CODER:
                    agent.heed()
            await asyncio.sleep(1 / self.outputs_per_second)

    async def go_in_circles(self) -> None:
        """The coder repeats one failing call until it is told to try something else."""
        coder = self.agents[CODER]
        client, run_id = coder.client, f"run-{int(time.time())}"
        while not (advice := client.take_actions(run_id)):
            failure = "No such file: config.yml"
            client.step("read_file", run_id=run_id, args={"path": "config.yml"}, error=failure)
            await asyncio.sleep(0.4)
        client.report(advice[0], "applied")
        client.step("list_files", run_id=run_id, args={"path": "."}, observation="config.toml, main.py")
        client.step("read_file", run_id=run_id, args={"path": "config.toml"}, observation="port = 8080")
        client.run_end(run_id, True)
        coder.heed()
