"""Has an agent begun to answer in another way? A Shiryaev-Roberts test on fingerprints.

Each fingerprint becomes a residual: its distance from the mean of earlier ones in its stratum. While
nothing changes, a residual is as likely to point away from those just before it as along them, whatever
the features' distributions are. After a change they all point one way. So the test bets on each residual's
agreement with the mean direction of the latest ones, and raises the alarm when its winnings are as unlikely
as the false-alarm budget asks. Three memories run side by side, for gross, plain and faint changes. No
output can win more than a few nats, so a handful of odd ones is never enough.

Features move together, with an answer's length and its topic. The main axes of that movement are learned by
incremental PCA and damped, which about doubles what one output tells. Topics that strata do not tell apart
come in bursts, and look like short changes. The agent's usual agreement measures that overdispersion, and
the bets are corrected by it. Both are learned `LAG` outputs late, so that a change is not learned away.
"""

from copy import deepcopy
from math import exp, log, sqrt
from typing import Self

import msgspec
import numpy as np

from metamesh.events.features import NOVEL
from metamesh_services.watchdog.detectors.base import Change, Detector, Past, Sensitivity
from metamesh_services.watchdog.series.profile import Profile, Vector

BLOCK, LAG = 32, 64
# Axes and overdispersion rest on about this many blocks.
MEMORY = 32

FADES = 1 - 1 / np.array([[6.0], [20.0], [64.0]])
# The agreement, in standard deviations, that each memory bets on.
BETS = (1.5, 1.0, 0.5)
MAX_RESIDUAL, MAX_AGREEMENT = 6.0, 3.0
# A residual's squared length is cut to this many times the usual one.
MAX_LENGTH = 2.0
# The least that the usual one is taken to be, for each feature. Where answers are nearly all the same, as a
# classifier's are, the trace that a rare one leaves in the mean would otherwise pass for a change.
MIN_LENGTH = 0.2
AXES = 12
# Learning them is dear, so after this many outputs one block in three is enough.
SETTLING = 512
# The variance that is left in every direction once the axes are taken out.
BACKGROUND = 0.4
# Axes are learned from residuals smoothed by this much, which favours the ways in which bursts move.
SMOOTHING = 0.6
_SMOOTH = np.tril(SMOOTHING ** np.abs(np.subtract.outer(range(BLOCK), range(BLOCK))))
# How much wider the bets' yardstick gets for each standard deviation of usual agreement.
BURST_CAUTION = 1.0
# Until an agent has shown otherwise, it is taken to have bursts.
PRIOR_AGREEMENT = 0.4
# A stratum of this size has weight 0.5: how its features move together is not yet known.
YOUNG = 24
# Before its bursts are known, up to three times the evidence is asked of an agent.
WARM_UP = 192
# Where the tasks have often moved, a run of like ones that no stratum tells apart is likelier too. So more
# evidence is asked of an agent with this share of novel tasks.
RESTLESS, RESTLESS_SHARE = 1.4, 0.05
# The budget would be met exactly if agreements were normal. Their tails are heavier.
MARGIN = 3.0


def _zeros() -> list[float]:
    return [0.0] * len(BETS)


class Agreements(msgspec.Struct):
    """For each memory, the sum of the agreements and of their squares."""

    size: float = 0.0
    sums: list[float] = msgspec.field(default_factory=_zeros)
    squares: list[float] = msgspec.field(default_factory=_zeros)

    def add(self, agreements: list[float]) -> None:
        self.size += 1
        for memory, agreement in enumerate(agreements):
            # Bounded, or one outlier would widen the yardstick for long.
            bounded = max(-MAX_AGREEMENT - 1, min(MAX_AGREEMENT + 1, agreement))
            self.sums[memory] += bounded
            self.squares[memory] += bounded * bounded

    def plus(self, other: "Agreements", fade: float = 1.0) -> "Agreements":
        return Agreements(
            self.size * fade + other.size,
            [ours * fade + theirs for ours, theirs in zip(self.sums, other.sums, strict=True)],
            [ours * fade + theirs for ours, theirs in zip(self.squares, other.squares, strict=True)],
        )

    def standardise(self, memory: int, agreement: float) -> float:
        # As if one more block had shown bursts and a wide spread.
        size = self.size + BLOCK
        usual = max(0.0, (self.sums[memory] + PRIOR_AGREEMENT * BLOCK) / size)
        spread = sqrt((self.squares[memory] + 2 * BLOCK) / size) * (1 + BURST_CAUTION * usual)
        return max(-MAX_AGREEMENT, min(MAX_AGREEMENT, (agreement - usual) / spread))


class FingerprintDetector(Detector, tag="fingerprint"):
    """`directions` has a row of 32-bit floats for each memory, and `axes` one of 16-bit for each axis."""

    directions: bytes = b""
    evidence: list[float] = msgspec.field(default_factory=_zeros)
    axes: bytes = b""
    # How much of a residual's part along each axis is taken out, to leave `BACKGROUND` there at most.
    damping: bytes = b""
    usual_length: float = 0.0
    usual: Agreements = msgspec.field(default_factory=Agreements)
    # One for each block that is too recent to learn from, the newest last.
    recent: list[Agreements] = msgspec.field(default_factory=lambda: [Agreements()])
    judged: int = 0

    def update(self, value: bytes, past: Past[Profile], sensitivity: Sensitivity) -> Change | None:
        seen, window = past.seen, past.window
        if past.open_kind or (residual := seen.residual(value)) is None:
            return None
        self.judged += 1
        if not self.judged % BLOCK:
            self._learn(seen, window)
        residual = self._whiten(residual)
        length = float(residual.dot(residual))
        usual_length = max(self.usual_length, MIN_LENGTH * len(residual))
        limit = MAX_LENGTH * usual_length if self.judged > 1 else length
        if length > limit:
            residual *= sqrt(limit / length)
        self.usual_length += (min(length, limit) - self.usual_length) / min(self.judged, BLOCK)

        directions = np.frombuffer(self.directions or bytes(4 * len(BETS) * len(residual)), "<f4")
        directions = directions.reshape(len(BETS), -1)
        scale = usual_length / len(residual)
        along, lengths = directions.dot(residual).tolist(), np.vecdot(directions, directions).tolist()
        agreements = [part / sqrt(length * scale + 1e-6) for part, length in zip(along, lengths, strict=True)]
        self.directions = (directions * FADES + residual).astype("<f4").tobytes()
        history = seen.strata[value[0]].size
        self._bet(agreements, history / (history + YOUNG))

        needed = log(MARGIN * 100_000 / sensitivity.false_alarms)
        novel = seen.strata[NOVEL].size if NOVEL in seen.strata else 0
        caution = max(RESTLESS if novel >= RESTLESS_SHARE * seen.size else 1.0, 3 - 2 * self.judged / WARM_UP)
        if log(sum(self.evidence) / len(BETS)) < needed * caution:
            return None
        direction = directions[self.evidence.index(max(self.evidence))]
        self.directions, self.evidence = b"", _zeros()
        return Change(self._change_length(direction, seen, (window + value)[-seen.KEPT * seen.WIDTH :]))

    @property
    def strength(self) -> float:
        """Healthy answers reach a strength of N about once in N. 0 until the agent's habits are known."""
        return sum(self.evidence) / len(BETS) if self.judged >= LAG else 0.0

    def restarted(self) -> Self:
        """With no evidence of a change, but with what is known of the agent's habits."""
        return msgspec.structs.replace(self, directions=b"", evidence=_zeros(), recent=deepcopy(self.recent))

    def relearning(self) -> Self:
        """Other answers vary in other ways."""
        return type(self)()

    def _bet(self, agreements: list[float], say: float) -> None:
        for memory, bet in enumerate([each * say for each in BETS]):
            standard = self.usual.standardise(memory, agreements[memory])
            self.evidence[memory] = (self.evidence[memory] + 1) * exp(bet * standard - bet * bet / 2)
        self.recent[-1].add(agreements)

    def _whiten(self, residual: Vector) -> Vector:
        """One residual, or a row for each of several."""
        residual = np.minimum(np.maximum(residual, -MAX_RESIDUAL), MAX_RESIDUAL)
        axes = _axes(self.axes, residual.shape[-1])
        whitened: Vector = residual - (residual.dot(axes.T) * np.frombuffer(self.damping, "<f8")).dot(axes)
        return whitened

    def _learn(self, seen: Profile, window: bytes) -> None:
        self.recent.append(Agreements())
        # At the very start there is nothing older to go by.
        if len(self.recent) > LAG // BLOCK + 1 or self.judged <= LAG:
            self.usual = self.usual.plus(self.recent.pop(0), 1 - 1 / MEMORY)
        if self.judged > SETTLING and self.judged % (3 * BLOCK):
            return

        end = max(BLOCK, len(window) // seen.WIDTH - LAG) * seen.WIDTH
        block, known = seen.residuals(window[:end][-BLOCK * seen.WIDTH :])
        if not (size := int(known.sum())):
            return
        rows = _SMOOTH[:size, :size] @ np.clip(block[known], -MAX_RESIDUAL, MAX_RESIDUAL)
        share = max(BLOCK / self.judged, 1 / MEMORY)
        rows *= sqrt((1 - SMOOTHING**2) * share / len(rows))
        axes = _axes(self.axes, rows.shape[1]) * sqrt(1 - share)
        # A few at a time: past 25 rows `eigh` wakes OpenBLAS's threads, and takes forty times the CPU.
        for start in range(0, len(rows), AXES):
            both = np.vstack((axes, rows[start : start + AXES]))
            axes = np.linalg.eigh(both @ both.T).eigenvectors[:, -AXES:].T @ both
        self.axes = axes.astype("<f2").tobytes()
        variances = np.square(_axes(self.axes, rows.shape[1])).sum(axis=1) + 1e-9
        self.damping = (
            ((1 - np.sqrt(BACKGROUND / (variances + BACKGROUND))) / variances).astype("<f8").tobytes()
        )

    def _change_length(self, direction: Vector, seen: Profile, window: bytes) -> int:
        """The split of the window that best sets the newest observations apart along `direction`."""
        rows, known = seen.residuals(window)
        along = self._whiten(rows) @ direction
        total, count, best = 0.0, 0, (0.0, 1)
        for length, each in enumerate(along[::-1].tolist(), 1):
            if known[-length]:
                total, count = total + each, count + 1
                # The means include the changed observations, which shortens their residuals.
                best = max(best, (total / sqrt(count * max(0.1, 1 - count / seen.size)), length))
        return best[1]


def _axes(packed: bytes, features: int) -> Vector:
    """Each is as long as the standard deviation along it."""
    return np.frombuffer(packed, "<f2").reshape(-1, features).astype(np.float64)
