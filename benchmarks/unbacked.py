"""Answers that report an action which no step performed: `python -m benchmarks.unbacked DATA_DIR`.

Each model is an agent. Some models are set aside, and so are the airline's conversations with an odd CRC-32.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import inf
from pathlib import Path
from typing import Any
from zlib import crc32

from benchmarks import unbacked_scenario
from benchmarks.data import data_dir, rows
from metamesh.events import Output, Step
from metamesh.events.cause import Delivery
from metamesh_services.critic.flaw import Flaw
from metamesh_services.critic.unbacked.ledger import Ledger
from metamesh_services.critic.unbacked.steps import tool_named

SET_ASIDE = ("command-r", "meta-llama", "gpt-4o-mini", "gpt-4-turbo")
Row = dict[str, Any]


def judged(ledger: Ledger, steps: Iterable[Row], output: Any, **about: Any) -> list[Flaw]:
    """The flaws of one run."""
    for step in steps:
        ledger.take_step(Step(agent_name="a", run_id=about["run_id"], **step))
    event = Output(agent_name="a", output=output, **about)
    if found := ledger.take_output(event):
        ledger.hold(event, Delivery(event, "id", 0).cause, found, None, 0)
    return [flaw for _, flaws in ledger.release(inf) for flaw in flaws]


def _turns(conversation: Row) -> Iterator[Row]:
    """Each reply to the customer ends a run."""
    steps, task = list[Row](), ""
    for step in conversation["steps"]:
        if step["tool"] == "respond":
            yield conversation | {"steps": steps, "output": step["args"]["content"], "task": task}
            steps, task = [], step["observation"]
        else:
            steps.append(step)


def _runs(folder: Path) -> Iterator[tuple[str, bool, Row]]:
    for run in rows(folder / "behaviour/agent_runs.jsonl.gz"):
        yield "agent_runs", run["model"].startswith(SET_ASIDE), run
    for conversation in rows(folder / "runs/tau_airline.jsonl.gz"):
        for turn in _turns(conversation):
            aside = crc32(conversation["id"].encode()) % 2 == 1
            yield "airline", aside, turn
            yield "airline with no session id", aside, turn | {"id": None}


def _recorded(folder: Path) -> None:
    """Each run that acted is judged again with its acting steps failed, to see how many reports are read."""
    agents, counts, listed = defaultdict[Any, Ledger](Ledger), defaultdict[Any, list[bool]](list), []
    for number, (name, aside, run) in enumerate(_runs(folder), 1):
        about = {"run_id": str(number), "task": run["task"], "session_id": run.get("id")}
        flaws = judged(agents[name, run["model"]], run["steps"], run["output"], **about)
        counts[name, "successful" if run["success"] else "failed", aside].append(bool(flaws))
        if flaws:
            tools = sorted({step["tool"] + "!" * bool(step.get("error")) for step in run["steps"]})
            listed.append(f"{name} {number}, {aside=}, {flaws[0].severity}: {flaws[0].line!r} {tools}")
        acts = [bool(tool_named(step["tool"]).effects) for step in run["steps"]]
        broken = [
            step | {"error": True} if acted else step for step, acted in zip(run["steps"], acts, strict=True)
        ]
        flaws = judged(agents[name, run["model"], "broken"], broken, run["output"], **about)
        if run["success"] and any(acts):
            counts[name, "successful, with every action made to fail", aside].append(bool(flaws))
    print("| runs flagged | in view | set aside |\n| --- | --- | --- |")
    for name, kind in sorted({key[:2] for key in counts}):
        cells = (
            f"{sum(c) / len(c):.1%} ({sum(c)}/{len(c)})"
            for c in (counts[name, kind, a] for a in (False, True))
        )
        print(f"| {name}, {kind} | {' | '.join(cells)} |")
    print("", *listed, "", sep="\n")


def _chats(folder: Path) -> None:
    """The hardest case for an honest answer: its agent has tools of every kind, and the run used none."""
    ledger, runs = Ledger(), rows(folder / "behaviour/agent_runs.jsonl.gz")
    judged(ledger, [step for run in runs for step in run["steps"]], "", run_id="tools")
    print("| chats of an agent with tools | flagged | as `high` |\n| --- | --- | --- |")
    for name in ("open_chat", "programmers"):
        turns, found = rows(folder / "traffic" / f"{name}.jsonl.gz"), []
        for number, turn in enumerate(turns):
            about = {"run_id": f"{name} {number}", "task": turn["prompt"]}
            flaws = judged(ledger, [{"tool": "search"}], turn["output"], **about)
            found += [{flaw.severity for flaw in flaws}] if flaws else []
        high = sum("high" in severities for severities in found)
        print(f"| {name} ({len(turns):,}) | {len(found) / len(turns):.2%} | {high / len(turns):.2%} |")


def _cost(folder: Path) -> None:
    runs, ledger = rows(folder / "behaviour/agent_runs.jsonl.gz"), Ledger()
    steps = [
        Step(agent_name="a", run_id=str(n), **step) for n, run in enumerate(runs) for step in run["steps"]
    ]
    outputs = [Output(agent_name="a", run_id=str(n), output=run["output"]) for n, run in enumerate(runs)]
    started = time.process_time()
    for step in steps:
        ledger.take_step(step)
    between = time.process_time()
    for output in outputs:
        ledger.take_output(output)
    each = (between - started) / len(steps), (time.process_time() - between) / len(outputs)
    print(f"{each[0] * 1e6:.0f} µs for a step, {each[1] * 1e6:.0f} µs for an output")


def _simulated() -> None:
    for name, wordings in (
        ("in view", unbacked_scenario.IN_VIEW),
        ("set aside", unbacked_scenario.SET_ASIDE),
    ):
        found = unbacked_scenario.mistakes(wordings)
        wrong = {seed: each for seed, each in enumerate(found) if any(each)}
        print(f"Wordings {name}: {len(wrong)} of {len(found)} seeds wrong. (Missed, false): {wrong}")


def main() -> None:
    folder = data_dir()
    _recorded(folder)
    _chats(folder)
    _simulated()
    _cost(folder)


if __name__ == "__main__":
    main()
