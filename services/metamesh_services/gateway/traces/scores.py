"""An evaluation's result as an outcome or a confidence, by what the settings say that it means."""

import math
from typing import Any

from metamesh.events.codec import BadEventError
from metamesh_services.gateway.settings import Evaluation
from metamesh_services.gateway.traces.span import Score


def _share(score: Score, meaning: Evaluation) -> float | None:
    """Where the score lies from worst (0) to best (1). None if the evaluation gave nothing to go by."""
    if score.value is None:
        return meaning.labels.get(score.label)
    try:
        share = round((float(score.value) - meaning.worst) / (meaning.best - meaning.worst), 12)
    except (TypeError, ValueError, OverflowError):
        share = math.nan
    if not 0 <= share <= 1:
        raise BadEventError(
            f"the score of {score.name!r} is not a number from {meaning.worst:g} to {meaning.best:g}"
        )
    return abs(share)


def judgement(score: Score, meaning: Evaluation | None) -> dict[str, Any] | None:
    """None if its meaning is not known. Only the settings can make a score count towards accuracy."""
    share = _share(score, meaning) if meaning else score.assumed
    if share is None:
        return None
    if meaning and meaning.event == "confidence":
        return {"type": "confidence", "confidence": share, "protocol_name": score.name}
    correct = share >= meaning.correct_from if meaning else None
    return {"type": "outcome", "name": score.name, "score": share, "correct": correct}
