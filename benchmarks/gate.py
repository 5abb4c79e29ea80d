"""Whether `max_error` holds on later outputs, and how much it presents, offline and through a real scorer.

The procedure was developed on every other model of `mmlu_pro`, by name from the first; the rest are held out.
"""

import asyncio
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.data import data_dir, rows
from benchmarks.mesh import START, running
from metamesh.events.codec import Outgoing
from metamesh.events.subjects import event_subject
from metamesh.runtime.clock import VirtualClock
from metamesh_services.scorer import risk
from metamesh_services.scorer.calibration import Floats

LEARNING = 1000
TARGETS = (0.1, 0.2, 0.3)
ORDERS = 100

Flags = NDArray[np.bool_]


def recorded(path: Path) -> list[Floats]:
    """For each model, rows of a confidence and whether the answer was right."""
    grouped = defaultdict(list)
    for row in rows(path):
        if row["confidence"] is not None and 0 <= row["confidence"] <= 1:
            grouped[row["model"]].append((row["confidence"], row["correct"]))
    return [np.array(grouped[model], dtype=float) for model in sorted(grouped)]


def offline(stream: Floats, target: float) -> Flags:
    """Which of the later outputs are presented."""
    cut = risk.certify(risk.cuts(*stream[:LEARNING].T), target)
    return stream[LEARNING:, 0] >= (cut.threshold if cut else np.inf)


def judge(stream: Floats, presented: Flags, target: float) -> tuple[bool, float, float]:
    """Whether the target held, the coverage, and that of the best threshold in hindsight."""
    confidence, right = stream[LEARNING:].T
    cuts = risk.cuts(confidence, right, spacing=1e-9)
    best = max((cut.presented for cut in cuts if cut.wrong <= target * cut.presented), default=0)
    held = (1 - right[presented]).sum() <= target * presented.sum()
    return held, presented.mean(), best / len(right)


def show(title: str, trials: list[tuple[bool, float, float]]) -> None:
    held, coverage, best = np.array(trials).T
    presenting = f"{held[coverage > 0].mean():.1%}" if coverage.any() else "-"
    # Where no threshold meets the target, presenting nothing is the best that can be done.
    by_agent = np.divide(coverage, best, out=np.ones_like(best), where=best > 0).clip(max=1)
    print(
        f"{title:<28} held {held.mean():.1%} ({presenting} where any is presented), "
        f"coverage {coverage.mean():.1%} of {best.mean():.1%} in hindsight: {coverage.sum() / best.sum():.0%}"
        f" (by agent {by_agent.mean():.0%})"
    )


async def through_the_scorer(streams: list[Floats], target: float) -> list[Flags]:
    """As `offline`, by the gates that a scorer on real servers publishes."""
    presented = [np.zeros(len(stream) - LEARNING, dtype=bool) for stream in streams]

    def watch(messages: Sequence[Outgoing]) -> None:
        for event in (json.loads(body) for subject, body, _ in messages if subject.endswith("confidence")):
            if event.get("gate") == "present" and (later := int(event["output_id"]) - LEARNING) >= 0:
                presented[int(event["agent_name"])][later] = True

    async with running(["scorer"], VirtualClock(START), scorer={"gate": {"max_error": target}}) as host:
        host.mesh.bus.on_sent = watch
        for agent, stream in enumerate(streams):
            outputs: list[dict[str, Any]] = [
                {"type": "output", "id": str(n), "output": {"answer": "A", "confidence": confidence}}
                for n, (confidence, _) in enumerate(stream)
            ]
            outcomes: list[dict[str, Any]] = [
                {"type": "outcome", "output_id": str(n), "correct": bool(right)}
                for n, (_, right) in enumerate(stream[:LEARNING])
            ]
            for events in (outputs[:LEARNING], outcomes, outputs[LEARNING:]):
                bodies = [event | {"agent_name": str(agent), "timestamp": START} for event in events]
                await host.mesh.bus.send(
                    [Outgoing(event_subject(body["type"]), json.dumps(body).encode()) for body in bodies]
                )
                await host.settle()
    return presented


def main() -> None:
    streams, shuffler = recorded(data_dir() / "confidence" / "mmlu_pro.jsonl.gz"), np.random.default_rng(1)
    for part, chosen in (("development", streams[::2]), ("held out", streams[1::2])):
        shuffled = [shuffler.permutation(stream) for stream in chosen * ORDERS]
        trials = {t: [judge(stream, offline(stream, t), t) for stream in shuffled] for t in TARGETS}
        for target in TARGETS:
            show(f"{part}, {target:.0%}", trials[target])
        show(f"{part}, all three", [trial for target in TARGETS for trial in trials[target]])
    shuffled = [shuffler.permutation(stream) for stream in streams[1::2]]
    for target in TARGETS:
        pairs = list(zip(shuffled, asyncio.run(through_the_scorer(shuffled, target)), strict=True))
        show(f"held out, scorer, {target:.0%}", [judge(stream, gates, target) for stream, gates in pairs])
        differing = sum(int((gates != offline(stream, target)).sum()) for stream, gates in pairs)
        print(
            f"  {differing} of {sum(len(gates) for _, gates in pairs):,} gates differ from the offline ones"
        )


if __name__ == "__main__":
    main()
