"""The critic's rules, with no model: `python -m benchmarks.critic DATA_DIR`."""

import time
from pathlib import Path
from typing import Any

from benchmarks.data import data_dir, rows
from benchmarks.planted_blind import BLIND_PAIRS
from benchmarks.planted_defects import PAIRS, Pair
from metamesh.events import Issue, Output
from metamesh_services.critic.rules import review


def critiques(outputs: list[dict[str, Any]]) -> list[list[Issue]]:
    return review([Output(agent_name="a", **fields) for fields in outputs])


def _share(found: list[list[Issue]], *severities: str) -> str:
    count = sum(any(issue.severity in severities for issue in issues) for issues in found)
    return f"{count / len(found):.1%} ({count}/{len(found)})"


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
    _long_answers(folder)


if __name__ == "__main__":
    main()
