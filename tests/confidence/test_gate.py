import pytest

from metamesh.confidence.boundary import knowledge_boundary
from metamesh.confidence.gate import GateThresholds, gate


def workspace(*relevances, **fields):
    return {"findings": [{"content": "x", "relevance_score": score} for score in relevances], **fields}


@pytest.mark.parametrize(
    ("given", "scored", "state", "score"),
    [
        (workspace(0.9, 0.7, memory_hits=["m"], confidence=0.8), 0.1, "within_knowledge", 0.8),
        (workspace(0.6, memory_hits=2), 0.4, "edge_of_knowledge", 0.6),
        (workspace(confidence=0.7), None, "outside_knowledge", 0.3),
        (workspace(confidence=0), 1.0, "outside_knowledge", 0.2 / 3),
        (workspace(0.6), None, "edge_of_knowledge", 0.4),
    ],
)
def test_the_boundary_averages_its_signals(given, scored, state, score):
    assert knowledge_boundary(given, scored)[:2] == (state, pytest.approx(score))


@pytest.mark.parametrize(
    ("confidence", "given", "decision"),
    [
        (None, None, None),
        (None, workspace(), None),
        (None, workspace(0.9, confidence=0.9), "present"),
        (0.0, None, "signal_uncertainty"),
        (0.3, None, "gather_more"),
        (0.6, None, "present"),
        (0.7, workspace(), "signal_uncertainty"),
        (0.5, workspace(0.9, iteration_count=2), "gather_more"),
        (0.5, workspace(0.9, iteration_count=3), "signal_uncertainty"),
        (0.9, workspace(0.9, contradictions=["x"]), "gather_more"),
        (0.9, workspace(0.9, confidence_trend=[0.1, 0.9, 0.8, 0.7]), "gather_more"),
        (0.9, workspace(0.9, confidence_trend=[0.9, 0.8, 0.8]), "present"),
        (0.9, workspace(0.9, confidence_trend=[0.9, 0.8]), "present"),
    ],
)
def test_the_gate(confidence, given, decision):
    assert gate(confidence, given) == decision


def test_the_gate_prefers_calibrated_confidence_and_takes_thresholds():
    assert gate(0.95, calibrated_confidence=0.0) == "signal_uncertainty"
    assert gate(0.7, thresholds=GateThresholds(gather_below=0.8)) == "gather_more"
    with pytest.raises(ValueError, match="uncertain_below <= gather_below"):
        GateThresholds(uncertain_below=0.9)
