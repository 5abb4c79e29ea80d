"""The promise of `max_error`: what withdraws it, and the gate that keeps it."""

from dataclasses import replace

from metamesh.confidence.gate import GateThresholds, gate
from metamesh.events import Detection, Workspace
from metamesh.events.fleet import Gate
from metamesh.events.mesh import ABOUT_A_RUN, ABOUT_AN_OUTPUT
from metamesh.questions.scorer import Promise
from metamesh_services.scorer.output_table import STEPS, in_steps


def withdraws(detection: Detection) -> bool:
    """Whether earlier outcomes may no longer be a fair sample of the answers to come.

    Other traffic, or one segment gone bad, moves the error as surely as another model. A slow or dear
    provider gives the same answers.
    """
    is_harmless = detection.signal in ("latency", "cache_miss", "cost")
    return detection.kind not in (*ABOUT_AN_OUTPUT, *ABOUT_A_RUN) and not is_harmless


def promised_gate(
    promise: Promise, confidence: float | None, workspace: Workspace | None, thresholds: GateThresholds
) -> Gate | None:
    """The usual gate with the promise's threshold in place of `gather_below`.

    It goes by the scored confidence, as that is what was tested: the calibration map moves with each fit.
    """
    if promise.threshold is None or confidence is None:
        return "signal_uncertainty"
    uncertain_below = min(thresholds.uncertain_below, promise.threshold)
    thresholds = replace(thresholds, uncertain_below=uncertain_below, gather_below=promise.threshold)
    # Rounded as the outcomes' were, or 2/3 would fall short of its own threshold of 0.6667.
    rounded = in_steps(confidence) / STEPS
    return gate(confidence, workspace, calibrated_confidence=rounded, thresholds=thresholds)
