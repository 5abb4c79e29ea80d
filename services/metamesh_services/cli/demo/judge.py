"""A simulated judge. No model is called: it knows the helpdesks' good answers from their bad ones."""

import random

from metamesh.events import Output
from metamesh_services.cli.demo import material


def grade_answer(task: str, answer: str) -> float:
    draw = random.Random(task + answer)
    return draw.uniform(0.1, 0.45) if answer.startswith(material.CURT) else draw.uniform(0.8, 0.95)


def grade(output: Output) -> float | None:
    """As `judge.function`. It abstains on every other agent, such as one that a visitor adds."""
    if output.agent_name not in material.HELPDESKS:
        return None
    return grade_answer(output.task or "", str(output.output))
