"""What an agent has gathered within its own loop, and what it should do next."""

from dataclasses import dataclass
from typing import Literal

from metamesh.confidence.boundary import Boundary, knowledge_boundary
from metamesh.confidence.gate import DEFAULT_THRESHOLDS, GateThresholds, gate
from metamesh.events.fleet import Finding, Gate, Workspace

Signal = Literal["low_confidence", "stagnation", "contradiction", "knowledge_gap", "complete"]
Move = Literal["go_on", "gather_more", "change_strategy", "admit_uncertainty"]

# A smaller rise in confidence is not progress.
MIN_GAIN = 0.05


@dataclass(frozen=True)
class Attention:
    """`signal` is None while nothing calls for attention."""

    signal: Signal | None
    move: Move
    boundary: Boundary
    gate: Gate | None


class CognitiveWorkspace:
    """Add what each iteration finds, end it with `reflect`, and follow the move that comes back."""

    def __init__(self, *, thresholds: GateThresholds = DEFAULT_THRESHOLDS, stagnant_after: int = 3) -> None:
        if stagnant_after < 2:
            raise ValueError("stagnant_after must be at least 2")
        self._thresholds, self._stagnant_after = thresholds, stagnant_after
        self._findings: dict[str, Finding] = {}
        self._memory_hits = 0
        self._contradictions: list[str] = []
        self._trend: list[float] = []
        self._iterations = self._fruitless = 0
        self._found_more = self._changed_strategy = False

    def add_finding(self, content: str, relevance_score: float | None = None) -> None:
        """The same content again is not new, whatever its case and spacing."""
        finding = Finding(content=content, relevance_score=relevance_score)
        key = " ".join(finding.content.casefold().split())
        self._found_more |= key not in self._findings
        self._findings[key] = finding

    def add_memory_hit(self, count: int = 1) -> None:
        if count < 0:
            raise ValueError("count cannot be negative")
        self._memory_hits += count

    def add_contradiction(self, text: str) -> None:
        if text not in self._contradictions:
            self._contradictions.append(text)

    def resolve_contradiction(self, text: str) -> None:
        if text not in self._contradictions:
            raise ValueError(f"no such contradiction: {text!r}")
        self._contradictions.remove(text)
        self._found_more = True

    def snapshot(self) -> Workspace:
        """For the `workspace` of an output."""
        return Workspace(
            findings=list(self._findings.values()),
            memory_hits=self._memory_hits,
            confidence=self._trend[-1] if self._trend else None,
            confidence_trend=self._trend,
            iteration_count=self._iterations,
            contradictions=self._contradictions,
        )

    def reflect(self, confidence: float | None = None) -> Attention:
        """End an iteration. With no `confidence`, the last one given still holds."""
        if confidence is not None and (isinstance(confidence, bool) or not 0 <= confidence <= 1):
            raise ValueError(f"confidence must be from 0 to 1, or None, not {confidence}")
        surer = confidence is not None and self._trend and round(confidence - max(self._trend), 9) >= MIN_GAIN
        self._fruitless = 0 if surer or self._found_more else self._fruitless + 1
        self._found_more = False
        self._iterations += 1
        if confidence is not None:
            self._trend.append(confidence)
        workspace = self.snapshot()
        boundary = knowledge_boundary(workspace)
        verdict = gate(workspace.confidence, workspace, thresholds=self._thresholds)
        signal, move = self._decide(boundary, verdict)
        if move == "change_strategy":
            # The new strategy gets as many iterations as the old one had.
            self._changed_strategy, self._iterations, self._fruitless = True, 0, 0
        return Attention(signal, move, boundary, verdict)

    def _decide(self, boundary: Boundary, verdict: Gate | None) -> tuple[Signal | None, Move]:
        if verdict == "present":
            return "complete", "go_on"
        # The first of the attempts that bring the same is the one that found it.
        if self._fruitless >= self._stagnant_after - 1 and self._iterations >= self._stagnant_after:
            return "stagnation", "admit_uncertainty" if self._changed_strategy else "change_strategy"
        move: Move = "admit_uncertainty" if verdict == "signal_uncertainty" else "gather_more"
        if boundary.state == "outside_knowledge":
            return "knowledge_gap", move
        if self._contradictions:
            return "contradiction", move
        return ("low_confidence", move) if verdict else (None, "go_on")
