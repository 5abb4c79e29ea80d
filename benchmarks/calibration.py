"""Calibration error on later outputs, through the scorer's own joins and fits, with default settings.

The map was developed on `mmlu_pro`; `stated` is held out.
"""

import random
from collections import defaultdict
from itertools import permutations
from pathlib import Path

import numpy as np

from benchmarks.data import data_dir, rows
from metamesh.events import Output
from metamesh_services.scorer.account import Account
from metamesh_services.scorer.measures import ece
from metamesh_services.scorer.output_table import OutputTable, place_of
from metamesh_services.scorer.settings import ScorerSettings

LEARNING = 300
ORDERS = 5
SETTINGS = ScorerSettings()

OUTPUT = Output(agent_name="a", output="")

Stream = list[tuple[float, bool]]


def calibrated(stream: Stream, outcomes: int) -> np.ndarray:
    """Each output's calibrated confidence, when each of the first `outcomes` is judged at once."""
    account = Account(OutputTable(0, SETTINGS.keep_outputs, SETTINGS.keep_outputs_for))
    history, values = b"", []
    for number, (confidence, correct) in enumerate(stream):
        values.append(account.calibrate("structured", None, confidence))
        if number < outcomes:
            place = place_of(str(number))
            account.record(account.note_output(place, 0, OUTPUT, 0), "structured", None, confidence)
            account.resolve(place, 0, correct)
            (series,) = account.series
            if series.is_due(SETTINGS.min_outcomes):
                history = series.learn(history, SETTINGS.calibration_window, SETTINGS.min_outcomes)
    return np.array(values, dtype=float)


def error(values: np.ndarray, stream: Stream, start: int) -> float:
    return ece(values[start:], np.array([correct for _, correct in stream[start:]], dtype=float))


def streams(path: Path) -> list[Stream]:
    """One for each model and data set that has at least 500 outputs after the first 300."""
    grouped: dict[tuple[str, str], Stream] = defaultdict(list)
    for row in rows(path):
        if (
            row.get("confidence") is not None
            and 0 <= row["confidence"] <= 1
            and row.get("correct") is not None
        ):
            grouped[row["model"], row.get("dataset", "")].append((row["confidence"], row["correct"]))
    return [stream for stream in grouped.values() if len(stream) >= LEARNING + 500]


def steady(name: str, recorded: list[Stream], shuffler: random.Random) -> None:
    errors = []
    for stream in recorded * ORDERS:
        stream = shuffler.sample(stream, len(stream))
        raw = np.array([confidence for confidence, _ in stream])
        frozen, learning = calibrated(stream, LEARNING), calibrated(stream, len(stream))
        errors.append([error(values, stream, LEARNING) for values in (raw, frozen, learning)])
    raw_error, frozen_error, learning_error = np.mean(errors, axis=0)
    print(
        f"{name}, {len(recorded)} streams: raw {raw_error:.3f}, after {LEARNING} outcomes and no more "
        f"{frozen_error:.3f}, with outcomes going on {learning_error:.3f}"
    )


def swapped(recorded: list[Stream], shuffler: random.Random) -> None:
    """1,000 outcomes of one model, then 200 of another 15 or more points away, unannounced."""
    errors = []
    for first, second in permutations(recorded, 2):
        if abs(np.mean(first, axis=0)[1] - np.mean(second, axis=0)[1]) >= 0.15:
            stream = shuffler.sample(first, 1000) + shuffler.sample(second, 2200)
            errors.append([error(calibrated(stream, outcomes), stream, 1200) for outcomes in (1000, 1200)])
    stale, followed = np.mean(errors, axis=0)
    print(f"{len(errors)} unannounced swaps: the old map {stale:.3f}, 200 outcomes later {followed:.3f}")


def main() -> None:
    folder, shuffler = data_dir() / "confidence", random.Random(1)
    mmlu_pro = streams(folder / "mmlu_pro.jsonl.gz")
    print("ECE in 10 bins, mean over the streams")
    steady("mmlu_pro", mmlu_pro, shuffler)
    steady("stated", streams(folder / "stated.jsonl.gz"), shuffler)
    swapped(mmlu_pro, shuffler)


if __name__ == "__main__":
    main()
