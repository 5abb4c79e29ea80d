"""Where an event's observations come from: their model, their version, their task and their labels."""

from collections.abc import Mapping
from typing import Any

from metamesh.events import Action, ActionResult, Confidence, Measurement, Outcome
from metamesh.events.base import MAX_NAME, epoch
from metamesh.events.cause import MARK_BYTES, Cause, Delivery, label_mark
from metamesh.events.fleet import Measured
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.diagnosis.periods import IN_FLIGHT, PRIMARY, IssuedSwitch, Period, Schedule
from metamesh_services.watchdog.diagnosis.segments import SWEEP_EVERY, Segments
from metamesh_services.watchdog.series.series import SET_ASIDE, Origin
from metamesh_services.watchdog.series.strata import TASK
from metamesh_services.watchdog.signals import SIGNAL_OF

# Results that are kept in case their action comes later, as it can in a file of events.
EARLY_RESULTS = 16


def sequence_of(delivery: Delivery[Any]) -> int:
    """That of its output, where that is known."""
    return (delivery.output and delivery.output.sequence) or delivery.sequence


def _origin(agent: Agent, delivery: Delivery[Any], time: float) -> Origin:
    return Origin(delivery, agent.note(delivery.time, sequence_of(delivery)), time)


def _is_backfill(agent: Agent, origin: Origin) -> bool:
    freshness = agent.overview.freshness
    is_first = not freshness.is_interleaved(origin.time)
    was_live, origin.is_judged = freshness.is_live, not freshness.is_backfill(origin.moment, origin.time)
    if freshness.is_live and not was_live and is_first:
        # What the old events showed is for the live ones to show again.
        for _, series in agent.items():
            if (
                (track := series.tracks.get(PRIMARY))
                and track.episode
                and freshness.is_old(track.episode.since.time)
            ):
                track.retry()
    return not origin.is_judged


def of_output(
    agent: Agent,
    delivery: Delivery[Confidence] | Delivery[Measurement],
    time: float,
    measured: Measured | None,
) -> Origin:
    event, overview, origin = delivery.event, agent.overview, _origin(agent, delivery, time)
    overview.names_outputs |= bool(event.output_id)
    if _is_backfill(agent, origin):
        return origin
    overview.heard_at = time
    if overview.schedule:
        _follow_schedule(agent, overview.schedule, origin, event.model)
    if event.model and not origin.period.model and origin.other_model is None:
        overview.model = event.model
    origin.version, origin.model = event.agent_version, event.model
    overview.deploys.note(
        origin.version, None if origin.period.model else event.model, origin.moment, sequence_of(delivery)
    )
    if event.labels:
        origin.tags = _tags(agent, event.labels, event.run_id or event.output_id, origin)
    if task := measured.task_kind if measured else delivery.output and delivery.output.task_kind:
        origin.tags = (origin.tags or {}) | {TASK: task}
    return origin


def of_work(
    agent: Agent, cause: Cause, sequence: int, time: float, task: int | None = None, marks: bytes = b""
) -> Origin:
    """Of a step or a run."""
    origin, overview = Origin(cause, agent.note(cause.time, sequence), time, work_marks=marks), agent.overview
    if _is_backfill(agent, origin):
        return origin
    if overview.schedule:
        _set_period(agent, origin, *overview.schedule.attribute(time, cause.model, is_output=False))
    origin.tags, origin.version = _tags(agent, cause.labels, cause.run_id, origin), cause.agent_version
    origin.model = cause.model
    overview.deploys.note(
        origin.version, None if origin.period.model else cause.model, origin.moment, sequence
    )
    if task:
        origin.tags = (origin.tags or {}) | {TASK: task}
    return origin


def of_outcome(agent: Agent, delivery: Delivery[Outcome], time: float) -> Origin:
    """An outcome takes the model, version, labels and task of its output."""
    outcome, output, overview = delivery.event, delivery.output, agent.overview
    origin = _origin(agent, delivery, time)
    origin.tags = _tags(agent, outcome.labels, outcome.run_id or outcome.output_id, origin)
    origin.version = (output and output.agent_version) or outcome.agent_version
    origin.model = (output and output.model) or outcome.model
    if output:
        marks = {output.labels[at : at + MARK_BYTES] for at in range(0, len(output.labels), MARK_BYTES)}
        watched = overview.segments.watched.items() if marks and overview.segments else ()
        tags = {each.label: number for number, each in watched if label_mark(each.label, each.value) in marks}
        origin.tags = (origin.tags or {}) | tags | ({TASK: output.task_kind} if output.task_kind else {})
    elif origin.version and not overview.names_outputs:
        overview.deploys.note(origin.version, None, origin.moment, delivery.sequence)
    if overview.schedule and output:
        _set_period(agent, origin, *overview.schedule.attribute(output.time, output.model))
    elif overview.schedule:
        period = overview.period_at(time)
        _set_period(agent, origin, period, time - period.start > IN_FLIGHT)
        # Outputs are known, but not this one: nothing says which model made it.
        if period.id and overview.names_outputs:
            origin.is_judged, origin.version = False, None
    # Grades that were picked for a question are no sample of the agent's work as it goes. Under a switch
    # they are, as each model's outputs are graded in turn.
    experiment = overview.quality.experiment
    is_picked = outcome.question_id and not (experiment and output and output.sequence >= experiment.first)
    if (
        is_picked
        or overview.deploys.is_retired(origin.version)
        or overview.freshness.goes_with_backfill(origin.moment, time)
    ):
        origin.is_judged = False
    return origin


def take_switch(agent: Agent, action: Delivery[Action], time: float) -> None:
    overview, event = agent.overview, action.event
    model, applied = (
        str(event.params.get("model") or PRIMARY)[:MAX_NAME],
        overview.early_results.pop(action.id, None),
    )
    schedule = overview.schedule = overview.schedule or Schedule()
    if model and not overview.period_at(time).model:
        schedule.signal = str(event.params.get("signal") or SIGNAL_OF.get(event.params.get("kind", ""), ""))
        schedule.primaries, schedule.alias = list(overview.deploys.models), None
    schedule.issue(IssuedSwitch(action.id, model, time, epoch(event.expires_at), applied))


def take_result(agent: Agent, result: ActionResult, time: float) -> None:
    overview = agent.overview
    if overview.schedule and result.share is not None:
        overview.schedule.names_fallback = True
    if result.status == "applied" and not (
        overview.schedule and overview.schedule.apply(result.action_id, time)
    ):
        overview.early_results.setdefault(result.action_id, time)
        overview.early_results = dict(list(overview.early_results.items())[-EARLY_RESULTS:])


def _follow_schedule(agent: Agent, schedule: Schedule, origin: Origin, label: str | None) -> None:
    if schedule.is_over(origin.time):
        agent.overview.schedule = None
        return
    named_before = schedule.names_fallback
    _set_period(agent, origin, *schedule.attribute(origin.time, label))
    schedule.outputs_since += origin.time > schedule.end()
    schedule.since_primary = (schedule.since_primary + 1) * bool(origin.period.model)
    if schedule.names_fallback and not named_before:
        # The first event to name the fallback shows that those before it were not the fallback's.
        for _, series in agent.items():
            if (mistaken := series.tracks.get(origin.period.model)) and mistaken.stint.set_aside >= SET_ASIDE:
                del series.tracks[origin.period.model]


def _set_period(agent: Agent, origin: Origin, period: Period, is_sure: bool) -> None:
    origin.period = period
    if not is_sure and (schedule := agent.overview.schedule):
        origin.other_model = schedule.before(period).model


def _tags(
    agent: Agent, labels: Mapping[str, str] | None, work: str | None, origin: Origin
) -> dict[str, int] | None:
    """`work` is the id of the run or the output that the event is about."""
    if not labels:
        return None
    segments = agent.overview.segments = agent.overview.segments or Segments()
    if not segments.events % SWEEP_EVERY and (evicted := segments.sweep(origin.time)):
        _forget_segments(agent, evicted)
    return segments.tags(labels, work or str(origin.moment.ordinal), origin.time)


def _forget_segments(agent: Agent, numbers: list[int]) -> None:
    for key, series in list(agent.items()):
        if key.segment in numbers:
            agent.drop(key)
        for track in series.tracks.values():
            for strata in (strata for name, strata in track.strata.items() if name != TASK):
                strata.seen = {tag: seen for tag, seen in strata.seen.items() if tag not in numbers}
