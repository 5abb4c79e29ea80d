"""Stuck-run detection on recorded runs: `python -m benchmarks.runs DATA_DIR`."""

import time
from collections import Counter
from typing import Any, NamedTuple
from zlib import crc32

from benchmarks.data import data_dir, rows
from metamesh.events import Step
from metamesh.events.cause import Delivery
from metamesh.events.mesh import ABOUT_A_RUN
from metamesh_services.watchdog.runs.dangers import dangerous
from metamesh_services.watchdog.runs.run import Run
from metamesh_services.watchdog.runs.settings import RunSettings


class Judged(NamedTuple):
    source: str
    second_half: bool
    success: bool
    steps: int
    # The step that raised the first detection, counted from 1, and its detector.
    flagged_at: int | None
    detector: str | None


def steps_of(recorded: dict[str, Any]) -> list[Delivery[Step]]:
    deliveries = []
    for index, step in enumerate(recorded["steps"]):
        observation = step.get("observation")
        if "obs_sha" in step:
            observation = f"{observation} {step['obs_sha']}"
        fields = {"tool": step["tool"], "args": step.get("args"), "error": step.get("error")}
        event = Step(agent_name="a", run_id="r", index=index, observation=observation, **fields)
        deliveries.append(Delivery(event, str(index), float(index), index))
    return deliveries


def judge(source: str, recorded: dict[str, Any], settings: RunSettings) -> Judged:
    run, steps = Run(), steps_of(recorded)
    # By task, so that two runs of one task are on the same side.
    known = (source, crc32(recorded["task"].encode()) % 2 == 1, recorded["success"], len(steps))
    for number, step in enumerate(steps, 1):
        detections = run.take(step, step.time, settings, store_text=True)
        if found := [each for each in detections if each.kind in ABOUT_A_RUN]:
            return Judged(*known, number, found[0].detector)
    return Judged(*known, None, None)


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.1%} ({part}/{whole})" if whole else "none"


def line(name: str, runs: list[Judged]) -> str:
    failed, passed = [r for r in runs if not r.success], [r for r in runs if r.success]
    cells = (
        _share(sum(r.flagged_at is not None for r in failed), len(failed)),
        _share(sum(r.steps - r.flagged_at for r in failed if r.flagged_at), sum(r.steps for r in failed)),
        _share(sum(r.flagged_at is not None for r in passed), len(passed)),
    )
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    files = sorted((data_dir() / "runs").glob("*.jsonl.gz"))
    recorded = [(path.name.partition(".")[0], run) for path in files for run in rows(path)]
    started = time.process_time()
    runs = [judge(source, run, RunSettings()) for source, run in recorded]
    seconds = time.process_time() - started
    for title, chosen in (("All runs", runs), ("Second half", [r for r in runs if r.second_half])):
        print(f"\n{title}")
        print("| source | failed runs flagged | their steps after the flag | successful runs flagged |")
        print("| --- | --- | --- | --- |")
        for source in dict.fromkeys(r.source for r in chosen):
            print(line(source, [r for r in chosen if r.source == source]))
        print(line("all", chosen))
    print("\nFirst detections:", dict(Counter(r.detector for r in runs if r.detector)))
    flagged = [dangerous(step, False) for _, run in recorded for step in steps_of(run)]
    print(f"Steps flagged as dangerous: {_share(sum(map(bool, flagged)), len(flagged))}")
    print(f"CPU time: {seconds / sum(r.flagged_at or r.steps for r in runs) * 1e6:.0f} µs a step")


if __name__ == "__main__":
    main()
