"""The operator says that an agent is as it should be now."""

from metamesh.questions.watchdog import AcceptRequest
from metamesh.runtime.settings import MINUTE
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.diagnosis.alarms import on_learned
from metamesh_services.watchdog.series.timeline import Moment
from metamesh_services.watchdog.signals import SIGNALS

# Within this of accepting a change, another accept is taken for a second operator with the same alert.
REPEAT = 5 * MINUTE


def accept(agent: Agent, request: AcceptRequest, now: float) -> str:
    """Return what was done, in words for the operator."""
    name, overview, everything = request.agent_name, agent.overview, list(agent.items())
    model = overview.period_at(now).model
    tracks = {key: series.tracks[model] for key, series in everything if model in series.tracks}
    changed = [key for key, track in tracks.items() if track.episode]
    stays = bool(model) and request.keep_switch
    is_repeat = bool(overview.accepted_at) and abs(now - overview.accepted_at) < REPEAT
    relearn = not (is_repeat or stays) if request.relearn is None else request.relearn
    returns = bool(model) and not stays
    if not (changed or relearn or returns):
        why = "Its change was accepted a moment ago" if is_repeat else "No change is waiting to be accepted"
        return f"{why}, so {name} keeps its baseline."
    for _, series in () if stays else everything:
        series.tracks = {each: track for each, track in series.tracks.items() if each == model}
    for key, track in tracks.items():
        # Confidence shows a change first, so if another signal has and it has not, it never will.
        if track.episode or not (changed and SIGNALS[key.signal].shift):
            track.accept()
    for key in changed:
        on_learned(agent, key, model)
    overview.hints = {each: hints for each, hints in overview.hints.items() if stays and each != model}
    overview.behaviour_shifted = Moment()
    if changed or returns:
        overview.accepted_at = now
    if returns:
        return f"{name} has lost its primary's baseline: what the primary does next counts as normal."
    if stays:
        return f"{name} has a new baseline on {model}. Its primary keeps the one that it had."
    if changed:
        return f"{name} has a new baseline: what it does now counts as normal."
    return (
        f"No change was detected in {name}, so its baseline was erased: what it does next counts as normal."
    )
