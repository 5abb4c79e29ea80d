"""Whether a release that is worse caused the fall. In a slow decline, any is worse than the last good one."""

from metamesh_services.watchdog.diagnosis.onset import Value, step_odds
from metamesh_services.watchdog.quality.question import QualityQuestion
from metamesh_services.watchdog.quality.sides import Recent

# A decline is slow if it takes this many outputs or more.
SLOW = 600
# The log odds of a step that it takes to blame a release: if it is known to behave differently, if the
# outputs just before it are too little graded to show a step, and if a judge has graded those.
IF_CHANGED, IF_UNKNOWN, IF_GRADED = -2.0, 0.0, 2.0


def _odds_needed(question: QualityQuestion) -> float:
    if question.change.is_seen:
        return IF_CHANGED
    has_no_gap = question.run_up or question.before.end >= question.after.first
    return IF_GRADED if has_no_gap and question.is_judged else IF_UNKNOWN


def is_at_fault(recent: Recent, question: QualityQuestion, measure: str) -> bool:
    if not (places := recent.places()):
        return True
    # Ages are in the stream's sequences, of which the agent's outputs are only some.
    now, graded = places[-1].sequence, (side.graded(measure) for side in question.graded_sides)
    values = [Value(now - sequence, grade) for side in graded for sequence, (_, grade) in side.items()]
    span = SLOW * (now - places[0].sequence + 1) / len(places)
    earlier_step = step_odds(values, now - question.run_up.first, span) if question.run_up else 0.0
    odds = step_odds(values, now - question.after.first, span) - max(0.0, earlier_step)
    return odds >= _odds_needed(question)
