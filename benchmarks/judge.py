"""The benchmarks' judge, which answers with the grade that was put down for each output."""

from collections import Counter

from metamesh.events import Output

# For the setting `judge.function`.
RECORDED = f"{__name__}:recorded"
# By the output's id, and by agent.
GRADES: dict[str, float] = {}
CALLS: Counter[str] = Counter()


def recorded(output: Output) -> float:
    CALLS[output.agent_name] += 1
    return GRADES[output.id]
