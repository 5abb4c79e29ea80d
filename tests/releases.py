"""Releases that differ only in whether their answers are right, and a judge that knows which are."""

import random

RIGHT, WRONG = "Thursday", "Saturday"
JUDGE = {"function": f"{__name__}:grade", "sample_rate": 0}


def grade(output):
    return float(RIGHT in output.output)


async def release(mesh, name, version, is_good=True, outputs=120, more="", first=0, **fields):
    """A good version is right nine times in ten, and a bad one once. `more` is added to each answer."""
    chance = random.Random(version)
    output = {"type": "output", "agent_name": name, "agent_version": version, "protocol": "none"}
    events = [
        output
        | fields
        | {
            "id": f"{version}-{number}",
            "task": f"When does order {chance.randint(1000, 9999)} come?",
            "output": f"It will reach you on {RIGHT if (number % 10 > 0) == is_good else WRONG}.{more}",
        }
        for number in range(first, first + outputs)
    ]
    await mesh.publish(*events)
    await mesh.settle()
