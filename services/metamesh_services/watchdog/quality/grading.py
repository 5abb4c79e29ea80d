"""Takes each output and each grade to the open question, and asks the judge for more."""

from metamesh.events import Outcome
from metamesh.events.base import moment
from metamesh.events.cause import Delivery
from metamesh.events.codec import digest
from metamesh.events.fleet import Measured
from metamesh.events.internal import Filed, GradeRequest, Ungraded
from metamesh.runtime.settings import MINUTE
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.quality import opening, switching, verdicts
from metamesh_services.watchdog.quality.question import QualityQuestion
from metamesh_services.watchdog.quality.sides import Maker, Place
from metamesh_services.watchdog.series.series import Origin
from metamesh_services.watchdog.series.thinning import sampled
from metamesh_services.watchdog.settings import QuestionSettings
from metamesh_services.watchdog.signals import ANSWERS, grades_in

# What the judge has not answered in this time is asked again, once it shows that it is working.
ASK_AGAIN_AFTER = 10 * MINUTE


def take_output(agent: Agent, origin: Origin, sequence: int, stratum: int, measured: Measured) -> None:
    quality, maker = agent.overview.quality, Maker(origin.version, origin.model, origin.period.model)
    if agent.overview.schedule or quality.experiment:
        switching.on_output(agent, origin, sequence)
    # Just after a switch, an output that names no model could be either one's.
    if origin.other_model is not None:
        return
    quality.stamp, place = origin.moment.time, quality.recent.place(sequence, stratum, maker)
    has_room, quality.output_marks = sampled(quality.output_marks, origin.marks)
    if has_room:
        quality.recent.add_output(place)
    # Also after the verdict, so that people have enough outputs to check it by.
    for question in filter(None, (*quality.questions, quality.shelved)) if has_room else ():
        if question.is_concurrent and question.before.fits(place, maker):
            question.before.add_output(place)
        if not question.after.is_full and question.after.fits(place, maker):
            question.after.add_output(place)
            if question.styles and (fingerprint := ANSWERS.read(measured)):
                opening.on_style(agent, question, stratum.to_bytes() + fingerprint)
    opening.on_output(agent, origin, sequence)
    if has_room and switching.wants_grade(agent, origin):
        agent.requests.append(_request(agent, None, sequence, origin))


def take_outcome(agent: Agent, delivery: Delivery[Outcome], origin: Origin, stratum: int) -> None:
    event, output, quality = delivery.event, delivery.output, agent.overview.quality
    if event.graded_by == "person" and (shelved := quality.shelved) and shelved.id == event.question_id:
        # People's grades can overturn its verdict, which matters more than a suspicion.
        quality.question, quality.shelved, quality.outputs_since = shelved, None, 0
    grades = grades_in(event)
    if not event.question_id:
        has_room, quality.grade_marks = sampled(quality.grade_marks, origin.marks)
        grades = grades if has_room else {}
    if event.graded_by == "judge":
        quality.judges = [*(name for name in quality.judges if name not in grades), *grades][-8:]
    sequence = (output and output.sequence) or event.output_sequence or 0
    for question in quality.questions if event.graded_by == "judge" else ():
        _note_answer(question, sequence, origin.time)
    maker = Maker(origin.version, output and output.model, origin.period.model)
    is_known = output and output.sequence and origin.other_model is None
    place = quality.recent.place(sequence, stratum, maker) if is_known else None
    for measure, grade in grades.items():
        if place:
            quality.recent.add_grade(measure, place, round(100 * grade))
        for side in (side for question in quality.questions for side in question.graded_sides):
            # The scorer may have forgotten an output that a question still holds.
            if own := side.find(sequence) or (place if place and side.fits(place, maker) else None):
                side.add_grade(measure, Place(own.sequence, own.stratum), round(100 * grade))
                agent.has_new_grades = True


def _note_answer(question: QualityQuestion, sequence: int, now: float) -> None:
    question.failures_in_a_row = 0
    if sequence in question.pending:
        question.pending.remove(sequence)
    elif question.pending and now - question.asked_at > ASK_AGAIN_AFTER:
        question.pending, question.calls = [], question.calls - len(question.pending)


def take_ungraded(agent: Agent, event: Ungraded) -> None:
    waiting = (each for each in agent.overview.quality.questions if event.output_sequence in each.pending)
    if not (question := next(waiting, None)):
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
    """After each event that may have moved a question: decide it if it can be, or ask for more grades."""
    quality = agent.overview.quality
    has_new_grades, agent.has_new_grades = agent.has_new_grades, False
    if quality.trial:
        switching.go_on(agent, origin, has_new_grades, settings.budget)
        _ask(agent, quality.trial, origin, settings)
    if not (question := quality.question):
        return
    question.until = question.until or question.opened_at + settings.unverified_for
    if has_new_grades or not (question.calls or question.is_closed):
        verdicts.decide(agent, question, origin)
    is_open = not (question.is_closed or question.verdict)
    if (
        is_open
        and not _ask(agent, question, origin, settings)
        and question.is_exhausted(quality.judges, settings.budget)
    ):
        verdicts.give_up(agent, question, origin.moment.time)


def _ask(agent: Agent, question: QualityQuestion, origin: Origin, settings: QuestionSettings) -> bool:
    quality = agent.overview.quality
    asked = [sequence for each in quality.open_questions for sequence in each.pending]
    if chosen := question.for_judge(quality.judges, settings.budget, asked, origin.time):
        question.asked_at = origin.time
        quality.debt += len(chosen) * question.is_silent
        agent.requests += [_request(agent, question, sequence, origin) for sequence in chosen]
    return bool(chosen)


def _request(agent: Agent, question: QualityQuestion | None, sequence: int, origin: Origin) -> GradeRequest:
    return GradeRequest(
        # With the event that prompts it, or JetStream would drop a second try as a duplicate of the first.
        id=digest(agent.name, question and question.id, sequence, origin.moment.ordinal).hex(),
        agent_name=agent.name,
        # So that a verdict on old outputs is old evidence.
        timestamp=moment(agent.overview.quality.stamp),
        output_sequence=sequence,
        question_id=question and question.id,
        is_routine=bool(question and question.is_silent),
    )
