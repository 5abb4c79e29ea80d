"""How well agreement among five answers tells right outputs from wrong ones.

The agreement measure was developed on the even rows; the odd rows are held out.
"""

from typing import Any

import numpy as np

from benchmarks.data import data_dir, rows
from metamesh.confidence.enriched import ScoringContext
from metamesh.confidence.ensemble import EnsembleProtocol
from metamesh_services.scorer.measures import auroc

K = 5
SETS = ("triviaqa", "nq_open", "hotpotqa")


def area(recorded: list[dict[str, Any]], protocol: EnsembleProtocol, with_task: bool) -> float:
    scores, right = [], []
    for row in recorded:
        # In TriviaQA the first sample is the answer itself.
        samples = row["samples"][row["dataset"] == "triviaqa" :][: K - 1]
        context = ScoringContext(task=row["question"] if with_task else None, samples=samples)
        # A null ranks last, so that declining to score cannot raise the figure.
        scores.append(protocol.score(row["answer"], context).confidence or 0.0)
        right.append(float(row["correct"]))
    return auroc(np.array(scores), np.array(right)) or 0.0


def main() -> None:
    recorded = rows(data_dir() / "confidence" / "sampled_answers.jsonl.gz")
    print(f"{f'AUROC at k={K}':<34}", *(f"{name:>9}" for name in (*SETS, "mean")))
    for title, protocol, with_task in (
        ("default", EnsembleProtocol(), True),
        ("default, no task", EnsembleProtocol(), False),
        ("exact pairs", EnsembleProtocol(agreement="exact"), False),
    ):
        for part, chosen in (("all rows", recorded), ("held out", recorded[1::2])):
            areas = [area([r for r in chosen if r["dataset"] == name], protocol, with_task) for name in SETS]
            print(f"{f'{title}, {part}':<34}", *(f"{value:>9.3f}" for value in (*areas, np.mean(areas))))


if __name__ == "__main__":
    main()
