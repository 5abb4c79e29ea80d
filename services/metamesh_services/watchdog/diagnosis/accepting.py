"""The operator says that an agent is as it should be now."""

from metamesh.events.codec import digest
from metamesh.events.internal import Relearn
from metamesh.questions.watchdog import AcceptRequest
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.diagnosis.alarms import on_learned
from metamesh_services.watchdog.diagnosis.periods import PRIMARY
from metamesh_services.watchdog.quality.verdicts import adopt
from metamesh_services.watchdog.series.timeline import Moment

# The faults that the scorer finds by what is usual for the agent.
_OF_HABIT = ("malformed", "canned")


def accept(agent: Agent, request: AcceptRequest, now: float) -> str:
    """Return what was done, in words for the operator. Only what has changed gets a new baseline."""
    name, overview, everything = request.agent_name, agent.overview, list(agent.items())
    tracks = {key: series.tracks[PRIMARY] for key, series in everything if PRIMARY in series.tracks}
    changed = [key for key, track in tracks.items() if track.episode]
    if request.keep_switch and (fallback := overview.period_at(now).model):
        _accept_fallback(agent, fallback)
        return f"{name} has a new baseline on {fallback}. Its primary keeps the one that it had."
    if not (changed or request.relearn or overview.has_open_question or overview.quality.doubt):
        return f"No change is waiting to be accepted, so {name} keeps its baseline."
    for track in tracks.values():
        if track.episode or request.relearn:
            track.accept()
    for key in changed:
        on_learned(agent, key, PRIMARY)
    if any(key.signal in _OF_HABIT for key in changed) or request.relearn:
        # It is the new shape that is accepted. To learn that every reply is malformed would hide broken ones.
        agent.findings.append(Relearn(id=digest(name, now).hex(), agent_name=name))
        for key, track in tracks.items():
            if key.signal in _OF_HABIT and (key in changed or request.relearn):
                track.accept()
    adopt(agent)
    overview.hints.pop(PRIMARY, None)
    overview.behaviour_shifted, overview.accepted_at = Moment(), now
    if request.relearn:
        return f"{name} has lost its baseline: what it does next counts as normal."
    return f"{name} has a new baseline for what had changed. Its other signals keep theirs."


def _accept_fallback(agent: Agent, model: str) -> None:
    quality = agent.overview.quality
    for _, series in agent.items():
        if (track := series.tracks.get(model)) and track.episode:
            track.accept()
    if quality.experiment and quality.trial:
        quality.experiment.is_verified = quality.trial.is_closed = True
