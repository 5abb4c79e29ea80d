"""Takes each output and each grade to the open question, and asks the judge for more."""

from metamesh.events import Outcome
from metamesh.events.base import moment
from metamesh.events.cause import Delivery
from metamesh.events.codec import digest
from metamesh.events.fleet import Measured
from metamesh.events.internal import Filed, GradeRequest, Ungraded
from metamesh.runtime.settings import MINUTE
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.quality import opening, verdicts
from metamesh_services.watchdog.quality.question import QualityQuestion
from metamesh_services.watchdog.quality.sides import Maker, Place
from metamesh_services.watchdog.series.series import Origin
from metamesh_services.watchdog.series.thinning import sampled
from metamesh_services.watchdog.settings import QuestionSettings
from metamesh_services.watchdog.signals import ANSWERS, grades_in

# What the judge has not answered in this time is asked again, once it shows that it is working.
ASK_AGAIN_AFTER = 10 * MINUTE


def take_output(
    agent: Agent, origin: Origin, sequence: int, stratum: int, model: str | None, measured: Measured
) -> None:
    quality, maker = agent.overview.quality, Maker(origin.version, model, origin.period.model)
    # Just after a switch, an output that names no model could be either one's.
    if origin.other_model is not None:
        return
    quality.stamp, place = origin.moment.time, quality.recent.place(sequence, stratum, maker)
    has_room, quality.output_marks = sampled(quality.output_marks, origin.marks)
    if has_room:
        quality.recent.add_output(place)
    # Also after the verdict, so that people have enough outputs to check it by.
    question = quality.question
    if has_room and question and not question.after.is_full and question.after.fits(place, maker):
        question.after.add_output(place)
        if question.styles and (fingerprint := ANSWERS.read(measured)):
            opening.on_style(agent, question, stratum.to_bytes() + fingerprint)
    opening.on_output(agent, origin, sequence)


def take_outcome(agent: Agent, delivery: Delivery[Outcome], origin: Origin, stratum: int) -> None:
    event, output, quality = delivery.event, delivery.output, agent.overview.quality
    if event.graded_by == "person" and (shown := quality.shown) and shown.id == event.question_id:
        # People's grades can overturn its verdict, which matters more than a suspicion.
        quality.question, quality.outputs_since = shown, 0
    question, grades = quality.question, grades_in(event)
    if not event.question_id:
        has_room, quality.grade_marks = sampled(quality.grade_marks, origin.marks)
        grades = grades if has_room else {}
    if event.graded_by == "judge":
        quality.judges = [*(name for name in quality.judges if name not in grades), *grades][-8:]
    sequence = (output and output.sequence) or event.output_sequence or 0
    if question and event.graded_by == "judge":
        _note_answer(question, sequence, origin.time)
    maker = Maker(origin.version, output and output.model, origin.period.model)
    place = quality.recent.place(sequence, stratum, maker) if output and output.sequence else None
    for measure, grade in grades.items():
        if place and origin.other_model is None:
            quality.recent.add_grade(measure, place, round(100 * grade))
        for side in question.sides if question else ():
            # The scorer may have forgotten an output that a question still holds.
            own = next((each for each in side.places() if each.sequence == sequence), None)
            if own := own or (
                place if place and origin.other_model is None and side.fits(place, maker) else None
            ):
                side.add_grade(measure, Place(own.sequence, own.stratum), round(100 * grade))
                agent.has_new_grades = True


def _note_answer(question: QualityQuestion, sequence: int, now: float) -> None:
    question.failures_in_a_row = 0
    if sequence in question.pending:
        question.pending.remove(sequence)
    elif question.pending and now - question.asked_at > ASK_AGAIN_AFTER:
        question.pending, question.calls = [], question.calls - len(question.pending)


def take_ungraded(agent: Agent, event: Ungraded) -> None:
    if not (question := agent.overview.quality.question) or event.output_sequence not in question.pending:
        return
    question.pending.remove(event.output_sequence)
    question.last_failure, agent.has_new_grades = event.result, True
    # An abstention says nothing against the judge, and a spent budget nothing against the output.
    question.failures_in_a_row += event.result not in ("abstained", "gone")
    if event.result == "over_budget":
        question.calls -= 1
    else:
        question.failed.append(event.output_sequence)


def take_filed(agent: Agent, filed: Filed) -> None:
    quality = agent.overview.quality
    for change in (quality.doubt, quality.question and quality.question.change):
        if change and change.detection_id == filed.detection_id:
            change.incident_id = filed.incident_id


def go_on(agent: Agent, origin: Origin, settings: QuestionSettings) -> None:
    """After each event that may have moved the question: decide it if it can be, or ask for more grades."""
    quality = agent.overview.quality
    if not (question := quality.question):
        return
    question.until = question.until or question.opened_at + settings.unverified_for
    has_new_grades, agent.has_new_grades = agent.has_new_grades, False
    if has_new_grades or not (question.calls or question.is_closed):
        verdicts.decide(agent, question, origin)
    if question.is_closed or question.verdict:
        return
    if chosen := question.for_judge(quality.judges, settings.budget):
        question.asked_at = origin.time
        quality.debt += len(chosen) * question.is_silent
        agent.requests += [_request(agent, question, sequence) for sequence in chosen]
    elif question.is_exhausted(quality.judges, settings.budget):
        verdicts.give_up(agent, question, origin.moment.time)


def _request(agent: Agent, question: QualityQuestion, sequence: int) -> GradeRequest:
    return GradeRequest(
        id=digest(question.id, sequence, question.asked_at).hex(),
        agent_name=agent.name,
        # So that a verdict on old outputs is old evidence.
        timestamp=moment(agent.overview.quality.stamp),
        output_sequence=sequence,
        question_id=question.id,
        is_routine=question.is_silent,
    )
