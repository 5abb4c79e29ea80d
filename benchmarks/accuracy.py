"""How soon a drop in accuracy is caught, and how often a healthy agent is accused of one."""

from collections.abc import Sequence
from random import Random
from statistics import median

from benchmarks.data import data_dir
from benchmarks.detection_streams import alarms, by_model, column, in_bursts, shuffled, swaps
from metamesh_services.watchdog.settings import WatchdogSettings
from metamesh_services.watchdog.signals import ACCURACY

BEFORE, REPEATS = 300, 100
DEFAULT = WatchdogSettings().false_alarms_per_100k


def drops_in(outcomes: Sequence[bool], tolerated: float) -> list[int]:
    return alarms(ACCURACY, outcomes, false_alarms_per_100k=tolerated)


def delays(streams: list[list[bool]], tolerated: float) -> list[int]:
    """For the streams whose first alarm follows the change, how many outcomes it took."""
    firsts = [found[0] for stream in streams if (found := drops_in(stream, tolerated))]
    return [first - BEFORE + 1 for first in firsts if first >= BEFORE]


def per_100k(streams: list[list[bool]], tolerated: float) -> float:
    return 1e5 * sum(len(drops_in(stream, tolerated)) for stream in streams) / sum(map(len, streams))


def main() -> None:
    random, models = Random(1), by_model(data_dir() / "confidence/mmlu_pro.jsonl.gz")
    drops = list(swaps(models, "correct", 25, BEFORE, REPEATS, random))
    healthy = list(shuffled(models, "correct", REPEATS // 2, random))
    bursty = [in_bursts(answers, "correct", 3000, random) for answers in [*models.values()] * 20]
    print(f"{len(drops):,} drops of 25 points or more; {sum(map(len, healthy)):,} healthy outcomes")
    print("false_alarms_per_100k   caught in 100   median delay   false alarms per 100,000   in bursts")
    for tolerated in (DEFAULT, 20):
        caught = delays(drops, tolerated)
        print(
            f"{tolerated:>21g} {len(caught) / len(drops):>15.1%} {median(caught):>14.0f}"
            f" {per_100k(healthy, tolerated):>26.1f} {per_100k(bursty, tolerated):>11.1f}"
        )
    better, worse = (column(models[name], "correct") for name in ("gpt-4.1", "gpt-4.1-nano"))
    mild = delays([random.sample(better, BEFORE) + random.sample(worse, 400) for _ in range(500)], DEFAULT)
    print(
        f"gpt-4.1 to nano (17 points): {len(mild) / 500:.0%} within 400 outcomes, median {median(mild):.0f}"
    )


if __name__ == "__main__":
    main()
