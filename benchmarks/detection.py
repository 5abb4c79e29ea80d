"""Downgrades caught against false alarms, for the watchdog and for the drift detectors of river."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.detection_rivals import DEFAULT, FAMILIES, Detector, watchdog
from benchmarks.detection_streams import AFTER, BEFORE, Streams, confidence_streams

# KSWIN takes some fifty times as long for each value as the others, so the comparison has fewer streams.
REPEATS, REPEATS_COMPARED = 40, 3
COLOURS = ("#0072b2", "#7f7f7f", "#e69f00", "#009e73", "#cc79a7")


class Result(NamedTuple):
    caught: float
    false_alarms: float
    in_bursts: float


def delays(detector: Detector, streams: Sequence[Sequence[float]]) -> list[int]:
    """For each stream with an alarm after the change, how many values that took."""
    found = ([index - BEFORE + 1 for index in detector(stream) if index >= BEFORE] for stream in streams)
    return [each[0] for each in found if each]


def per_100k(detector: Detector, streams: Sequence[Sequence[float]]) -> float:
    return 1e5 * sum(len(detector(stream)) for stream in streams) / sum(map(len, streams))


def headline(streams: Streams) -> None:
    print(f"The watchdog with default settings: caught within {AFTER} events")
    for name, downgrades in (
        ("mmlu_pro", streams.downgrades),
        ("BoolQ", streams.other_downgrades),
        ("BoolQ, the mean rising", streams.surer_downgrades),
        ("mmlu_pro in bursts", streams.bursty_downgrades),
    ):
        caught = delays(watchdog, downgrades)
        share = len(caught) / len(downgrades)
        print(f"  {name:<24}{share:6.1%} of {len(downgrades):,}, median delay {median(caught):.0f}")
    print("False regressions and shifts per 100,000 healthy events")
    for name, healthy in (
        ("shuffled", streams.healthy),
        ("mean_token_prob", streams.continuous),
        ("in bursts", streams.bursty),
    ):
        print(f"  {name:<24}{per_100k(watchdog, healthy):6.1f} in {sum(map(len, healthy)):,}", flush=True)


def compare(streams: Streams) -> dict[str, dict[str, Result]]:
    print(f"{len(streams.downgrades)} downgrades; {sum(map(len, streams.healthy)):,} healthy events a column")
    print(f"{'':62}caught  shuffled  in bursts")
    results: dict[str, dict[str, Result]] = {family: {} for family in FAMILIES}
    for family, detectors in FAMILIES.items():
        for options, detector in detectors.items():
            caught = len(delays(detector, streams.downgrades)) / len(streams.downgrades)
            shuffled, bursty = per_100k(detector, streams.healthy), per_100k(detector, streams.bursty)
            results[family][options] = Result(caught, shuffled, bursty)
            print(f"{family:<14}{options:<48}{caught:6.1%}{shuffled:10.1f}{bursty:11.1f}", flush=True)
    return results


def plot(results: dict[str, dict[str, Result]], path: Path) -> None:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, column, title in zip(panels, (1, 2), ("Shuffled topics", "Topics in bursts"), strict=True):
        for (family, tried), colour in zip(results.items(), COLOURS, strict=True):
            points = sorted((result[column], 100 * result.caught) for result in tried.values())
            best = [(x, y) for x, y in points if all(y >= other for at, other in points if at <= x)]
            axes.plot(*zip(*best, strict=True), color=colour, label=family)
            axes.scatter(*zip(*points, strict=True), color=colour, s=14, clip_on=False)
            default = tried[DEFAULT]
            axes.scatter(
                default[column], 100 * default.caught, color=colour, s=170, marker="*", clip_on=False
            )
        axes.set_xscale("symlog", linthresh=1, linscale=0.4)
        axes.set(title=title, xlabel="False alarms per 100,000 healthy events", xlim=(0, 3000), ylim=(0, 100))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    panels[0].set_ylabel(f"Downgrades caught within {AFTER} events (%)")
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside right center", title="★ default settings"
    )
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="the folder of recorded data")
    parser.add_argument("--compare", type=Path, metavar="PNG", help="compare detectors, and plot them there")
    arguments = parser.parse_args()
    if arguments.compare:
        plot(compare(confidence_streams(arguments.data, REPEATS_COMPARED)), arguments.compare)
    else:
        headline(confidence_streams(arguments.data, REPEATS))


if __name__ == "__main__":
    main()
