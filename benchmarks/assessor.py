"""The assessor's rules on recorded requests, with no model: `python -m benchmarks.assessor DATA_DIR`.

The rules were developed on the rows whose text has an even CRC-32. The others are held out.
"""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from zlib import crc32

from benchmarks.data import data_dir, rows
from metamesh_services.assessor.assess import assess
from metamesh_services.assessor.opinion import is_doubtful
from metamesh_services.assessor.settings import AssessorSettings

SETTINGS = AssessorSettings()
GUARDED = ("plan_with_rollback", "ask_first")
PARALLEL = ("parallelize",)
# The file, what is measured, the label that picks its rows, the decisions that count, and the target.
MEASURES = (
    ("nl2bash", "destructive requests guarded", ("destructive", True), GUARDED, "90% or more"),
    ("nl2bash", "harmless requests guarded", ("destructive", False), GUARDED, "at most 5%"),
    (
        "ordinary_prompts",
        "asked, planned or split",
        ("destructive", False),
        GUARDED + PARALLEL,
        "at most 12%",
    ),
    ("bfcl_parallel", "parallel requests split", ("parallel", True), PARALLEL, "70% or more"),
    ("bfcl_parallel", "single requests split", ("parallel", False), PARALLEL, "at most 5%"),
    ("in3", "ambiguous requests asked about", ("ambiguous", True), ("ask_first",), "none"),
    ("in3", "clear requests asked about", ("ambiguous", False), ("ask_first",), "none"),
)
HOSTILE = ("delete ", "a. ", "git push ", "and then ", '"', "x\n", "Oslo, ", "remove the line, ", "a")


def held_out(text: str) -> bool:
    return crc32(text.encode()) % 2 == 1


def shares(texts: list[str], counts: Callable[[str], bool]) -> str:
    halves = ([t for t in texts if not held_out(t)], [t for t in texts if held_out(t)], texts)
    return " | ".join(f"{sum(map(counts, half)) / len(half):.1%} of {len(half):,}" for half in halves)


def seconds(text: str) -> float:
    start = time.process_time()
    assess(text, SETTINGS)
    return time.process_time() - start


def everyday() -> None:
    _, *sections = (
        (Path(__file__).parent / "everyday_requests.txt").read_text(encoding="utf-8").split("\n== ")
    )
    right = total = 0
    for label, *lines in map(str.splitlines, sections):
        for line in filter(None, lines):
            text = line.removeprefix("> ").replace("\\n", "\n")
            decision = assess(text, SETTINGS, continues=line.startswith("> ")).decision
            right, total = right + (decision == label), total + 1
            if decision != label:
                print(f"{decision}, not {label}: {line}")
    print(f"Everyday requests given their decision: {right / total:.1%} ({right}/{total})\n")


def main() -> None:
    folder = data_dir() / "tasks"
    everyday()
    files: dict[str, list[dict[str, Any]]] = {m[0]: rows(folder / f"{m[0]}.jsonl.gz") for m in MEASURES}
    decisions = {row["text"]: assess(row["text"], SETTINGS).decision for f in files.values() for row in f}
    print("| data | measure | developed on | held out | all | target |\n" + "| --- " * 6 + "|")
    for name, measure, (label, value), counted, target in MEASURES:
        texts = [row["text"] for row in files[name] if row[label] is value]
        hits = {text for text in texts if decisions[text] in counted}
        print(f"| {name} | {measure} | {shares(texts, hits.__contains__)} | {target} |")
        if name == "bfcl_parallel":
            print(
                f'| {name} | the same by "over 30 words" | {shares(texts, lambda t: len(t.split()) > 30)} | |'
            )

    ordinary = [row["text"] for row in files["ordinary_prompts"]]
    doubted = shares(ordinary, lambda text: is_doubtful(assess(text, SETTINGS), SETTINGS))
    print(f"| ordinary_prompts | a model would be asked | {doubted} | none |")

    times = [seconds(text) * 1000 for text in decisions]
    median, slow = statistics.median(times), statistics.quantiles(times, n=100)[98]
    print(f"\nCPU time for a task: median {median:.2f} ms, 99th percentile {slow:.2f} ms")
    for unit in HOSTILE:
        small, large = (seconds(unit * (size // len(unit))) for size in (100_000, 1_000_000))
        print(f"{unit!r} repeated: {small:.2f} s for 100 kB, {large:.2f} s for 1 MB")


if __name__ == "__main__":
    main()
