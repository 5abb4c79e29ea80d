"""While a switch stands, compares its two models and tells recovery each change in how they stand."""

from typing import Any

from metamesh.events.base import moment
from metamesh.events.codec import digest
from metamesh.events.internal import SwitchReport, SwitchStatus
from metamesh.events.mesh import VerdictName
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.diagnosis.periods import PRIMARY, Period
from metamesh_services.watchdog.quality import opening, verdicts
from metamesh_services.watchdog.quality.estimate import MIN_GRADES
from metamesh_services.watchdog.quality.experiment import REFUTED, SHOWN, Experiment
from metamesh_services.watchdog.quality.question import Change, QualityQuestion
from metamesh_services.watchdog.quality.sides import Side
from metamesh_services.watchdog.series.series import Origin
from metamesh_services.watchdog.series.states import Episode
from metamesh_services.watchdog.series.track import Track
from metamesh_services.watchdog.signals import MISSING, QUALITY, SIGNALS, Key

# The evidence of the primary's return at which it gets more traffic, to show that sooner.
RECOVERING = 4.0
# A client ignores the share if the primary has had none of its first outputs, or none of so many later ones.
FIRST_OUTPUTS, WITHOUT_PRIMARY = 12, 150
# After this many outputs in a row on the primary, the agent is not using the fallback.
UNUSED_AFTER = 300
# A share of failures from which a model fails outright.
OUTRIGHT = 0.6
# In points: a fallback may fail as much more as the primary does, within these bounds, over so many values.
LEAST_BORNE, MOST_BORNE, MIN_FAULTY = 25, 50, 10


def _track(agent: Agent, key: tuple[str, str, int] | None, model: str = PRIMARY) -> Track[Any] | None:
    return series.tracks.get(model) if key and (series := agent.get(key)) else None


def _episode(agent: Agent, key: tuple[str, str, int] | None) -> Episode[Any] | None:
    return track.episode if (track := _track(agent, key)) else None


def on_output(agent: Agent, origin: Origin, sequence: int) -> None:
    """Call it before the output joins the sides of any question."""
    overview, quality = agent.overview, agent.overview.quality
    period, experiment = overview.period_at(origin.time), quality.experiment
    if experiment and experiment.period < period.id:
        experiment = quality.experiment = quality.trial = None
    if period.model and not experiment:
        experiment = quality.experiment = _begin(agent, period, sequence)
        quality.trial = _trial(agent, experiment, origin)
    if not experiment or origin.other_model is not None:
        return
    is_fallback = bool(origin.period.model)
    experiment.served += is_fallback
    experiment.since_primary = (experiment.since_primary + 1) * is_fallback
    experiment.since_fallback = (experiment.since_fallback + 1) * (not is_fallback)
    if experiment.served == experiment.since_primary == FIRST_OUTPUTS and not experiment.against_baseline:
        _compare_with_earlier(agent, experiment)


def _begin(agent: Agent, period: Period, sequence: int) -> Experiment:
    schedule = agent.overview.schedule
    assert schedule
    troubled = [key for key, _ in agent.items() if _episode(agent, key)]
    # After a trial, the signal that the action names may be well while another is not.
    named = [key for key in troubled if key.name == schedule.signal]
    others = [key for key in troubled if SIGNALS[key.signal].is_of_model and not SIGNALS[key.signal].shift]
    lead = next(iter(named + others), None)
    experiment = Experiment(period.model, period.id, sequence, lead)
    if lead and (track := _track(agent, lead)) and track.episode:
        experiment.against_baseline = _fails_outright(lead, track) and not lead.segment
        track.episode.is_pinned = True
        if lead.signal in QUALITY and (track.episode.follows_hint or agent.overview.quality.convicted):
            experiment.witnesses += opening.pin_shifts(agent, track.episode.since)
    return experiment


def _fails_outright(key: Key, track: Track[Any]) -> bool:
    return _is_share(key) and track.seen.mean <= 100 * (1 - OUTRIGHT)


def _trial(agent: Agent, experiment: Experiment, origin: Origin) -> QualityQuestion:
    before = _baseline(agent, experiment) if experiment.against_baseline else Side(first=experiment.first)
    after = Side(first=experiment.first, fallback=experiment.model)
    id = digest(agent.name, "switch", origin.moment.ordinal).hex()[:16]
    change = Change("switch", origin.moment, experiment.model, is_seen=True)
    return QualityQuestion(
        id, change, before, after, origin.time, is_concurrent=not experiment.against_baseline
    )


def _baseline(agent: Agent, experiment: Experiment) -> Side:
    end = min([experiment.first, *opening.troubles_began(agent)])
    return agent.overview.quality.recent.fill(Side(end=end), newest_first=True)


def _compare_with_earlier(agent: Agent, experiment: Experiment) -> None:
    """All traffic has gone to the fallback, so the primary's last outputs stand in for its share."""
    quality, episode = agent.overview.quality, _episode(agent, experiment.lead)
    began = agent.pruned_log.sequence(int(episode.since.ordinal)) if episode else experiment.first
    before = quality.recent.fill(Side(first=began), newest_first=True)
    if quality.trial:
        experiment.against_baseline = before.size < MIN_GRADES
        quality.trial.before = _baseline(agent, experiment) if experiment.against_baseline else before
        quality.trial.is_concurrent = False


def on_regression(agent: Agent, key: Key) -> None:
    """One of the fallback's own. A model that states no confidence is no worse for that."""
    experiment, signal = agent.overview.quality.experiment, SIGNALS[key.signal]
    if experiment and signal.is_of_model and signal is not MISSING and key not in experiment.faults:
        experiment.faults.append(key)


def _harm(agent: Agent, experiment: Experiment) -> str | None:
    """A fault of the fallback's own is borne while it is rarer than the primary's. Grades weigh it too."""
    primary, borne = _track(agent, experiment.lead), float(MOST_BORNE)
    if primary and _is_share(experiment.lead):
        borne = min(borne, max(LEAST_BORNE, primary.baseline.mean - primary.seen.mean))
    for key in experiment.faults:
        if not ((track := _track(agent, key, experiment.model)) and track.episode):
            continue
        seen, baseline = track.seen, track.baseline
        if not _is_share(key) or (
            seen.size >= MIN_FAULTY and baseline.mean - seen.mean >= borne + 2 * seen.standard_error(baseline)
        ):
            return f"{Key(*key).title}: the fallback has regressed too."
    return None


def _is_share(key: tuple[str, str, int] | None) -> bool:
    return bool(key and SIGNALS[key[0]].scale.unit_name == "share")


def wants_grade(agent: Agent, origin: Origin) -> bool:
    """While the primary is being tried, each of its outputs is graded if only grades can clear it."""
    quality = agent.overview.quality
    if origin.period.model or not agent.overview.schedule or quality.open_questions:
        return False
    episodes = (_episode(agent, Key.named(name, None)) for name in quality.judges)
    return any(each and (quality.experiment or each.is_on_trial) for each in episodes)


def go_on(agent: Agent, origin: Origin, has_new_grades: bool, budget: int) -> None:
    """After each event of an agent with a switch."""
    quality = agent.overview.quality
    experiment, trial = quality.experiment, quality.trial
    if not (experiment and trial) or experiment.told[0] in ("no_better", "primary_back"):
        return
    if experiment.is_mended is None:
        experiment.is_mended = _is_mended(agent, experiment)
    if has_new_grades and (not trial.is_closed or trial.reviewed):
        _weigh(agent, experiment, trial, origin, budget)
    status, reason = _status(agent, experiment, trial)
    # Of a trouble that another worker has detected, the primary's share shows nothing here.
    has_control = bool(experiment.lead) and experiment.since_primary < (
        WITHOUT_PRIMARY if experiment.served > experiment.since_primary else 5 * FIRST_OUTPUTS
    )
    if (told := (status, experiment.is_verified, has_control)) != experiment.told:
        experiment.told, trial.is_closed = told, trial.is_closed or status in ("no_better", "primary_back")
        agent.findings.append(
            SwitchReport(
                id=digest(trial.id, origin.moment.ordinal).hex(),
                agent_name=agent.name,
                timestamp=moment(origin.moment.time),
                model=experiment.model,
                status=status,
                reason=reason,
                is_verified=experiment.is_verified,
                has_control=has_control,
            )
        )


def _is_mended(agent: Agent, experiment: Experiment) -> bool | None:
    primary, fallback = (_track(agent, experiment.lead, model) for model in (PRIMARY, experiment.model))
    if not (experiment.lead and primary and primary.episode and fallback):
        return None
    values = fallback.newest(min(fallback.stint.taken, fallback.seen.KEPT))
    return SIGNALS[experiment.lead[0]].scale.is_mended(values, primary.baseline, primary.seen)


def _weigh(agent: Agent, experiment: Experiment, trial: QualityQuestion, origin: Origin, budget: int) -> None:
    judges = agent.overview.quality.judges
    tracks = (_track(agent, key) for key, _ in agent.items() if key.signal in QUALITY and not key.segment)
    fall = max(
        [0.0, *((each.baseline.mean - each.seen.mean) / 100 for each in tracks if each and each.episode)]
    )
    if not (found := experiment.weigh(trial, judges, fall)):
        return
    if trial.is_exhausted(judges, budget) and not trial.is_closed:
        experiment.odds = SHOWN if experiment.odds > 0 else REFUTED
    is_good = experiment.odds >= SHOWN
    if (is_good or experiment.odds <= REFUTED) and (not trial.is_closed or is_good != experiment.is_verified):
        # The test has two answers. The verdict says only what the interval bears out.
        verdict: VerdictName = found.verdict or "unknown"
        trial.verdict, trial.is_closed, experiment.is_verified = verdict, True, is_good
        why = "It is good enough to stand in." if is_good else "It does not mend the trouble."
        verdicts.announce(agent, trial, found, origin.moment.time, why)


def _status(agent: Agent, experiment: Experiment, trial: QualityQuestion) -> tuple[SwitchStatus, str]:
    episodes = [_episode(agent, key) for key in (experiment.lead, *experiment.witnesses)]
    title = Key(*experiment.lead).title if experiment.lead else ""
    if experiment.lead and not episodes[0]:
        return "primary_back", "the primary is well again"
    if not all(episodes[1:]):
        return "primary_back", "the primary answers as it did before"
    if harm := _harm(agent, experiment):
        return "no_better", harm
    if experiment.is_mended is False:
        return "no_better", f"{title}: the fallback is no better than the primary."
    if trial.is_closed and trial.verdict and not experiment.is_verified:
        return "no_better", trial.summary
    if experiment.since_fallback >= UNUSED_AFTER:
        return "no_better", f"None of the last {UNUSED_AFTER} outputs came from the fallback."
    evidence = max((each.score for each in episodes if each), default=0.0)
    if evidence > (0 if experiment.told[0] == "recovering" else RECOVERING):
        return "recovering", "the primary may be recovering"
    is_graded = trial.is_judged or bool(trial.reviewed)
    if experiment.is_verified or (experiment.is_mended and not is_graded):
        return "better", "the fallback is better than the primary"
    if experiment.is_leaning or (experiment.is_mended and experiment.odds > REFUTED / 2):
        return "leaning", "the fallback seems to be better than the primary"
    return "open", "too little is known of the fallback"
