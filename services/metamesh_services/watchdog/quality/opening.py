"""What opens a question: a release, a new model, a change of behaviour, or a suspicion of one.

An agent has one question at a time, and a new one takes the place of the last.
"""

from msgspec import structs

from metamesh.events import Detection
from metamesh.events.codec import digest
from metamesh.events.mesh import QuestionCause
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.detections.differences import describe
from metamesh_services.watchdog.detectors.base import WARM_UP
from metamesh_services.watchdog.detectors.fingerprint import FingerprintDetector
from metamesh_services.watchdog.diagnosis.periods import PRIMARY
from metamesh_services.watchdog.quality.question import Change, QualityQuestion
from metamesh_services.watchdog.quality.sides import Side
from metamesh_services.watchdog.series.profile import Profile
from metamesh_services.watchdog.series.series import Origin
from metamesh_services.watchdog.series.timeline import Moment
from metamesh_services.watchdog.signals import ANSWERS, QUALITY, SIGNALS, Key

# The evidence of a change of behaviour that opens a silent question. Healthy answers pass it about once in
# this many, and an alarm takes hundreds of times more.
SUSPICIOUS = 500.0
# Silent questions earn this share of the outputs as calls. For each `DEBT` calls that they owe, a suspicion
# must be ten times as strong. A flat ban would let one false suspicion hide a real change for long.
SILENT_SHARE, DEBT = 0.06, 400
# So many outputs pass between two suspicions, and between two looks at an agent that is worse.
SUSPECT_EVERY, RECHECK_EVERY = 20, 400
# A change that is dated within this many events of the open question's is the same change.
SAME_CHANGE = 150
# So many outputs from just before a release are graded, if the last good ones are older.
RUN_UP = 48
# A release's answers are compared with earlier ones at these counts, and differ at this log evidence.
STYLE_LOOKS, STYLE_DIFFERS = (20, 40, 80), 15.0


def _open(agent: Agent, change: Change, after: Side, origin: Origin, is_silent: bool = False) -> None:
    quality, segments = agent.overview.quality, agent.overview.segments
    recent, last, run_up = quality.recent, quality.question, None
    after.strata = bytes(segments.strata_of(change.segment)) if segments and change.segment else b""
    if last and quality.doubt:
        before = last.before
        if change.cause == "release" and change is not quality.doubt and not quality.doubt.is_seen:
            run_up = recent.just_before(after.first, RUN_UP)
    else:
        end = min([after.first, *troubles_began(agent)])
        previous = recent.version_before(end) if change.cause == "release" else None
        # A named change is compared with what was just before it, or it would be blamed for a slow decline.
        # Any other may have begun long before it was seen.
        before = recent.fill(Side(end=end, version=previous), newest_first=change.name is not None)
    id = digest(agent.name, change.cause, origin.moment.ordinal, after.first).hex()[:16]
    question = QualityQuestion(
        id, change, before, recent.fill(after), origin.time, is_silent=is_silent, run_up=run_up
    )
    if question.can_be_settled() or change.is_seen:
        quality.shelved, quality.question = (
            (last if last and not last.is_silent else quality.shelved) if is_silent else None,
            question,
        )
        if not is_silent:
            _begin_doubt(agent, change)


def troubles_began(agent: Agent) -> list[int]:
    return [agent.pruned_log.sequence(int(each.since.ordinal)) for each in agent.primary_episodes()]


def _begin_doubt(agent: Agent, change: Change) -> None:
    """From now on the primary's baselines of quality learn nothing."""
    agent.overview.quality.doubt = change
    for key, series in agent.items():
        if key.signal in QUALITY and (track := series.tracks.get(PRIMARY)):
            track.hold(series.timeline.count_since(change.since.ordinal))


def on_output(agent: Agent, origin: Origin, sequence: int) -> None:
    """Call it once the output is among the recent ones."""
    overview = agent.overview
    quality, question = overview.quality, overview.quality.question
    quality.outputs_since, quality.debt = quality.outputs_since + 1, max(0.0, quality.debt - SILENT_SHARE)
    now = Side(first=sequence)
    if question and not question.is_closed and question.change.cause == "suspicion":
        question.strength = _strength(agent) / SUSPICIOUS
        question.peak = max(question.peak, question.strength)
    if origin.period.model:
        return
    if origin.period.id > quality.period:
        # A switch has ended, so the primary is tried on new outputs.
        quality.period = origin.period.id
        if quality.doubt:
            _open(agent, quality.doubt, now, origin, is_silent=bool(quality.convicted))
    elif arrival := overview.deploys.take_arrival():
        _on_arrival(agent, *arrival, origin)
    elif quality.doubt and overview.deploys.is_retired(release_of(quality.doubt)):
        _on_rollback(agent, now, origin)
    elif quality.judges and not (quality.experiment or (question and not question.is_closed)):
        if quality.doubt:
            if quality.outputs_since >= RECHECK_EVERY and quality.debt <= DEBT:
                _open(agent, quality.doubt, now, origin, is_silent=True)
        elif quality.outputs_since >= SUSPECT_EVERY and _is_suspicious(agent):
            # Not the outputs that raised the suspicion: they were picked for being odd.
            _open(agent, Change("suspicion", origin.moment), Side(first=sequence + 1), origin, is_silent=True)


def release_of(change: Change) -> str | None:
    return change.name if change.cause == "release" else None


def _strength(agent: Agent) -> float:
    track = (series := agent.series.get((ANSWERS.name, "", 0))) and series.tracks.get(PRIMARY)
    return track.detectors[0].strength if track and type(track.detectors[0]) is FingerprintDetector else 0.0


def _is_suspicious(agent: Agent) -> bool:
    needed: float = SUSPICIOUS * 10 ** (agent.overview.quality.debt / DEBT)
    return _strength(agent) >= needed


def _is_open_on(agent: Agent, since: Moment) -> QualityQuestion | None:
    """The open question, if it is about the change that began then."""
    question = agent.overview.quality.question
    if not question or question.is_closed:
        return None
    is_near = abs(question.change.since.ordinal - since.ordinal) <= SAME_CHANGE
    return question if is_near or question.change.cause == "suspicion" else None


def _on_arrival(agent: Agent, field: str, name: str, origin: Origin) -> None:
    quality, deploys = agent.overview.quality, agent.overview.deploys
    deploy = deploys.known(field)[name]
    assert deploy.arrived
    if field == "model":
        if not ((same := _is_open_on(agent, deploy.arrived)) and same.change.cause == "release"):
            _open(
                agent, Change("model", deploy.arrived, name), Side(first=deploy.sequence, model=name), origin
            )
        return
    if quality.doubt and quality.question and quality.question.before.version == name:
        # The last good version is back, which is a rollback and no release.
        return
    change = Change("release", deploy.arrived, name, is_seen=bool(deploy.changes))
    _open(agent, change, Side(first=deploy.sequence, version=name), origin)
    if (question := quality.question) and question.change is change:
        deploy.against, series = question.before.version, agent.get(Key(ANSWERS.name))
        if series and (track := series.tracks.get(PRIMARY)) and not change.is_seen:
            own = track.newest(series.timeline.count_since(deploy.arrived.ordinal))
            earlier = track.episode.baseline if track.episode else track.seen.minus(own)
            question.styles = (earlier.plus(b""), Profile()) if earlier.size >= WARM_UP else None


def on_style(agent: Agent, question: QualityQuestion, fingerprint: bytes) -> None:
    """One of a release's own answers. Among the whole agent's, those of a canary would hardly show."""
    assert question.styles
    before, after = question.styles
    after.add(fingerprint)
    if after.size in STYLE_LOOKS and before.evidence(after) >= STYLE_DIFFERS:
        note_release_change(agent, question.change.name or "", describe(before, after))
    elif after.size >= STYLE_LOOKS[-1]:
        question.styles = None


def note_release_change(agent: Agent, version: str, summary: str) -> None:
    overview = agent.overview
    if deploy := overview.deploys.versions.get(version):
        deploy.note_change(summary)
    for change in (overview.quality.doubt, overview.quality.question and overview.quality.question.change):
        if change and release_of(change) == version:
            change.is_seen = True
    if (question := overview.quality.question) and release_of(question.change) == version:
        question.styles = None


def _on_rollback(agent: Agent, now: Side, origin: Origin) -> None:
    """The release in doubt is gone. Its question can still be answered, for its record."""
    quality = agent.overview.quality
    if quality.convicted:
        quality.doubt = Change("rollback", origin.moment, is_seen=True)
        _open(agent, quality.doubt, now, origin, is_silent=True)
    else:
        end_doubt(agent)


def on_shift(
    agent: Agent, detection: Detection, since: Moment, segment: int, origin: Origin, cause: QuestionCause
) -> None:
    """Behaviour or confidence has changed, or users object more. Neither shows that answers are worse."""
    quality = agent.overview.quality
    if detection.release:
        return note_release_change(
            agent, detection.release, detection.evidence.pop("change", detection.summary)
        )
    if not (question := _is_open_on(agent, since)) or question.change.cause == "release":
        change = Change(cause, since, segment=segment, is_seen=True, detection_id=detection.id)
        return _open(agent, change, Side(first=agent.pruned_log.sequence(int(since.ordinal))), origin)
    change = question.change = structs.replace(question.change, is_seen=True, detection_id=detection.id)
    if change.cause == "suspicion":
        change.cause, change.since = cause, min(since, change.since)
        question.is_silent, question.verdict = False, None
    return _begin_doubt(agent, change) if quality.doubt or not question.is_silent else None


def on_returned(agent: Agent, cause: QuestionCause) -> None:
    """What raised a question is as it was before, so the question needs no answer."""
    quality = agent.overview.quality
    if not quality.doubt or quality.doubt.cause != cause:
        return
    if quality.convicted:
        quality.outputs_since = RECHECK_EVERY
    # A change to a part of the requests can pass for a return, so whoever is grading is left to finish.
    elif quality.question and not (quality.judges or quality.question.reviewed):
        quality.question.is_closed = True
        end_doubt(agent)


def pin_shifts(agent: Agent, since: Moment) -> list[Key]:
    """The shifts that came with a fall in quality are not to be learned, as they show its end soonest."""
    pinned = []
    for key, series in agent.items():
        signal, track = SIGNALS[key.signal], series.tracks.get(PRIMARY)
        if signal.shift and track and not key.segment:
            track.recall_shift(signal, since)
            if track.episode:
                track.episode.is_pinned = True
                pinned.append(key)
    return pinned


def end_doubt(agent: Agent) -> None:
    agent.overview.quality.doubt = agent.overview.quality.convicted = None
    for _, series in agent.items():
        if track := series.tracks.get(PRIMARY):
            track.held = None
            if track.episode and not agent.overview.quality.experiment:
                track.episode.is_pinned = False
