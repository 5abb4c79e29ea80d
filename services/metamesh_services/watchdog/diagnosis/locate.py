"""Where a change is: in the whole agent, in one segment, or only in the mix of what it was asked."""

from collections import Counter
from dataclasses import dataclass
from math import lgamma, log
from typing import Any

from metamesh.events.features import NEVER_ALIKE, NOVEL, UNFAMILIAR
from metamesh_services.watchdog.detectors.base import WARM_UP
from metamesh_services.watchdog.diagnosis.segments import Segments
from metamesh_services.watchdog.series.alarm import Traffic
from metamesh_services.watchdog.series.excuse import Excuse
from metamesh_services.watchdog.series.histogram import Histogram
from metamesh_services.watchdog.series.profile import Profile
from metamesh_services.watchdog.series.scales import Rate, Scale
from metamesh_services.watchdog.series.strata import TASK, Strata
from metamesh_services.watchdog.series.track import Track

# All evidence is the log of a likelihood ratio.
MIX_MOVED = 3.0
# Strata excuse nothing until they hold half of the baseline, or this many of its values.
COVERED = 150
# Like for like, less evidence than the first is no change, and more than the second is one.
EXPLAINED, UNEXPLAINED = 1.5, 5.0
# By how much one segment must explain a change better than the whole agent, and better than any other.
MARGIN = 1.5
# A segment with more of the values than this is not waited for: the rest could tell too little.
MINORITY = 0.7
# A verdict waits for more values, but not beyond this many.
PATIENCE = 160
# A change that is put down to traffic is learned, so that verdict is never hurried.
TRAFFIC_VALUES = 48
# A stratum with fewer earlier values is new. Any other leans on the whole baseline as on this many.
NEW, LEANING = 4, 6
STEADY_VALUES = 12
# New traffic that fails this often is no excuse: a label may have changed with a deploy.
OUTAGE = 0.75
# Nor, at this rate, are unfamiliar tasks in steady traffic.
TOO_MANY_IF_ALIKE = 0.3
# This share of novel tasks among the unknown ones shows that the traffic is new.
NOVEL_SHARE = 0.3


@dataclass(frozen=True)
class Whole:
    # Whether the kinds of task or the labels were known, and did not explain the change.
    traffic_ruled_out: bool


@dataclass(frozen=True)
class OneSegment:
    number: int
    length: int


Place = Whole | OneSegment | Traffic


class _Split:
    """The values before and after a change, by stratum."""

    def __init__(self, name: str, strata: Strata[Histogram], values: bytes, before: Histogram) -> None:
        self._never_alike = NEVER_ALIKE if name == TASK else ()
        self.pooled, self.after = before, strata.split(values)
        self.before = {tag: seen.minus(self.after.get(tag, b"")) for tag, seen in strata.seen.items()}
        # After an earlier change of traffic the baseline is of the latest mix, and not of the usual one.
        latest = Counter(strata.tags[: -len(values)][-before.size :])
        mixes = [
            {tag: each.size for tag, each in self.before.items()},
            {tag: latest[tag] for tag in self.before},
        ]
        self._mix = max(mixes, key=self._moved_from)

    def _is_known(self, tag: int) -> bool:
        return self.before[tag].size >= NEW and tag not in self._never_alike

    def known(self) -> dict[int, Histogram]:
        return {
            tag: each for tag, each in self.before.items() if self._is_known(tag) and each.size >= WARM_UP
        }

    def unknown(self) -> bytes:
        """The values that have nothing earlier to be compared with."""
        return b"".join(part for tag, part in self.after.items() if not self._is_known(tag))

    @property
    def is_new(self) -> bool:
        """Whether the `unknown` values are of new traffic, and not of a kind of task that has split."""
        is_splitting = UNFAMILIAR in self._never_alike and UNFAMILIAR in self.after
        return not is_splitting or len(self.after.get(NOVEL, b"")) >= NOVEL_SHARE * len(self.unknown())

    def like_for_like(self, parts: dict[int, bytes]) -> tuple[Histogram, Histogram] | None:
        """The values of known strata, and the baseline as it would be with their mix."""
        known = {tag: part for tag, part in parts.items() if self._is_known(tag)}
        if not known:
            return None
        sample, weights = type(self.pooled), []
        for tag, part in known.items():
            own = self.before[tag].size / (self.before[tag].size + LEANING)
            weights += [(len(part) * own, self.before[tag]), (len(part) * (1 - own), self.pooled)]
        return sample().plus(b"".join(known.values())), sample.mixture(weights)

    def evidence(self, scale: Scale[Any], parts: dict[int, bytes]) -> float:
        samples = self.like_for_like(parts)
        return scale.evidence(*samples) if samples else 0.0

    def shares(self) -> dict[int, tuple[float, float]]:
        was, now = sum(self._mix.values()), sum(map(len, self.after.values()))
        return {
            tag: ((count + 0.1) / (was + 1), len(self.after.get(tag, b"")) / max(now, 1))
            for tag, count in self._mix.items()
        }

    def mix_evidence(self) -> float:
        return self._moved_from(self._mix)

    def _moved_from(self, mix: dict[int, int]) -> float:
        """The Dirichlet Bayes factor for new shares. 0 if the mix is known of little of the baseline."""
        earlier, later = sum(mix.values()), sum(map(len, self.after.values()))
        if not mix or earlier < min(self.pooled.size / 2, COVERED):
            return 0.0
        prior = 2 / len(mix)
        evidence = lgamma(2) - lgamma(2 + later) - lgamma(2 + earlier) + lgamma(2 + earlier + later)
        for tag, part in self.after.items():
            usual = prior + mix[tag]
            evidence += lgamma(prior + len(part)) - lgamma(prior) - lgamma(usual + len(part)) + lgamma(usual)
        return evidence


def locate(track: Track[Any], scale: Scale[Any], length: int, suspect: int = 0) -> Place | None:
    """Judge the newest `length` values of the whole agent. None while more of them must tell.

    `suspect` is the segment whose own series raised the alarm, if it was not the whole agent's.
    """
    values = track.newest(min(length, track.seen.size - 1))
    before = track.seen.minus(values)
    splits = {name: _Split(name, strata, values, before) for name, strata in track.strata.items()}
    splits = {name: split for name, split in splits.items() if split.after}
    if not splits:
        return OneSegment(suspect, 0) if suspect else Whole(traffic_ruled_out=False)
    can_wait = len(values) < PATIENCE
    whole = {name: split.evidence(scale, split.after) for name, split in splits.items()}
    ranked = sorted(
        (
            (split.evidence(scale, {tag: part}), tag, name)
            for name, split in splits.items()
            for tag, part in split.after.items()
            if name != TASK and len(split.before) > 1
        ),
        reverse=True,
    )
    for name in sorted(splits, key=whole.__getitem__):
        split = splits[name]
        # One segment may have moved as well as the mix.
        left = max([whole[name], *(found - log(len(split.after)) for found, _, of in ranked if of == name)])
        if left < UNEXPLAINED and split.mix_evidence() >= MIX_MOVED:
            unknown = split.unknown() if scale.counts_failures else b""
            most, needed = (OUTAGE, STEADY_VALUES) if split.is_new else (TOO_MANY_IF_ALIKE, 2 * STEADY_VALUES)
            if unknown and unknown.count(0) >= most * len(unknown):
                is_sure = len(unknown) >= needed or STEADY_VALUES <= unknown.count(0) >= OUTAGE * len(unknown)
                return Whole(traffic_ruled_out=False) if is_sure else None
            if (left < EXPLAINED and len(values) >= TRAFFIC_VALUES) or not can_wait:
                return _traffic(name, split, scale)
            return None
    if ranked:
        evidence, number, name = ranked[0]
        runner_up = [each[0] for each in ranked[1:2] if each[2] == name]
        # One of many segments stands out by chance more easily than one of few.
        lead = evidence - max([whole[name] + log(len(ranked)), *runner_up])
        rest = splits[name].evidence(
            scale, {tag: part for tag, part in splits[name].after.items() if tag != number}
        )
        if lead >= MARGIN and evidence >= UNEXPLAINED and rest < EXPLAINED:
            return OneSegment(number, len(splits[name].after[number]))
        # Values that have no baseline of their own tell nothing, however many come.
        comparable = len(values) - len(splits[name].unknown())
        is_minority = len(splits[name].after[number]) < MINORITY * comparable
        if evidence > max(whole[name] - MARGIN, EXPLAINED) and is_minority and can_wait:
            return None
    if not suspect or min(whole.values()) >= UNEXPLAINED + MARGIN:
        return Whole(traffic_ruled_out=True)
    # The window does not reach back to where a rare segment's change began.
    return OneSegment(suspect, 0) if length > len(values) else None


def _traffic(dimension: str, split: _Split, scale: Scale[Any]) -> Traffic:
    tag, (was, now) = max(split.shares().items(), key=lambda each: each[1][1] - each[1][0])
    samples = split.like_for_like(split.after)
    # New traffic may be harder, or may only have come at the same time as the fall.
    is_unchecked = 2 * len(split.unknown()) >= sum(map(len, split.after.values()))
    excuse = (
        Excuse(split.pooled, dimension, split.known()) if is_unchecked and isinstance(scale, Rate) else None
    )
    return Traffic(0 if dimension == TASK else tag, was, now, samples[1] if samples else None, excuse)


def changed_segment(before: Profile, after: Profile, segments: Segments) -> int:
    """The one segment whose fingerprints changed while enough of the others' did not, or 0."""
    found = []
    for number in segments.watched:
        inside = segments.strata_of(number)
        outside = after.strata.keys() - inside
        if (
            after.only(outside).size >= STEADY_VALUES
            and before.only(outside).evidence(after.only(outside)) < 0
        ):
            found.append((before.only(inside).evidence(after.only(inside)), number))
    evidence, number = max(found, default=(0.0, 0))
    return number if evidence >= UNEXPLAINED else 0
