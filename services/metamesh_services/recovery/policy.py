"""What to do about each kind of detection: the defaults, with the operator's rules on top."""

from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from metamesh.events import DetectionKind as Kind
from metamesh.events import RecoveryAction as Do
from metamesh.events.mesh import ABOUT_A_RUN, ABOUT_AN_OUTPUT
from metamesh.runtime.settings import MINUTE
from metamesh_services.recovery.settings import Mode, RecoverySettings

REGRESSIONS = frozenset({Kind.CONFIDENCE_REGRESSION, Kind.ACCURACY_REGRESSION})


class Policy(NamedTuple):
    ladder: tuple[Do, ...]
    cooldown: float
    wait: float = 0.0
    mode: Mode = "enforce"
    fallback_model: str | None = None


_REGRESSION = Policy((Do.SWITCH_MODEL, Do.REFINE, Do.ESCALATE), cooldown=5 * MINUTE, wait=5 * MINUTE)
_TELL_A_PERSON = Policy((Do.ESCALATE,), cooldown=5 * MINUTE, wait=5 * MINUTE)
_STUCK = Policy((Do.CHANGE_STRATEGY, Do.REDECOMPOSE, Do.ESCALATE), cooldown=MINUTE, wait=MINUTE)

DEFAULTS = {
    Kind.CONFIDENCE_REGRESSION: _REGRESSION,
    Kind.ACCURACY_REGRESSION: _REGRESSION,
    Kind.CONFIDENCE_SHIFT: _TELL_A_PERSON,
    Kind.SIGNAL_LOST: _TELL_A_PERSON,
    Kind.LOOP: _STUCK,
    Kind.STAGNATION: _STUCK,
    Kind.STALL: Policy((Do.RETRY, Do.ESCALATE), cooldown=MINUTE, wait=2 * MINUTE),
    # An agent that doubts every output would otherwise do all its work twice.
    Kind.LOW_CONFIDENCE: Policy((Do.REFINE,), cooldown=10),
    Kind.OUTSIDE_KNOWLEDGE: Policy((Do.GATHER_EVIDENCE,), cooldown=10),
    # Each of these outputs is unfit to use, however many there are.
    Kind.CAPABILITY_BOUNDARY: Policy((Do.ESCALATE,), cooldown=0),
    Kind.CRITIQUE: Policy((Do.REFINE,), cooldown=0),
}


def policy_for(settings: RecoverySettings, agent_name: str, kind: Kind) -> Policy:
    """An empty ladder means that the detection is ignored."""
    rules = [r for r in settings.rules if (not r.kind or kind in r.kind) and fnmatchcase(agent_name, r.agent)]

    def first(name: str) -> Any:
        values = (getattr(source, name, None) for source in (*rules, settings, DEFAULTS[kind]))
        return next((value for value in values if value is not None), None)

    policy = Policy(*map(first, Policy._fields))
    # Shadow mode for all is a promise that no rule can break.
    mode = "shadow" if settings.mode == "shadow" else policy.mode
    return policy._replace(ladder=_usable(policy, kind), mode=mode)


def _usable(policy: Policy, kind: Kind) -> tuple[Do, ...]:
    if not policy.ladder:
        return ()
    rungs = [rung for rung in policy.ladder if rung != Do.SWITCH_MODEL or policy.fallback_model]
    while rungs and rungs[0] == Do.ABORT:
        del rungs[0]
    if kind not in ABOUT_AN_OUTPUT and Do.ESCALATE not in rungs:
        rungs.append(Do.ESCALATE)
    return tuple(rungs)


def family(kind: str) -> str:
    """Kinds that tend to share a cause, and so share a page."""
    return "run" if kind in ABOUT_A_RUN else "regression" if kind in REGRESSIONS else kind
