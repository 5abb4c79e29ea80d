"""What follows from a question's answer: the verdict, and a regression or a new baseline."""

from typing import Any

from metamesh.events import Detection, Verdict
from metamesh.events.base import moment
from metamesh.events.codec import digest
from metamesh.events.mesh import VerdictName
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.detections import of_series
from metamesh_services.watchdog.diagnosis.alarms import on_learned
from metamesh_services.watchdog.diagnosis.periods import PRIMARY
from metamesh_services.watchdog.quality import wording
from metamesh_services.watchdog.quality.blame import is_at_fault
from metamesh_services.watchdog.quality.estimate import Grades, compare
from metamesh_services.watchdog.quality.opening import end_doubt, pin_shifts, release_of
from metamesh_services.watchdog.quality.question import ERROR, PEOPLE, Finding, QualityQuestion
from metamesh_services.watchdog.series.alarm import VERDICT, Alarm
from metamesh_services.watchdog.series.histogram import Histogram
from metamesh_services.watchdog.series.series import Origin, Series
from metamesh_services.watchdog.series.states import Episode, Steady
from metamesh_services.watchdog.series.track import Track
from metamesh_services.watchdog.signals import FAULTS, QUALITY, SIGNALS, Key

# A regression in one of these shows that the answers are worse, with no grading.
_PROOF = (*QUALITY, *FAULTS, "run_failure")


def decide(agent: Agent, question: QualityQuestion, origin: Origin) -> None:
    """Only people's grades can overturn a verdict."""
    if question.is_closed and not (question.reviewed and question.verdict):
        return
    found = question.finding(agent.overview.quality.judges)
    if not (found and found.verdict) or (question.is_closed and _is_same(found.verdict, question.verdict)):
        return
    quality, change = agent.overview.quality, question.change
    # A silent question is news only if the agent was taken to be otherwise.
    is_news = not question.is_silent or (found.verdict == "worse") != bool(quality.convicted)
    if change.cause == "suspicion" and is_news:
        question.is_silent = False
    _close(agent, question, found.verdict)
    if is_news:
        announce(agent, question, found, origin.moment.time)
    # A verdict on a retired version only goes on its record.
    if agent.overview.deploys.is_retired(question.after.version):
        return
    if found.verdict == "worse":
        _convict(agent, question, found, origin)
    elif is_news:
        _acquit(agent, question, found, origin)


def _is_same(verdict: VerdictName, other: VerdictName | None) -> bool:
    return (verdict == "worse") == (other == "worse") and other != "unknown"


def _close(agent: Agent, question: QualityQuestion, verdict: VerdictName) -> None:
    question.verdict, question.is_closed, question.styles = verdict, True, None
    agent.overview.quality.outputs_since = 0


def announce(
    agent: Agent, question: QualityQuestion, found: Finding | None, time: float, why: str = ""
) -> None:
    change, estimate, version = question.change, found and found.estimate, release_of(question.change)
    assert question.verdict
    question.verdicts += 1
    verdict = Verdict(
        id=digest(question.id, question.verdicts).hex(),
        agent_name=agent.name,
        timestamp=moment(time),
        agent_version=version,
        model=change.name if change.cause in ("model", "switch") else None,
        verdict=question.verdict,
        before=estimate and round(estimate.before, 4),
        after=estimate and round(estimate.after, 4),
        interval=found.interval if found else None,
        judged=sum(estimate.counts) if estimate else 0,
        signal=found and found.measure,
        cause=change.cause,
        summary=wording.verdict(question, found, why),
        question_id=question.id,
        incident_id=change.incident_id,
    )
    agent.findings.append(verdict)
    question.summary = verdict.summary
    if deploy := agent.overview.deploys.versions.get(version or ""):
        deploy.verdict, deploy.summary, deploy.measure = verdict.verdict, verdict.summary, verdict.signal


def _sample(grades: Grades, mean: float) -> Histogram:
    """At the estimate's level, which is like with like and may be corrected by people."""
    sample = Histogram().plus(bytes(round(100 * grade) for _, grade in grades.values()))
    sample.total = 100 * sample.size * min(1.0, max(0.0, mean))
    return sample


def _track(agent: Agent, key: Key, origin: Origin) -> Track[Any]:
    series = agent.get(key) or agent.series.setdefault(key, Series(unit=1.0))
    if not series.timeline.newest:
        series.timeline.add(int(origin.moment.ordinal), 0.0)
    return series.track(origin, SIGNALS[key.signal])


def _as_of_now(agent: Agent, origin: Origin) -> Origin:
    """The last grade may have been of an output from before the change."""
    return Origin(origin.source, origin.moment, origin.time, agent.overview.primary_at(origin.time))


def _convict(agent: Agent, question: QualityQuestion, found: Finding, origin: Origin) -> None:
    quality, change, origin = agent.overview.quality, question.change, _as_of_now(agent, origin)
    key = Key.named(found.measure, None)._replace(segment=change.segment)
    quality.doubt, quality.convicted = change, (key.name, key.segment)
    if change.is_seen:
        pin_shifts(agent, change.since)
    track, grades = _track(agent, key, origin), question.graded(found.measure)
    if track.episode and not track.episode.is_on_trial:
        return
    before, after = _sample(grades[0], found.estimate.before), _sample(grades[1], found.estimate.after)
    release = release_of(change)
    was_blamed = track.episode and track.episode.release == release
    if release and not (was_blamed or is_at_fault(quality.recent, question, found.measure)):
        release = None
    track.rebase(after)
    track.state = Episode(before, kind := SIGNALS[key.signal].regression, change.since, release=release)
    evidence = {"interval": list(found.interval), "question_id": question.id}
    alarm = Alarm(kind, VERDICT, before, after, evidence, since=change.since, release=release)
    detection = of_series.report(agent, key, alarm, origin)
    detection.evidence["candidates"] = _examples(key, *grades)


def _examples(key: Key, before: Grades, after: Grades) -> list[dict[str, Any]]:
    """The worst of the outputs since the change, and the best of those before it."""
    worst = sorted(after, key=lambda sequence: after[sequence][1])[: of_series.EXAMPLES_AFTER]
    best = sorted(before, key=lambda sequence: -before[sequence][1])[: of_series.EXAMPLES_BEFORE]
    return [
        {"side": side, "sequence": sequence, "signals": {}} | of_series.shown_value(key, grades[sequence][1])
        for side, grades, chosen in (("after", after, worst), ("before", before, best))
        for sequence in chosen
    ]


def _acquit(agent: Agent, question: QualityQuestion, found: Finding, origin: Origin) -> None:
    quality, origin = agent.overview.quality, _as_of_now(agent, origin)
    own, convicted = Key.named(found.measure, None), quality.convicted
    keys = [Key.named(convicted[0], None)._replace(segment=convicted[1])] if convicted else []
    # The detectors have seen the user's own outcomes, but not the grades that were asked for.
    for key in {*keys, *[own] * (found.measure in (*quality.judges, PEOPLE))}:
        track = _track(agent, key, origin)
        if not track.is_warm or (track.episode and key in keys):
            track.restart(_sample(question.after.graded(found.measure), found.estimate.after))
            track.state = Steady()
    adopt(agent)


def adopt(agent: Agent) -> None:
    """The primary's new behaviour becomes its baseline."""
    quality = agent.overview.quality
    if question := quality.question:
        question.is_closed = True
        if quality.doubt:
            quality.recent.forget_before(question.after.first)
    end_doubt(agent)
    for key, series in list(agent.items()):
        if (
            (track := series.tracks.get(PRIMARY))
            and track.episode
            and not (track.episode.is_regression or track.episode.is_pinned)
        ):
            track.accept()
            on_learned(agent, key, PRIMARY)


def give_up(agent: Agent, question: QualityQuestion, time: float, why: str = "") -> None:
    """The judge can tell no more. People and the user's own outcomes still can."""
    question.verdict, question.is_closed = "unknown", question.is_silent
    agent.overview.quality.outputs_since = 0
    if not question.is_silent:
        announce(agent, question, question.finding(agent.overview.quality.judges), time, why)


def expire(agent: Agent, now: float) -> None:
    """The time for an answer is over. The change stays on record as never verified."""
    quality = agent.overview.quality
    if not (question := quality.question) or question.is_closed:
        return
    if not question.verdict:
        give_up(agent, question, now, "The time for an answer has passed.")
    question.is_closed = True
    if not quality.convicted:
        adopt(agent)


def on_regression(agent: Agent, key: Key, alarm: Alarm[Any], detection: Detection, origin: Origin) -> None:
    """A regression that the detectors have found can answer the open question."""
    quality, question = agent.overview.quality, agent.overview.quality.question
    if not question or key.signal not in _PROOF:
        return
    is_the_same = detection.release == release_of(question.change) and (
        key.signal in QUALITY or detection.release
    )
    if not is_the_same or question.verdict == "worse" or (question.is_closed and not detection.release):
        return
    sides = [
        dict(enumerate((0, value / 100) for value, count in each.counts.items() for _ in range(round(count))))
        for each in (alarm.before, alarm.after)
    ]
    was_silent = question.is_silent
    _close(agent, question, "worse")
    if not was_silent and (estimate := compare(*sides)):
        found = Finding("worse", key.name, estimate, estimate.interval(ERROR))
        announce(agent, question, found, origin.moment.time, detection.summary)
    if not detection.release and not quality.convicted:
        # The signal's own episode now follows the trouble.
        adopt(agent)
