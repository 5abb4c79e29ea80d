"""What a run counted and emitted, and how that differs from another run."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from benchmarks.chaos.crowd import CROWD
from benchmarks.chaos.workload import REFUSER
from metamesh.events.subjects import EVENT_STREAM, event_subject
from metamesh.questions.assessor import DECISIONS
from metamesh.questions.critic import RECURRING_ISSUES
from metamesh.questions.scorer import CALIBRATION
from metamesh.questions.selfmodel import SELF_MODEL
from metamesh.questions.watchdog import AGENT, AGENTS
from metamesh.runtime.reading import read_stream
from tests.harness import TestMesh

Key = tuple[Any, ...]

# What makes two emitted events the same thing. "Twice" is the same thing under two ids.
_SAME = {
    "confidence": ("output_id",),
    "measurement": ("output_id",),
    "assessment": ("cause_id",),
    "escalation": ("cause_id",),
    "critique": ("output_id",),
    "detection": ("kind", "signal", "run_id", "output_id"),
    "action": ("action", "run_id", "output_id"),
}
PROBE = "probe"


@dataclass
class Ledger:
    counts: Counter[Key] = field(default_factory=Counter)
    # The worker and the reason of each.
    dead_letters: list[str] = field(default_factory=list)

    def differences(self, expected: "Ledger") -> dict[Key, tuple[int, int]]:
        return {
            key: (self.counts[key], expected.counts[key])
            for key in {*self.counts, *expected.counts}
            if self.counts[key] != expected.counts[key]
        }


async def _emitted(mesh: TestMesh) -> Counter[Key]:
    counts: Counter[Key] = Counter()
    for event_type, fields in _SAME.items():
        stored = read_stream(mesh.bus, EVENT_STREAM, event_subject(event_type))
        # Only what the mesh emitted has a cause; the rest may not even be JSON.
        events = [json.loads(message.data) async for message in stored if b'"cause_id"' in message.data]
        by_id = {(event["agent_name"], event["id"]): event for event in events}
        counts.update((event_type, e["agent_name"], *map(e.get, fields)) for e in by_id.values())
    return counts


async def _counted(mesh: TestMesh) -> Counter[Key]:
    counts: Counter[Key] = Counter()
    agents = (await mesh.ask(AGENTS, limit=1000)).agents
    crowd = [agent.agent_name for agent in agents if agent.agent_name.startswith(CROWD)]
    for agent in agents:
        counts["confidences", agent.agent_name] += agent.events
        if agent.agent_name.startswith("coder"):
            issues = (await mesh.ask(RECURRING_ISSUES, agent_name=agent.agent_name)).items
            counts["issues", agent.agent_name] = sum(issue.count for issue in issues)
    for name in {REFUSER, *crowd} & {agent.agent_name for agent in agents}:
        for series in (await mesh.ask(AGENT, agent_name=name)).series:
            if not series.labels:
                counts["signals", name, series.signal] += series.events
    for row in (await mesh.ask(CALIBRATION, limit=1000)).items:
        counts["outcomes", row.agent_name] += row.outcomes
    for decision, count in (await mesh.ask(DECISIONS, agent_name="planner")).decisions.items():
        counts["decisions", "planner", decision] = count
    for name in ("reader", *crowd):
        knowledge = await mesh.ask(SELF_MODEL, agent_name=name)
        for entity in knowledge.confidence_map:
            counts["facts", name, entity.entity] = entity.fact_count
        for gap in knowledge.knowledge_gaps:
            counts["recalls", name, gap.topic] = gap.recall_attempts
    return counts


async def read_ledger(mesh: TestMesh) -> Ledger:
    counts = await _emitted(mesh) + await _counted(mesh)
    letters = {letter["id"]: letter for letter in await mesh.events("deadletter")}
    return Ledger(
        Counter({key: count for key, count in counts.items() if not key[1].startswith(PROBE)}),
        [f"{letter['worker']}: {letter['reason']}" for letter in letters.values()],
    )
