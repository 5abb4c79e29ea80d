"""Whether a level fell in one step or declined slowly. Both are fitted by least squares, and compared."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# The decline is tried with so many starts, as far back as this many times its shortest span.
STARTS, FURTHEST = 48, 4


class Value(NamedTuple):
    """`age` is in any unit, and `level` is higher for better."""

    age: float
    level: float
    weight: float = 1.0


def step_odds(values: Sequence[Value], step_age: float, span: float) -> float:
    """The log odds of a step at that age, against a decline that takes `span` or longer to fall as far."""
    ages, levels, weights = np.array(values).T
    is_after = ages <= step_age
    if is_after.all() or not is_after.any():
        return 0.0
    starts = np.linspace(0, FURTHEST * span, STARTS + 1)[1:, None]
    # How far each value has fallen: in the first row under the step, and in the others under a decline.
    shapes = np.vstack((is_after, np.maximum(0, starts - ages) / span))
    shapes -= np.average(shapes, axis=1, weights=weights)[:, None]
    products, squares = -(shapes * levels) @ weights, np.square(shapes) @ weights + 1e-9
    falls = np.clip(products / squares, 0, max(0.0, products[0] / squares[0]))
    variance = np.mean(
        [np.cov(levels[side], aweights=weights[side], ddof=0) for side in (is_after, ~is_after)]
    )
    fits = falls * (products - falls * squares / 2) / (variance + 1e-9)
    return float(fits[0] - np.logaddexp.reduce(fits[1:]) + np.log(STARTS))
