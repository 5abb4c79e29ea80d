"""Simulated fleets. Each scenario's docstring gives the right result, which is model-labelled.

The number after `#` in an id is the request's position.
"""

import random
import time

from tests.scenarios.wordings import SHOP

SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


class Agent:
    def __init__(self, rnd, words, name="bad"):
        self.rnd, self.words, self.name, self.count = rnd, words, name, 0

    def say(self, text):
        return text.format(
            t=self.rnd.choice(self.words["things"]), n=self.rnd.randint(1000, 9999), k=self.rnd.randint(2, 28)
        )

    def output(self, **fields):
        rnd, words, kind = self.rnd, self.words, self.rnd.randrange(4)
        answer = " ".join(
            [self.say(rnd.choice(words["answers"][kind])), *rnd.sample(words["extras"], rnd.randrange(4))]
        )
        self.count += 1
        return {
            "type": "output",
            "id": f"{self.name}#{self.count - 1}",
            "agent_name": self.name,
            "model": "primary",
            "agent_version": "v1",
            "task": self.say(words["questions"][kind]),
            "output": answer,
        } | fields

    def outputs(self, n, **fields):
        return [self.output(**fields) for _ in range(n)]

    def refusal(self, **fields):
        return self.output(task=self.say(self.words["forbidden"]), output=self.words["refusal"], **fields)

    def run(self, steps, **fields):
        output = self.output(**fields)
        about = {key: output[key] for key in ("id", "agent_name", "model", "agent_version")} | {
            "run_id": output["id"]
        }
        return [
            *(
                dict(about, type="step", tool=tool, args={"q": output["task"]}, observation=seen)
                for tool, seen in steps
            ),
            output | about,
            dict(about, type="run_end", success=True),
        ]


def outcome(output, correct):
    return {
        "type": "outcome",
        "id": output["id"],
        "agent_name": output["agent_name"],
        "output_id": output["id"],
        "correct": correct,
    }


def events(name, seed=0, words=SHOP):
    """Five seconds apart and ending now, unless the scenario has times of its own."""
    made = SCENARIOS[name](Agent(random.Random(f"{name}{seed}"), words))
    return [{"timestamp": time.time() - 5 * (len(made) - i)} | event for i, event in enumerate(made)]
