"""Two versions of an agent, or two values of a label, side by side in every signal."""

from math import log, log2, sqrt
from typing import Any, Literal

from metamesh.questions.base import AskError
from metamesh.questions.watchdog import ComparedSignal, CompareRequest, Comparison, Estimate
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.detections.differences import describe
from metamesh_services.watchdog.diagnosis.deploys import Deploy
from metamesh_services.watchdog.diagnosis.periods import PRIMARY
from metamesh_services.watchdog.quality.opening import STYLE_DIFFERS
from metamesh_services.watchdog.series.histogram import Histogram
from metamesh_services.watchdog.series.profile import Profile
from metamesh_services.watchdog.series.series import Series
from metamesh_services.watchdog.series.timeline import Moment
from metamesh_services.watchdog.signals import ANSWERS, QUALITY, SIGNALS, Key

VERSION = "agent_version"
MIN_VALUES = 20
# The chance of calling an equal version worse, over all signals and however often one asks.
ERROR = 0.05
INTERVAL = 1.96
# The candidate is no worse once it is surely within this many points, or for an amount this many bins.
MARGINS = {"share": 5, "score": 10, "amount": 6}


def _sides(agent: Agent, request: CompareRequest) -> tuple[str, str]:
    """By default the one that came last, against the most recently seen of the others."""
    if request.by == VERSION:
        known = {name: deploy.last_event for name, deploy in agent.overview.deploys.versions.items()}
        order = sorted(known, key=lambda name: agent.overview.deploys.versions[name].arrived or Moment())
    else:
        watched = agent.overview.segments.watched.values() if agent.overview.segments else ()
        known = {segment.value: segment.last_seen for segment in watched if segment.label == request.by}
        order = list(known)
    seen = ", ".join(map(repr, sorted(known))) or "none"
    for name in (request.baseline, request.candidate):
        if name is not None and name not in known:
            raise AskError("not_found", f"{request.by} {name!r} has not been seen; the agent has {seen}")
    if len(known) < 2 or (request.baseline is not None and request.baseline == request.candidate):
        raise AskError("not_found", f"it takes two values of {request.by} to compare; the agent has {seen}")
    candidate = request.candidate or [name for name in order if name != request.baseline][-1]
    return request.baseline or max(known.keys() - {candidate}, key=known.__getitem__), candidate


def _sample(agent: Agent, key: Key, series: Series[Any], by: str, name: str, now: float) -> Histogram:
    if by == VERSION:
        own = series.versions.get(name, Histogram())
        # A version that stopped when the next began is judged on what came before.
        return max(own, series.earlier_versions.get(name, own), key=lambda each: min(each.size, MIN_VALUES))
    numbers = agent.overview.segments.numbers() if agent.overview.segments else {}
    number = numbers[by, name]
    segment, whole = agent.get(key._replace(segment=number)), series.tracks.get(PRIMARY)
    track = segment.tracks.get(PRIMARY) if segment else None
    seen = track.seen if track else whole and whole.stratum(number)
    return Histogram(seen.counts, seen.size, seen.total) if seen else Histogram()


def _error(sample: Histogram, unit: str) -> float:
    """Of the mean. A share gets two more of each result, as none so far does not mean none ever."""
    if unit == "amount" or not sample.counts.keys() <= {0, 100}:
        return sqrt((sample.variance + 0.25) / sample.size)
    share = (sample.total / 100 + 2) / (sample.size + 4)
    return 100 * sqrt(share * (1 - share) / (sample.size + 4))


def _estimate(key: Key, series: Series[Any], sample: Histogram) -> Estimate:
    scale = SIGNALS[key.signal].scale
    if not sample.size or not (unit := scale.unit_name):
        return Estimate(count=0)
    reach, top = INTERVAL * _error(sample, unit), 255 if unit == "amount" else 100
    means = (min(top, max(0.0, sample.mean + offset)) for offset in (-reach, 0, reach))
    levels = [scale.level(Histogram({}, 1, each), series.unit) or 0.0 for each in means]
    offset = (series.level(SIGNALS[key.signal], sample) or levels[1]) - levels[1]
    low, mean, high = sorted(float(f"{level + offset:.4g}") for level in levels)
    return Estimate(count=sample.size, mean=mean, low=low, high=high)


def _verdict(
    old: Histogram, new: Histogram, unit: str, signals: int
) -> Literal["worse", "better", "no_worse", "too_soon"]:
    if (size := min(old.size, new.size)) < MIN_VALUES:
        return "too_soon"
    gap, error = old.mean - new.mean, sqrt(_error(old, unit) ** 2 + _error(new, unit) ** 2)
    # The error is shared among the signals, and among looks at each doubling of the values.
    is_sure = abs(gap) > error * sqrt(2 * log(signals * log2(size) / ERROR))
    if is_sure and abs(gap) >= MARGINS[unit] / 3:
        return "worse" if gap > 0 else "better"
    return "no_worse" if gap + INTERVAL * error < MARGINS[unit] else "too_soon"


def _releases(agent: Agent, request: CompareRequest, sides: tuple[str, str]) -> list[Deploy]:
    """Those that lead from the earlier version to the later."""
    versions = agent.overview.deploys.versions
    if request.by != VERSION:
        return []
    first, last = sorted(versions[name].arrived or Moment() for name in sides)
    return [each for each in versions.values() if each.arrived and first < each.arrived <= last]


def _label_changes(agent: Agent, request: CompareRequest, sides: tuple[str, str], now: float) -> list[str]:
    segments, series = agent.overview.segments, agent.get(Key(ANSWERS.name))
    track = series and series.tracks.get(PRIMARY)
    if request.by == VERSION or not (segments and track):
        return []
    values = track.seen.split(track.window)
    strata = (segments.strata_of(segments.numbers()[request.by, name]) for name in sides)
    old, new = (
        Profile().plus(b"".join(each for each in values if each[0] in own)).pooled() for own in strata
    )
    return [describe(old, new)] if old.evidence(new) >= STYLE_DIFFERS else []


def _signals(
    agent: Agent, request: CompareRequest, sides: tuple[str, str], now: float
) -> list[ComparedSignal]:
    pairs = []
    for key, series in agent.items():
        if not key.segment and (unit := SIGNALS[key.signal].scale.unit_name):
            old, new = (_sample(agent, key, series, request.by, name, now) for name in sides)
            if old.size or new.size:
                pairs.append((key, series, unit, old, new))
    return [
        ComparedSignal(
            signal=key.name,
            title=key.title,
            unit=unit,
            protocol_name=key.protocol,
            baseline=_estimate(key, series, old),
            candidate=_estimate(key, series, new),
            verdict=_verdict(old, new, unit, len(pairs)),
        )
        for key, series, unit, old, new in pairs
    ]


def _is_quality(signal: ComparedSignal) -> bool:
    return signal.signal.partition(":")[0] in QUALITY


def _with_verdict(signal: ComparedSignal, release: Deploy | None) -> ComparedSignal:
    """The release's question has compared like with like. Later grades can only show it to be worse."""
    if not release or release.verdict in (None, "unknown") or signal.verdict == "worse":
        return signal
    is_covered = signal.signal == release.measure or (release.verdict != "worse" and _is_quality(signal))
    verdict = release.verdict if signal.signal == release.measure else "no_worse"
    return signal.model_copy(update={"verdict": verdict}) if is_covered else signal


def compare(agent: Agent, request: CompareRequest, now: float) -> Comparison:
    old, new = sides = _sides(agent, request)
    release = agent.overview.deploys.versions[new] if request.by == VERSION else None
    release = release if release and release.against == old else None
    signals = [_with_verdict(each, release) for each in _signals(agent, request, sides, now)]
    changes = [change for each in _releases(agent, request, sides) for change in each.changes]
    changes += _label_changes(agent, request, sides, now)
    # A signal that only one side has can never be settled.
    shared = [each for each in signals if each.baseline.count and each.candidate.count]
    names = {verdict: ", ".join(s.signal for s in shared if s.verdict == verdict) for verdict in _WORDS}
    unmeasured = [f"{each.signal}, which only one side has." for each in signals if each not in shared]
    is_measured = any(map(_is_quality, shared)) or bool(release and release.verdict not in (None, "unknown"))
    if not is_measured:
        unmeasured.insert(
            0, "the quality of the answers, as no judge, person or outcome has graded both sides."
        )
    is_unknown = bool(release and release.verdict == "unknown")
    question = agent.overview.quality.question
    is_asked = bool(question and not question.is_closed and question.after.version == new and release)
    if names["worse"] or (release and release.verdict == "worse"):
        verdict = "worse"
    elif is_unknown or (changes and not is_measured and not (is_asked and agent.overview.quality.judges)):
        verdict = "unverified"
    elif names["too_soon"] or not shared or (is_asked and agent.overview.quality.judges):
        verdict = "too_soon"
    else:
        verdict = "no_worse"
    words = {"old": repr(old), "new": repr(new)}
    sentences = [_WORDS[verdict].format(signals=names[verdict] or "quality", **words)]
    if verdict == "no_worse" and not is_measured:
        sentences = [f"{new!r} is no worse than {old!r} in what was measured, which leaves out quality."]
    if names["better"]:
        sentences.append(_WORDS["better"].format(signals=names["better"], **words))
    return Comparison.model_validate(
        dict(request)
        | {"baseline": old, "candidate": new, "verdict": verdict, "signals": signals}
        | {"summary": " ".join(sentences)}
        | {
            "graded": release and release.summary,
            "changes": changes,
            "unmeasured": unmeasured,
            "is_final": verdict in ("worse", "no_worse") or is_unknown,
        }
    )


_WORDS = {
    "worse": "{new} is worse than {old} in {signals}.",
    "too_soon": "It is too soon to say whether {new} is worse than {old} in {signals}.",
    "unverified": "{new} is not verified: nothing shows that its answers are as good as those of {old}.",
    "no_worse": "{new} is no worse than {old}.",
    "better": "{old} is the worse in {signals}.",
}
