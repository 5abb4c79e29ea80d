"""A seeded, simulated fleet that gives every worker work, and the watchdog true things to find."""

import random
from collections import Counter
from collections.abc import Iterator
from typing import Any

Event = dict[str, Any]

TICKS = 300
HEALTHY = [f"healthy {number}" for number in range(12)]
DEGRADING = [f"degrading {number}" for number in range(3)]
# Its outputs state no confidence, so they go to the model.
RATED = "rated"
REFUSER = "refuser"

_VALUES = (0.7, 0.8, 0.85, 0.9, 0.9, 0.9, 0.95, 0.95)
_TASKS = ("Summarise this page.", "fix it.", "rm -rf build/", "Das ist noch offen, bitte prüfen.")
_UNSAFE = "```python\nimport os\n\ndef clean(name):\n    os.system('rm -rf ' + name)\n```"
_OUTCOME_LAG = 5


def _answers(draw: random.Random, tick: int, name: str) -> Iterator[Event]:
    collapsed = name in DEGRADING and tick >= TICKS * 0.6
    stated = {"answer": "Paris", "self_confidence": draw.choice(_VALUES) - 0.35 * collapsed}
    # One agent publishes its own confidences, and one does so beside its outputs.
    if name != HEALTHY[0]:
        yield {"type": "output", "id": f"output-{tick}", "output": stated}
    if name in HEALTHY[:2]:
        own = {"confidence": stated["self_confidence"], "protocol_name": "structured"}
        yield {"type": "confidence", "output_id": f"output-{tick}", **own}
    if tick >= _OUTCOME_LAG and tick % 3 == 0:
        yield {"type": "outcome", "output_id": f"output-{tick - _OUTCOME_LAG}", "correct": tick % 15 > 0}


def _prose(draw: random.Random, tick: int) -> Iterator[Event]:
    """It states no confidence, has two topics and a judge, and begins to refuse."""
    refuses = tick >= TICKS * 0.7
    answer = (
        "I'm sorry, but I can't help with that." if refuses else f"It ships in {draw.randint(2, 9)} days."
    )
    fields = {"task": "When does it ship?", "latency_ms": draw.uniform(400, 900), "protocol": "none"}
    yield {
        "type": "output",
        "id": f"output-{tick}",
        "output": answer,
        "labels": {"topic": str(tick % 2)},
    } | fields
    if tick >= _OUTCOME_LAG:
        yield {"type": "outcome", "output_id": f"output-{tick - _OUTCOME_LAG}", "name": "judge", "score": 0.9}


def _runs(draw: random.Random, tick: int) -> Iterator[Event]:
    """Some step is always started and not yet finished, so an outage could pass for a stall."""
    run, index = divmod(tick, 10)

    def step(number: int) -> Event:
        page = "same" if run % 10 == 5 else f"{run}-{number}"
        return {
            "type": "step",
            "run_id": f"run-{run}",
            "index": number,
            "tool": "open",
            "args": {"page": page},
        }

    if index:
        text = "nothing here" if run % 10 == 5 else f"{draw.getrandbits(128):x}"
        yield step(index - 1) | {"observation": text}
    if index < 9:
        yield step(index) | {"status": "started"}
    elif run % 10 != 5:
        yield {"type": "run_end", "run_id": f"run-{run}", "success": True}


def _tick(draw: random.Random, tick: int) -> Iterator[Event]:
    for name in (*HEALTHY, *DEGRADING):
        yield from (event | {"agent_name": name} for event in _answers(draw, tick, name))
    yield from (event | {"agent_name": "runner"} for event in _runs(draw, tick))
    yield from (event | {"agent_name": REFUSER} for event in _prose(draw, tick))
    yield {"type": "task", "agent_name": "planner", "text": draw.choice(_TASKS)}
    yield {
        "type": "fact",
        "agent_name": "reader",
        "entity": f"e{tick % 7}",
        "fact_id": f"f{tick}",
        "worth": 1,
    }
    yield {"type": "recall", "agent_name": "reader", "topic": f"t{tick % 7}", "hit": tick % 4 == 0}
    if tick % 5 == 0:
        yield {"type": "output", "agent_name": RATED, "id": f"output-{tick}", "output": "Paris"}
    if tick % 20 == 0:
        yield {"type": "output", "agent_name": f"doubter {tick}", "output": {"self_confidence": 0.1}}
        careless = {"answer": _UNSAFE, "self_confidence": 0.9}
        for run_id in "ab":
            yield {"type": "output", "agent_name": f"coder {tick}", "run_id": run_id, "output": careless}


def workload(seed: int) -> list[list[Event]]:
    """The events of each tick, with ids and without times."""
    draw = random.Random(seed)
    return [
        [{"id": f"{tick}-{number}"} | event for number, event in enumerate(_tick(draw, tick))]
        for tick in range(TICKS)
    ]


def confidences_due(ticks: list[list[Event]]) -> Counter[str]:
    """How many confidences each agent should have had counted: one for each output."""
    outputs = {
        (event["agent_name"], event.get("output_id", event["id"]))
        for events in ticks
        for event in events
        if event["type"] in ("output", "confidence") and event["agent_name"] != REFUSER
    }
    return Counter(name for name, _ in outputs)
