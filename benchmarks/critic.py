"""The critic's rules, with no model: `python -m benchmarks.critic DATA_DIR`.

Of the real traffic, conversations with an odd CRC-32 are set aside, and so are some models altogether.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zlib import crc32

from benchmarks.data import data_dir, rows
from benchmarks.planted_blind import BLIND_PAIRS
from benchmarks.planted_defects import PAIRS, Pair
from metamesh.events import Issue, Output
from metamesh.events.fleet import Measured
from metamesh_services.critic.checks import garbled
from metamesh_services.critic.flaw import as_issues
from metamesh_services.critic.rules import review
from metamesh_services.scorer.faults.habits import Habits
from metamesh_services.scorer.faults.reading import read

TRAFFIC = ("coding_agent", "programmers", "open_chat", "airline")
SET_ASIDE = ("qwen", "mixtral", "gemma", "codellama34b")


def critiques(outputs: list[dict[str, Any]]) -> list[list[Issue]]:
    return review([Output(agent_name="a", **fields) for fields in outputs])


def _share(found: list[list[Issue]], *severities: str) -> str:
    count = sum(any(issue.severity in severities for issue in issues) for issues in found)
    return f"{count / len(found):.2%} ({count}/{len(found)})"


def _planted(name: str, pairs: list[Pair]) -> None:
    flawed, clean = critiques([pair.flawed for pair in pairs]), critiques([pair.clean for pair in pairs])
    cells = (_share(flawed, "high", "medium"), _share(flawed, "high"), _share(clean, "high", "medium", "low"))
    print(f"| {name} | {' | '.join(cells)} |")


def _recorded(folder: Path) -> None:
    answers = rows(folder / "tasks/code_answers.jsonl.gz")
    passed = [{"output": row["answer"]} for row in answers if row["passed"]]
    sets = {
        "code that passed": passed,
        "the same, fenced": [{"output": f"```python\n{row['output']}\n```"} for row in passed],
        "code that failed": [{"output": row["answer"]} for row in answers if not row["passed"]],
        "replies to quiz questions": [
            {"output": row["raw_text"]} for row in rows(folder / "confidence/raw_replies.jsonl.gz")
        ],
    }
    print("\n| recorded outputs | with a high issue | with any issue |\n| --- | --- | --- |")
    for name, outputs in sets.items():
        found = critiques(outputs)
        print(f"| {name} | {_share(found, 'high')} | {_share(found, 'high', 'medium', 'low')} |")


def is_set_aside(row: dict[str, Any]) -> bool:
    conversation = row.get("session", row["prompt"])
    return crc32(conversation.encode()) % 2 == 1 or row.get("model", "").lower().startswith(SET_ASIDE)


def reviewed(turns: list[dict[str, Any]]) -> Iterator[list[Issue]]:
    """The issues of each turn, with the garbling that the scorer reports. Each model is an agent."""
    outputs = [Output(agent_name="a", output=turn["output"], task=turn["prompt"]) for turn in turns]
    agents = defaultdict[str, Habits](Habits)
    for turn, output, issues in zip(turns, outputs, review(outputs), strict=True):
        habits = agents[turn.get("model", "")]
        measured = Measured.model_construct(garbling=habits.judge(reading := read(output)).garbling)
        habits.learn(reading)
        yield issues + as_issues(garbled.flaws(measured), "rules", False)


def _traffic(folder: Path) -> None:
    """A `high` issue sends a turn back. Those of the turns set aside are listed, to be labelled."""
    print("\n| turns sent back | in view | set aside | any issue, set aside |\n| --- | --- | --- | --- |")
    listed = []
    for name in TRAFFIC:
        turns = rows(folder / "traffic" / f"{name}.jsonl.gz")
        parts: tuple[list[list[Issue]], ...] = [], []
        for number, (turn, issues) in enumerate(zip(turns, reviewed(turns), strict=True), 1):
            parts[is_set_aside(turn)].append(issues)
            if is_set_aside(turn) and (high := [i.summary for i in issues if i.severity == "high"]):
                listed.append(f"{name}, row {number}: {high[0]!r}")
        noted = _share(parts[1], "high", "medium", "low")
        print(f"| {name} | {_share(parts[0], 'high')} | {_share(parts[1], 'high')} | {noted} |")
    print("", *listed, "", sep="\n")


def _long_answers(folder: Path) -> None:
    """The rules' own CPU time, without parsing the event and without ruff's process."""
    answers = [row["output"] for row in rows(folder / "behaviour/answers.jsonl.gz")]
    events = [Output(agent_name="a", output=text) for text in answers if 1000 <= len(text) <= 2000]
    times = []
    for _ in range(5):
        started = time.process_time()
        found = review(events)
        times.append((time.process_time() - started) / len(events))
    flagged = sum(map(bool, found))
    print(f"{len(events):,} answers of 1 to 2 kB: {flagged} with an issue, {min(times) * 1e6:.0f} µs each")


def main() -> None:
    folder = data_dir()
    print("| planted defects | found | found as high | twins flagged |\n| --- | --- | --- | --- |")
    for check in dict.fromkeys(pair.check for pair in PAIRS):
        _planted(check, [pair for pair in PAIRS if pair.check == check])
    _planted("all", PAIRS)
    _planted("the blind set", BLIND_PAIRS)
    _recorded(folder)
    _traffic(folder)
    _long_answers(folder)


if __name__ == "__main__":
    main()
