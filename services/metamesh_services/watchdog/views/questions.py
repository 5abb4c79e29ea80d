"""An agent's question and its releases, as people and programs are shown them."""

from metamesh.events.base import moment
from metamesh.questions.watchdog import Agreement, Difference, QuestionRow, Release
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.quality import wording
from metamesh_services.watchdog.quality.estimate import agreement, compare
from metamesh_services.watchdog.quality.question import PEOPLE, QualityQuestion


def _agreement(question: QualityQuestion, judges: list[str]) -> Agreement | None:
    for measure in judges:
        if found := agreement(judge := question.graded(measure), question.graded(PEOPLE)):
            alone = compare(*judge)
            difference = alone and round(alone.difference, 4)
            return Agreement(share=round(found[0], 4), outputs=found[1], judge_difference=difference)
    return None


def question_row(agent: Agent, now: float) -> QuestionRow | None:
    """The latest question that is not silent."""
    quality = agent.overview.quality
    if not (question := quality.shown):
        return None
    change, found = question.change, question.finding(quality.judges)
    is_unverified = agent.overview.is_unverified(now)
    if question.verdict:
        summary = question.summary
    else:
        state = "is not yet verified" if is_unverified else "was never verified"
        summary = f"{wording.subject(question)} {state} against {wording.reference(question)}."
    return QuestionRow(
        id=question.id,
        cause=change.cause,
        name=change.name,
        since=moment(change.since.time),
        is_unverified=is_unverified,
        until=moment(question.until) if is_unverified and question.until else None,
        verdict=question.verdict,
        summary=summary,
        settled_by=wording.what_would_settle(question, quality.judges) if is_unverified else None,
        estimate=found
        and Difference(
            signal=found.measure,
            before=round(found.estimate.before, 4),
            after=round(found.estimate.after, 4),
            interval=found.interval,
            judged=sum(found.estimate.counts),
        ),
        judge_calls=question.calls - len(question.pending),
        ungraded=len(question.failed),
        reviewed=sum(side.count(PEOPLE) for side in question.sides),
        agreement=_agreement(question, quality.judges),
    )


def releases(agent: Agent) -> list[Release]:
    """Newest first."""
    deploys = agent.overview.deploys
    return [
        Release(
            agent_version=name,
            time=moment(arrived.time),
            against=(deploy := deploys.versions[name]).against,
            changes=deploy.changes,
            verdict=deploy.verdict,
            summary=deploy.summary,
            is_retired=deploys.is_retired(name),
        )
        for arrived, field, name in reversed(deploys.arrivals())
        if field == "agent_version"
    ]
