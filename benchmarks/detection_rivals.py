"""The detectors to compare: each takes a stream and returns the indexes of its alarms."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from river import drift

from benchmarks.detection_streams import alarms
from metamesh.confidence.regression import RegressionDetector
from metamesh_services.watchdog.signals import CONFIDENCE

Detector = Callable[[Sequence[float]], list[int]]

DEFAULT = "default"


def watchdog(values: Sequence[float], **options: Any) -> list[int]:
    return alarms(CONFIDENCE, values, **options)


def classic(values: Sequence[float], **options: Any) -> list[int]:
    detector = RegressionDetector(**options)
    return [index for index, value in enumerate(values) if detector.observe("agent", value)]


def _river(kind: Callable[..., Any], values: Sequence[float], **options: Any) -> list[int]:
    detector, found = kind(**options), []
    with warnings.catch_warnings():
        # SciPy warns whenever ties make it give up the exact Kolmogorov-Smirnov test.
        warnings.simplefilter("ignore")
        for index, value in enumerate(values):
            detector.update(value)
            if detector.drift_detected:
                found.append(index)
    return found


def _grid(run: Callable[..., list[int]], *options: dict[str, Any]) -> dict[str, Detector]:
    named = {", ".join(f"{name}={value:g}" for name, value in each.items()): each for each in options}
    return {DEFAULT: run} | {name: partial(run, **each) for name, each in named.items()}


FAMILIES = {
    "metamesh": _grid(watchdog, *({"false_alarms_per_100k": rate} for rate in (0.2, 20, 200))),
    "classic": _grid(
        classic,
        *({"window_n": n, "drop_threshold": drop} for n, drop in ((40, 0.15), (100, 0.1), (200, 0.05))),
    ),
    "ADWIN": _grid(
        partial(_river, drift.ADWIN), *({"delta": delta, "clock": 4} for delta in (0.1, 0.5, 0.9, 0.99))
    ),
    "Page-Hinkley": _grid(
        partial(_river, drift.PageHinkley),
        *({"delta": delta, "threshold": h} for delta in (0.005, 0.02) for h in (1, 2, 4, 8)),
    ),
    "KSWIN": _grid(
        partial(_river, partial(drift.KSWIN, seed=1)),
        {"alpha": 0.0001},
        *({"alpha": alpha, "window_size": 300, "stat_size": 60} for alpha in (0.001, 0.0001)),
    ),
}
