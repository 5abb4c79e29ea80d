"""A simulated fleet of any size beside the workload's. It is steady, so its results are known beforehand."""

from collections import Counter
from collections.abc import Iterator

from benchmarks.chaos.workload import TICKS, Event

CROWD = "crowd"
_EVERY = 3
_ROUNDS = TICKS // _EVERY
_TOPICS = 9
_VALUES = (0.7, 0.9, 0.8, 0.95, 0.85, 0.9, 0.75)


def _round(number: int) -> Iterator[Event]:
    for each in range(2 * number, 2 * number + 2):
        yield {
            "type": "output",
            "id": f"output-{each}",
            "output": {"answer": "Paris", "self_confidence": _VALUES[each % 7]},
            "labels": {"topic": str(each % 2)},
            "latency_ms": 500 + 40 * (each % 7),
            "output_tokens": 90 + each % 5,
        }
    yield {"type": "outcome", "output_id": f"output-{2 * number}", "correct": number % 10 > 0}
    yield {"type": "outcome", "output_id": f"output-{2 * number + 1}", "name": "judge", "score": 0.9}
    for each in range(6 * number, 6 * number + 6):
        yield {"type": "confidence", "confidence": _VALUES[each % 7], "protocol_name": "own"}
    for each in range(_TOPICS):
        yield {"type": "fact", "entity": f"e{each}", "fact_id": f"f{number}-{each}", "worth": 1}
        yield {"type": "recall", "topic": f"t{each}", "hit": False}
    run = {"run_id": f"run-{number}"}
    yield {"type": "step", "index": 0, "tool": "open", "args": {"page": number}, "observation": "found"} | run
    yield {"type": "run_end", "success": True} | run


EVENTS_PER_AGENT = _ROUNDS * len(list(_round(0)))


def crowd(agents: int, tick: int) -> Iterator[Event]:
    for agent in range(tick % _EVERY, agents, _EVERY):
        for place, event in enumerate(_round(tick // _EVERY)):
            yield {"id": f"{tick}-{place}", "agent_name": f"{CROWD} {agent}"} | event


def crowd_due(agents: int) -> Counter[tuple[str, ...]]:
    """Its part of the ledger. No detection is due, and so no action."""
    # The values that one round gives each signal.
    signals = {"confidence": 8}
    signals |= dict.fromkeys(("empty", "refusal", "truncated", "malformed", "garbled", "canned"), 2)
    signals |= dict.fromkeys(("latency", "tokens", "answers"), 2)
    signals |= dict.fromkeys(("accuracy", "score:judge", "tool_error", "run_failure", "stuck_run", "runs"), 1)
    signals |= dict.fromkeys(("empty_result", "no_tools"), 1)
    due: Counter[tuple[str, ...]] = Counter()
    for name in (f"{CROWD} {agent}" for agent in range(agents)):
        due["confidences", name], due["outcomes", name] = 8 * _ROUNDS, _ROUNDS
        due.update({("signals", name, signal): each * _ROUNDS for signal, each in signals.items()})
        for each in range(_TOPICS):
            due["facts", name, f"e{each}"] = due["recalls", name, f"t{each}"] = _ROUNDS
        for each in range(2 * _ROUNDS):
            due["confidence", name, f"output-{each}"] = 1
    return due
