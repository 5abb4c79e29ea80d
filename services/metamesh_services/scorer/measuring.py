"""Reads the text of a batch's outputs.

Each step runs over the whole batch before the next begins. That keeps its code in the processor's cache, and
takes a third less time than one output after another.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from metamesh.confidence.enriched import NO_PROTOCOL
from metamesh.events import Output
from metamesh.events.fleet import Fault
from metamesh_services.scorer.account import Account
from metamesh_services.scorer.faults.reading import read
from metamesh_services.scorer.fingerprint import fingerprint
from metamesh_services.scorer.prices import cost_of
from metamesh_services.scorer.scoring import Protocols, Scored


class Findings(NamedTuple):
    """`measured` has the fields of a measurement. `scored` is None if no score is wanted, or it is slow."""

    measured: dict[str, Any]
    unusable_for: Fault | None
    scored: Scored | None


def measure(outputs: Sequence[tuple[Account, Output]], protocols: Protocols) -> list[Findings]:
    """Each account learns its agent's habits and kinds of task, in the order of its outputs."""
    texts = [read(output) for _, output in outputs]
    prints = [fingerprint(output.output).hex() for _, output in outputs]
    kinds = [account.task_kinds.assign(output.task) if output.task else None for account, output in outputs]
    scores = [None if each.protocol == NO_PROTOCOL else protocols.score_now(each) for _, each in outputs]
    found = []
    for (account, output), text, printed, kind, scored in zip(
        outputs, texts, prints, kinds, scores, strict=True
    ):
        habits = account.habits_of(output.agent_version)
        reading = habits.judge(text)
        habits.learn(text)
        fault = reading.fault or ("canned" if account.traffic.replies.is_canned(output) else None)
        measured = {
            "faults": [fault] if fault else [],
            "garbling": reading.garbling,
            "latency_ms": output.latency_ms,
            "tokens": output.output_tokens,
            "input_tokens": output.input_tokens,
            "cached_input_tokens": output.cached_input_tokens,
            "cost": cost_of(output),
            "pushback": account.traffic.conversations.pushes_back(output),
            "measures": output.measures,
            "fingerprint": printed,
            "task_kind": kind,
        }
        found.append(Findings(measured, reading.unusable_for, scored))
    return found
